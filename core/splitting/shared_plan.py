"""Keeps a plan in the store, so that several pods can share the copying of rows."""

from collections import Counter
from typing import Annotated

import pyarrow as pa
import pyarrow.parquet as pq

from ..documents import Document, stored_as
from ..io.source import InferredSchema, Source
from ..parallel import Share
from ..runs.outputs.splits import PartIndex, SplitSummary
from ..runs.outputs.step_output import PendingOutput
from .history_plan import HistoryPlan
from .plan import SplitPlan
from .users import Users


class _StoredPlan(Document):
    inferred_schema: InferredSchema
    summary: SplitSummary
    part_index: PartIndex
    warnings: list[str]
    content_hash: str
    files: list[str]  # those that planning has written
    history: HistoryPlan | None = None


class _FinishedShare(Document):
    shares: int
    row_counts: Annotated[dict[str, int], stored_as("time_irregularities")]
    files: list[str]


class SharedPlan:
    def __init__(self, pending: PendingOutput) -> None:
        self._pending = pending
        self._store = pending.store
        self._folder = pending.path("_plan")

    def save(self, plan: SplitPlan) -> None:
        with self._store.create(f"{self._folder}/users.parquet") as stream:
            pq.write_table(pa.table(plan.users._asdict() | {"split": plan.splits}), stream)
        stored = _StoredPlan(
            inferred_schema=plan.source.inferred_schema(),
            summary=plan.summary,
            part_index=plan.part_index,
            warnings=self._pending.warnings,
            content_hash=self._pending.content_hash,
            files=sorted(self._store.written_files(self._pending.folder)),
            history=plan.history,
        )
        self._store.write(f"{self._folder}/plan.json", stored.to_bytes())

    def load(self, source: Source) -> SplitPlan | None:
        """Also gives the source its schema, and the pending output its warnings and hash."""
        stored = self._store.find(f"{self._folder}/plan.json", _StoredPlan)
        if stored is None:
            return None
        self._store.add_written(stored.files)
        self._pending.warnings = stored.warnings
        self._pending.content_hash = stored.content_hash
        source.restore_schema(stored.inferred_schema)
        with self._store.open(f"{self._folder}/users.parquet") as stream:
            ids, *other_columns, splits = pq.ParquetFile(stream).read().columns
        users = Users(ids.combine_chunks(), *(column.to_numpy() for column in other_columns))
        return SplitPlan(
            source, users, splits.to_numpy(), stored.summary, stored.part_index, stored.history
        )

    def mark_done(self, share: Share, row_counts: Counter[str]) -> None:
        files = sorted(self._store.written_files(self._pending.folder))
        finished = _FinishedShare(shares=share.total, row_counts=row_counts, files=files)
        self._store.write(f"{self._folder}/done/{share.number}.json", finished.to_bytes())

    def results_of_all_shares(self) -> Counter[str] | None:
        """Returns the sum of the pods' counts, or None unless every pod has finished."""
        paths = [entry.path for entry in self._store.list(f"{self._folder}/done")]
        finished = [
            self._store.load(path, _FinishedShare) for path in paths if path.endswith(".json")
        ]
        if not finished or len(finished) != finished[0].shares:
            return None
        for share in finished:  # so that the manifest lists them
            self._store.add_written(share.files)
        return sum((Counter(share.row_counts) for share in finished), Counter())

    def delete(self) -> None:
        self._store.delete(self._folder)
