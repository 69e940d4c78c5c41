"""Bundles the candidate, and makes it live if it passed the gate."""

import uuid

from ...core.evaluation import EVALUATION, Evaluation
from ...core.outputs import Draft, Output
from ...core.progress import emit
from ...core.registry import Registry, Version
from ...core.runs import Step
from ...core.splits import Splits


def export(step: Step, splits: Output, stats: Output, model: Output, evaluation: Output) -> None:
    def make(draft: Draft) -> None:
        from .bundling import write_bundle  # imports torch

        write_bundle(step, Splits(step.store, splits), stats, model, draft)

    bundle = step.produce([model.digest, evaluation.digest], make)
    step.result = _settle(step, bundle, step.store.load(evaluation.path(EVALUATION), Evaluation))
    emit("outcome", "{outcome}. {reason}".format_map(step.result))


def _settle(step: Step, bundle: Output, evaluation: Evaluation) -> dict[str, object]:
    snapshot, verdict = step.snapshot, evaluation.verdict
    registry = Registry(step.store, step.spec.name)

    def result(outcome: str, reason: str, version: Version | None = None) -> dict[str, object]:
        return {
            "outcome": outcome,
            "reason": reason,
            "version": version and version.number,
            "bundle": step.store.uri(version.bundle if version else bundle.folder),
        }

    live = registry.live()
    if live and live.run == snapshot.run:  # a retry of a step that had got this far
        return result("promoted", verdict.reason, live)
    if live and live.fingerprint == snapshot.fingerprint and not snapshot.force:
        return result("unchanged", "The live model came from this data, spec and code.", live)
    if step.spec.data.limit:
        return result("rejected", f"A trial with data.limit is never promoted. {verdict.reason}")
    if not verdict.passed:
        if step.cached:
            return result("unchanged", f"This candidate was rejected before. {verdict.reason}")
        return result("rejected", verdict.reason)
    candidate = Version(
        number=0,
        bundle=f"{step.spec.name}/bundles/{uuid.uuid4().hex[:12]}",
        run=snapshot.run,
        fingerprint=snapshot.fingerprint,
        code=snapshot.code,
        files=[*snapshot.files, *snapshot.lookup_files],
        parent=snapshot.rival,
        metrics={column: found.metrics for column, found in evaluation.targets.items()},
    )
    if promoted := registry.promote(bundle, candidate):
        return result("promoted", verdict.reason, promoted)
    return result("rejected", "Another version went live during this run. Run again to compare.")
