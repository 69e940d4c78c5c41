"""Decides the columns' types and each user's split, before any row is copied."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from ..checks.findings import Problem, check_repeats
from ..checks.user_ids import find_respelling
from ..documents import fingerprint
from ..errors import InputError
from ..examples.coverage import Coverage
from ..examples.definitions import MAIN, describe_features
from ..examples.kinds import example_kind
from ..features.selection import select_features
from ..io.ids_in_paths import parts_name_users
from ..io.repeated_rows import SampleCache
from ..io.source import Source
from ..io.users.assignments import TEST, TRAIN, UNASSIGNED, VAL, earliest, load_assignments
from ..registry.versions import Registry
from ..runs.outputs.splits import FUTURE, SPLITS, PartIndex, SplitSize, SplitSummary, split_sizes
from ..runs.outputs.step_output import PendingOutput
from ..runs.step_context import StepContext
from .assignment import assign_splits, propose_splits, splits_under_old_spellings
from .history_plan import HistoryPlan, check_main_table, plan_history
from .parts import InputParts
from .reuse import EarlierSplits
from .stored_scans import StoredScans
from .users import PeriodCounts, Users, choose_users


class SplitPlan(NamedTuple):
    source: Source  # with its schema inferred
    users: Users
    splits: np.ndarray  # for each user, an index into SPLITS
    summary: SplitSummary
    part_index: PartIndex
    history: HistoryPlan | None = None
    coverage: Coverage | None = None  # with windows that have times, and without history


def make_plan(
    step: StepContext, source: Source, earlier: EarlierSplits, pending: PendingOutput
) -> SplitPlan:
    spec, kind = step.spec, example_kind(step.spec)
    parts = InputParts(step, source, earlier, pending)
    dropped = dict(source.skipped())
    pending.warnings += source.reading_warnings()
    period = None
    problems: list[Problem] = []
    # A bad cell should fail before the rows are copied.
    if kind.derives_features:  # every row is history, so the period applies only to the examples
        check_main_table(spec, source)
    else:
        select_features(spec, source.columns, step.snapshot.earlier_kinds)
        period = parts.find_period(pending.warnings, problems)
    samples = SampleCache(earlier.row_samples(), parts.index.row_samples, step.forgotten_users())
    problems += check_repeats(source, spec.data.user, spec.data.time, spec.checks, samples)
    counts = PeriodCounts(source.ids, source.ids, Counter())
    if period:
        counts = parts.count_within(period)
    users = choose_users(counts, spec, step.forgotten_users(), dropped, pending.warnings)

    splits, respelling = _choose_splits(step, source, users, pending.warnings)
    pending.content_hash = fingerprint(splits[np.argsort(users.keys)].tobytes().hex(), period)

    has_usable_rows = (splits == TEST) | (users.early_rows > 0)
    users = users.keep(has_usable_rows, dropped, "who are new within split.holdout")
    splits = splits[has_usable_rows]
    late_validation_rows = int((users.rows - users.early_rows)[splits == VAL].sum())
    if late_validation_rows:
        dropped["rows of validation users within split.holdout"] = late_validation_rows
    summary = SplitSummary(
        splits=_split_sizes(users, splits),
        dropped=dropped,
        period=period,
        respelling=respelling,
        problems=problems,
        paths_hold_ids=parts_name_users(source.parts, spec.data),
    )
    if not kind.derives_features:
        if kind.view.is_sequence:
            return SplitPlan(source, users, splits, summary, parts.index, coverage=parts.coverage)
        parts.add_part_keys(users.ids, splits, period)
        return SplitPlan(source, users, splits, summary, parts.index)

    scans = StoredScans(earlier, pending, parts.index)
    history = plan_history(step.snapshot, source, users, splits == TRAIN, summary, samples, scans)
    select_features(spec, history.columns, step.snapshot.earlier_kinds)
    pending.content_hash = fingerprint(pending.content_hash, history.derivation, history.times)
    summary.period = history.times.period
    summary.cutoffs = history.times.cutoffs
    summary.derived_features = describe_features(history.derivation)
    summary.has_dates = history.derivation.has_dates[MAIN]
    return SplitPlan(source, users, splits, summary, parts.index, history)


def _choose_splits(
    step: StepContext, source: Source, users: Users, warnings: list[str]
) -> tuple[np.ndarray, str | None]:
    """Returns each user's split, and the reason to stop the run if ids have been respelled."""
    spec = step.spec
    known = load_assignments(step.store, spec.name)
    inherited = splits_under_old_spellings(known, users, source)
    is_new = earliest(known.look_up(users.keys), inherited) == UNASSIGNED
    respelling = None
    if spec.checks.ids != "off":
        live = Registry(step.store, spec.name).readable_version(step.snapshot.live_version or 0)
        respelling = find_respelling(
            known, users.ids, users.keys, is_new, source, spec.data, live.files if live else []
        )
    if respelling:
        inherited = earliest(inherited, respelling.splits)
        # A fold follows from the id as it is spelled, and so cannot be inherited.
        if respelling.is_certain and (spec.checks.ids == "stop" or spec.split.folds):
            # Nothing is stored, so the same ids stop the next run too, and mended ids pass.
            reason = f"{respelling.finding} {respelling.advice}"
            if spec.split.folds:
                reason += " With split.folds, checks.ids: warn does not let such ids pass."
            try:
                return propose_splits(known, spec.name, users, spec.split, inherited).splits, reason
            except InputError:  # Rounding may leave too few users to fill the splits.
                raise InputError(reason) from None
        warnings.append(f"{respelling.finding} {respelling.consequence}")
    splits, assignment_warnings = assign_splits(step.store, spec.name, users, spec.split, inherited)
    warnings += assignment_warnings
    return splits, None


def _split_sizes(users: Users, splits: np.ndarray) -> dict[str, SplitSize]:
    used_rows = np.where(splits == TEST, users.rows, users.early_rows)
    counts = {}
    for index, split in enumerate(SPLITS):
        rows_by_user = used_rows[splits == index]
        if not len(rows_by_user):
            raise InputError(f"No {split} user has rows before split.holdout. Shorten it.")
        counts[split] = (len(rows_by_user), int(rows_by_user.sum()))
    future_rows = (users.rows - used_rows)[splits == TRAIN]
    if future_rows.any():
        counts[FUTURE] = (int(np.count_nonzero(future_rows)), int(future_rows.sum()))
    return split_sizes(counts, len(users.rows), int(users.rows.sum()))
