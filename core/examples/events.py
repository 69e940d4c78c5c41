"""Holds a table's rows in the order of users and times, and finds the rows before a time."""

from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..io.column_types.cells import FLAGS, Cells, as_labels, as_numbers, look_up
from ..io.label_encoding import fold_case, other_spellings

#: The metadata of a field whose text is yes or no. It stays with the rows however they are cut.
FLAG_FIELD = {b"userfold": b"flag"}


class Timeline:
    """Places rows in groups and in time. A group is a user, or a user's rows of one category."""

    def __init__(self, groups: np.ndarray, times: np.ndarray, at_cutoffs: bool = False) -> None:
        self.groups = groups
        self.times = times
        self.at_cutoffs = at_cutoffs

    def __len__(self) -> int:
        return len(self.groups)

    def __getitem__(self, rows: np.ndarray | slice) -> "Timeline":
        timeline = Timeline(self.groups[rows], self.times[rows], self.at_cutoffs)
        if isinstance(rows, slice) and "_keys" in vars(self):
            timeline._keys = self._keys[rows]
        return timeline

    def rows_before(self, groups: np.ndarray, times: np.ndarray | float) -> np.ndarray:
        """Returns the position of each group's first row at or after the time.

        The rows must be sorted by group and time. All of a group's rows before that position have
        `time < t`, which is the one rule that keeps the future out of every feature.
        """
        return np.searchsorted(self._keys, _sort_keys(groups, times), side="left")

    @cached_property
    def group_starts(self) -> np.ndarray:
        return np.flatnonzero(is_new_value(self.groups))

    def first_of_group(self, values: np.ndarray) -> np.ndarray:
        """Gives each row the value of its group's first row."""
        starts = self.group_starts
        return np.repeat(values[starts], np.diff(starts, append=len(self)))

    def first_tied_row(self, rows: np.ndarray) -> np.ndarray:
        """Moves each position back to the first row that has the same group and time."""
        starts, stops = self._ties
        if not self.has_ties:
            return rows
        ties = np.searchsorted(starts, rows, side="right") - 1
        return np.where((ties >= 0) & (rows < stops[ties]), starts[ties], rows)

    def average_ties(self, values: np.ndarray) -> np.ndarray:
        """Gives the rows that have the same group and time their mean value."""
        if not self.has_ties:
            return values
        rows, firsts, sizes = self._tied_rows
        averaged = values.astype(np.float64)
        averaged[rows] = np.repeat(np.add.reduceat(values[rows], firsts) / sizes, sizes)
        return averaged

    @property
    def has_ties(self) -> bool:
        return len(self._ties[0]) > 0

    def ties_disagree(self, codes: np.ndarray) -> np.ndarray:
        """Says for each row whether the rows with its group and time have different codes."""
        rows, firsts, sizes = self._tied_rows
        tied = codes[rows]
        differs = np.minimum.reduceat(tied, firsts) != np.maximum.reduceat(tied, firsts)
        disagree = np.zeros(len(self), bool)
        disagree[rows] = np.repeat(differs, sizes)
        return disagree

    @cached_property
    def _ties(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the starts and stops of the runs of several rows with one group and time."""
        is_repeat = np.zeros(len(self) + 1, bool)
        is_repeat[1:-1] = (self.times[1:] == self.times[:-1]) & (
            self.groups[1:] == self.groups[:-1]
        )
        edges = np.flatnonzero(is_repeat[1:] != is_repeat[:-1])
        return edges[::2].copy(), edges[1::2] + 1

    @cached_property
    def _tied_rows(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the rows of all those runs, where each run begins among them, and its size."""
        starts, stops = self._ties
        sizes = stops - starts
        return concatenated_ranges(starts, stops), sizes.cumsum() - sizes, sizes

    @cached_property
    def _keys(self) -> np.ndarray:
        return _sort_keys(self.groups, self.times)


def is_new_value(values: np.ndarray) -> np.ndarray:
    """Marks the first value, and each that differs from the one before."""
    is_new = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=is_new[1:])
    return is_new


def _sort_keys(groups: np.ndarray, times: np.ndarray | float) -> np.ndarray:
    """NumPy orders complex numbers by their real part, and then by their imaginary part."""
    keys = np.empty(len(groups), np.complex128)
    keys.real = groups
    keys.imag = times
    return keys


class Categories:
    """Numbers the labels of a column from 1. A missing value has the code 0.

    Labels that differ only in case are one category, unless `match_case`. So are all the ways to
    write yes, or no, in a column of flags.
    """

    def __init__(self, cells: Cells, times: np.ndarray, is_flag: bool, match_case: bool) -> None:
        if isinstance(cells, pa.ChunkedArray):
            cells = cells.combine_chunks()
        self._is_text = cells.type == pa.string()
        self._is_flag = is_flag or cells.type == pa.bool_()
        self._match_case = match_case
        spellings = pc.dictionary_encode(cells)
        self._spellings = as_labels(spellings.dictionary)
        self._spelling_of_row = spellings.indices.fill_null(-1).to_numpy()
        self._times = times
        keys = pc.dictionary_encode(self._match_keys(self._spellings))
        self._keys = keys.dictionary
        self._code_of_spelling = keys.indices.fill_null(-1).to_numpy() + 1
        self.count = len(self._keys)
        self._codes_by_label: dict[str, int] = {}
        # NumPy sorts codes of up to 16 bits by radix, in linear time.
        codes = np.r_[self._code_of_spelling, 0].astype(np.min_scalar_type(self.count + 1))
        self.codes = codes.take(self._spelling_of_row)

    def _match_keys(self, labels: Cells) -> Cells:
        if self._match_case:
            return labels
        folded = fold_case(labels)
        return pc.coalesce(as_labels(look_up(folded, FLAGS)), folded) if self._is_flag else folded

    @cached_property
    def labels(self) -> pa.Array:
        """Names each category by its oldest spelling, so that a new one renames no feature."""
        if len(self._spellings) == self.count:
            return self._spellings
        first_times = np.full(len(self._spellings) + 1, np.inf)
        np.minimum.at(first_times, self._spelling_of_row, self._times)
        alphabetical = pc.rank(self._spellings).to_numpy()
        order = np.lexsort([alphabetical, first_times[:-1], self._code_of_spelling])
        firsts = np.searchsorted(self._code_of_spelling[order], np.arange(self.count) + 1)
        return self._spellings.take(order[firsts])

    def codes_of(self, labels: Cells) -> np.ndarray:
        """Returns each label's code, or -1 if it is missing or no row has it."""
        positions = pc.index_in(self._match_keys(labels), self._keys, skip_nulls=True)
        return positions.fill_null(-2).to_numpy() + 1

    def code_of(self, label: str) -> int:
        """Works like `codes_of`, but also finds 007 among numbers, and yes among zeros and ones."""
        if label not in self._codes_by_label:
            spellings = [label]
            if not self._is_text:
                spellings += other_spellings((label,), (0,), are_flags=True)
            codes = self.codes_of(pa.array(spellings, pa.string()))
            self._codes_by_label[label] = int(next((code for code in codes if code > 0), -1))
        return self._codes_by_label[label]

    def is_among(self, labels: list[str]) -> np.ndarray:
        is_listed = np.zeros(self.count + 2, bool)  # The last entry is for the code -1.
        is_listed[[self.code_of(label) for label in labels]] = True
        return is_listed.take(self.codes)


class Events:
    """Holds rows that are sorted by user and time. Users are numbered alike in all tables."""

    def __init__(self, table: pa.Table, timeline: Timeline) -> None:
        self.table = table
        self.timeline = timeline
        self._numbers: dict[str, np.ndarray] = {}
        self._categories: dict[tuple[str, bool], Categories] = {}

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

    def categories(self, column: str, match_case: bool = False) -> Categories:
        key = (column, match_case)
        if key not in self._categories:
            is_flag = self.table.schema.field(column).metadata == FLAG_FIELD
            cells, times = self.table[column], self.timeline.times
            self._categories[key] = Categories(cells, times, is_flag, match_case)
        return self._categories[key]

    def is_ambiguous(self, column: str) -> np.ndarray:
        """Says for each row whether another with its user and time has another value."""
        if not self.timeline.has_ties:
            return np.zeros(len(self), bool)
        return self.timeline.ties_disagree(self.categories(column, match_case=True).codes)


def sort_events(table: pa.Table, users: np.ndarray, times: np.ndarray) -> Events:
    """Sorts rows by user and time. Rows with equal times stay in their input order."""
    offsets = users - users.min() if len(users) else users
    keys = offsets.astype(np.min_scalar_type(offsets.max(initial=0)))
    order = np.argsort(keys, kind="stable")
    users, times = users.take(order), times.take(order)
    goes_back = (times[1:] < times[:-1]) & (users[1:] == users[:-1])
    if goes_back.any():  # In a log, only the few users with a late row need sorting by time.
        late_users = pd.unique(users[1:][goes_back])
        starts, stops = users.searchsorted(late_users), users.searchsorted(late_users, "right")
        rows = concatenated_ranges(starts, stops)
        by_time = rows[np.argsort(_sort_keys(users[rows], times[rows]), kind="stable")]
        order[rows], times[rows] = order[by_time], times[by_time]
    return Events(pc.take(table, pa.array(order), boundscheck=False), Timeline(users, times))


def concatenated_ranges(starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Returns the numbers with `start <= number < stop`, for one range after another."""
    counts = np.maximum(stops - starts, 0)
    numbers = np.arange(counts.sum())
    numbers -= np.repeat(counts.cumsum() - counts - starts, counts)
    return numbers


def keep(rows: Events, mask: np.ndarray) -> Events:
    if mask.all():
        return rows
    return Events(rows.table.filter(mask), rows.timeline[mask])
