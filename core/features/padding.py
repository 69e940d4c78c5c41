"""This module decides which steps of a window are real, and which are the padding in front.

A step is padding if it lies before the start of its series. The exported model has no input for a
mask, so such steps are sent with every value missing, and it takes all leading steps without a
value as padding. Training applies the same rule, so that it sees the same windows.

`window_rows` and `real_steps` work on both NumPy arrays and torch tensors.
"""

from typing import Any, NamedTuple

import numpy as np

_STEPS_PER_BLOCK = 1 << 18  # limits the memory that `count_real_steps` uses


class WindowRows(NamedTuple):
    """The rows that make up a batch of windows. Both fields are [windows, length]."""

    rows: Any  # where a step is padding, this is a valid row that must be ignored
    is_real: Any


def window_rows(ends: Any, step_counts: Any, length: int, library: Any) -> WindowRows:
    """Lays out the windows that end at the rows `ends`. `library` is numpy or torch.

    `step_counts` is [windows, 1], and says how many of each window's last steps are real.
    """
    steps_back = library.arange(length - 1, -1, -1, device=ends.device)
    rows = (ends[:, None] - steps_back).clip(min=0)
    return WindowRows(rows, is_real=steps_back < step_counts)


def real_steps(has_value: Any) -> Any:
    """Marks the steps of each window from the first one that has a value."""
    return has_value.cumsum(1) > 0


def steps_in_series(positions: np.ndarray, length: int) -> np.ndarray:
    """Counts the steps of each row's window that lie within the row's own series."""
    return np.minimum(positions + 1, length)


def count_real_steps(has_value: np.ndarray, positions: np.ndarray, length: int) -> np.ndarray:
    """Counts the real steps in the window that ends at each row of a table."""
    counts = steps_in_series(positions, length)
    # Only a window whose first row has no value can have more padding than that.
    first_rows = np.arange(len(counts)) - counts + 1
    affected = np.flatnonzero(~has_value[first_rows])
    block_size = max(_STEPS_PER_BLOCK // length, 1)
    for start in range(0, len(affected), block_size):
        ends = affected[start : start + block_size]
        rows, is_in_series = window_rows(ends, counts[ends, None], length, np)
        counts[ends] = real_steps(has_value[rows] & is_in_series).sum(1)
    return counts
