"""Holds a table's rows in the order of users and times, and finds the rows before a time."""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..tables.cells import Cells, as_labels, as_numbers


class Timeline:
    """Places rows in groups and in time. A group is a user, or a user's rows of one category."""

    def __init__(self, groups: np.ndarray, times: np.ndarray) -> None:
        self.groups = groups
        self.times = times

    def __len__(self) -> int:
        return len(self.groups)

    def __getitem__(self, rows: np.ndarray | slice) -> "Timeline":
        return Timeline(self.groups[rows], self.times[rows])

    def rows_before(self, groups: np.ndarray, times: np.ndarray | float) -> np.ndarray:
        """Returns the position of each group's first row at or after the time.

        The rows must be sorted by group and time. All of a group's rows before that position have
        `time < t`, which is the one rule that keeps the future out of every feature.
        """
        return np.searchsorted(self._keys, _sort_keys(groups, times), side="left")

    @cached_property
    def first_row_of_group(self) -> np.ndarray:
        starts = np.flatnonzero(np.diff(self.groups, prepend=-1))
        return np.repeat(starts, np.diff(starts, append=len(self)))

    @cached_property
    def _keys(self) -> np.ndarray:
        return _sort_keys(self.groups, self.times)


def _sort_keys(groups: np.ndarray, times: np.ndarray | float) -> np.ndarray:
    """NumPy orders complex numbers by their real part, and then by their imaginary part."""
    keys = np.empty(len(groups), np.complex128)
    keys.real = groups
    keys.imag = times
    return keys


class Categories:
    """Numbers the labels of a column from 1. A missing value has the code 0."""

    def __init__(self, cells: Cells) -> None:
        if isinstance(cells, pa.ChunkedArray):
            cells = cells.combine_chunks()
        encoded = pc.dictionary_encode(cells)
        self.labels = as_labels(encoded.dictionary)
        codes = np.r_[np.where(self.labels.is_valid(), np.arange(len(self.labels)) + 1, 0), 0]
        indices = encoded.indices.fill_null(-1).to_numpy()
        # NumPy sorts codes of up to 16 bits by radix, in linear time.
        self.codes = codes.astype(np.min_scalar_type(len(codes)))[indices]

    def codes_of(self, labels: Cells) -> np.ndarray:
        """Returns each label's code, or -1 if it is missing or no row has it."""
        positions = pc.index_in(labels, self.labels, skip_nulls=True)
        return positions.fill_null(-2).to_numpy() + 1

    def is_among(self, labels: list[str]) -> np.ndarray:
        return np.isin(self.codes, self.codes_of(pa.array(labels, pa.string())))


class Events:
    """Holds rows that are sorted by user and time. Users are numbered alike in all tables."""

    def __init__(self, table: pa.Table, timeline: Timeline) -> None:
        self.table = table
        self.timeline = timeline
        self._numbers: dict[str, np.ndarray] = {}
        self._categories: dict[str, Categories] = {}

    def __len__(self) -> int:
        return len(self.timeline)

    def __getitem__(self, rows: slice) -> "Events":
        return Events(self.table[rows], self.timeline[rows])

    def of_users(self, first: int, last: int) -> "Events":
        groups = self.timeline.groups
        start, stop = np.searchsorted(groups, np.array([first, last + 1], groups.dtype))
        return self[int(start) : int(stop)]

    def numbers(self, column: str) -> np.ndarray:
        if column not in self._numbers:
            self._numbers[column] = as_numbers(self.table[column]).astype(np.float64, copy=False)
        return self._numbers[column]

    def categories(self, column: str) -> Categories:
        if column not in self._categories:
            self._categories[column] = Categories(self.table[column])
        return self._categories[column]


def sort_events(table: pa.Table, users: np.ndarray, times: np.ndarray) -> Events:
    """Sorts rows by user and time. Rows with equal times stay in their input order."""
    offsets = users - users.min() if len(users) else users
    keys = offsets.astype(np.min_scalar_type(offsets.max(initial=0)))
    order = np.argsort(keys, kind="stable")
    timeline = Timeline(users, times)[order]
    goes_back = timeline.times[1:] < timeline.times[:-1]
    if (goes_back & (timeline.groups[1:] == timeline.groups[:-1])).any():  # rare in a log
        order = order[np.argsort(_sort_keys(timeline.groups, timeline.times), kind="stable")]
        timeline = Timeline(users, times)[order]
    return Events(pc.take(table, pa.array(order), boundscheck=False), timeline)
