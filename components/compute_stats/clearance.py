"""The last stop before a GPU is asked for: ends the run if training would be wasted."""

from ...core.closing import close_run
from ...core.evaluation import CHECKS, EVALUATION
from ...core.features import LAYOUT, Layout
from ...core.outputs import Output
from ...core.progress import emit
from ...core.registry import Registry
from ...core.run_records import Ending, Precedent
from ...core.runs import Step
from ...core.serving import publish
from ...core.stats import STATS, Stats
from .checks import check


def clear_for_training(step: Step, stats: Output) -> bool:
    registry, snapshot = Registry(step.store, step.spec.name), step.snapshot
    if snapshot.precedent:
        ending = _unchanged(step, registry, snapshot.precedent)
    else:
        ending = _checked(step, registry, snapshot.rival, stats) if snapshot.rival else None
    if ending:
        close_run(step.run, ending)
    return ending is None


def _unchanged(step: Step, registry: Registry, precedent: Precedent) -> Ending:
    if precedent.bundle:
        evaluation = step.store.require(f"{precedent.bundle}/{EVALUATION}")
        step.store.write(step.run.path(EVALUATION), evaluation)
    if precedent.version:  # the run that promoted it may have died before this
        publish(registry, step.spec.serving)
    return Ending(outcome="unchanged", **precedent.model_dump(exclude={"run"}))


def _checked(step: Step, registry: Registry, rival: int, stats: Output) -> Ending | None:
    store = step.store
    old, new = (
        (store.load(f"{folder}/{LAYOUT}", Layout), store.load(f"{folder}/{STATS}", Stats))
        for folder in (registry.version(rival).bundle, stats.folder)
    )
    checked = check(step.spec, rival, old, new)
    store.write(step.run.path(CHECKS), checked.to_bytes())
    step.result["warnings"] = [f.text for f in checked.findings if f.action == "warn"]
    for text in step.result["warnings"]:
        emit("warning", text)
    if not (stops := [finding for finding in checked.findings if finding.action == "stop"]):
        return None
    return Ending(
        outcome="stopped",
        reason=f"{' '.join(finding.text for finding in stops[:3])} Nothing was trained, and "
        f"version {rival} stays live. Mend the data, or if it is right, set "
        f"checks.{stops[0].check}: warn.",
    )
