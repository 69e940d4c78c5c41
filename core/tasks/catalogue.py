"""Counts the items in the training users' labels, and gives every item a numeric key.

A key is a hash of the item's text. So labels, baselines and the predictions of every version can be
compared, whichever items each one knows.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..io.column_types.cells import Cells, as_labels, as_numbers, by_label
from ..io.hashing import hash_array

NO_ITEM = 0.0  # the key that pads a label
_ROWS_BETWEEN_MERGES = 1_000_000
_MERGED = {"labels": "sum", "recent": "sum", "first_user": "min", "last_user": "max"}


def item_keys(items: Cells) -> np.ndarray:
    """Returns whole numbers that a float64 holds exactly, and NO_ITEM for a missing cell."""

    def hash_labels(labels: Cells) -> Cells:
        text = labels.fill_null("").to_numpy(zero_copy_only=False)
        hashes = hash_array(text) >> np.uint64(12)
        return pc.if_else(labels.is_valid(), pa.array(hashes + 1.0), NO_ITEM)

    return by_label(items, hash_labels).to_numpy(zero_copy_only=False)


def flatten_items(cells: Cells) -> tuple[np.ndarray, pa.Array]:
    """Returns the row and the text of each item in a column of single items, or of lists."""
    if isinstance(cells, pa.ChunkedArray):
        cells = cells.combine_chunks()
    if pa.types.is_nested(cells.type):
        sizes = pc.list_value_length(cells).fill_null(0).to_numpy()
        return np.repeat(np.arange(len(cells)), sizes), cells.flatten()
    items = as_labels(cells)
    return np.flatnonzero(items.is_valid()), items.drop_null()


def first_in_each_row(rows: np.ndarray, keys: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Lays out keys as a padded matrix. `rows` ascends, and keys that do not fit are left out."""
    places = np.arange(len(rows)) - np.searchsorted(rows, rows)
    fits = places < shape[1]
    matrix = np.full(shape, NO_ITEM)
    matrix[rows[fits], places[fits]] = keys[fits]
    return matrix


class CatalogueIndex:
    """Converts between an item's position in a catalogue, its text and its key."""

    def __init__(self, catalogue: list[str]) -> None:
        self.text = pa.array(catalogue, pa.string())
        self.keys = item_keys(self.text)
        self._order = np.argsort(self.keys)
        self._sorted_keys = self.keys[self._order]

    def positions(self, keys: np.ndarray) -> np.ndarray:
        """Returns -1 for a key that is not in the catalogue."""
        places = np.searchsorted(self._sorted_keys, keys).clip(max=len(self.keys) - 1)
        return np.where(self._sorted_keys[places] == keys, self._order[places], -1)


class ItemCounts(NamedTuple):
    """Each array has an entry for each item, the most frequent first."""

    items: pa.Array
    labels: np.ndarray  # the number of labels that have the item
    recent: np.ndarray  # the same, with older labels counting less
    is_shared: np.ndarray  # whether several users have it
    label_sizes: np.ndarray  # how many labels have no item, one item, and so on


def count_items(
    tables: Iterable[pa.Table], user: str, time: str, column: str, now: float, half_life: float
) -> ItemCounts:
    """Holds a row for each distinct item, however many labels there are."""
    import pandas as pd

    counts: list[pa.Table] = []
    sizes = pd.Series([0])
    for table in tables:
        rows, items = flatten_items(table[column])
        users = item_keys(table[user])[rows]
        weights = 0.5 ** ((now - as_numbers(table[time])[rows]) / half_life)
        columns = [items, np.ones(len(rows), np.int64), weights, users, users]
        counts.append(pa.table(columns, ["item", *_MERGED]))
        if sum(map(len, counts[1:])) > max(len(counts[0]), _ROWS_BETWEEN_MERGES):
            counts = [_merge(counts)]
        sizes = sizes.add(pd.Series(np.bincount(np.bincount(rows))), fill_value=0)
    merged = _merge(counts).sort_by([("labels", "descending"), ("item", "ascending")])
    labels, recent, first_user, last_user = (merged[name].to_numpy() for name in _MERGED)
    items = merged["item"].combine_chunks()
    return ItemCounts(items, labels, recent, first_user != last_user, np.asarray(sizes, np.int64))


def _merge(counts: list[pa.Table]) -> pa.Table:
    merged = pa.concat_tables(counts).group_by("item", use_threads=False)
    merged = merged.aggregate(list(_MERGED.items()))
    names = [f"{name}_{function}" for name, function in _MERGED.items()]
    return merged.select(["item", *names]).rename_columns(["item", *_MERGED])
