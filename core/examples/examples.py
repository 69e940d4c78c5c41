"""Makes examples, and adds the derived features to them."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from ..io.column_types.cells import TICKS_PER_SECOND
from ..io.users.user_column import WRITTEN_ID
from .cutoffs import examples_at
from .definitions import Derivation, TableColumns
from .events import Events
from .features import compute_features

_CELLS_PER_PIECE = 5_000_000


def cutoff_examples(
    columns: TableColumns, log: Events, cutoffs: np.ndarray, active: float = np.inf
) -> Events:
    """Returns a row for each eligible user at each cut-off, with only the user and the time."""
    assert columns.time
    timeline = examples_at(cutoffs, log.timeline, active)
    id_columns = [name for name in (columns.user, WRITTEN_ID) if name in log.table.schema.names]
    first_rows = log.timeline.rows_before(timeline.groups, -np.inf)
    table = log.table.select(id_columns).take(first_rows)
    times = _as_time_cells(timeline.times, cutoffs, log.table.schema.field(columns.time).type)
    return Events(table.append_column(columns.time, times), timeline)


def _as_time_cells(times: np.ndarray, cutoffs: np.ndarray, log_type: pa.DataType) -> pa.Array:
    """Returns the times in the type of the log's time column, if that can hold the cut-offs."""
    if pa.types.is_timestamp(log_type):
        microseconds = np.round(times * TICKS_PER_SECOND["us"]).astype(np.int64)
        return pa.array(microseconds, pa.timestamp("us", log_type.tz))
    if pa.types.is_integer(log_type) and (cutoffs % 1 == 0).all():
        return pa.array(times.astype(np.int64))
    return pa.array(times)


def with_features(
    derivation: Derivation, examples: Events, tables: Mapping[str, Events]
) -> Iterator[Events]:
    """Yields the examples a piece at a time, with a column for each derived feature."""
    piece_size = max(_CELLS_PER_PIECE // max(len(derivation.features), 1), 1)
    for start in range(0, len(examples), piece_size):
        piece = examples[start : start + piece_size]
        first_user, last_user = piece.timeline.groups[[0, -1]]
        own_rows = {name: rows.of_users(first_user, last_user) for name, rows in tables.items()}
        features = compute_features(derivation, piece, own_rows)
        columns = dict(zip(piece.table.schema.names, piece.table.columns, strict=True))
        yield Events(pa.table(columns | features), piece.timeline)


def keep(examples: Events, mask: np.ndarray) -> Events:
    if mask.all():
        return examples
    return Events(examples.table.filter(mask), examples.timeline[mask])
