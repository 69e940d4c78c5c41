"""Cuts a stream of rows into pieces that are small enough to score, however long a series is."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import pyarrow as pa

from ...core.features.schema import FeatureSchema

_CELLS_PER_PIECE = 2_000_000  # inputs and outputs together
_MAX_ROWS_PER_PIECE = 1 << 17


class Piece(NamedTuple):
    """Holds consecutive rows, and around them the rows that their windows and labels reach."""

    table: pa.Table
    own_rows: slice  # of `table`
    rows_before: int  # how many rows the earlier pieces own

    @property
    def stream_rows(self) -> slice:
        """These are the piece's own rows, counted from the start of the stream."""
        return slice(self.rows_before, self.rows_before + self.size)

    @property
    def size(self) -> int:
        return self.own_rows.stop - self.own_rows.start


def rows_per_piece(schema: FeatureSchema) -> int:
    cells_per_row = len(schema.columns) + sum(target.width for target in schema.targets)
    rows = min(_CELLS_PER_PIECE // cells_per_row, _MAX_ROWS_PER_PIECE)
    return max(rows, schema.steps)  # or else most of the work would go into the history


def cut_into_pieces(tables: Iterable[pa.Table], schema: FeatureSchema) -> Iterator[Piece]:
    """Yields pieces whose own rows together are those of `tables`, in order."""
    size = rows_per_piece(schema)
    history = schema.steps - 1
    horizon = schema.windows.horizon if schema.windows else 0
    pending = None
    start = 0  # the first row of `pending` that no piece has owned yet
    rows_before = 0
    for table in tables:
        pending = table if pending is None else pa.concat_tables([pending, table])
        while len(pending) >= start + size + horizon:
            stop = start + size
            yield Piece(pending[: stop + horizon], slice(start, stop), rows_before)
            rows_before += size
            start = min(history, stop)
            pending = pending[stop - start :]
    if pending is not None and len(pending) > start:
        yield Piece(pending, slice(start, len(pending)), rows_before)
