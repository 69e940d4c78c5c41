"""Checks the logs, places the examples and fits their features, before any row is written."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....core.documents import Record
from ....core.errors import InputError, did_you_mean, first_few
from ....core.features.selection import check_duration_units, check_time, check_usable
from ....core.history.definitions import MAIN, Derivation, TableColumns
from ....core.history.events import Events
from ....core.history.examples import keep
from ....core.history.scanning import require_plausible_end, scan
from ....core.history.tables import (
    InputTable,
    key_columns,
    open_other_table,
    require_one_row_per_user,
    rows_per_user,
)
from ....core.outputs.splits import SplitsOutput
from ....core.outputs.step_output import PendingOutput
from ....core.runs.records import Snapshot
from ....core.spec import Spec
from ....core.spec.history import Attributes
from ....core.tables.source import InferredSchema, Source
from ....core.tables.type_inference import Column
from ..users import Users
from .example_times import ExampleTimes, choose_example_times
from .fitting import DerivationFitter

_ROWS_SAMPLED = 500_000
_MIN_SHARE_JOINED = 0.5


class HistoryPlan(Record):
    """Holds all that a pod needs to derive its share of the examples."""

    derivation: Derivation
    times: ExampleTimes
    other_schemas: dict[str, InferredSchema]
    columns: dict[str, Column]  # of the examples

    def open_tables(self, snapshot: Snapshot, source: Source) -> dict[str, InputTable]:
        """Returns the tables with just the columns that the examples need."""
        spec, derivation = snapshot.spec, self.derivation
        main_columns = source.schema.names
        if spec.cutoffs:
            main_columns = list(dict.fromkeys([*derivation.columns_of(MAIN), *spec.label_inputs()]))
        tables = {MAIN: InputTable(source, derivation.tables[MAIN], main_columns, written_ids=True)}
        for name, schema in self.other_schemas.items():
            other = open_other_table(spec, name, snapshot.other_files[name])
            other.restore_schema(schema)
            tables[name] = InputTable(other, derivation.tables[name], derivation.columns_of(name))
        for table in tables.values():
            table.source.count_ids()
        return tables


class _Notes(NamedTuple):
    dropped: dict[str, int]
    warnings: list[str]


def plan_history(
    snapshot: Snapshot,
    source: Source,
    users: Users,
    is_training_user: np.ndarray,
    dropped: dict[str, int],
    pending: PendingOutput,
) -> HistoryPlan:
    """This also adds to `dropped`, and to the output's warnings and files."""
    spec, warnings = snapshot.spec, pending.warnings
    keys = TableColumns(user=spec.data.user, time=spec.data.time)
    tables = {MAIN: InputTable(source, keys, source.schema.names)}
    for name, (_, settings) in spec.other_tables().items():
        other = open_other_table(spec, name, snapshot.other_files[name])
        other_keys = key_columns(spec, settings)
        other.infer_schema(ids=other_keys.user)
        tables[name] = InputTable(other, other_keys, other.schema.names)
        _check_other_table(spec, name, tables, users, _Notes(dropped, warnings))

    sampled_ids = _sample_users(tables, users, is_training_user)
    scans = {name: scan(table, sampled_ids) for name, table in tables.items()}
    if spec.spans():
        require_plausible_end(scans[MAIN], spec.data.time)
    for name, table_scan in scans.items():
        if table_scan.rows_without_time:
            of_table = f" of {name}" if name else ""
            dropped[f"rows{of_table} without a time"] = table_scan.rows_without_time
    main = scans[MAIN]
    times = choose_example_times(spec, main.oldest, main.newest, tables[MAIN].has_dates)
    samples = all_samples = {name: table_scan.sample for name, table_scan in scans.items()}
    if spec.data.time:
        samples = {name: _known_in_training(rows, times) for name, rows in samples.items()}
    examples = times.examples(spec, samples)
    derivation = DerivationFitter(spec, tables, samples, examples, warnings).fit()
    warnings += _unmatched_filter_warnings(spec, samples[MAIN])
    _write_log_samples(spec, derivation, all_samples, pending)

    columns = _example_columns(spec, tables, derivation)
    _require_named_columns(spec, tables, columns)
    return HistoryPlan(
        derivation=derivation,
        times=times,
        other_schemas={name: tables[name].source.inferred_schema() for name in spec.other_tables()},
        columns=columns,
    )


def check_main_table(spec: Spec, source: Source) -> None:
    """Fails if the time column or a column that labels are made from does not suit its role."""
    if spec.data.time:
        check_time(source.columns[spec.data.time])
        check_duration_units(spec.spans(), source.columns[spec.data.time])
    for target in spec.targets:
        if target.label and target.label.of:
            check_usable(source.columns[target.label.of], as_number=True)
        for column in target.label.where if target.label else {}:
            check_usable(source.columns[column], as_number=False)


def _check_other_table(
    spec: Spec, name: str, tables: dict[str, InputTable], users: Users, notes: _Notes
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
                "ordered. Write both as dates, or both as numbers in the same unit."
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
        notes.warnings.append(
            f"Only {np.count_nonzero(row_counts):,} of {len(row_counts):,} users have a row in "
            f"{name}. If more should, check that their ids are written in the same way."
        )
    unused_rows = int(table.source.ids.counts.sum() - row_counts.sum())
    if unused_rows:
        notes.dropped[f"rows of {name} whose user is missing or is not in data.path"] = unused_rows
    for reason, count in table.source.skipped().items():
        notes.dropped[f"{reason} in {name}"] = count


def _sample_users(tables: dict[str, InputTable], users: Users, is_training: np.ndarray) -> pa.Array:
    """Returns the training users with the lowest hashes, who are mostly the same in every run."""
    order = np.argsort(users.keys)
    ids = users.ids.take(order[is_training[order]])
    row_counts = np.sum([rows_per_user(table, ids) for table in tables.values()], axis=0)
    enough_rows = np.searchsorted(row_counts.cumsum(), _ROWS_SAMPLED) + 1
    return ids[: max(int(enough_rows), 10)]


def _write_log_samples(
    spec: Spec, derivation: Derivation, samples: dict[str, Events], pending: PendingOutput
) -> None:
    """Keeps the sampled rows that the data checks look at, with users' numbers for their ids."""
    for name, rows in samples.items():
        keys = derivation.tables[name]
        is_checked_as_examples = name == MAIN and not spec.cutoffs
        if keys.time and spec.data.time and not is_checked_as_examples:
            names = [*derivation.columns_of(name), *(spec.label_inputs() if name == MAIN else [])]
            columns = {column: rows.table[column] for column in names}
            columns |= {keys.user: rows.timeline.groups, keys.time: rows.timeline.times}
            SplitsOutput.write_log_sample(pending, derivation, name, pa.table(columns))


def _known_in_training(rows: Events, times: ExampleTimes) -> Events:
    if times.period and times.period.cutoff is not None:
        return keep(rows, rows.timeline.times <= times.period.cutoff)
    if times.cutoffs:  # a row at the very end belongs to no label, and may be a backtest's future
        return keep(rows, rows.timeline.times < times.log_end)
    return keep(rows, rows.timeline.times <= times.log_end)


def _unmatched_filter_warnings(spec: Spec, sample: Events) -> list[str]:
    warnings = []
    for target in spec.targets:
        for column, values in (target.label.where if target.label else {}).items():
            categories = sample.categories(column)
            absent = [value for value in values if not categories.is_among([value]).any()]
            if absent and column != spec.data.user:
                hint = did_you_mean(absent[0], pc.drop_null(categories.labels).to_pylist()[:1000])
                warnings.append(
                    f"The label {target.column!r} counts rows whose {column} is "
                    f"{first_few(absent)}, but the sampled training users have none. {hint}".strip()
                )
    return warnings


def _example_columns(
    spec: Spec, tables: dict[str, InputTable], derivation: Derivation
) -> dict[str, Column]:
    columns = dict(tables[MAIN].source.columns)
    if spec.cutoffs:
        columns = {name: columns[name] for name in (spec.data.user, spec.data.time) if name}
    for feature in derivation.features:
        column = Column(name=feature.name, type="number")
        if feature.aggregate == "newest" and feature.column:
            column = tables[feature.table].source.columns[feature.column]
        section = "attributes" if feature.aggregate in ("newest", "age") else "history"
        columns[feature.name] = column.model_copy(
            update={"name": feature.name, "derived_by": section}
        )
    for target in spec.targets:
        if target.label:
            column_type = "number" if target.label.of else "integer"
            columns[target.column] = Column(name=target.column, type=column_type)
    return columns


def _require_named_columns(
    spec: Spec, tables: dict[str, InputTable], columns: dict[str, Column]
) -> None:
    """Checks the settings that may name a derived feature, which snapshot could not."""
    input_columns = [name for table in tables.values() for name in table.source.names]
    for name, setting in spec.named_columns().items():
        if name in columns:
            continue
        if name not in input_columns:
            hint = did_you_mean(name, [*columns, *input_columns])
            raise InputError(f"{setting}: there is no column or derived feature {name!r}. {hint}")
        if setting in ("evaluate.slices", "features.transforms", "features.calendar"):
            raise InputError(
                f"{setting}: {name!r} is a column of a log, and not of the examples. Name an "
                f"attribute or a derived feature. {did_you_mean(name, columns)}"
            )
