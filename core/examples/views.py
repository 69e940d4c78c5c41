"""A view says which rows of a table of examples the model reads for each example.

`SingleRow` reads the example's own row, and `Windows` the rows that lead up to it. Training,
evaluation and scoring all go through this interface, and so read the same rows.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

#: This column of the examples has their events. No real column's name starts with a space.
EVENTS = " events"
#: At the newest cut-off that is trained on, this has the events as they are when its label ends.
LATER_EVENTS = " later events"
#: Reasons and importance name all the events together like this.
EVENTS_TITLE = "sequence of events"


class Steps(NamedTuple):
    """The rows that make up a batch. Both fields are [examples, length], as arrays or tensors."""

    rows: Any  # where a step is padding, this is a valid row that must be ignored
    is_real: Any


class View(Protocol):
    """Except in `order`, a table holds whole users in the view's order."""

    @property
    def is_sequence(self) -> bool:
        """Is true if the inputs have an axis of steps, so that rows must be put in order."""
        ...

    @property
    def length(self) -> int:
        """One example spans at most this many rows."""
        ...

    @property
    def every_step(self) -> bool:
        """Is true if the model predicts at each step, and not only at the last."""
        ...

    @property
    def horizon(self) -> int:
        """An example's labels lie at most this many rows after it."""
        ...

    @property
    def horizons(self) -> Sequence[int]:
        """Each target has an output for each of these, if there are any."""
        ...

    @property
    def known(self) -> Sequence[str]:
        """These features are also read in the rows that are predicted."""
        ...

    @property
    def columns(self) -> Sequence[str]:
        """These columns put the rows in order."""
        ...

    def order(self, table: pa.Table, users: np.ndarray) -> np.ndarray:
        """Returns the indices that put rows in the view's order. `users` numbers their users."""
        ...

    def positions(self, table: pa.Table) -> np.ndarray:
        """Returns each row's position in its series, counting from 0."""
        ...

    def at_horizon(self, values: np.ndarray, table: pa.Table) -> np.ndarray:
        """Gives each example the values [rows, targets] of the rows that it predicts, or NaN."""
        ...

    def on_stride(self, table: pa.Table, stride: int) -> np.ndarray:
        """Marks the examples to train on, if only every Nth of a series is."""
        ...

    def count_steps(self, table: pa.Table, has_value: np.ndarray | None = None) -> np.ndarray:
        """Returns what `steps` needs to know of each row, as int16 [rows, any width].

        With `has_value`, the rows without a value at the front of an example count as padding.
        """
        ...

    def steps(self, rows: Any, step_counts: Any, library: Any) -> Steps:
        """Lays out the examples at `rows`, given their counts. `library` is numpy or torch."""
        ...


class SingleRow:
    """The model reads one row: its own cells, and any aggregates of its past."""

    is_sequence = False
    length = 1
    every_step = False
    horizon = 0
    horizons = ()
    known = ()
    columns = ()

    def order(self, table: pa.Table, users: np.ndarray) -> np.ndarray:
        return np.arange(len(table))

    def positions(self, table: pa.Table) -> np.ndarray:
        return np.zeros(len(table), np.int64)

    def at_horizon(self, values: np.ndarray, table: pa.Table) -> np.ndarray:
        return values

    def on_stride(self, table: pa.Table, stride: int) -> np.ndarray:
        return np.ones(len(table), bool)

    def count_steps(self, table: pa.Table, has_value: np.ndarray | None = None) -> np.ndarray:
        return np.zeros((len(table), 0), np.int16)

    def steps(self, rows: Any, step_counts: Any, library: Any) -> Steps:
        return Steps(rows[:, None], library.ones_like(rows[:, None], dtype=library.bool))


SINGLE_ROW: View = SingleRow()
