"""Which version, if any, training starts from."""

import math

from ....core.features.stats import STATS, ColumnStats, Stats
from ....core.registry.versions import Registry
from ....core.runs.outputs import Output
from ....core.runs.step import Step


def choose_parent(step: Step, stats: Output) -> int | None:
    """On the same training rows a run is an experiment, which a head start would confound."""
    rival, wanted = step.snapshot.rival, step.spec.train.warm_start
    if rival is None or step.snapshot.resume or not wanted:
        return None
    live = Registry(step.store, step.spec.name).version(rival)
    if live.spec["data"]["user"] != step.spec.data.user:  # it may have seen our test users
        return None
    if wanted is True:
        return rival
    old, new = (
        step.store.load(f"{folder}/{STATS}", Stats).columns
        for folder in (live.bundle, stats.folder)
    )
    return None if all(_alike(old[name], new[name]) for name in old.keys() & new.keys()) else rival


def _alike(old: ColumnStats, new: ColumnStats) -> bool:
    pairs = ((old.count, new.count), (old.missing, new.missing), (old.mean, new.mean))
    return all(a is None or b is None or math.isclose(a, b, abs_tol=1e-12) for a, b in pairs)
