"""Looks for an earlier run of this very job, after which training is a waste."""

from contextlib import suppress

from pydantic import ValidationError

from ..documents import STORED, DamagedFile
from ..progress import emit
from ..runs.outputs.bundle import BundleOutput
from ..runs.records import (
    JOB_KEY_PREFIX,
    PreviousResult,
    Rejection,
    Snapshot,
    job_key,
    rejection_path,
)
from ..runs.run import Run
from ..spec import Spec
from .records import Version
from .versions import Registry


def find_previous_result(
    registry: Registry, live: Version | None, snapshot: Snapshot
) -> PreviousResult | None:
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
    verdict = outcome.reason.removesuffix(outcome.track_record)
    reason = f"This candidate was rejected before. {verdict}"
    return PreviousResult(run=run.id, reason=reason, bundle=bundle.folder)
