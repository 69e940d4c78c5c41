"""The simple rules that a ranking of items must beat. Each returns [rows, k] item keys."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..io.column_types.cells import Cells
from .catalogue import NO_ITEM, first_in_each_row, flatten_items, item_keys


class PastItems(NamedTuple):
    """Each array has an entry for each event with an item, by example and then oldest first."""

    examples: int
    rows: np.ndarray
    keys: np.ndarray
    ages: np.ndarray

    @classmethod
    def of_events(cls, events: Cells, column: str) -> "PastItems":
        rows, steps = flatten_items(events)
        assert isinstance(steps, pa.StructArray)
        keys, ages = item_keys(steps.field(column)), steps.field(0).to_numpy()
        has_item = keys != NO_ITEM
        return cls(len(events), rows[has_item], keys[has_item], ages[has_item].astype(np.float64))

    def last_keys(self) -> np.ndarray:
        is_last = np.diff(self.rows, append=-1) != 0
        keys = np.full(self.examples, NO_ITEM)
        keys[self.rows[is_last]] = self.keys[is_last]
        return keys


def own_most_frequent(past: PastItems, half_life: float, popular: np.ndarray) -> np.ndarray:
    """Ranks each user's own items by their decayed counts."""
    weights = 1 / 2 ** np.minimum(past.ages / half_life, 1000)
    return _top(past.rows, past.keys, weights, past.examples, popular)


class Followers:
    """Knows which items were most often in the label, after each last item."""

    def __init__(self, past: PastItems, y_true: np.ndarray, popular: np.ndarray) -> None:
        import pandas as pd

        last_keys = past.last_keys()
        rows, places = np.nonzero((y_true > NO_ITEM) & (last_keys != NO_ITEM)[:, None])
        groups, last_items = pd.factorize(last_keys[rows])
        self._last_items = pd.Index(last_items)
        # The extra last row is for a last item that was never seen.
        shape = len(last_items) + 1
        self._ranked = _top(groups, y_true[rows, places], np.ones(len(rows)), shape, popular)

    def predict(self, past: PastItems) -> np.ndarray:
        return self._ranked[self._last_items.get_indexer(past.last_keys())]


def _top(
    rows: np.ndarray, keys: np.ndarray, weights: np.ndarray, count: int, popular: np.ndarray
) -> np.ndarray:
    """Returns each row's keys with the most weight. Popular items break ties and fill the list."""
    import pandas as pd

    k = len(popular)
    codes, distinct = pd.factorize(np.r_[popular, keys], sort=False)
    rows = np.r_[np.repeat(np.arange(count), k), rows]
    codes = np.r_[np.tile(codes[:k], count), codes[k:]]
    pairs, pair_of_entry = np.unique(rows * len(distinct) + codes, return_inverse=True)
    totals = np.bincount(pair_of_entry, np.r_[np.zeros(count * k), weights])
    rows, codes = np.divmod(pairs, len(distinct))
    order = np.lexsort([distinct[codes], np.minimum(codes, k), -totals, rows])
    return first_in_each_row(rows[order], distinct[codes[order]], (count, k))
