"""Whether this very job has been judged before, so that training would be wasted."""

from ...core.outputs.step_output import is_complete
from ...core.registry.versions import Registry, Version
from ...core.runs.records import PreviousResult, Rejection, Run, rejection_path


def find_previous_result(
    registry: Registry, live: Version | None, job: str
) -> PreviousResult | None:
    store, name = registry.store, registry.name
    if live and live.fingerprint == job:
        reason = "The live model came from this data, spec and code."
        return PreviousResult(run=live.run, reason=reason, version=live.number, bundle=live.bundle)
    pointer = registry.pointer()
    for number, fingerprint in pointer.withdrawn.items() if pointer else ():
        if fingerprint == job:
            kept = registry.version(number) if number in registry.numbers() else None
            return PreviousResult(
                run=kept and kept.run,
                reason=f"This data, spec and code made version {number}, which was withdrawn.",
                bundle=kept and kept.bundle,
            )
    rejection = store.find(rejection_path(name, job), Rejection)
    if rejection and rejection.live_version == (live and live.number):
        run = Run(store, name, rejection.run)
        bundle = run.output("export") if run.has_snapshot() else None
        if bundle and is_complete(store, bundle) and (ending := run.ending()):
            reason = f"This candidate was rejected before. {ending.reason}"
            return PreviousResult(run=run.id, reason=reason, bundle=bundle.folder)
    return None
