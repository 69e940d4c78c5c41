"""Which version, if any, training starts from."""

import math

from ....core.features.stats import STATS_FILE, ColumnStats, Stats
from ....core.outputs.step_output import StepOutput
from ....core.registry.versions import Registry
from ....core.runs.step_context import StepContext


def choose_parent(step: StepContext, stats: StepOutput) -> int | None:
    """On the same training rows a run is an experiment, which a head start would confound."""
    live_version, wanted = step.snapshot.live_version, step.spec.train.warm_start
    if live_version is None or step.snapshot.resume or not wanted:
        return None
    live = Registry(step.store, step.spec.name).version(live_version)
    if live.spec["data"]["user"] != step.spec.data.user:  # it may have seen our test users
        return None
    if wanted is True:
        return live_version
    old, new = (
        step.store.load(f"{folder}/{STATS_FILE}", Stats).columns
        for folder in (live.bundle, stats.folder)
    )
    return (
        None
        if all(_alike(old[name], new[name]) for name in old.keys() & new.keys())
        else live_version
    )


def _alike(old: ColumnStats, new: ColumnStats) -> bool:
    pairs = ((old.count, new.count), (old.missing, new.missing), (old.mean, new.mean))
    return all(a is None or b is None or math.isclose(a, b, abs_tol=1e-12) for a, b in pairs)
