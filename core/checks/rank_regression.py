"""Fits ranks and labels by least squares, to tell how much some columns say of another."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from ..examples.events import Categories
from ..io.column_types.cells import Cells, as_numbers

MIN_USERS = 40
MAX_LABELS = 8
_MIN_USERS_WITH_VALUE = 10
_MIN_F_STATISTIC = 5


class Gain(NamedTuple):
    """Says how much of the variance that was left unexplained some more features explain."""

    share: np.ndarray
    is_significant: np.ndarray

    def reaches(self, share: float) -> np.ndarray:
        return (self.share >= share) & self.is_significant


def added_fit(y: np.ndarray, known: np.ndarray, added: np.ndarray) -> Gain:
    """Compares two least-squares fits for each column of `y`, by partial R² and an F-test."""

    def fit(features: np.ndarray) -> tuple[np.ndarray, int]:
        features = np.c_[np.ones(len(y)), features]
        weights, _, rank, _ = np.linalg.lstsq(features, y, rcond=1e-8)
        return ((y - features @ weights) ** 2).sum(0), max(len(y) - int(rank), 1)

    (before, df_before), (after, df_after) = fit(known), fit(np.c_[known, added])
    floor = 1e-3 * y.var(0) * len(y) + 1e-12  # What is explained already cannot be a leak.
    share = 1 - ((after + floor) / df_after) / ((before + floor) / df_before)
    f_statistic = (before - after) / max(df_before - df_after, 1) / ((after + floor) / df_after)
    return Gain(share, (f_statistic >= _MIN_F_STATISTIC) & (df_after >= MIN_USERS / 2))


def to_ranks(values: np.ndarray) -> np.ndarray:
    """Returns each column's percentiles, with the middle one for a missing value."""
    return pd.DataFrame(values).rank(pct=True).fillna(0.5).to_numpy()


def with_steps(ranks: np.ndarray) -> np.ndarray:
    """Adds a step at each fifth, so that a linear fit can follow a threshold."""
    return np.hstack([ranks, *(ranks > level for level in (0.2, 0.4, 0.6, 0.8))])


def frequent_codes(categories: Categories) -> np.ndarray:
    counts = np.bincount(categories.codes)
    codes = np.argsort(-counts, kind="stable")[:MAX_LABELS]
    return codes[counts[codes] > 0]


def as_columns(cells: Cells, with_missing: bool = True) -> np.ndarray:
    """Returns ranks or one-hot labels, for a linear fit."""
    if pa.types.is_string(cells.type):
        categories = Categories(cells, np.zeros(len(cells)), is_flag=False, match_case=False)
        codes = [code for code in frequent_codes(categories) if code or with_missing]
        columns = (categories.codes[:, None] == codes).astype(np.float64)
    else:
        numbers = as_numbers(cells).astype(np.float64)
        columns = np.c_[to_ranks(numbers), np.isnan(numbers)] if with_missing else to_ranks(numbers)
    # Any fit can single out a user or two.
    return columns[:, (columns != np.median(columns, axis=0)).sum(0) >= _MIN_USERS_WITH_VALUE]
