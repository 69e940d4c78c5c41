"""Decides the columns' types and each user's split, before any row is copied."""

from typing import NamedTuple

import numpy as np

from ...core.documents import fingerprint
from ...core.errors import InputError
from ...core.features.selection import select_features
from ...core.outputs.splits import FUTURE, SPLITS, SplitSize, SplitSummary, split_sizes
from ...core.outputs.step_output import PendingOutput
from ...core.runs.step_context import StepContext
from ...core.tables.source import Source
from .assignment import assign_splits, require_assignments
from .time_range import find_period
from .users import Users, choose_users

_TRAIN, _VAL, _TEST = range(len(SPLITS))


class SplitPlan(NamedTuple):
    source: Source  # with its schema inferred
    users: Users
    splits: np.ndarray  # for each user, an index into SPLITS
    summary: SplitSummary


def make_plan(step: StepContext, source: Source, pending: PendingOutput) -> SplitPlan:
    spec = step.spec
    source.infer_schema(ids=spec.data.user)
    dropped = dict(source.skipped())
    pending.warnings += source.placeholder_warnings()
    # A bad cell should fail before the rows are copied.
    select_features(spec, source.columns, step.snapshot.earlier_kinds)
    period = find_period(source, spec)
    users = choose_users(source, spec, period, dropped, pending.warnings)

    if step.snapshot.live_version:
        require_assignments(step.store, spec.name)
    splits, warnings = assign_splits(step.store, spec.name, users.keys, spec.split, users.listed_in)
    pending.warnings += warnings
    pending.content_hash = fingerprint(splits[np.argsort(users.keys)].tobytes().hex(), period)

    has_usable_rows = (splits == _TEST) | (users.early_rows > 0)
    users = users.keep(has_usable_rows, dropped, "who are new within split.holdout")
    splits = splits[has_usable_rows]
    late_validation_rows = int((users.rows - users.early_rows)[splits == _VAL].sum())
    if late_validation_rows:
        dropped["rows of validation users within split.holdout"] = late_validation_rows
    summary = SplitSummary(splits=_split_sizes(users, splits), dropped=dropped, period=period)
    return SplitPlan(source, users, splits, summary)


def _split_sizes(users: Users, splits: np.ndarray) -> dict[str, SplitSize]:
    used_rows = np.where(splits == _TEST, users.rows, users.early_rows)
    counts = {}
    for index, split in enumerate(SPLITS):
        rows_by_user = used_rows[splits == index]
        if not len(rows_by_user):
            raise InputError(f"No {split} user has rows before split.holdout. Shorten it.")
        counts[split] = (len(rows_by_user), int(rows_by_user.sum()))
    future_rows = (users.rows - used_rows)[splits == _TRAIN]
    if future_rows.any():
        counts[FUTURE] = (int(np.count_nonzero(future_rows)), int(future_rows.sum()))
    return split_sizes(counts, len(users.rows), int(users.rows.sum()))
