"""Finds rows that several files repeat, as when a file is delivered twice or exports overlap.

Rows are sampled by their hashes, so equal rows are sampled in all files or in none. Only users and
times are read at first, and whole rows only from the files that have some of those in common.
"""

import base64
import io
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..documents import fingerprint
from ..errors import InputError
from ..parallel import map_parts
from .column_types.cells import Cells, as_numbers
from .formats.reader import UNNAMED_PREFIX
from .hashing import hash_array, hash_cells
from .ids_in_paths import parts_name_users
from .parts import FileGroup, by_file, count_files, may_share_times
from .source import Source
from .users.forgotten_users import ForgottenUsers

_ROWS_SAMPLED = 40_000  # from all files together
_MIN_ROWS_SAMPLED = 64  # from each group of files
_ROWS_IN_HEAD = 1000
_MAX_PAIRS_COMPARED = 500
_NEARLY_ALL = 0.9
#: Shards that take rows in turn part the equal lines of a real log, which are 1 or 2% of it.
_MIN_SHARE = 0.05
_MIN_ROWS = 10  # in a pair of files, unless those agree on a whole span of time
_MIN_ROWS_IN_ALL = 5
_NO_LIMIT = 2**64 - 1
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
#: A distinct row of one file. `content` hashes its cells without the user.
_ROW = np.dtype(
    [("hash", "u8"), ("content", "u4"), ("time", "f8"), ("file", "u4"), ("count", "u4")]
)


class _Sample(NamedTuple):
    """Holds all the rows of some files whose hashes lie below `limit`, sorted by hash."""

    rows: np.ndarray
    limit: int
    spans: np.ndarray  # has the oldest and the newest time of each file

    def cut_to(self, size: int) -> "_Sample":
        if len(self.rows) <= size:
            return self
        limit = int(self.rows["hash"][size])
        return _Sample(self.rows[self.rows["hash"] < limit], limit, self.spans)

    def joined(self, other: "_Sample") -> "_Sample":
        """Returns the sample of two stretches of one file."""
        rows, limit = np.concatenate([self.rows, other.rows]), min(self.limit, other.limit)
        span = [min(self.spans[0], other.spans[0]), max(self.spans[1], other.spans[1])]
        return _Sample(_count_equal_rows(rows[rows["hash"] < limit]), limit, np.array(span))

    def to_text(self) -> str:
        buffer = io.BytesIO()
        for array in (self.rows, np.uint64(self.limit), self.spans):
            np.save(buffer, array, allow_pickle=False)
        return base64.b64encode(buffer.getvalue()).decode()

    @classmethod
    def from_text(cls, text: str) -> "_Sample":
        buffer = io.BytesIO(base64.b64decode(text))
        return cls(np.load(buffer), int(np.load(buffer)), np.load(buffer))


class SampleCache(NamedTuple):
    """Lets a run skip the files that an earlier run has sampled. The caller stores `current`."""

    earlier: Mapping[str, str]
    current: dict[str, str]
    forgotten: ForgottenUsers  # whose rows no stored sample may hold


class _Overlap(NamedTuple):
    first: int  # the files' positions in the source
    second: int
    distinct_rows: int  # in the sample
    rows: int  # estimated for the whole files
    is_exact: bool


def find_repeated_rows(
    source: Source,
    user: str | None,
    time: str | None,
    cache: SampleCache | None = None,
) -> str | None:
    """Returns a message if files repeat more rows than chance explains. Infer the schema first."""
    if count_files(part for part in source.parts if part.rows) < 2:
        return None
    sampler = _Sampler(source, user, time, cache)
    overlaps = _find_overlaps(sampler.sample_rows(sampler.groups_with_common_keys()))
    if overlaps and set(source.names) - set(source.columns):
        # The rows may differ in a column that the caller has no use for, such as an order number.
        whole_source = _with_all_columns(source, user)
        if whole_source:
            return find_repeated_rows(whole_source, user, time)
    return _describe(source, overlaps) if overlaps else None


def _with_all_columns(source: Source, user: str | None) -> Source | None:
    files = [part.file for part in source.parts]
    whole_source = Source(files, source.data, source.columns, source.lookup_files)
    try:
        whole_source.infer_schema(ids=user if user in source.columns else None)
    except InputError:
        return None
    return whole_source


class _Sampler:
    def __init__(
        self,
        source: Source,
        user: str | None,
        time: str | None,
        cache: SampleCache | None,
    ) -> None:
        self._source = source
        self._user = user if user in source.schema.names else None
        self._time = time if time in source.schema.names else None
        self._keys = [name for name in (self._user, self._time) if name]
        self._cache = cache
        self._forgotten = cache.forgotten if cache else ForgottenUsers()
        self._total_rows = sum(part.rows for part in source.parts)
        self._first_files = np.cumsum([0, *map(len, source.groups)])

    def groups_with_common_keys(self) -> list[int]:
        """Returns the groups that have a file with some user and time of another file."""
        groups = list(range(len(self._source.groups)))
        if not self._keys:
            return groups
        if self._time and self._time == self._source.data.time:
            groups = may_share_times(self._source.groups, self._time)
            if not groups:
                return []
        samples = self._sample_groups(groups, self._keys)
        hashes = np.concatenate([sample.rows["hash"] for sample in samples])
        group_of_row = np.repeat(groups, [len(sample.rows) for sample in samples])
        _, positions, files = np.unique(hashes, return_inverse=True, return_counts=True)
        return np.unique(group_of_row[files[positions] > 1]).tolist()

    def sample_rows(self, groups: list[int]) -> dict[int, _Sample]:
        """Returns a sample of the whole rows of each file, by its first part's position."""
        parts, all_groups = self._source.parts, self._source.groups
        # A large file is several groups.
        uris = {all_groups[group][0].file.uri for group in groups}
        groups = [number for number, group in enumerate(all_groups) if group[0].file.uri in uris]
        columns = self._compared_columns(groups)
        positions: dict[str, int] = {}
        samples: dict[int, _Sample] = {}
        for group, sample in zip(groups, self._sample_groups(groups, columns), strict=True):
            for file, span in enumerate(sample.spans):
                own = _Sample(sample.rows[sample.rows["file"] == file], sample.limit, span)
                position = int(self._first_files[group]) + file
                first = positions.setdefault(parts[position].file.uri, position)
                samples[first] = samples[first].joined(own) if first in samples else own
        return samples

    def _compared_columns(self, groups: list[int]) -> list[str]:
        """Leaves out what two exports of one row may differ in: columns that only some files have,
        row numbers, and the date of the export."""
        parts = [part for group in groups for part in self._source.groups[group] if part.rows]
        names = self._source.schema.names
        heads = [
            next(self._source.group_tables(stretches[:1], names))[:_ROWS_IN_HEAD]
            for stretches in by_file(parts)[-2:]
        ]
        columns = []
        for name in self._source.schema.names:
            is_date = self._time is not None and self._source.columns[name].type == "timestamp"
            is_left_out = (
                any(name not in part.renames.values() for part in parts)
                or name.startswith(UNNAMED_PREFIX)
                or (is_date and all(name in part.file.partitions for part in parts))
                or (
                    self._time is not None
                    and all(_marks_export(rows[name], is_date) for rows in heads)
                )
            )
            if name in self._keys or not is_left_out:
                columns.append(name)
        return columns

    def _sample_groups(self, groups: list[int], columns: list[str]) -> list[_Sample]:
        def size_of(number: int) -> int:
            share = sum(part.rows for part in self._source.groups[number]) / self._total_rows
            return max(int(np.ceil(share * _ROWS_SAMPLED)), _MIN_ROWS_SAMPLED)

        def read(number: int) -> _Sample:
            return self._read_sample(self._source.groups[number], columns, size_of(number))

        keys = {number: self._cache_key(self._source.groups[number], columns) for number in groups}
        earlier = self._cache.earlier if self._cache else {}
        new_groups = [number for number in groups if keys[number] not in earlier]
        samples = dict(zip(new_groups, map_parts(read, new_groups), strict=True))
        for number, key in keys.items():
            if key in earlier:
                samples[number] = _Sample.from_text(earlier[key]).cut_to(size_of(number))
            if self._cache:
                self._cache.current[key] = samples[number].to_text()
        return [samples[number] for number in groups]

    def _cache_key(self, group: FileGroup, columns: list[str]) -> str:
        """The other files decide a column's type too, and so what this group's cells become."""
        source = self._source
        conversions = [
            [name, str(source.schema.field(name).type), group[0].cell_formats.get(name)]
            for name in columns
        ]
        files = [[part.file, part.rows] for part in group]
        parsing = source.data.model_dump(include={"missing", "encoding", "text", "users"})
        settings = [parsing, self._keys, self._forgotten.digest]
        return fingerprint(files, source.lookup_files, conversions, settings)

    def _read_sample(self, group: FileGroup, columns: list[str], size: int) -> _Sample:
        file_ends = np.cumsum([part.rows for part in group])
        spans = np.tile([np.inf, -np.inf], (len(group), 1))
        sample, start = _Sample(np.zeros(0, _ROW), _NO_LIMIT, spans), 0
        for table in self._source.group_tables(group, columns):
            files = np.searchsorted(file_ends[:-1], np.arange(start, start + len(table)), "right")
            start += len(table)
            times = as_numbers(table[self._time]) if self._time else np.zeros(len(table))
            first_rows = np.flatnonzero(np.diff(files, prepend=-1))
            present = files[first_rows]
            spans[present, 0] = np.fmin(spans[present, 0], np.fmin.reduceat(times, first_rows))
            spans[present, 1] = np.fmax(spans[present, 1], np.fmax.reduceat(times, first_rows))

            hashes, contents = self._hash_rows(table)
            is_sampled = hashes < sample.limit
            if self._user and self._forgotten.keys:
                is_sampled &= ~self._forgotten.includes(table[self._user])
            # This only saves time: sorting whole rows is slow, and `cut_to` would drop these.
            lowest = np.unique(np.sort(hashes[is_sampled])[: 2 * size])
            if len(lowest) > size:
                is_sampled &= hashes <= lowest[size]
            rows = np.ones(np.count_nonzero(is_sampled), _ROW)
            rows["hash"], rows["content"] = hashes[is_sampled], contents[is_sampled]
            rows["time"], rows["file"] = times[is_sampled], files[is_sampled]
            rows = _count_equal_rows(np.concatenate([sample.rows, rows]))
            sample = sample._replace(rows=rows).cut_to(size)
        return sample

    def _hash_rows(self, table: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        """Returns the hashes of the rows with and without their users."""
        contents = np.zeros(len(table), np.uint64)
        for name in sorted(set(table.column_names) - {self._user}):
            contents = contents * _HASH_MULTIPLIER + hash_cells(table[name], name == self._time)
        users = hash_cells(table[self._user], is_exact=True) if self._user else np.uint64(0)
        return hash_array(contents * _HASH_MULTIPLIER + users), contents


def _marks_export(cells: Cells, is_date: bool) -> bool:
    """Says whether a file's first cells hold one date, or number its rows from the start."""
    if is_date:
        return len(cells) > 1 and pc.count_distinct(cells).as_py() == 1
    if not pa.types.is_integer(cells.type) or len(cells) < _MIN_ROWS:
        return False
    numbers = as_numbers(cells)
    return bool(numbers[0] in (0, 1) and (np.diff(numbers) == 1).all())


def _count_equal_rows(rows: np.ndarray) -> np.ndarray:
    """Merges the equal rows of each file. The rows must be in the order of files for each hash."""
    rows = rows[np.argsort(rows["hash"], kind="stable")]
    is_first = np.ones(len(rows), bool)
    is_first[1:] = (rows["hash"][1:] != rows["hash"][:-1]) | (rows["file"][1:] != rows["file"][:-1])
    merged = rows[is_first]
    merged["count"] = np.add.reduceat(rows["count"], np.flatnonzero(is_first))
    return merged


def _find_overlaps(samples: dict[int, _Sample]) -> list[_Overlap]:
    """Compares the pairs of files that have the most rows in common."""
    if not samples:
        return []
    hashes = np.concatenate([sample.rows["hash"] for sample in samples.values()])
    files = np.repeat(list(samples), [len(sample.rows) for sample in samples.values()])
    order = np.argsort(hashes, kind="stable")
    hashes, files = hashes[order], files[order]
    is_repeat = hashes[1:] == hashes[:-1]
    pairs = Counter(zip(files[:-1][is_repeat].tolist(), files[1:][is_repeat].tolist(), strict=True))
    overlaps = []
    for (first, second), _ in pairs.most_common(_MAX_PAIRS_COMPARED):
        start = max(samples[first].spans[0], samples[second].spans[0])
        end = min(samples[first].spans[1], samples[second].spans[1])
        # An export may begin or end within a day, and then has only some of that day's rows.
        inner_span = np.nextafter(start, np.inf), np.nextafter(end, -np.inf)
        overlap = _compare(samples, first, second, start, end)
        overlap = overlap or _compare(samples, first, second, *inner_span)
        if overlap:
            overlaps.append(overlap)
    return (
        overlaps if sum(overlap.distinct_rows for overlap in overlaps) >= _MIN_ROWS_IN_ALL else []
    )


def _compare(
    samples: dict[int, _Sample], first: int, second: int, start: float, end: float
) -> _Overlap | None:
    """Judges two files by their rows in a span of time that both cover."""
    both = samples[first], samples[second]
    limit = min(sample.limit for sample in both)
    a, b = (
        rows[(rows["hash"] < limit) & (rows["time"] >= start) & (rows["time"] <= end)]
        for rows in (both[0].rows, both[1].rows)
    )
    _, in_a, in_b = np.intersect1d(a["hash"], b["hash"], assume_unique=True, return_indices=True)
    # A copy has each row as often as the original, which chance seldom brings about.
    copied = a[in_a][a["count"][in_a] == b["count"][in_b]]
    if len(copied) < 2:
        return None
    copied_rows = int(copied["count"].sum())
    smaller, larger = sorted([int(a["count"].sum()), int(b["count"].sum())])
    has_time = bool(start or end)
    is_repeated = copied_rows >= _NEARLY_ALL * larger and (has_time or len(copied) >= _MIN_ROWS)
    if not is_repeated and len(copied) >= _MIN_ROWS and _is_beyond_chance(a, b, in_a, in_b):
        is_repeated = copied_rows >= _NEARLY_ALL * smaller or _count_distinctive(
            copied, a, b
        ) >= max(_MIN_SHARE * smaller, _MIN_ROWS)
    if not is_repeated:
        return None
    rows = round(copied_rows * _NO_LIMIT / limit)
    return _Overlap(first, second, len(copied), rows, is_exact=limit == _NO_LIMIT)


def _is_beyond_chance(a: np.ndarray, b: np.ndarray, in_a: np.ndarray, in_b: np.ndarray) -> bool:
    """If rows are equal by chance, they are so as often within a file as across files."""
    counts_a, counts_b = a["count"].astype(np.float64), b["count"].astype(np.float64)
    equal_across = counts_a[in_a] @ counts_b[in_b]
    equal_within = counts_a @ (counts_a - 1) + counts_b @ (counts_b - 1)
    rows_a, rows_b = counts_a.sum(), counts_b.sum()
    return equal_across > 2 * equal_within * rows_a * rows_b / (rows_a**2 + rows_b**2)


def _count_distinctive(copied: np.ndarray, a: np.ndarray, b: np.ndarray) -> int:
    """Counts the rows whose cells no other user has. Common cells also recur by chance."""
    contents, counts = np.unique(np.r_[a["content"], b["content"]], return_counts=True)
    return int(np.isin(copied["content"], contents[counts == 2]).sum())


def _describe(source: Source, overlaps: list[_Overlap]) -> str:
    largest = max(overlaps, key=lambda overlap: overlap.rows)
    if parts_name_users(source.parts, source.data):
        files = f"Two files of {source.data.path}"
    else:
        files = (
            f"{source.parts[largest.first].file.uri} and {source.parts[largest.second].file.uri}"
        )
    rows = f"{largest.rows:,}" if largest.is_exact else f"about {float(f'{largest.rows:.2g}'):,.0f}"
    others = ""
    if len(overlaps) > 1:
        others = f" In all, {len(overlaps):,} pairs of files overlap."
    return (
        f"{files} both hold the same {rows} rows, which would count twice.{others} Remove the "
        "second delivery, or export periods that do not overlap."
    )
