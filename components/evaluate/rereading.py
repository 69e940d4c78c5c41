"""Reads the test rows again from the input files, as a stored version reads them.

The splits hold the cells as this run's spec reads them. A version with other settings or column
types is served other values, and must be judged on those.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...core.errors import InputError
from ...core.examples.windows import Windows
from ...core.features.reading import Reading
from ...core.features.schema import FeatureSchema
from ...core.inference.scoring_input import ModelInput, open_model_input
from ...core.io.column_types.cells import as_numbers
from ...core.io.files import check_unchanged
from ...core.io.shuffle import NOWHERE, Router, sort_order
from ...core.io.source import Source
from ...core.runs.outputs.split_reader import Splits
from ...core.runs.outputs.splits import SplitInput
from ...core.spec import Spec
from .live_model import Incomparable, check_columns
from .pieces import rows_per_piece
from .spool import Spool

#: The fields of a reading that are not settings by which cells are parsed.
_NOT_PARSING = {"format", "inputs", "user", "users", "time", "sequence"}


class Rows(NamedTuple):
    """Holds all rows of a split, in the order in which one model scores them."""

    tables: Iterator[pa.Table]
    positions: np.ndarray | None = None  # of each row in the split; None if they are in its order


class _TestRows(NamedTuple):
    """Says which rows of the input files are test rows. The arrays are in the files' order."""

    rows_by_file: dict[str, int]  # all rows, by URI
    row_numbers: np.ndarray  # counted through all files
    users: np.ndarray
    positions: np.ndarray | None  # in the split


class Rereader:
    """Finds the test split's rows in the input files, under any reading of those."""

    def __init__(self, splits: Splits, spec: Spec, user_ids: pa.Array) -> None:
        """`user_ids` are the test users, in the split's order."""
        self._splits = splits
        self._spec = spec
        self._user_ids = user_ids

    @cached_property
    def _input(self) -> SplitInput:
        return self._splits.output.load_input(self._splits.store)

    @contextmanager
    def open(
        self, schema: FeatureSchema, reading: Reading, other_columns: list[str]
    ) -> Iterator[ModelInput]:
        """Opens the files as `predict` does, and raises Incomparable if it would refuse them."""
        files, lookup_files = self._input.files, self._input.lookup_files
        try:
            source = open_model_input(schema, reading, files, lookup_files, other_columns)
            for name in other_columns:
                source.require(name, "The model's labels")
            self.locate_test_rows(source)
            yield source
        except InputError:
            # The error quotes a cell and a path, which must reach neither a report nor a server.
            check_columns(schema, self._splits.columns())
            raise Incomparable("`userfold predict` with it refuses these files") from None
        finally:
            for file in (*files, *lookup_files):  # a file that was replaced explains any failure
                check_unchanged(file)

    def locate_test_rows(self, source: Source) -> tuple[np.ndarray, np.ndarray | None]:
        """Returns the test rows' numbers in the files, and their positions in the split."""
        if _rows_by_file(source) != self._test_rows.rows_by_file:
            raise Incomparable("it finds other rows in the files")
        return self._test_rows.row_numbers, self._test_rows.positions

    def rows(self, source: Source, columns: list[str], schema: FeatureSchema) -> Rows:
        """Returns the test rows. With windows, they are ordered by their times in `source`."""
        windows, test_rows = schema.windows, self._test_rows
        if windows is None:
            return Rows(self._test_tables(source, columns), test_rows.positions)

        spool = Spool()
        # The users' numbers stand in for their ids, which are needed only to tell series apart.
        spool.append_cells(windows.user, pa.array(test_rows.users))
        columns = [name for name in dict.fromkeys(columns) if name != windows.user]
        for table in self._test_tables(source, columns):
            for name in columns:
                spool.append_cells(name, table[name])
        order = _series_order(spool, test_rows.users, windows)
        tables = _in_order(spool, [windows.user, *columns], order, rows_per_piece(schema))
        return Rows(tables, order if test_rows.positions is None else test_rows.positions[order])

    def _test_tables(self, source: Source, columns: list[str]) -> Iterator[pa.Table]:
        row_numbers = self._test_rows.row_numbers
        start = 0
        for part in source.parts:
            for table in source.tables(part, columns):
                first, last = np.searchsorted(row_numbers, [start, start + len(table)])
                yield table.take(row_numbers[first:last] - start)
                start += len(table)

    @cached_property
    def _test_rows(self) -> _TestRows:
        """Reads the users and times as split-by-user did, and selects and orders rows as it did."""
        spec, period = self._spec, self._splits.period()
        source = Source(
            self._input.files, spec.data, spec.named_columns(), self._input.lookup_files
        )
        source.restore_schema(self._input.inferred)
        windows = Windows.from_spec(spec)
        columns = windows.columns if windows else [spec.data.user]
        history_time = spec.data.time if spec.derives_examples else None
        for name in (history_time, period.column if period else None):
            if name and name not in columns:
                columns.append(name)
        user_numbers = np.arange(len(self._user_ids), dtype=np.int32)
        number_of = Router(self._user_ids, user_numbers, self._user_ids.type)

        with Spool() as spool:
            start = 0
            for part in source.parts:
                for table in source.tables(part, columns):
                    users = number_of(table[spec.data.user])
                    is_test_row = users != NOWHERE
                    if period:
                        is_test_row &= period.includes(table)
                    if history_time:
                        is_test_row &= np.isfinite(as_numbers(table[history_time]))
                    spool.append_array(("row", "numbers"), start + np.flatnonzero(is_test_row))
                    spool.append_array(("row", "users"), users[is_test_row])
                    for name in columns[1:]:
                        spool.append_cells(name, table[name].filter(is_test_row))
                    start += len(table)
            users = spool.array(("row", "users"))
            positions = None
            if windows:
                positions = np.argsort(_series_order(spool, users, windows))
            elif spec.derives_examples:
                times = [as_numbers(spool.cells(history_time))] if history_time else []
                positions = np.argsort(np.lexsort([*times, users]))
            elif (
                spec.split.folds
            ):  # a fold keeps the order of each user's rows, but not of all rows
                tables = self._splits.tables("test", [spec.data.user])
                in_split = np.concatenate([number_of(table[spec.data.user]) for table in tables])
                positions = np.empty(len(users), np.int64)
                positions[np.argsort(users, kind="stable")] = np.argsort(in_split, kind="stable")
            return _TestRows(
                _rows_by_file(source), spool.array(("row", "numbers")), users, positions
            )


def changed_settings(reading: Reading, spec: Spec) -> str:
    """Names the `data` settings by which the spec reads files differently. It may be empty."""
    changed = []
    for name, own in reading.model_dump(exclude=_NOT_PARSING).items():
        other = getattr(spec.data, name)
        if name in ("missing", "text"):  # their order does not matter
            own, other = set(own), set(other)
        if own != other:
            changed.append(f"data.{name}")
    return " and ".join(changed)


def _rows_by_file(source: Source) -> dict[str, int]:
    return {part.file.uri: part.rows for part in source.parts}


def _series_order(spool: Spool, users: np.ndarray, windows: Windows) -> np.ndarray:
    keys = {name: spool.cells(name) for name in (windows.sequence, windows.time) if name}
    return sort_order(pa.table(keys), users, windows.sequence, windows.time)


def _in_order(spool: Spool, columns: list[str], order: np.ndarray, size: int) -> Iterator[pa.Table]:
    """Reorders one column at a time, so that a long series need not fit in memory whole."""
    with spool:
        for name in columns:
            cells = spool.cells(name).combine_chunks()
            for start in range(0, len(order), size):
                spool.append_cells((name, "ordered"), cells.take(order[start : start + size]))
            del cells
        del order
        for chunks in zip(*(spool.cell_chunks((name, "ordered")) for name in columns), strict=True):
            yield pa.table(dict(zip(columns, chunks, strict=True)))
