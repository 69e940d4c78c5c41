"""Bundles the candidate, and makes it live if it passed the gate."""

from collections.abc import Callable
from typing import Any

from ...core.errors import Failure
from ...core.evaluation.headlines import log_headlines
from ...core.evaluation.results import EVALUATION, Evaluation
from ...core.outputs.splits import Splits
from ...core.outputs.step_output import PendingOutput, StepOutput
from ...core.registry.versions import Registry, Version
from ...core.report.writing import close_run, write_report
from ...core.runs.records import Rejection, RunOutcome, now, rejection_path
from ...core.runs.step_context import StepContext
from ...core.serving.deployment import deploy


def export(
    step: StepContext,
    splits: StepOutput,
    stats: StepOutput,
    model: StepOutput,
    evaluation: StepOutput,
) -> RunOutcome:
    def compare(bundle: str) -> tuple[int, float]:
        from .bundling import compare_on_held_out

        return compare_on_held_out(Splits(step.store, splits), step.store, bundle)

    return export_checked(step, stats, model, evaluation, compare)


def log_outcome(step: StepContext, ending: RunOutcome, metrics: Any) -> None:
    """Shows the outcome and the main metrics in the Kubeflow UI, as KFP's Metrics."""
    outcome = f"promoted as version {ending.version}" if ending.version else ending.outcome
    evaluation = step.store.load(step.run.path(EVALUATION), Evaluation)
    log_headlines(metrics, {"outcome": outcome, "reason": ending.reason}, evaluation)


def export_checked(
    step: StepContext,
    stats: StepOutput,
    model: StepOutput,
    evaluation: StepOutput,
    compare: Callable[[str], tuple[int, float]],
) -> RunOutcome:
    """`compare` takes a bundle's folder, and gives the rows tried and ONNX's gap to torch."""

    def make(pending: PendingOutput) -> None:
        from .bundling import require_agreement, write_bundle  # imports torch

        write_bundle(step, stats, model, pending)
        rows, difference = compare(pending.folder)
        require_agreement(difference)
        pending.summary = {"rows_checked": rows, "largest_difference": difference}
        pending.write(EVALUATION, step.store.require(evaluation.path(EVALUATION)))

    bundle = step.produce([model.digest, evaluation.digest, step.snapshot.fingerprint], make)
    registry = Registry(step.store, step.spec.name)
    found = step.store.load(evaluation.path(EVALUATION), Evaluation)
    ending = _settle(step, registry, bundle, found, model.summary["warm_started"])
    close_run(step.run, ending)
    if ending.outcome == "promoted":
        try:
            deploy(registry, step.spec.serving)
        except Failure as error:
            step.run.end(ending.model_copy(update={"reason": f"{ending.reason} {error}"}))
            write_report(step)
            raise
    return ending


def _settle(
    step: StepContext,
    registry: Registry,
    bundle: StepOutput,
    evaluation: Evaluation,
    warm_started: bool,
) -> RunOutcome:
    spec, snapshot, reason = step.spec, step.snapshot, evaluation.verdict.reason
    if spec.data.limit:
        reason = f"A trial with data.limit is never promoted. {reason}"
    if spec.data.limit or not evaluation.verdict.passed:
        rejection = Rejection(run=snapshot.run, live_version=snapshot.live_version)
        step.store.write(rejection_path(spec.name, snapshot.fingerprint), rejection.to_bytes())
        return RunOutcome(outcome="rejected", reason=reason, bundle=bundle.folder)
    candidate = Version(
        number=0,
        created=now(),
        bundle=f"{spec.name}/bundles/{snapshot.run}-{bundle.digest[:6]}",
        run=snapshot.run,
        fingerprint=snapshot.fingerprint,
        code=snapshot.code,
        spec=spec.without_ids().model_dump(mode="json"),
        files=[*snapshot.files, *snapshot.lookup_files],
        parent=snapshot.live_version,
        warm_started=warm_started,
        metrics={column: found.metrics for column, found in evaluation.targets.items()},
    )
    if added := registry.add(bundle, candidate):
        return RunOutcome(
            outcome="promoted", reason=reason, version=added.number, bundle=added.bundle
        )
    reason = "Another version went live during this run. Run again to compare with that."
    return RunOutcome(outcome="rejected", reason=reason, bundle=bundle.folder)
