"""Summarises each file of training rows, and merges the summaries into statistics."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from ..io.column_types.cells import as_numbers
from ..io.stats import MAX_CLASSES, ColumnStats
from ..io.writing import from_parquet, to_parquet
from ..parallel import map_parts
from ..progress import ProgressBar
from ..spec import Spec
from ..spec.columns import Kind
from .label_summary import LabelSummary
from .number_summary import NumberSummary
from .split_rows import SplitRows

_CELLS_JOINED = 10_000_000
_FEW_TRAINING_USERS = 30
_SMALLEST_LONG_INTEGER = 1e6


def users_needed(spec: Spec, splits: SplitRows) -> int:
    """Returns how many training users must have a label before a model may store it.

    Counting rows would not do, because a name or an address has many rows but only one user.
    """
    users = splits.users("train")
    if users < _FEW_TRAINING_USERS or spec.features.min_count < 3:
        return min(users, 2)
    return 3


class Summaries:
    """Holds a mergeable summary of each feature and target column."""

    def __init__(self, spec: Spec, kinds: dict[str, Kind], min_users: int) -> None:
        """A category needs `min_users` users, and a class needs at most two."""
        self._user = spec.data.user
        self.columns: dict[str, NumberSummary | LabelSummary] = {}
        censored: dict[str, Kind] = dict.fromkeys(spec.censored_columns, "numeric")
        for name, kind in (kinds | spec.target_kinds | censored).items():
            if kind == "numeric":
                self.columns[name] = NumberSummary()
            elif kind == "categorical" and name not in spec.tasks:
                limits = spec.features
                self.columns[name] = LabelSummary(
                    limits.min_count, limits.max_categories, min_users
                )
            elif kind == "categorical":
                self.columns[name] = LabelSummary(1, MAX_CLASSES, min(min_users, 2))
            else:
                self.columns[name] = LabelSummary(min_count=1, cap=MAX_CLASSES)

    def read(self, splits: SplitRows, files: list[str], bar: ProgressBar) -> "Summaries":
        """Adds the rows of some files, and returns itself."""
        has_labels = any(isinstance(summary, LabelSummary) for summary in self.columns.values())
        names = [*self.columns, self._user] if has_labels else self.columns
        tables = (
            table for file in files for table in splits.read(file, list(dict.fromkeys(names)))
        )
        for table in _joined(tables) if len(files) > 1 else tables:
            for name, summary in self.columns.items():
                if isinstance(summary, NumberSummary):
                    summary.add(as_numbers(table[name]))
                else:
                    summary.add(table[name], table[self._user])
            bar.advance(len(table))
        for summary in self.columns.values():
            if isinstance(summary, NumberSummary):
                summary.compress()  # to keep the stored summary small
        return self

    def to_bytes(self) -> bytes:
        states = {name: [summary.state()] for name, summary in self.columns.items()}
        return to_parquet(pa.table(states), use_dictionary=False, write_statistics=False)

    def restore(self, content: bytes) -> "Summaries":
        """Loads the state that `to_bytes` wrote, and returns itself."""
        states = from_parquet(content)
        for name, summary in self.columns.items():
            summary.restore({key: _from_arrow(value) for key, value in states[name][0].items()})
        return self


def _joined(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Yields the rows in large tables, because most of a summary's cost is for each table."""
    waiting, cells = [], 0
    for table in tables:
        waiting.append(table)
        cells += table.num_rows * table.num_columns
        if cells >= _CELLS_JOINED:
            yield pa.concat_tables(waiting)
            waiting, cells = [], 0
    if waiting:
        yield pa.concat_tables(waiting)


def _from_arrow(value: pa.Scalar) -> Any:
    if isinstance(value, pa.ListScalar):
        return value.values.to_numpy(zero_copy_only=False)
    return value.as_py()


def summarise(
    spec: Spec,
    kinds: dict[str, Kind],
    splits: SplitRows,
    min_users: int | None = None,
    of_files: Iterable[Summaries] | None = None,
) -> dict[str, ColumnStats]:
    """Returns each column's statistics. `of_files` takes the place of reading the files.

    Files are merged in the same order whichever worker or run read them, so the result is the same.
    """
    bar = ProgressBar(splits.rows("train"), "summarising")
    min_users = min_users or users_needed(spec, splits)

    def read_file(file: str) -> Summaries:
        return Summaries(spec, kinds, min_users).read(splits, [file], bar)

    merged = Summaries(spec, kinds, min_users).columns
    for file_summaries in of_files or map_parts(read_file, splits.files("train")):
        for name, summary in file_summaries.columns.items():
            merged[name].merge(summary)  # pyright: ignore[reportArgumentType]
    stats = {name: summary.result() for name, summary in merged.items()}
    for name, kind in kinds.items():
        # With one training user, only a column that varies is more than a fact about that user.
        if min_users == 1 and kind == "categorical" and stats[name].distinct == 1:
            stats[name].vocabulary = {}
    for name, column in splits.columns().items():
        if name in stats and stats[name].quantiles and column.type in ("integer", "number"):
            _blur_long_integers(stats[name])
    return stats


def _blur_long_integers(stats: ColumnStats) -> None:
    """Rounds away the last digits of long whole numbers, which may be phone or account numbers.

    A percentile moves by less than a tenth of the way to the next, so the fit hardly changes.
    """
    values, positions = np.unique(stats.quantiles, return_inverse=True)
    if len(values) < 2 or values[0] % 1 or values[-1] % 1:
        return
    gaps = np.diff(values, prepend=-np.inf, append=np.inf)
    steps = 10 ** np.floor(np.log10(np.minimum(gaps[:-1], gaps[1:]) / 10))
    rounded = np.floor(values / steps) * steps
    rounded[-1] = np.ceil(values[-1] / steps[-1]) * steps[-1]
    is_blurred = (np.abs(values) >= _SMALLEST_LONG_INTEGER) & (steps > 1)
    stats.quantiles = np.where(is_blurred, rounded, values)[positions].tolist()
    stats.min, stats.max = stats.quantiles[0], stats.quantiles[-1]
