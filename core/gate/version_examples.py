"""Makes the test examples as a stored version would be served them.

The splits hold the cells as this run's spec reads them, and the features that this run derives. A
version with other settings, column types or derived features gets its examples from the input
files, through the same code as `userfold predict`.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError
from ..examples.definitions import MAIN, Derivation
from ..examples.events import Events, Timeline, keep
from ..examples.kinds import example_kind
from ..examples.tables import ROW_NUMBER
from ..examples.windows import Windows
from ..features.parse_options import ParseOptions
from ..inference.bundle import Bundle
from ..inference.examples import HistoryExamples, TableExamples, numbered_rows
from ..inference.model_input import ModelInput, open_model_input
from ..inference.predict import rows_per_piece
from ..inference.scoring_files import lacks_columns
from ..io.column_types.cells import as_numbers
from ..io.files import SourceFile, check_unchanged, find_files
from ..io.parts import by_file
from ..io.shaping.definition import Shaping
from ..io.shuffle import NOWHERE, Router, sort_order
from ..io.source import Source
from ..runs.outputs.split_reader import Splits
from ..runs.outputs.splits import SplitInput
from ..spec import Spec
from .live_model import Incomparable, check_columns
from .predictions import SplitPredictions

#: This column has each example's position in the test split.
POSITION = " position"


class _TestRows(NamedTuple):
    """Says which rows of the input files are test rows."""

    rows_by_file: dict[str, int]  # all rows, by URI
    row_numbers: np.ndarray  # counted through all files before any filter, in ascending order
    positions: np.ndarray  # of those rows in the split

    def at(self, is_wanted: np.ndarray) -> "_TestRows":
        """Takes a mask of the positions."""
        mask = is_wanted[self.positions]
        return _TestRows(self.rows_by_file, self.row_numbers[mask], self.positions[mask])

    def are_among(self, row_numbers: np.ndarray) -> bool:
        return bool(np.isin(self.row_numbers, row_numbers).all())

    def in_source(self, source: Source) -> "_TestRows":
        """Numbers the rows among those that the source's own filter keeps."""
        if _rows_by_file(source) != self.rows_by_file:
            raise Incomparable("it finds other rows in the files")
        kept = source.kept_rows()
        if kept is None:
            return self
        if not self.are_among(kept):
            raise Incomparable("its data.filter leaves out some of the test rows")
        return self._replace(row_numbers=np.searchsorted(kept, self.row_numbers))

    def add_positions(self, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        for table in tables:
            indices = np.searchsorted(self.row_numbers, table[ROW_NUMBER].to_numpy())
            yield table.append_column(POSITION, [self.positions[indices]])


class VersionExamples:
    """Each method gives tables with the column POSITION, or raises Incomparable."""

    def __init__(self, splits: Splits, spec: Spec, test: SplitPredictions) -> None:
        self._splits = splits
        self._spec = spec
        self._test = test

    @property
    def shaping(self) -> Shaping | None:
        """This is how this run has shaped its rows."""
        return self._input.inferred.shaping

    def lacks_columns(self, bundle: Bundle) -> bool:
        """Says whether the version reads a column that this run has not found in the files."""
        return lacks_columns(bundle, self._input.files, self._spec.data)

    @contextmanager
    def inputs(self, bundle: Bundle, parse_options: ParseOptions) -> Iterator[Iterator[pa.Table]]:
        """Gives the version's inputs for every test example."""
        schema = bundle.schema
        if bundle.derivation:
            with self._reading_files(bundle):
                yield self._from_logs(bundle, bundle.derivation, parse_options)
        elif parse_options.agrees_with(
            self._spec.data, self._splits.columns(), schema.input_columns
        ):
            yield self._from_split(schema.input_columns, rows_per_piece(schema))
        else:
            with self.rows(bundle, parse_options, schema.windows) as tables:
                yield tables

    @contextmanager
    def rows(
        self,
        bundle: Bundle,
        parse_options: ParseOptions,
        windows: Windows | None,
        labels: Iterable[str] = (),
    ) -> Iterator[Iterator[pa.Table]]:
        """Gives the test rows of the files, with the columns `labels`, in the order of windows."""
        with self._reading_files(bundle):
            files, labels = self._input, list(labels)

            def open_input(options: ParseOptions) -> ModelInput:
                return open_model_input(
                    bundle.schema, options, files.files, files.lookup_files, labels
                )

            source = open_input(parse_options)
            kept = source.kept_rows()
            if source.shaping and kept is not None and not self._test_rows.are_among(kept):
                # The filter changes no value, and this run's has chosen the test rows.
                unfiltered = source.shaping.model_copy(update={"filter": None})
                source = open_input(parse_options.with_shaping(unfiltered))
            source.require_all(dict.fromkeys(labels, "The model's labels"))
            rows = self._test_rows.in_source(source)
            tables = TableExamples(source, windows).of_rows(rows.row_numbers)
            yield self._all_of_them(rows.add_positions(tables))

    @contextmanager
    def _reading_files(self, bundle: Bundle) -> Iterator[None]:
        try:
            yield
        except InputError:
            # The error quotes a cell and a path, which must reach neither a report nor a server.
            if not bundle.derivation:
                check_columns(bundle.schema, self._splits.columns())
            raise Incomparable("`userfold predict` with it refuses these files") from None
        finally:
            for file in self._input.all_files:  # a file that was replaced explains any failure
                check_unchanged(file)

    @cached_property
    def _input(self) -> SplitInput:
        return self._splits.output.load_input(self._splits.store)

    def _from_split(self, columns: list[str], max_rows: int) -> Iterator[pa.Table]:
        start = 0
        for table in self._splits.tables("test", columns, max_rows):
            yield table.append_column(POSITION, [np.arange(start, start + len(table))])
            start += len(table)

    def _from_logs(
        self, bundle: Bundle, derivation: Derivation, parse_options: ParseOptions
    ) -> Iterator[pa.Table]:
        """The examples that the version's own filter leaves out are made with this run's."""
        logs = self._open_logs(bundle, derivation, parse_options)
        is_kept = self._kept_examples(logs.source)
        if is_kept.all() or not parse_options.shaping:
            return self._all_of_them(self._derive(logs, is_kept))
        shaping = parse_options.shaping.model_copy(update={"filter": self._spec.data.filter})
        wider_logs = self._open_logs(bundle, derivation, parse_options.with_shaping(shaping))
        if bundle.schema.view.is_sequence:  # A window needs its neighbours.
            is_kept[:] = False
        tables = chain(self._derive(logs, is_kept), self._derive(wider_logs, ~is_kept))
        return self._all_of_them(tables)

    def _open_logs(
        self, bundle: Bundle, derivation: Derivation, parse_options: ParseOptions
    ) -> HistoryExamples:
        files = self._files_by_table(bundle, derivation)
        logs = HistoryExamples(
            bundle.schema, derivation, parse_options, files, self._input.lookup_files
        )
        coverage = self._splits.output.summary.coverages.get(MAIN)
        logs.skip(coverage.lost if coverage else [])  # as `score` would today
        return logs

    def _kept_examples(self, source: Source) -> np.ndarray:
        """Says by position whether the filter keeps an example's row or, at cut-offs, its user."""
        is_kept = np.ones(self._splits.rows("test"), bool)
        if not source.filtered():
            return is_kept
        if not example_kind(self._spec).one_per_row:
            has_rows = pc.is_in(self._test.user_ids.cast(pa.string()), source.ids.values)
            return has_rows.to_numpy(zero_copy_only=False)[self._test.users()]
        if (kept := source.kept_rows()) is not None:
            is_kept[self._test_rows.positions] = np.isin(self._test_rows.row_numbers, kept)
        return is_kept

    def _derive(self, logs: HistoryExamples, is_wanted: np.ndarray) -> Iterator[pa.Table]:
        """Makes the test examples at the positions that the mask chooses."""
        ids = self._test.user_ids.cast(pa.string())
        if not is_wanted.any():
            return iter([])
        if not example_kind(self._spec).one_per_row:
            return self._at_cutoffs(logs, ids, is_wanted)
        rows = self._test_rows.at(is_wanted).in_source(logs.source)
        return rows.add_positions(logs.of_rows(rows.row_numbers, ids))

    def _at_cutoffs(
        self, logs: HistoryExamples, ids: pa.Array, is_wanted: np.ndarray
    ) -> Iterator[pa.Table]:
        user, time = self._spec.data.user, self._spec.data.time or ""
        keys = pa.concat_tables(self._splits.tables("test", [user, time]))
        users = pc.index_in(keys[user], self._test.user_ids).to_numpy()
        positions = pa.table({POSITION: np.arange(len(keys))})
        wanted = keep(Events(positions, Timeline(users, as_numbers(keys[time]))), is_wanted)

        def examples_of(log: Events) -> Events:
            return wanted.of_users(*log.timeline.groups[[0, -1]]) if len(log) else wanted[:0]

        for examples, _ in logs.derive(ids, examples_of):
            yield examples.table

    def _files_by_table(
        self, bundle: Bundle, derivation: Derivation
    ) -> dict[str, list[SourceFile]]:
        """Gives the version this run's files wherever the spec still has the table."""
        files = {MAIN: self._input.files}
        current = self._input.other_files
        own_tables = bundle.spec().other_tables()
        new_names = {
            setting: name
            for name, (setting, _) in self._spec.other_tables().items()
            if name not in own_tables
        }
        for name, (setting, table) in own_tables.items():
            if name in current:
                files[name] = current[name]
            elif setting in new_names:  # its path has changed, and so has its name
                files[name] = current[new_names[setting]]
            else:
                files[name], _ = find_files(table.path)
        return {name: files[name] for name in derivation.tables}

    def _all_of_them(self, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """Yields the tables, and then fails unless they had a row for each test example."""
        rows = 0
        for table in tables:
            rows += len(table)
            yield table
        if rows != self._splits.rows("test"):
            raise Incomparable("it finds other examples in the files")

    @cached_property
    def _test_rows(self) -> _TestRows:
        """Finds the test rows by their users and times, read as this run reads them.

        The split keeps each user's rows in input order or, with windows or history, in time order.
        So a user's nth row in that order is the user's nth row in the split.
        """
        spec, files, period = self._spec, self._input, self._splits.period()
        source = Source(files.files, spec.data, spec.named_columns(), files.lookup_files)
        source.restore_schema(files.inferred)
        user, ids = spec.data.user, self._test.user_ids
        kind = example_kind(spec)
        sequence = spec.data.sequence if kind.view.is_sequence else None
        time = spec.data.time if kind.view.is_sequence or kind.derives_features else None
        columns = [name for name in (user, sequence, time, period and period.column) if name]
        user_number = Router(ids, np.arange(len(ids), dtype=np.int32), ids.type)

        tables = []
        for table in numbered_rows(source, list(dict.fromkeys(columns))):
            is_test_row = user_number(table[user]) != NOWHERE
            if period:
                is_test_row &= period.includes(table)
            if time and kind.derives_features:
                times = as_numbers(table[time]).astype(np.float64)
                is_test_row &= np.isfinite(times)
                if not kind.view.is_sequence:  # events are ordered by these rounded times
                    table = table.drop_columns(time).append_column(time, [times])
            tables.append(table.filter(is_test_row))
        keys = pa.concat_tables(tables)
        order = sort_order(keys, user_number(keys[user]), sequence, time)
        positions = np.empty(len(keys), np.int64)
        positions[order] = np.argsort(self._test.users(), kind="stable")
        numbers, kept = keys[ROW_NUMBER].to_numpy(), source.kept_rows()
        if kept is not None:
            numbers = kept[numbers]
        return _TestRows(_rows_by_file(source), numbers, positions)


def _rows_by_file(source: Source) -> dict[str, int]:
    """Counts the rows before any filter."""
    return {
        parts[0].file.uri: sum(part.rows + part.filtered_rows for part in parts)
        for parts in by_file(source.parts)
    }
