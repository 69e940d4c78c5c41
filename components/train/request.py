"""A request says which model to train, and from which version's weights.

Other processes and nodes get it as JSON, and leave their result in the store.
"""

import math

import numpy as np

from ...core.documents import Document
from ...core.errors import Failure
from ...core.examples.kinds import example_kind
from ...core.io.stats import ColumnStats
from ...core.registry.records import load_training_users
from ...core.registry.versions import Registry
from ...core.runs.outputs.model import ModelOutput, TrainingSummary
from ...core.runs.outputs.splits import SplitsOutput
from ...core.runs.outputs.stats import StatsOutput
from ...core.runs.outputs.step_output import PendingOutput, find_output
from ...core.runs.step_context import StepContext
from ...core.runs.steps import ArtifactRef

# A model has nearly memorised so few rows, so training it on overfits. The validation users are
# then too few to show that, and a cold start takes seconds.
_MIN_ROWS_FOR_WARM_START = 1000


class TrainRequest(Document):
    inputs: ArtifactRef  # names the snapshot
    splits: SplitsOutput
    stats: StatsOutput
    key: str  # the train step's cache key
    parent_version: int | None  # the version that a warm start takes its weights from
    gpus: int  # on each node


def result_folder(step: StepContext, request: TrainRequest) -> str:
    """This is the same for every attempt of a run, so that a retry finds finished training."""
    return f"{step.spec.name}/checkpoints/{request.key}/result-{step.run.id}"


def find_result(step: StepContext, request: TrainRequest) -> ModelOutput | None:
    return find_output(step.store, result_folder(step, request), ModelOutput)


def collect_result(
    step: StepContext, request: TrainRequest, pending: PendingOutput
) -> TrainingSummary:
    """Moves what other processes have trained into the step's own output."""
    result = find_result(step, request)
    if result is None:
        raise Failure("Training ended, but left no weights. Run again, and it will resume.")
    result.copy_files(step.store, pending.folder)
    pending.warnings = result.warnings
    pending.content_hash = result.summary.weights_hash
    step.store.delete(result.key_folder)
    return result.summary


def choose_parent(step: StepContext, stats: StatsOutput) -> int | None:
    """Returns the version to warm-start from, or None for a cold start."""
    live_version = step.snapshot.warm_start_version
    setting = step.spec.train.warm_start
    if live_version is None or step.snapshot.resume or setting is False:
        return None
    registry = Registry(step.store, step.spec.name)
    version = registry.version(live_version)
    if version.spec["data"]["user"] != step.spec.data.user:
        return None  # it was split by another column, so it may have seen our test users
    live = registry.bundle(live_version)
    if live.fold_rule != (stats.fold.rule if stats.fold else None):
        return None  # it has trained on some of our test users
    splits = step.run.last_output(SplitsOutput)
    if splits and live.derivation and live.derivation.leaks_through(splits.summary.leaking_columns):
        return None  # it has learned to rely on a column that gives the future away
    old_users = load_training_users(step.store, version)
    new_users = splits.load_training_users(step.store) if splits else None
    if old_users is not None and new_users is not None and not np.isin(new_users, old_users).any():
        return None  # every id has changed, so it may know our test users by their old ones
    if setting is True:
        return live_version
    if not example_kind(step.spec).one_per_row:
        # A new cut-off adds few users and repeats the rest, whom a warm start would only memorise.
        return None
    if step.spec.split.holdout and step.spec.split.holdout != live.spec().split.holdout:
        return None  # it may have trained on the period that is now held out
    old_stats = live.load_stats(stats.fold)
    new_stats = stats.load_stats(step.store)
    if max(old_stats.rows, new_stats.rows) < _MIN_ROWS_FOR_WARM_START:
        return None
    # On the same training rows a run is an experiment, which a head start would confound.
    old, new = old_stats.columns, new_stats.columns
    has_same_rows = all(_look_alike(old[name], new[name]) for name in old.keys() & new.keys())
    return None if has_same_rows else live_version


def _look_alike(old: ColumnStats, new: ColumnStats) -> bool:
    if (old.count, old.missing) != (new.count, new.missing):
        return False
    return old.mean is None or new.mean is None or math.isclose(old.mean, new.mean, abs_tol=1e-12)
