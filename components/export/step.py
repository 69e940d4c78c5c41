"""Bundles the candidate, and makes it live if it passed the gate."""

from collections.abc import Callable
from typing import Any

from ...core.errors import Failure
from ...core.evaluation.headlines import log_headlines
from ...core.evaluation.results import EVALUATION, Evaluation
from ...core.features.splits import Splits
from ...core.registry.versions import Registry, Version
from ...core.runs.closing import close_run, write_report
from ...core.runs.outputs import Draft, Output
from ...core.runs.records import Ending, Rejection, now, rejection_path
from ...core.runs.step import Step
from ...core.serving.publishing import publish


def export(step: Step, splits: Output, stats: Output, model: Output, evaluation: Output) -> Ending:
    def compare(bundle: str) -> tuple[int, float]:
        from .bundling import compare_on_held_out

        return compare_on_held_out(Splits(step.store, splits), step.store, bundle)

    return export_checked(step, stats, model, evaluation, compare)


def log_outcome(step: Step, ending: Ending, metrics: Any) -> None:
    """Shows the outcome and the main metrics in the Kubeflow UI, as KFP's Metrics."""
    outcome = f"promoted as version {ending.version}" if ending.version else ending.outcome
    evaluation = step.store.load(step.run.path(EVALUATION), Evaluation)
    log_headlines(metrics, {"outcome": outcome, "reason": ending.reason}, evaluation)


def export_checked(
    step: Step,
    stats: Output,
    model: Output,
    evaluation: Output,
    compare: Callable[[str], tuple[int, float]],
) -> Ending:
    """`compare` takes a bundle's folder, and gives the rows tried and ONNX's gap to torch."""

    def make(draft: Draft) -> None:
        from .bundling import require_agreement, write_bundle  # imports torch

        write_bundle(step, stats, model, draft)
        rows, difference = compare(draft.folder)
        require_agreement(difference)
        draft.summary = {"rows_checked": rows, "largest_difference": difference}
        draft.write(EVALUATION, step.store.require(evaluation.path(EVALUATION)))

    bundle = step.produce([model.digest, evaluation.digest, step.snapshot.fingerprint], make)
    registry = Registry(step.store, step.spec.name)
    found = step.store.load(evaluation.path(EVALUATION), Evaluation)
    ending = _settle(step, registry, bundle, found, model.summary["warm_started"])
    close_run(step.run, ending)
    if ending.outcome == "promoted":
        try:
            publish(registry, step.spec.serving)
        except Failure as error:
            step.run.end(ending.model_copy(update={"reason": f"{ending.reason} {error}"}))
            write_report(step)
            raise
    return ending


def _settle(
    step: Step, registry: Registry, bundle: Output, evaluation: Evaluation, warm_started: bool
) -> Ending:
    spec, snapshot, reason = step.spec, step.snapshot, evaluation.verdict.reason
    if spec.data.limit:
        reason = f"A trial with data.limit is never promoted. {reason}"
    if spec.data.limit or not evaluation.verdict.passed:
        rejection = Rejection(run=snapshot.run, rival=snapshot.rival)
        step.store.write(rejection_path(spec.name, snapshot.fingerprint), rejection.to_bytes())
        return Ending(outcome="rejected", reason=reason, bundle=bundle.folder)
    candidate = Version(
        number=0,
        created=now(),
        bundle=f"{spec.name}/bundles/{snapshot.run}-{bundle.digest[:6]}",
        run=snapshot.run,
        fingerprint=snapshot.fingerprint,
        code=snapshot.code,
        spec=spec.without_ids().model_dump(mode="json"),
        files=[*snapshot.files, *snapshot.lookup_files],
        parent=snapshot.rival,
        warm_started=warm_started,
        metrics={column: found.metrics for column, found in evaluation.targets.items()},
    )
    if added := registry.add(bundle, candidate):
        return Ending(outcome="promoted", reason=reason, version=added.number, bundle=added.bundle)
    reason = "Another version went live during this run. Run again to compare with that."
    return Ending(outcome="rejected", reason=reason, bundle=bundle.folder)
