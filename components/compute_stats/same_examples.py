"""Finds an earlier run that judged these very examples, although the log has grown since."""

from contextlib import suppress

from ...core.documents import DamagedFile, fingerprint
from ...core.registry.versions import Registry
from ...core.runs.outputs.splits import SplitsOutput
from ...core.runs.records import PreviousResult, Snapshot
from ...core.runs.run import Run
from ...core.runs.step_context import StepContext
from ...core.spec.schema import OPERATING_SECTIONS

_NO_NEW_EXAMPLES = "The log gives no new examples, because no further label is complete"


def find_run_with_same_examples(step: StepContext, splits: SplitsOutput) -> PreviousResult | None:
    snapshot, digest = step.snapshot, splits.summary.examples_digest
    if digest is None or snapshot.force or step.spec.is_trial:
        return None
    with suppress(DamagedFile):  # Then the examples are trained on again, which is all it costs.
        for run in reversed(Run.all_of(step.store, step.spec.name)):
            outcome = run.outcome()
            if (
                outcome
                and outcome.kind in ("promoted", "rejected")
                and not run.snapshot.spec.is_trial
            ):
                output = run.last_output(SplitsOutput)
                is_same = output is not None and output.summary.examples_digest == digest
                if is_same and _job(run.snapshot) == _job(snapshot):
                    return _standing_result(step, run)
    return None


def _job(snapshot: Snapshot) -> str:
    """Hashes all but the data that a verdict depends on. The checks have passed by now."""
    settings = snapshot.spec.model_dump(mode="json", exclude={*OPERATING_SECTIONS, "checks"})
    del settings["data"]["path"]
    others = [snapshot.code, snapshot.plugins, snapshot.resume, snapshot.forgotten]
    return fingerprint(settings, others, snapshot.spec.checks.lost, snapshot.versions_to_replace)


def _standing_result(step: StepContext, run: Run) -> PreviousResult | None:
    """Returns None if another version has gone live since, so that the gate might differ."""
    outcome, live_version = run.outcome(), step.snapshot.live_version
    assert outcome
    bundle = outcome.bundle if outcome.bundle and step.store.list(outcome.bundle) else None
    pointer = Registry(step.store, step.spec.name).pointer()
    if outcome.kind == "rejected":
        if run.snapshot.live_version != live_version:
            return None
        verdict = outcome.reason.removesuffix(outcome.track_record)
        reason = f"{_NO_NEW_EXAMPLES}, and their candidate was rejected before. {verdict}"
        return PreviousResult(run=run.id, reason=reason, bundle=bundle)
    if outcome.version == live_version:
        reason = f"{_NO_NEW_EXAMPLES}. The live model came from these."
        return PreviousResult(run=run.id, reason=reason, version=live_version, bundle=bundle)
    if pointer and outcome.version in pointer.withdrawn:
        reason = (
            f"{_NO_NEW_EXAMPLES}. These made version {outcome.version}, which was withdrawn. To "
            "train and judge it again, use --force."
        )
        return PreviousResult(run=run.id, reason=reason, bundle=None)
    return None
