"""Finds an earlier run that has judged this very job, after which training would be a waste.

Snapshot asks by the input files. With cut-offs, new rows may give no new example, so compute-stats
asks again by the examples.
"""

from contextlib import suppress

from pydantic import ValidationError

from ..documents import STORED, DamagedFile, fingerprint
from ..progress import emit
from ..runs.outputs.model import BundleOutput
from ..runs.outputs.splits import SplitsOutput
from ..runs.records import (
    JOB_KEY_PREFIX,
    PreviousResult,
    Rejection,
    Snapshot,
    job_key,
    rejection_path,
)
from ..runs.run import Run
from ..runs.step_context import StepContext
from ..spec import Spec
from ..spec.schema import OPERATING_SECTIONS
from .records import Version
from .versions import Registry

_NO_NEW_EXAMPLES = "The log gives no new examples, because no further label is complete"


def find_previous_result(
    registry: Registry, live: Version | None, snapshot: Snapshot
) -> PreviousResult | None:
    """Looks for an earlier run with the same files, spec and code."""
    if not snapshot.spec.gate.promote:  # such a run is for its report
        return None
    if live and live.fingerprint == snapshot.fingerprint:
        reason = "The live model came from this data, spec and code."
        return PreviousResult(run=live.run, reason=reason, version=live.number, bundle=live.bundle)
    withdrawn = _find_withdrawn(registry, snapshot)
    if withdrawn:
        return withdrawn
    try:
        return _find_rejected(registry, snapshot)
    except DamagedFile as error:
        emit("warning", f"{error} The candidate is judged again.")
        return None


def _find_withdrawn(registry: Registry, snapshot: Snapshot) -> PreviousResult | None:
    pointer = registry.pointer()
    if pointer is None:
        return None
    for number, withdrawn_job in pointer.withdrawn.items():
        if not withdrawn_job.startswith(JOB_KEY_PREFIX):
            withdrawn_job = _recover_job_key(registry, number, snapshot.plugins)
        if withdrawn_job != snapshot.job_key:
            continue
        reason = (
            f"This data and spec made version {number}, which was withdrawn. To train and judge "
            "it again, use --force."
        )
        if registry.find_damage(number):  # or `gc` has removed it
            return PreviousResult(run=None, reason=reason, bundle=None)
        version = registry.version(number)
        return PreviousResult(run=version.run, reason=reason, bundle=version.bundle)
    return None


def _recover_job_key(registry: Registry, number: int, plugins: dict[str, str]) -> str | None:
    """Works out the key of a version that release 0.1.0 made, from its run or its record."""
    version = registry.readable_version(number)
    run_ids = [version.run] if version else registry.store.folders(f"{registry.name}/runs")
    for run_id in run_ids:
        run = Run(registry.store, registry.name, run_id)
        with suppress(DamagedFile):
            outcome = run.outcome()
            if outcome and outcome.version == number and run.has_snapshot():
                return run.snapshot.job_key
    if version is None:
        return None
    try:
        return job_key(Spec.model_validate(version.spec, context=STORED), version.files, plugins)
    except ValidationError:  # then this run's spec, which is valid, is another one
        return None


def _find_rejected(registry: Registry, snapshot: Snapshot) -> PreviousResult | None:
    """A rejection stands while the same version is live, and the rejected bundle is still there."""
    store, fingerprint = registry.store, snapshot.fingerprint
    rejection = store.find(rejection_path(registry.name, fingerprint), Rejection)
    if rejection is None or rejection.live_version != snapshot.live_version:
        return None
    run = Run(store, registry.name, rejection.run)
    outcome = run.outcome() if run.has_snapshot() else None
    if outcome is None or outcome.kind != "rejected" or run.snapshot.fingerprint != fingerprint:
        return None
    bundle = run.last_output(BundleOutput)
    if bundle is None or not store.list(bundle.folder):  # `gc` has removed it
        return None
    bundle.verify(store)
    reason = f"This candidate was rejected before. {outcome.verdict}"
    return PreviousResult(run=run.id, reason=reason, bundle=bundle.folder)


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
                if is_same and _hash_without_data(run.snapshot) == _hash_without_data(snapshot):
                    return _standing_result(step, run)
    return None


def _hash_without_data(snapshot: Snapshot) -> str:
    """Hashes all but the data that a verdict depends on. The checks have passed by now."""
    settings = snapshot.spec.model_dump(mode="json", exclude={*OPERATING_SECTIONS, "checks"})
    del settings["data"]["path"]
    others = [snapshot.code, snapshot.plugins, snapshot.resume, snapshot.forgotten]
    return fingerprint(settings, others, snapshot.spec.checks.lost, snapshot.versions_to_replace)


def _standing_result(step: StepContext, run: Run) -> PreviousResult | None:
    """Returns the run's result, unless another version has gone live since."""
    outcome, live_version = run.outcome(), step.snapshot.live_version
    assert outcome
    bundle = outcome.bundle if outcome.bundle and step.store.list(outcome.bundle) else None
    pointer = Registry(step.store, step.spec.name).pointer()
    if outcome.kind == "rejected":
        if run.snapshot.live_version != live_version:
            return None
        reason = f"{_NO_NEW_EXAMPLES}, and their candidate was rejected before. {outcome.verdict}"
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
