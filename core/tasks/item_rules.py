"""The simple rules that a ranking of items must beat. Each returns [rows, k] item keys.

The model starts from the same rules, as `CountedRules` holds them.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..documents import Record
from ..io.column_types.cells import Cells
from .catalogue import NO_ITEM, first_in_each_row, flatten_items, item_keys

_MAX_FOLLOWERS = 32  # of one item
_MAX_FOLLOWED = 50_000  # only this many of the most frequent items have followers, or are one
_FOLLOWER_DECAY = 0.65  # with each step between the two items
_PSEUDO_FOLLOWERS = 5  # keeps the shares of a rare item's followers small


class CountedRules(Record):
    """Holds what the training users show of buying again, and of which items follow which."""

    decay_rate: float  # of an own item's count, in a unit of time
    repeat_share: float  # of the labels' items, those that the user had before
    #: For the first items of the catalogue, the positions of their followers, and each one's share.
    followers: list[list[int]] = []
    follower_shares: list[list[float]] = []


class PastItems(NamedTuple):
    """Each array has an entry for each event with an item, by example and then oldest first."""

    examples: int
    rows: np.ndarray
    keys: np.ndarray
    ages: np.ndarray

    @classmethod
    def of_events(cls, events: Cells, column: str, newest: int | None = None) -> "PastItems":
        rows, steps = flatten_items(events)
        if newest:
            is_kept = np.searchsorted(rows, rows, "right") - np.arange(len(rows)) <= newest
            rows, steps = rows[is_kept], steps.filter(is_kept)
        assert isinstance(steps, pa.StructArray)
        keys, ages = item_keys(steps.field(column)), steps.field(0).to_numpy()
        has_item = keys != NO_ITEM
        return cls(len(events), rows[has_item], keys[has_item], ages[has_item].astype(np.float64))

    def steps_ago(self) -> np.ndarray:
        """Counts, for each event, the example's later instants that have events."""
        is_new = (np.diff(self.rows, prepend=-1) != 0) | (np.diff(self.ages, prepend=np.nan) != 0)
        steps = is_new.cumsum()
        return steps[np.searchsorted(self.rows, self.rows, "right") - 1] - steps

    def last_keys(self) -> np.ndarray:
        is_last = np.diff(self.rows, append=-1) != 0
        keys = np.full(self.examples, NO_ITEM)
        keys[self.rows[is_last]] = self.keys[is_last]
        return keys


def own_most_frequent(past: PastItems, half_life: float, popular: np.ndarray) -> np.ndarray:
    """Ranks each user's own items by their decayed counts."""
    weights = 1 / 2 ** np.minimum(past.ages / half_life, 1000)
    return _top(past.rows, past.keys, weights, past.examples, popular)


def share_of_repeats(past: PastItems, y_true: np.ndarray) -> float:
    """Returns the mean share of a label's items that are in the past, where there is a past."""
    import pandas as pd

    rows, places = np.nonzero(y_true > NO_ITEM)
    codes, distinct = pd.factorize(np.r_[y_true[rows, places], past.keys])
    pairs = np.r_[rows, past.rows] * len(distinct) + codes
    is_repeat = np.isin(pairs[: len(rows)], pairs[len(rows) :])
    weights = np.isin(rows, past.rows) / np.bincount(rows)[rows]
    return float(weights @ is_repeat / (weights.sum() + 1))  # which stays below 1


def count_followers(pairs: pa.Table) -> tuple[list[list[int]], list[list[float]]]:
    """Returns the two lists of `CountedRules`.

    `pairs` has the positions of an `earlier` and a `later` item, their `user`, and the `steps`
    between them. A pair that only one user has is noise, and may identify that user.
    """
    found = pairs.to_pandas().query(f"0 <= earlier < {_MAX_FOLLOWED} and later >= 0")
    found["weight"] = _FOLLOWER_DECAY**found.steps
    totals = found.groupby("earlier").weight.sum() + _PSEUDO_FOLLOWERS
    found = found.groupby(["earlier", "later"], as_index=False).agg(
        weight=("weight", "sum"), first_user=("user", "min"), last_user=("user", "max")
    )
    found = found.query(f"first_user != last_user and later < {_MAX_FOLLOWED}")
    found = found.sort_values(["earlier", "weight", "later"], ascending=[True, False, True])
    found = found.groupby("earlier").head(_MAX_FOLLOWERS)
    shares = (found.weight / found.earlier.map(totals)).round(4)
    starts = np.bincount(found.earlier).cumsum()[:-1]
    followers, shares = (
        [part.tolist() for part in np.split(column.to_numpy(), starts)]
        for column in (found.later, shares)
    )
    return followers, shares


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
