"""The output of split-by-user: Parquet files in a folder for each split."""

from collections import Counter, defaultdict
from collections.abc import Callable
from itertools import chain
from typing import Annotated, Any

import numpy as np
import pyarrow as pa

from ...checks.findings import Problem
from ...documents import Document, Record, left_out_if_empty, stored_as
from ...examples.coverage import Coverage, TimeCounts
from ...examples.definitions import Derivation
from ...examples.period import Period
from ...features.folds import Fold, FoldRule
from ...features.split_rows import FUTURE
from ...io.column_types.type_inference import Column
from ...io.files import SourceFile
from ...io.source import InferredSchema
from ...io.users.assignments import SPLITS, keys_from_bytes, keys_to_bytes
from ...io.writing import from_parquet, to_parquet
from ...store import Store
from .step_output import PendingOutput, StepOutput

_COLUMNS_FILE = "_columns.json"
_INPUT_FILE = "_input.json"
_DERIVATION_FILE = "_history.json"
_PART_INDEX_FILE = "_parts.json"
# These are Parquet. Their suffix keeps them out of a search for the splits' *.parquet.
PROFILES_FILE = "_profiles.pq"
_TRAINING_USERS_FILE = "_training_users.pq"
_FOLDS_FILE = "_folds.pq"
_BUCKETS_IN_GROUP = 32


class SplitSize(Record):
    users: int
    rows: int
    share_of_users: float = 0
    share_of_rows: float


class TimeBlocks(Record):
    """Each run of `count` part numbers has the same users, and each part a later block of time."""

    count: int
    user: str
    sequence: str | None


class SplitSummary(Record):
    splits: dict[str, SplitSize]
    dropped: dict[str, int]  # rows, by the reason why they were left out
    period: Period | None = None
    #: The times of the examples, with `cutoffs`. Dates are seconds since 1970.
    cutoffs: list[float] = []
    has_dates: bool = False  # in `cutoffs`
    #: What each feature that was derived from logs or attributes means, by its name.
    derived_features: dict[str, str] = {}
    #: With windows: how often times repeat or jump, by a description of what happens.
    time_irregularities: Annotated[dict[str, int], stored_as("times")] = {}
    #: Why nothing may be trained on these splits, if known users' ids have been respelled.
    respelling: str | None = None
    #: What the checks that need the input itself have found. The spec's actions are not applied.
    problems: list[Problem] = []
    coverages: dict[str, Coverage] = {}  # of each log and dated attribute table
    #: By table: the columns that tell of the future. A version that reads one is no yardstick.
    leaking_columns: dict[str, list[str]] = {}
    #: With cut-offs: a hash of the examples, which no later row changes.
    examples_digest: str | None = None
    #: Whether the input's folders or files are named after users.
    paths_hold_ids: bool = False
    time_blocks: TimeBlocks | None = left_out_if_empty(None)
    fold_rule: FoldRule | None = None
    fold_sizes: list[dict[str, SplitSize]] = []  # each fold's own three splits

    @property
    def folds(self) -> list[Fold]:
        return self.fold_rule.folds if self.fold_rule else []

    def shown_sizes(self) -> dict[str, SplitSize]:
        """Returns the size of each split or, with folds, of the users that each fold tests."""
        by_fold = {
            f"fold {number}": sizes["test"] for number, sizes in enumerate(self.fold_sizes, 1)
        }
        return by_fold or self.splits

    @property
    def share_of_rows_used(self) -> float:
        used = sum(size.rows for size in self.splits.values())
        return used / (used + sum(self.dropped.values()))


def split_sizes(
    counts: dict[str, tuple[int, int]], all_users: int, all_rows: int
) -> dict[str, SplitSize]:
    """Adds the shares to each split's count of users and rows."""
    return {
        split: SplitSize(
            users=users, rows=rows, share_of_users=users / all_users, share_of_rows=rows / all_rows
        )
        for split, (users, rows) in counts.items()
    }


class _SplitColumns(Document):
    columns: dict[str, Column]


class SplitInput(Document):
    """Lists the files that were split and how they were parsed, so that they can be read again."""

    FORMAT = 2

    format: int = 2
    files: list[SourceFile]
    lookup_files: list[SourceFile]
    other_files: dict[str, list[SourceFile]] = {}
    inferred: InferredSchema

    @property
    def all_files(self) -> list[SourceFile]:
        return [*self.files, *self.lookup_files, *chain(*self.other_files.values())]


class RowCounts(Record):
    """Sums up what was met while rows were written. Each part has its own."""

    dropped: Counter[str] = Counter()  # by reason
    #: With cut-offs: the sum of the examples' hashes.
    example_hashes: int = 0

    def add_hashes(self, hashes: np.ndarray) -> None:
        self.example_hashes = (self.example_hashes + int(hashes.sum())) % 2**64

    def __add__(self, other: "RowCounts") -> "RowCounts":
        return RowCounts(
            dropped=self.dropped + other.dropped,
            example_hashes=(self.example_hashes + other.example_hashes) % 2**64,
        )


class PartIndex(Document):
    """Tells a later run what it can reuse. Each key hashes all that its content depends on."""

    FORMAT = 3

    format: int = 3
    part_keys: list[str] = []  # for each part number
    part_counts: dict[str, RowCounts] = {}  # by those keys, if the parts hold buckets of users
    #: If they do, these are the number of buckets and the times between the blocks.
    buckets: int = 0
    edges: list[float] = []
    time_counts: dict[str, TimeCounts] = {}
    irregular_times: dict[str, Counter[str]] = {}  # in the older blocks of some users' series
    row_samples: dict[str, str] = {}  # by which repeated rows are found
    json_keys: dict[str, list[str]] = {}


def part_name(split: str, number: int) -> str:
    return f"{split}/part-{number:06}.parquet"


class SplitsOutput(StepOutput):
    STEP = "split-by-user"

    summary: SplitSummary
    #: The folders that hold each split, if this is a view of the stored output.
    split_folders: dict[str, list[str]] = {}

    @classmethod
    def so_far(cls, pending: PendingOutput, summary: SplitSummary) -> "SplitsOutput":
        """Returns a view through which the step can read the splits that it has written."""
        return cls(
            folder=pending.folder,
            digest="",
            files=pending.file_sizes(),
            references=pending.references,
            warnings=[],
            summary=summary,
        )

    def with_all_users_in_train(self) -> "SplitsOutput":
        """Returns a view of what the folds' models together are trained on."""
        sizes = [size for split, size in self.summary.splits.items() if split in SPLITS]
        users, rows = sum(size.users for size in sizes), sum(size.rows for size in sizes)
        only_train = split_sizes({"train": (users, rows)}, users, rows)
        changes = {
            "summary": self.summary.model_copy(update={"splits": only_train}),
            "split_folders": {"train": list(SPLITS), "val": [], "test": []},
        }
        return self.model_copy(update=changes)

    @staticmethod
    def write_columns(pending: PendingOutput, columns: dict[str, Column]) -> None:
        pending.write(_COLUMNS_FILE, _SplitColumns(columns=columns).to_bytes())

    def load_columns(self, store: Store) -> dict[str, Column]:
        return store.load(self.path(_COLUMNS_FILE), _SplitColumns).columns

    @staticmethod
    def write_input(pending: PendingOutput, split_input: SplitInput) -> None:
        pending.write(_INPUT_FILE, split_input.to_bytes())

    def load_input(self, store: Store) -> SplitInput:
        return store.load(self.path(_INPUT_FILE), SplitInput)

    @staticmethod
    def write_part_index(pending: PendingOutput, index: PartIndex) -> None:
        pending.write(_PART_INDEX_FILE, index.to_bytes())

    def load_part_index(self, store: Store) -> PartIndex:
        if _PART_INDEX_FILE not in self.files:
            return PartIndex()
        return store.load(self.path(_PART_INDEX_FILE), PartIndex)

    def content_keys(self, index: PartIndex) -> dict[str, str]:
        """Returns, by path, a key for each part whose content is known by one."""
        return {
            self.path(part_name(split, number)): f"{key}-{split}"
            for number, key in enumerate(index.part_keys)
            for split in (*SPLITS, FUTURE)
        }

    @staticmethod
    def write_training_users(pending: PendingOutput, hashed_ids: np.ndarray) -> None:
        pending.write(_TRAINING_USERS_FILE, keys_to_bytes(hashed_ids))

    def load_training_users(self, store: Store) -> np.ndarray | None:
        """Returns the hashed ids of the users that a model learns from, if they are known."""
        if _TRAINING_USERS_FILE not in self.files:
            return None
        return keys_from_bytes(store.read(self.path(_TRAINING_USERS_FILE)))

    @staticmethod
    def write_fold_users(pending: PendingOutput, users: pa.Table) -> None:
        pending.write(_FOLDS_FILE, to_parquet(users, write_page_checksum=True))

    @property
    def fold_users_path(self) -> str:
        """This table has the user column first, and then each user's split in each `fold-N`."""
        return self.path(_FOLDS_FILE)

    @staticmethod
    def write_derivation(pending: PendingOutput, derivation: Derivation) -> None:
        pending.write(_DERIVATION_FILE, derivation.to_bytes())

    def load_derivation(self, store: Store) -> Derivation | None:
        """Returns None unless the splits hold examples that were derived from logs."""
        if _DERIVATION_FILE not in self.files:
            return None
        return store.load(self.path(_DERIVATION_FILE), Derivation)

    @staticmethod
    def write_log_sample(
        pending: PendingOutput, derivation: Derivation, table: str, rows: pa.Table
    ) -> None:
        texts = [field.name for field in rows.schema if field.type == pa.string()]
        pending.write(_log_sample_file(derivation, table), to_parquet(rows, use_dictionary=texts))

    def load_log_sample(self, store: Store, derivation: Derivation, table: str) -> pa.Table:
        """Returns some users' rows of a log, for the data checks."""
        return from_parquet(store.require(self.path(_log_sample_file(derivation, table))))

    def parts_elsewhere(self, store: Store) -> list[str]:
        """Returns the names of the splits' files that its own folder lacks."""
        names = [name for name in self.references if name.partition("/")[0] in (*SPLITS, FUTURE)]
        own = dict(store.list(self.folder)) if names else {}
        return [name for name in names if own.get(f"{self.folder}/{name}") != self.files[name]]

    def fill_folder(self, store: Store) -> None:
        """Copies those files into its folder, for programs that do not read the manifest."""
        for name in self.parts_elsewhere(store):
            store.copy(self.path(name), f"{self.folder}/{name}")

    def files_by_users(self, split: str) -> list[list[str]]:
        """Groups a split's files so that, with windows or history, no user is in two groups."""
        return self._group_files(split, lambda bucket, block: bucket)

    def files_by_time(self, split: str) -> list[list[str]]:
        """Groups a split's small files so that new rows change few of the groups."""
        if not self.summary.time_blocks:
            return [[file] for file in self.parquet_files(split)]
        return self._group_files(split, lambda bucket, block: (bucket // _BUCKETS_IN_GROUP, block))

    def _group_files(self, split: str, group_of: Callable[[int, int], Any]) -> list[list[str]]:
        blocks = self.summary.time_blocks
        groups = defaultdict(list)
        for name in self._part_names(split):
            folder, _, number = name.removesuffix(".parquet").partition("/part-")
            group = group_of(*divmod(int(number), blocks.count)) if blocks else name
            groups[folder, group].append(self.path(name))
        return list(groups.values())

    def parquet_files(self, split: str) -> list[str]:
        return [self.path(name) for name in self._part_names(split)]

    def _part_names(self, split: str) -> list[str]:
        prefixes = tuple(f"{folder}/" for folder in self.split_folders.get(split, [split]))
        return [name for name in sorted(self.files) if name.startswith(prefixes)]


def _log_sample_file(derivation: Derivation, table: str) -> str:
    return f"_log_sample_{list(derivation.tables).index(table)}"
