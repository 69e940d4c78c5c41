"""Finds the rows that have not passed the data checks yet, and checks them a batch at a time.

A batch is the rows that first came in one run. It stays a batch for as long as runs are stopped,
so neither earlier nor later weeks dilute a broken one, and it never becomes the reference.
"""

import json
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..documents import DamagedFile
from ..errors import Failure
from ..features.selection import EarlierKind, select_features
from ..features.split_rows import SplitRows
from ..io.stats import ColumnStats, Stats
from ..io.writing import from_parquet, to_parquet
from ..spec import Spec
from ..store import Store
from .compare import MIN_ROWS, USER, Sample, compare, missing_share
from .findings import Problem
from .row_sample import NO_LIMIT, columns_to_hash, sample_rows

#: If fewer of the rows have passed before, the data was replaced, and they are no fair reference.
_MIN_PASSED_SHARE = 0.2
#: The batch of the rows that have passed the checks.
PASSED = 0
_FORMAT = 1


class SeenRows(NamedTuple):
    """The content of `seen_rows.parquet`."""

    keys: np.ndarray  # in ascending order
    #: For each key, PASSED, or the number of the stopped run that first had the row.
    batches: np.ndarray
    columns: list[str]  # those that are hashed
    limit: int  # Nothing is known about rows with higher hashes.
    missing: dict[str, float]  # each column's missing share, when the rows last passed
    stopped_runs: list[str]  # their ids, by number from 1
    identity: int | None = None  # the sample's, when the rows last passed

    @classmethod
    def empty(cls, columns: list[str]) -> "SeenRows":
        return cls(np.zeros(0, np.uint64), np.zeros(0, np.int64), columns, NO_LIMIT, {}, [])

    @classmethod
    def from_bytes(cls, content: bytes, source: str) -> "SeenRows":
        try:
            table = from_parquet(content)
            header = json.loads(table.schema.metadata[b"userfold"])
            if header.pop("format") > _FORMAT:
                raise Failure(f"{source} was written by a newer userfold. Upgrade userfold.")
            return cls(table["key"].to_numpy(), table["batch"].to_numpy(), **header)
        except (pa.ArrowException, OSError, ValueError, KeyError, TypeError):
            raise DamagedFile(f"{source} is damaged.") from None

    def to_bytes(self) -> bytes:
        header = {"format": _FORMAT} | self._asdict()
        columns = {"key": header.pop("keys"), "batch": header.pop("batches")}
        table = pa.table(columns, metadata={"userfold": json.dumps(header)})
        return to_parquet(table, use_dictionary=["batch"], write_page_checksum=True)

    def batches_of(self, keys: np.ndarray) -> np.ndarray:
        """Returns the batch of each row. Rows that no run has had get the next number."""
        next_batch = len(self.stopped_runs) + 1
        indices = np.searchsorted(self.keys, keys)
        is_seen = np.append(self.keys, np.uint64(0))[indices] == keys
        return np.where(is_seen, np.append(self.batches, next_batch)[indices], next_batch)

    def after_stop(self, keys: np.ndarray, run: str) -> "SeenRows":
        """Adds a stopped run's rows. Rows that passed stay known, as they may be put back."""
        passed = self.keys[self.batches == PASSED]
        all_keys = np.union1d(passed, keys[keys < self.limit])
        return self._replace(
            keys=all_keys, batches=self.batches_of(all_keys), stopped_runs=[*self.stopped_runs, run]
        )


class NewRows:
    """Checks a table's new rows. Call `check`, and then `record` with the run's decision."""

    def __init__(
        self,
        store: Store,
        spec: Spec,
        splits: SplitRows,
        stats: Stats,
        moving: set[str],
        earlier_kinds: Mapping[str, EarlierKind],
    ) -> None:
        self.warnings: list[str] = []
        self._moving = moving
        self._store = store
        self._spec = spec
        self._splits = splits
        self._stats = stats
        self._path = f"{spec.name}/seen_rows.parquet"
        self._columns = splits.columns()
        features, _ = select_features(spec, self._columns, earlier_kinds)
        features = {
            name: kind
            for name, kind in features.items()
            if self._columns[name].derived_by != "history"  # Its log is checked instead.
        }
        self._kinds = features | spec.target_kinds
        self._hashed = columns_to_hash(spec, list(features), stats.rows)
        self._seen = self._load() or SeenRows.empty(self._hashed)
        self._sample = sample_rows(store, splits, spec, self._seen.columns, len(self._kinds))

    def check(self, live_stats: Stats | None) -> list[Problem]:
        """Compares each batch with the rows that have passed, or else with the live model's."""
        spec = self._spec
        is_known = self._sample.keys < self._seen.limit
        all_batches = self._seen.batches_of(self._sample.keys)
        batches = all_batches[is_known]
        passed_count = np.count_nonzero(batches == PASSED)
        if passed_count >= max(MIN_ROWS, _MIN_PASSED_SHARE * len(batches)):
            live_stats = None
        if passed_count == len(batches) or (not live_stats and passed_count < MIN_ROWS):
            return []

        names = [name for name in (*self._kinds, spec.data.user, spec.data.time) if name]
        new_share = 1 - passed_count / len(batches)
        is_read = is_known & self._sample.worth_reading(is_known & (all_batches != PASSED))
        rows = self._sample.read(self._splits, list(dict.fromkeys(names)), is_read)
        batches = all_batches[is_read]
        if spec.data.time:
            order = pc.sort_indices(rows[spec.data.time]).to_numpy()
            rows, batches = rows.take(order), batches[order]
        problems = []
        for name in self._kinds:
            if name not in spec.checks.ignore:
                problems += self._check_column(name, rows, batches, new_share, live_stats)
        if len(np.unique(batches)) == 1:  # The checks of all rows have compared these already.
            return [problem for problem in problems if problem.check in ("constant", "units")]
        if self._sample.identity == self._seen.identity:
            # No row was added. Where one value was replaced, just the rows that had it look new.
            return [problem for problem in problems if problem.check not in ("constant", "drift")]
        return problems

    def record(self, has_passed: bool, run_id: str) -> None:
        sample, columns = self._sample, self._seen.columns
        if not has_passed:
            seen = self._seen.after_stop(sample.keys, run_id)
        else:
            if len(columns) > 2 * len(self._hashed):  # The data has outgrown hashing so many.
                columns = self._hashed
                sample = sample_rows(
                    self._store, self._splits, self._spec, columns, len(self._kinds)
                )
            keys = np.unique(sample.keys)
            missing = {name: missing_share(stats) for name, stats in self._stats.columns.items()}
            batches = np.full(len(keys), PASSED)
            seen = SeenRows(keys, batches, columns, sample.limit, missing, [], sample.identity)
        self._store.write(self._path, seen.to_bytes())

    def _load(self) -> SeenRows | None:
        """Returns None if there is no record, or none that this data can be matched to."""
        store = self._store
        content = store.read(self._path)
        try:
            seen = SeenRows.from_bytes(content, store.uri(self._path)) if content else None
        except DamagedFile as damage:
            self.warnings.append(
                f"{damage} This run takes all rows as new, and writes the file again."
            )
            return None
        usable = {name for name, column in self._columns.items() if column.type != "nested"}
        return seen if seen and usable.issuperset(seen.columns) else None

    def _check_column(
        self,
        name: str,
        rows: pa.Table,
        batches: np.ndarray,
        new_share: float,
        live_stats: Stats | None,
    ) -> Iterator[Problem]:
        """Yields each kind of problem once, for the newest batch that has it."""
        spec = self._spec
        numeric = [name] if self._kinds[name] == "numeric" else []
        pairs = pa.table({name: rows[name], USER: rows[spec.data.user]})
        reference = Sample.of_rows(pairs.filter(batches == PASSED), numeric)
        if live_stats:
            if name not in live_stats.columns:
                return  # The `columns` check reports this.
            reference = reference._replace(stats=live_stats.columns)
        fills_in_late = self._only_fills_in_late(name, reference.stats[name], new_share)
        reported = {"missing"} if fills_in_late else set()
        is_time = name in self._moving
        for number in np.unique(batches[batches != PASSED])[::-1]:
            batch = Sample.of_rows(pairs.filter(batches == number), numeric, "new rows")
            for problem in compare(
                reference, batch, spec.checks, [name] if is_time else [], spec.tasks
            ):
                if problem.check not in reported:
                    reported.add(problem.check)
                    yield problem._replace(text=problem.text + self._origin(number))

    def _only_fills_in_late(self, name: str, before: ColumnStats, new_share: float) -> bool:
        """Returns whether earlier gaps were filled as new ones came, as late labels do."""
        share_then = self._seen.missing.get(name, 0)
        share_now = missing_share(self._stats.columns[name])
        were_filled = share_then - missing_share(before) > new_share / 4
        return bool(were_filled and share_now - share_then < new_share / 2)

    def _origin(self, batch: int) -> str:
        runs = self._seen.stopped_runs
        return f" Those rows first came in run {runs[batch - 1]}." if batch <= len(runs) else ""
