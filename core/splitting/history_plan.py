"""Checks the logs, places the examples and fits their features, before any row is written."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..checks.findings import check_repeats
from ..checks.log_leakage import Leaks
from ..checks.logs import checked_tables, sample_table
from ..errors import InputError, did_you_mean, first_few
from ..examples.definitions import MAIN, OF_NEWEST_ROW, Derivation, TableColumns
from ..examples.events import Events, keep
from ..examples.feature_choice import frequent_labels
from ..examples.fitting import DerivationFitter
from ..examples.kinds import example_kind
from ..examples.rows import ExampleTimes
from ..examples.sequence_trial import best_sequence, is_worth_a_trial
from ..examples.tables import (
    InputTable,
    TableScan,
    key_columns,
    open_other_table,
    require_one_row_per_user,
    rows_per_user,
    users_to_sample,
)
from ..features.selection import (
    check_duration_units,
    check_labels_stay_apart,
    check_time,
    check_usable,
)
from ..io.column_types.number_dates import formats_to_try
from ..io.column_types.type_inference import Column
from ..io.repeated_rows import SampleCache
from ..io.source import Source
from ..progress import emit
from ..runs.outputs.splits import SplitsOutput, SplitSummary
from ..runs.outputs.step_output import PendingOutput
from ..runs.records import Snapshot
from ..spec import Spec
from ..spec.history import Attributes
from .reuse import StoredProfiles
from .stored_scans import StoredScans
from .users import Users

_MIN_SHARE_JOINED = 0.5


class HistoryPlan(NamedTuple):
    derivation: Derivation
    times: ExampleTimes
    tables: dict[str, InputTable]  # with just the columns that the examples need
    columns: dict[str, Column]  # of the examples


def _with_needed_columns(
    spec: Spec, derivation: Derivation, name: str, table: InputTable
) -> InputTable:
    names = table.source.schema.names
    needed = set(_columns_read(spec, derivation, name))
    if name == MAIN:
        needed.update(example_kind(spec).own_columns(names))
    columns = [column for column in names if column in needed]
    return table._replace(columns=columns, written_ids=name == MAIN)


def _columns_read(spec: Spec, derivation: Derivation, table: str) -> list[str]:
    label_inputs = spec.label_inputs() if table == MAIN else []
    return list(dict.fromkeys([*derivation.columns_of(table), *label_inputs]))


def plan_history(
    snapshot: Snapshot,
    source: Source,
    users: Users,
    is_training_user: np.ndarray,
    summary: SplitSummary,
    row_samples: SampleCache,
    stored: StoredScans,
) -> HistoryPlan:
    """Chooses the examples' times and features. Also adds to `summary`, and to the output."""
    pending = stored.pending
    spec, warnings = snapshot.spec, pending.warnings
    kind = example_kind(spec)
    keys = TableColumns(user=spec.data.user, time=spec.data.time)
    tables = {MAIN: InputTable(source, keys, source.schema.names)}
    for number, (name, (_, settings)) in enumerate(spec.other_tables().items(), 1):
        other = open_other_table(spec, name, snapshot.other_files[name])
        other_keys = key_columns(spec, settings)
        number_dates = formats_to_try(spec, other.names, other_keys.time)
        file = f"_profiles_{number}.pq"
        with StoredProfiles(other, stored.earlier, pending, row_samples.forgotten, file) as cache:
            other.infer_schema(ids=other_keys.user, cache=cache, number_dates=number_dates)
        other.require_rows()
        tables[name] = InputTable(other, other_keys, other.schema.names)
        _check_other_table(spec, name, tables, users, summary.dropped, warnings)
        if not isinstance(settings, Attributes):
            user, time = other_keys.user, other_keys.time
            summary.problems += check_repeats(other, user, time, spec.checks, row_samples)

    sampled_ids, is_training = _sample_users(tables, users, is_training_user)
    scans = {
        name: stored.scan(name, table, sampled_ids, spec.checks) for name, table in tables.items()
    }
    times = kind.place(scans[MAIN].coverage)
    _report_unusable_times(spec, tables, scans, times, summary, warnings)
    training_rows = {
        name: keep(rows, is_training[rows.timeline.groups]) for name, (rows, *_) in scans.items()
    }
    samples = training_rows
    if spec.data.time:
        samples = {
            name: keep(rows, times.known_in_training(rows.timeline.times))
            for name, rows in samples.items()
        }
    examples = kind.for_training(samples[MAIN], times)
    fitter = DerivationFitter(spec, tables, samples, examples, warnings)
    derivation = fitter.fit()
    warnings += _unmatched_filter_warnings(spec, samples[MAIN])
    warnings += _tied_attribute_warnings(spec, derivation, samples)

    input_columns = {name: table.source.columns for name, table in tables.items()}
    leaks = Leaks(spec, scans, training_rows, derivation.tables, examples, input_columns)
    derivation = _without_leaks(spec, derivation, leaks, summary, warnings)
    derivation.lost = times.coverage.lost
    derivation.log_users = len(users.ids)
    # A gain near the trial's threshold would otherwise add and remove inputs from run to run.
    if snapshot.live_events and (events := fitter.events_like(snapshot.live_events, derivation)):
        derivation = derivation.with_events(events)
    elif spec.may_choose_events and is_worth_a_trial(examples):
        candidates = fitter.event_candidates(derivation)
        events = best_sequence(spec, derivation, candidates, examples, training_rows, times)
        derivation = derivation.with_events(events)
    if derivation.events:
        emit("note", f"the model reads {derivation.events.description}")
    derivation.log_end = times.coverage.end
    _write_log_samples(spec, derivation, scans, summary, pending)

    columns = _example_columns(spec, tables, derivation)
    _require_named_columns(spec, tables, columns)
    return HistoryPlan(
        derivation=derivation,
        times=times,
        tables={
            name: _with_needed_columns(spec, derivation, name, table)
            for name, table in tables.items()
        },
        columns=columns,
    )


def check_main_table(spec: Spec, source: Source) -> None:
    """Fails if the time column or a column that labels are made from does not suit its role."""
    if spec.data.time:
        check_time(source.columns[spec.data.time])
        check_duration_units(spec.spans(), source.columns[spec.data.time])
    for target in spec.targets:
        if target.label and target.label.of:
            check_usable(source.columns[target.label.of], as_number=not target.label.lists_items)
            if target.label.lists_items:
                check_labels_stay_apart(source.columns[target.label.of])
        for column, values in (target.label.where if target.label else {}).items():
            check_usable(source.columns[column], as_number=False)
            conditions = [value for value in values if value.startswith(("<", ">", "=", "!="))]
            if conditions and source.columns[column].type != "text":
                raise InputError(
                    f"The label {target.column!r} has {conditions[0]!r} in `where`, which lists "
                    "values and cannot compare. Add a column that says whether the condition on "
                    f"{column!r} holds, and name that one."
                )


def _check_other_table(
    spec: Spec,
    name: str,
    tables: dict[str, InputTable],
    users: Users,
    dropped: dict[str, int],
    warnings: list[str],
) -> None:
    setting, settings = spec.other_tables()[name]
    table = tables[name]
    if table.keys.time:
        time = table.source.columns[table.keys.time]
        check_time(time)
        if spec.history and not isinstance(settings, Attributes):
            for span in spec.history.spans or []:
                check_duration_units({"history.spans": span}, time)
        main_time = tables[MAIN].source.columns[spec.data.time] if spec.data.time else time
        if (time.type == "timestamp") != (main_time.type == "timestamp"):
            raise InputError(
                f"Only one of data.time and {setting}.time holds dates, so their rows cannot be "
                "ordered. Write both as dates, or both as numbers in the same unit. If the numbers "
                "count from 1970, set data.time_format to their unit, such as epoch_seconds."
            )

    row_counts = rows_per_user(table, users.ids)
    if isinstance(settings, Attributes) and not settings.time:
        require_one_row_per_user(table, users.ids, setting)
    if not row_counts.any():
        raise InputError(
            f"No user of data.path has a row in {settings.path}. Check that {table.keys.user!r} "
            "holds the same ids in both, written in the same way."
        )
    if np.count_nonzero(row_counts) < _MIN_SHARE_JOINED * len(row_counts):
        warnings.append(
            f"Only {np.count_nonzero(row_counts):,} of {len(row_counts):,} users have a row in "
            f"{name}. If more should, check that their ids are written in the same way."
        )
    unused_rows = int(table.source.ids.counts.sum() - row_counts.sum())
    if unused_rows:
        dropped[f"rows of {name} whose user is missing or is not in data.path"] = unused_rows
    warnings += table.source.shaping_warnings()
    for reason, count in table.source.skipped().items():
        dropped[f"{reason} in {name}"] = count


def _sample_users(
    tables: dict[str, InputTable], users: Users, is_training: np.ndarray
) -> tuple[pa.Array, np.ndarray]:
    """Returns the users with the lowest hashes, who are mostly the same in every run.

    All of them serve the data checks. Only those in the mask, the training users, shape the model.
    """
    order = np.argsort(users.keys)
    training_positions = np.flatnonzero(is_training[order])
    count = users_to_sample(tables.values(), users.ids.take(order[training_positions]))
    sampled = order if count == len(training_positions) else order[: training_positions[count]]
    return users.ids.take(sampled), is_training[sampled]


def _report_unusable_times(
    spec: Spec,
    tables: dict[str, InputTable],
    scans: dict[str, TableScan],
    times: ExampleTimes,
    summary: SplitSummary,
    warnings: list[str],
) -> None:
    for name, table_scan in scans.items():
        if table_scan.rows_without_time:
            of_table = f" of {name}" if name else ""
            summary.dropped[f"rows{of_table} without a time"] = table_scan.rows_without_time
    if times.cutoffs or times.period:
        warnings += scans[MAIN].coverage.describe_stray_rows(tables[MAIN].keys.time)
    for name, (_, settings) in spec.other_tables().items():
        if spec.data.time and not isinstance(settings, Attributes):
            strays = scans[name].coverage.describe_stray_rows(settings.time)
            warnings += [f"In {name}, {text}" for text in strays]


def _without_leaks(
    spec: Spec, derivation: Derivation, leaks: Leaks, summary: SplitSummary, warnings: list[str]
) -> Derivation:
    """Leaves out the columns that mirror later rows, and notes the other leaks in `summary`."""
    summary.leaking_columns = leaks.by_table()
    for (table, column), problem in leaks.late.items():
        is_own = table == MAIN and column in example_kind(spec).own_columns([column])
        is_own &= column not in spec.reserved_columns()
        if column in derivation.columns_of(table) or (is_own and not spec.features.listed()):
            summary.problems.append(problem)
    named_columns = spec.named_columns()
    for table, column in leaks.mirrors:
        features = [feature for feature in derivation.readers if feature.reads(table, column)]
        if not features:
            continue
        of_table = f" of {table}" if table else ""
        finding = (
            f"Column {column!r}{of_table} mirrors rows that came after the examples, as a total or "
            "a status of today does, so it would leak the label."
        )
        declaration = f"If it was known all along, set features.known_in_advance: [{column}]."
        for feature in features:
            if named_columns.get(feature.name, "features.exclude") != "features.exclude":
                setting = named_columns[feature.name]
                raise InputError(f"{finding} Remove it from {setting}. {declaration}")
        if any(feature.name not in spec.features.exclude for feature in features):
            warnings.append(f"{finding} It is left out. {declaration}")
        derivation = derivation.without_column(table, column)
    return derivation


def _write_log_samples(
    spec: Spec,
    derivation: Derivation,
    scans: dict[str, TableScan],
    summary: SplitSummary,
    pending: PendingOutput,
) -> None:
    """Keeps what the data checks look at."""
    summary.coverages = {name: table_scan.coverage for name, table_scan in scans.items()}
    for name in checked_tables(derivation, spec):
        keys = derivation.tables[name]
        columns = [
            c for c in _columns_read(spec, derivation, name) if c not in (keys.user, keys.time)
        ]
        rows = sample_table(scans[name].sample, columns)
        SplitsOutput.write_log_sample(pending, derivation, name, rows)


def _unmatched_filter_warnings(spec: Spec, sample: Events) -> list[str]:
    warnings = []
    for target in spec.targets:
        for column, values in (target.label.where if target.label else {}).items():
            categories = sample.categories(column)
            absent = [value for value in values if not categories.is_among([value]).any()]
            if absent and column != spec.data.user:
                hint = did_you_mean(absent[0], frequent_labels(sample, column, 0, 3)[:1000])
                warnings.append(
                    f"The label {target.column!r} counts rows whose {column} is "
                    f"{first_few(absent)}, but the sampled training users have none. {hint}".strip()
                )
    return warnings


def _tied_attribute_warnings(
    spec: Spec, derivation: Derivation, samples: dict[str, Events]
) -> list[str]:
    warnings = []
    for name, (_, settings) in spec.other_tables().items():
        if isinstance(settings, Attributes) and settings.time:
            ties = {
                column: samples[name].is_ambiguous(column) for column in derivation.columns_of(name)
            }
            columns = [column for column, is_tied in ties.items() if is_tied.any()]
            if columns:
                tied_rows = np.any([*ties.values()], axis=0).sum()
                warnings.append(
                    f"{tied_rows:,} of {len(samples[name]):,} sampled rows of "
                    f"{name} share their user and time with a row that differs in "
                    f"{first_few(columns)}. Those values count as missing until the user's next "
                    "row. Give the rows a time that orders them."
                )
    return warnings


def _example_columns(
    spec: Spec, tables: dict[str, InputTable], derivation: Derivation
) -> dict[str, Column]:
    kind, log_columns = example_kind(spec), tables[MAIN].source.columns
    columns = {name: log_columns[name] for name in kind.own_columns(log_columns)}
    for feature in derivation.features:
        column = Column(name=feature.name, type="number")
        if feature.aggregate == "newest" and feature.column:
            column = tables[feature.table].source.columns[feature.column]
        section = "attributes" if feature.aggregate in OF_NEWEST_ROW else "history"
        columns[feature.name] = column.model_copy(
            update={"name": feature.name, "derived_by": section}
        )
    return columns | kind.computed_labels()


def _require_named_columns(
    spec: Spec, tables: dict[str, InputTable], columns: dict[str, Column]
) -> None:
    """Checks the settings that may name a derived feature, which snapshot could not."""
    input_columns = [name for table in tables.values() for name in table.source.names]
    known = dict.fromkeys(spec.features.known_in_advance, "features.known_in_advance")
    for name, setting in (known | spec.named_columns()).items():
        if name in columns:
            continue
        if name not in input_columns:
            hint = did_you_mean(name, [*columns, *input_columns])
            raise InputError(f"{setting}: there is no column or derived feature {name!r}. {hint}")
        if setting in ("evaluate.slices", "features.transforms", "features.calendar"):
            derived = [other for other in columns if other.startswith(f"{name}_")]
            example = f", such as {derived[0]!r}" if derived else ""
            raise InputError(
                f"{setting}: {name!r} is a column of a log, so a user has many values of it. Name "
                f"a derived feature{example}, or give each user's value in `attributes`."
            )
