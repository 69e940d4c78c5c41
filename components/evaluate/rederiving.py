"""Derives the test examples again from the logs, with a stored version's own definitions.

Each run fits its own derived features, so the splits may not have those that a version takes.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.errors import InputError
from ...core.examples.definitions import MAIN, Derivation
from ...core.examples.events import Events, Timeline, keep
from ...core.examples.tables import ROW_NUMBER
from ...core.features.reading import Reading
from ...core.inference.bundle import Bundle
from ...core.inference.history_input import HistoryInput
from ...core.io.column_types.cells import as_numbers
from ...core.io.files import SourceFile, check_unchanged, find_files
from ...core.runs.outputs.split_reader import Splits
from ...core.runs.outputs.splits import SplitInput
from ...core.spec import Spec
from .live_model import Incomparable
from .rereading import Rereader, Rows
from .spool import Spool


def check_same_examples(version: Spec, spec: Spec) -> None:
    """Raises Incomparable unless a version's examples and labels mean what this run's do."""
    if bool(version.cutoffs) != bool(spec.cutoffs):
        raise Incomparable("only one of it and the candidate predicts at cut-offs")
    labels = {target.column: target.label for target in version.targets}
    for target in spec.targets:
        own_label = labels.get(target.column)
        if own_label and target.label and not own_label.means_the_same(target.label):
            raise Incomparable(f"the definition of the label {target.column!r} has changed")


class Rederiver:
    def __init__(self, splits: Splits, spec: Spec, user_ids: pa.Array, rereader: Rereader) -> None:
        """`user_ids` are the test users, in the split's order."""
        self._splits = splits
        self._spec = spec
        self._user_ids = user_ids
        self._rereader = rereader

    def rows(self, bundle: Bundle, derivation: Derivation, reading: Reading) -> Rows:
        """Returns the version's inputs for every test example, or raises Incomparable."""
        split_input = self._splits.output.load_input(self._splits.store)
        spool = Spool()
        spool.append_array(("split", "positions"), np.zeros(0, np.int64))
        columns = bundle.schema.input_columns
        try:
            files = self._files_by_table(bundle, derivation, split_input)
            logs = HistoryInput(bundle.schema, derivation, reading, files, split_input.lookup_files)
            coverage = self._splits.output.summary.coverages.get(MAIN)
            logs.skip(coverage.lost if coverage else [])  # as `score` would today
            derive = self._at_cutoffs if self._spec.cutoffs else self._at_rows
            for examples, positions in derive(logs):
                spool.append_array(("split", "positions"), positions)
                for name in columns:
                    spool.append_cells(name, examples[name])
        except InputError:
            # The error quotes a cell and a path, which must not reach a report.
            raise Incomparable("`userfold predict` with it refuses these files") from None
        finally:
            for file in split_input.all_files:  # a file that was replaced explains any failure
                check_unchanged(file)
        positions = spool.array(("split", "positions"))
        if len(positions) != self._splits.rows("test"):
            raise Incomparable("it finds other examples in the files")
        return Rows(_read_back(spool, columns), positions)

    def _files_by_table(
        self, bundle: Bundle, derivation: Derivation, split_input: SplitInput
    ) -> dict[str, list[SourceFile]]:
        """Gives the version this run's files wherever the spec still has the table."""
        files = {MAIN: split_input.files}
        current = split_input.other_files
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

    def _at_cutoffs(self, logs: HistoryInput) -> Iterator[tuple[pa.Table, np.ndarray]]:
        user, time = self._spec.data.user, self._spec.data.time or ""
        keys = pa.concat_tables(self._splits.tables("test", [user, time]))
        users = pc.index_in(keys[user], self._user_ids).to_numpy()
        wanted = Events(
            pa.table({ROW_NUMBER: np.arange(len(keys))}), Timeline(users, as_numbers(keys[time]))
        )

        def examples_of(log: Events) -> Events:
            return wanted.of_users(*log.timeline.groups[[0, -1]]) if len(log) else wanted[:0]

        for examples, _ in logs.derive(self._user_ids.cast(pa.string()), examples_of):
            yield examples.table, examples.table[ROW_NUMBER].to_numpy()

    def _at_rows(self, logs: HistoryInput) -> Iterator[tuple[pa.Table, np.ndarray]]:
        logs.tables[MAIN] = logs.tables[MAIN]._replace(row_numbers=True)
        row_numbers, positions = self._rereader.locate_test_rows(logs.tables[MAIN].source)

        def examples_of(rows: Events) -> Events:
            return keep(rows, np.isin(rows.table[ROW_NUMBER].to_numpy(), row_numbers))

        for examples, _ in logs.derive(self._user_ids.cast(pa.string()), examples_of):
            indices = np.searchsorted(row_numbers, examples.table[ROW_NUMBER].to_numpy())
            yield examples.table, indices if positions is None else positions[indices]


def _read_back(spool: Spool, columns: list[str]) -> Iterator[pa.Table]:
    with spool:
        for chunks in zip(*(spool.cell_chunks(name) for name in columns), strict=True):
            yield pa.table(dict(zip(columns, chunks, strict=True)))
