"""`predict` runs a model on a stream of examples, in bounded memory.

The gate, the `predict` and `score` commands, the server and Python all get their predictions here.
"""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from ..features.schema import FeatureSchema

_CELLS_PER_PIECE = 2_000_000  # inputs and outputs together
_MAX_ROWS_PER_PIECE = 1 << 17

#: A model's outputs, by the schema's `output_names`. Each array has the shape [rows, width].
Outputs = dict[str, np.ndarray]


class Backend(Protocol):
    """A loaded model and what runs it, such as `OnnxBackend` or `TorchBackend`."""

    schema: FeatureSchema

    def run(self, table: pa.Table) -> Outputs:
        """Returns the outputs for every row. With windows, each row is a window's last step."""
        ...


class Piece(NamedTuple):
    """Holds consecutive rows, and around them the rows that their windows and labels reach."""

    table: pa.Table
    own_rows: slice  # of `table`

    @property
    def rows(self) -> pa.Table:
        return self.table[self.own_rows]

    @property
    def size(self) -> int:
        return self.own_rows.stop - self.own_rows.start


def predict(backend: Backend, tables: Iterable[pa.Table]) -> Iterator[tuple[Piece, Outputs]]:
    """Yields the rows of `tables` in order, a piece at a time, with the outputs for those rows.

    The tables hold the model's typed inputs, and may have any size. With windows, they are sorted
    by user and time, and a series may run from one table into the next. Other columns, such as
    keys and labels, stay with their rows.
    """
    for piece in cut_into_pieces(tables, backend.schema):
        outputs = backend.run(piece.table)
        yield piece, {name: values[piece.own_rows] for name, values in outputs.items()}


def predict_all(backend: Backend, table: pa.Table) -> Outputs:
    """Returns the outputs for a table that has rows, and is small enough to hold them whole."""
    return join_outputs([outputs for _, outputs in predict(backend, [table])])


def join_outputs(batches: list[Outputs]) -> Outputs:
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def rows_per_piece(schema: FeatureSchema) -> int:
    cells_per_row = len(schema.columns) + sum(target.width for target in schema.targets)
    cells_per_row += schema.event_cells
    rows = min(_CELLS_PER_PIECE // cells_per_row, _MAX_ROWS_PER_PIECE)
    return max(rows, schema.view.length)  # or else most of the work would go into the history


def cut_into_pieces(tables: Iterable[pa.Table], schema: FeatureSchema) -> Iterator[Piece]:
    """Yields pieces whose own rows together are those of `tables`, however long a series is."""
    size = rows_per_piece(schema)
    history, horizon = schema.view.length - 1, schema.view.horizon
    # Small tables are joined, unless they differ in type, as features of an empty history may.
    for _, tables_alike in groupby(tables, lambda table: table.schema):
        pending = None
        start = 0  # the first row of `pending` that no piece has owned yet
        for table in tables_alike:
            pending = table if pending is None else pa.concat_tables([pending, table])
            while len(pending) >= start + size + horizon:
                stop = start + size
                yield Piece(pending[: stop + horizon], slice(start, stop))
                start = min(history, stop)
                pending = pending[stop - start :]
        if pending is not None and len(pending) > start:
            yield Piece(pending, slice(start, len(pending)))
