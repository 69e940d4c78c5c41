"""Tests each joined column for leaks, as an attribute of the key that it is looked up by."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
import pyarrow as pa

from ..examples.coverage import Coverage, TimeCounts, find_coverage
from ..examples.definitions import TableColumns
from ..examples.events import Events, sort_events
from ..features.schema import FeatureSchema
from ..features.split_rows import SplitRows
from ..io.column_types.cells import as_numbers
from ..io.column_types.type_inference import Column
from ..io.hashing import hash_cells, hash_rows
from ..spec import Spec
from .findings import Problem
from .mirrors import LogSummaries, testable_columns, varies_within_users

MAX_SHARE_OF_FUTURE_DATES = 0.01
_ROWS_SAMPLED = 500_000


def check_joined_features(spec: Spec, schema: FeatureSchema, splits: SplitRows) -> list[Problem]:
    """Checks a plain table, as `Leaks` does a log. It takes a time column to tell later rows."""
    user, time = spec.data.user, spec.data.time
    if not spec.data.join or not time or spec.derives_examples:
        return []
    columns = splits.columns()
    joined = [name for name in schema.input_columns if name in columns and columns[name].joined_on]
    if not joined or columns[time].type not in ("integer", "number", "timestamp"):
        return []

    sources = [n for name in joined for n in (*columns[name].joined_on, *columns[name].made_from)]
    names = dict.fromkeys([user, time, *schema.label_columns, *sources, *schema.input_columns])
    one_in = np.uint64(1 + splits.rows("train") // _ROWS_SAMPLED)
    tables = []
    for table in splits.tables("train", [name for name in names if name in columns]):
        is_sampled = hash_cells(table[user], is_exact=True) % one_in == 0
        tables.append(table.filter(is_sampled & np.isfinite(as_numbers(table[time]))))
    sample = pa.concat_tables(tables).combine_chunks()
    if not len(sample):
        return []
    times = as_numbers(sample[time]).astype(np.float64)
    rows = sort_events(sample, pd.factorize(hash_cells(sample[user], is_exact=True))[0], times)
    coverage = find_coverage(TimeCounts.of(times), columns[time].type == "timestamp", spec.checks)
    return [
        each for each in find_joined_leaks(spec, rows, columns, coverage) if each.column in joined
    ]


def find_joined_leaks(
    spec: Spec, rows: Events, columns: Mapping[str, Column], coverage: Coverage
) -> Iterator[Problem]:
    """Tests the joined columns of a table whose rows are the examples."""
    keys = TableColumns(user=spec.data.user, time=spec.data.time)
    findings = dict.fromkeys(
        joined_mirrors(spec, rows, keys, columns, coverage),
        "mirrors rows that came after the examples, as a total or a status of today does",
    )
    for column in testable_columns(spec, rows, keys) if coverage.has_dates else []:
        if columns[column].joined_on and pa.types.is_timestamp(rows.table[column].type):
            share = np.mean(rows.numbers(column) > rows.timeline.times)
            if share > MAX_SHARE_OF_FUTURE_DATES:
                findings[column] = f"has a date after the row's own time in {share:.0%} of the rows"
    for column, finding in findings.items():
        if column not in spec.target_columns:
            yield Problem(
                "leakage",
                f"The joined column {column!r} {finding}, so it would leak the label.",
                column,
                declaration=f"features.known_in_advance: [{column}]",
                advice=f"If it is written later, set features.exclude: [{column}].",
            )


def joined_mirrors(
    spec: Spec, rows: Events, keys: TableColumns, columns: Mapping[str, Column], coverage: Coverage
) -> list[str]:
    """Returns the columns that mirror the later rows of their key, and those derived from them."""
    tested, mirrors = testable_columns(spec, rows, keys), []
    keys_by_column = {name: tuple(columns[name].joined_on) for name in tested}
    for key in dict.fromkeys(filter(None, keys_by_column.values())):
        names = [name for name in key if name in rows.table.schema.names]
        if not names or not len(rows):
            continue
        groups = pd.factorize(hash_rows(rows.table, names))[0]
        by_key = sort_events(rows.table, groups, rows.timeline.times)
        varying = [name for name in tested if varies_within_users(by_key, name)]
        summaries: dict[tuple[str, ...], LogSummaries] = {}
        for name in tested:
            if keys_by_column[name] != key or name in varying:
                continue
            # What is derived from a column follows it, whenever that was written.
            others = tuple(other for other in varying if name not in columns[other].made_from)
            if others not in summaries:
                summaries[others] = LogSummaries(by_key, list(others), coverage)
            if _is_mirror(summaries[others], by_key, name, is_shared=keys.user not in key):
                mirrors.append(name)
    return [name for name in tested if {name, *columns[name].made_from} & {*mirrors}]


def _is_mirror(summaries: LogSummaries, by_key: Events, column: str, is_shared: bool) -> bool:
    if not is_shared:
        return summaries.are_mirrored_by(by_key, column)
    if summaries.reveal_early(by_key, column):
        return False
    return summaries.are_totalled_by(by_key, column) or summaries.are_mirrored_by(by_key, column)
