"""The output of split-by-user: Parquet files in a folder for each split."""

from typing import Annotated

from ..documents import Document, Record, stored_as
from ..features.period import Period
from ..store import Store
from ..tables.files import SourceFile
from ..tables.source import InferredSchema
from ..tables.type_inference import Column
from .step_output import PendingOutput, StepOutput

SPLITS = ("train", "val", "test")
#: Training users' rows in the held-out period. With windows, their history is there too.
FUTURE = "future"
_COLUMNS_FILE = "_columns.json"
_INPUT_FILE = "_input.json"


class SplitSize(Record):
    users: int
    rows: int
    share_of_users: float = 0
    share_of_rows: float


class SplitSummary(Record):
    splits: dict[str, SplitSize]
    dropped: dict[str, int]  # rows, by the reason why they were left out
    period: Period | None = None
    #: With windows: how often times repeat or jump, by a description of what happens.
    time_irregularities: Annotated[dict[str, int], stored_as("times")] = {}
    #: Why nothing may be trained on these splits, if known users' ids have been respelled.
    respelling: str | None = None
    #: Whether the input's folders or files are named after users.
    paths_hold_ids: bool = False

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

    files: list[SourceFile]
    lookup_files: list[SourceFile]
    inferred: InferredSchema


class SplitsOutput(StepOutput):
    STEP = "split-by-user"

    summary: SplitSummary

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

    def parquet_files(self, split: str) -> list[str]:
        return [self.path(name) for name in sorted(self.files) if name.startswith(f"{split}/")]
