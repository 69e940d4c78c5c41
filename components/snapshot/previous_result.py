"""Looks for an earlier run of this very data, spec and code, after which training is a waste."""

from ...core.outputs.bundle import BundleOutput
from ...core.registry.versions import Registry, Version
from ...core.runs.records import PreviousResult, Rejection, rejection_path
from ...core.runs.run import Run


def find_previous_result(
    registry: Registry, live: Version | None, fingerprint: str
) -> PreviousResult | None:
    if live and live.fingerprint == fingerprint:
        reason = "The live model came from this data, spec and code."
        return PreviousResult(run=live.run, reason=reason, version=live.number, bundle=live.bundle)
    return _find_withdrawn(registry, fingerprint) or _find_rejected(registry, live, fingerprint)


def _find_withdrawn(registry: Registry, fingerprint: str) -> PreviousResult | None:
    pointer = registry.pointer()
    if pointer is None:
        return None
    for number, withdrawn_fingerprint in pointer.withdrawn.items():
        if withdrawn_fingerprint != fingerprint:
            continue
        reason = f"This data, spec and code made version {number}, which was withdrawn."
        if number not in registry.numbers():  # `gc` has removed it
            return PreviousResult(run=None, reason=reason, bundle=None)
        version = registry.version(number)
        return PreviousResult(run=version.run, reason=reason, bundle=version.bundle)
    return None


def _find_rejected(
    registry: Registry, live: Version | None, fingerprint: str
) -> PreviousResult | None:
    """A rejection stands while the same version is live, and the rejected bundle is still there."""
    store = registry.store
    rejection = store.find(rejection_path(registry.name, fingerprint), Rejection)
    live_version = live.number if live else None
    if rejection is None or rejection.live_version != live_version:
        return None
    run = Run(store, registry.name, rejection.run)
    outcome = run.outcome() if run.has_snapshot() else None
    if outcome is None or outcome.kind != "rejected" or run.snapshot.fingerprint != fingerprint:
        return None
    bundle = run.last_output(BundleOutput)
    if bundle is None or not bundle.is_complete(store):
        return None
    reason = f"This candidate was rejected before. {outcome.reason}"
    return PreviousResult(run=run.id, reason=reason, bundle=bundle.folder)
