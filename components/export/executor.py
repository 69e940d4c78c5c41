"""Bundles the candidate, and promotes and deploys it if it passed the gate."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ...core.errors import Failure
from ...core.export.promotion import promote_or_reject
from ...core.registry.track_record import end_run
from ...core.registry.versions import Registry
from ...core.report.kfp_metrics import log_headlines
from ...core.report.writing import write_report
from ...core.runs.outputs.model import BundleOutput, EvaluationOutput, ModelOutput, ParityCheck
from ...core.runs.outputs.split_reader import Splits
from ...core.runs.outputs.splits import SplitsOutput
from ...core.runs.outputs.stats import StatsOutput
from ...core.runs.outputs.step_output import PendingOutput
from ...core.runs.records import RunOutcome
from ...core.runs.run import RunOutputs
from ...core.runs.step_context import StepContext, running_step
from ...core.runs.steps import Artifact
from ...core.serving.deployment import deploy_promotion

#: Compares ONNX with torch on test rows, for the bundle in a folder.
ParityChecker = Callable[[str], ParityCheck]


class Candidate(NamedTuple):
    """The outputs that led to one model."""

    splits: SplitsOutput
    stats: StatsOutput
    model: ModelOutput
    evaluation: EvaluationOutput


def run(
    inputs: Artifact,
    splits: Artifact,
    stats: Artifact,
    model: Artifact,
    evaluation: Artifact,
    bundle: Artifact,
    report: Artifact | None,
    outcome: Any = None,
) -> RunOutcome:
    with running_step(BundleOutput.STEP, inputs) as step:
        candidate = Candidate(
            step.receive(splits, SplitsOutput),
            step.receive(stats, StatsOutput),
            step.receive(model, ModelOutput),
            step.receive(evaluation, EvaluationOutput),
        )

        def check_parity_here(folder: str) -> ParityCheck:
            from ...core.export.parity import check_parity  # a reused step must not import torch

            return check_parity(Splits(step.store, candidate.splits), step.store, folder)

        output = reuse_or_bundle(step, candidate, check_parity_here)
        result = decide_and_deploy(step, candidate, output, report)
        bundle.metadata.update(outcome=result.kind, version=str(result.version or ""))
        if outcome is not None:
            headline = f"promoted as version {result.version}" if result.version else result.kind
            verdict = {"outcome": headline, "reason": result.reason}
            log_headlines(outcome, verdict, candidate.evaluation.load(step.store))
        step.finish(output, bundle)
    return result


def reuse_or_bundle(
    step: StepContext, candidate: Candidate, check_parity: ParityChecker
) -> BundleOutput:
    def write(pending: PendingOutput) -> ParityCheck:
        from ...core.export.bundling import write_bundle  # a reused step must not import torch
        from ...core.export.parity import require_parity

        write_bundle(step, *candidate, pending)
        parity = check_parity(pending.folder)
        require_parity(parity)
        return parity

    # The bundle holds the whole spec, so the snapshot's fingerprint is part of the key.
    cache_key = [candidate.model.digest, candidate.evaluation.digest, step.snapshot.fingerprint]
    return step.reuse_or_make(BundleOutput, cache_key, write)


def decide_and_deploy(
    step: StepContext, candidate: Candidate, bundle: BundleOutput, report: Artifact | None
) -> RunOutcome:
    """Ends the run: promotes or rejects the bundle, deploys, and writes the report."""
    registry = Registry(step.store, step.spec.name)
    evaluation = candidate.evaluation.load(step.store)
    outcome = promote_or_reject(step, registry, bundle, evaluation, candidate.model.summary)
    step.run.write_evaluation(evaluation)
    end_run(step, outcome)
    outputs = RunOutputs(*candidate, bundle)
    try:
        if outcome.kind == "promoted":
            deploy_promotion(registry, step.spec.serving, step.warn)
    except Failure as error:
        outcome.reason += f" {error}"
        step.run.write_outcome(outcome)
        write_report(step, None, outputs, outcome, evaluation)
        step.record(bundle)
        raise
    write_report(step, report, outputs, outcome, evaluation)
    return outcome
