"""Makes the output of split-by-user: it plans, writes the rows, and sums up what was written."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ..documents import Document, fingerprint
from ..errors import InputError
from ..examples.kinds import example_kind
from ..examples.period import Period
from ..io.files import check_unchanged
from ..io.source import InferredSchema, Source
from ..io.users.assignments import TEST
from ..io.users.user_column import restore_canonical_ids
from ..parallel import Worker
from ..runs.outputs.splits import (
    FUTURE,
    SPLITS,
    PartIndex,
    SplitInput,
    SplitSize,
    SplitsOutput,
    SplitSummary,
    split_sizes,
)
from ..runs.outputs.step_output import PendingOutput
from ..runs.records import Snapshot
from ..runs.step_context import StepContext
from ..spec import Spec
from .derived import RowCounts
from .folds import write_folds
from .history_plan import HistoryPlan
from .plan import SplitPlan, make_plan
from .reuse import EarlierSplits
from .users import Users
from .writing import write_splits


def spec_settings(spec: Spec) -> list[Any]:
    """Returns the parts of the spec that belong in the step's cache key."""
    reading = spec.data.model_dump(exclude={"samples", "weight", "veto"})
    examples = example_kind(spec).settings()
    return [reading, spec.split, examples, spec.checks.lost, spec.checks.quiet]


class Splitter:
    """`split` plans and writes. With `cluster.data_pods`, other pods have done both before it."""

    def __init__(self, step: StepContext) -> None:
        self._step = step
        self._earlier = EarlierSplits(step)
        snapshot, spec, json_keys = step.snapshot, step.spec, self._earlier.known_json_keys()
        self._source = Source(
            snapshot.files, spec.data, spec.named_columns(), snapshot.lookup_files, json_keys
        )
        self.cache_key = [
            snapshot.files,
            snapshot.lookup_files,
            snapshot.other_files,
            self._source.names,
            spec_settings(spec),
            spec.checks.ids,  # Unlike the other checks, this one decides what the step stores.
            spec.checks.repeats == "off",
            snapshot.forgotten,
            snapshot.live_events,
        ]

    def store_plan(self) -> None:
        key_folder = self._step.lease_key_folder(self.cache_key)
        if self._step.find_reusable(key_folder, SplitsOutput) is None:
            pending = self._step.shared_output(key_folder)
            _SharedPlan(pending).save(make_plan(self._step, self._source, self._earlier, pending))

    def write_share(self, worker: Worker) -> None:
        """Writes one pod's rows. There is no stored plan if the step will reuse its output."""
        step = self._step
        pending = step.shared_output(step.lease_key_folder(self.cache_key))
        shared_plan = _SharedPlan(pending)
        plan = shared_plan.load(self._source)
        if plan:
            counts = write_splits(step.snapshot, plan, self._earlier, pending, worker)
            shared_plan.mark_done(worker, counts)

    def split(self, pending: PendingOutput) -> SplitSummary:
        step = self._step
        shared_output = step.shared_output(pending.key_folder)
        shared_plan = _SharedPlan(shared_output)
        counts = shared_plan.results_of_all_shares()
        plan = shared_plan.load(self._source) if counts is not None else None
        if plan and counts is not None:  # other pods have written the rows
            pending.folder = shared_output.folder
            pending.warnings = shared_output.warnings
            pending.content_hash = shared_output.content_hash
            shared_plan.delete()
        else:
            plan = make_plan(step, self._source, self._earlier, pending)
            counts = write_splits(step.snapshot, plan, self._earlier, pending, Worker())
        require_unchanged_inputs(step.snapshot)
        summary = _describe_splits(step.snapshot, plan, counts, pending)
        return write_folds(step, pending, summary) if step.spec.split.folds else summary


def require_unchanged_inputs(snapshot: Snapshot) -> None:
    for file in snapshot.all_files:
        check_unchanged(file)


def _describe_splits(
    snapshot: Snapshot, plan: SplitPlan, counts: RowCounts, pending: PendingOutput
) -> SplitSummary:
    """Writes the files that describe the splits, and returns their summary."""
    spec, history, summary = snapshot.spec, plan.history, plan.summary
    SplitsOutput.write_columns(pending, history.columns if history else plan.source.columns)
    split_input = SplitInput(
        files=snapshot.files,
        lookup_files=snapshot.lookup_files,
        other_files=snapshot.other_files,
        inferred=plan.source.inferred_schema(),
    )
    SplitsOutput.write_input(pending, split_input)
    SplitsOutput.write_part_index(pending, plan.part_index)
    # Validation users choose the weights that are kept. With folds, every user is trained on.
    is_learned_from = (plan.splits != TEST) | bool(spec.split.folds)
    SplitsOutput.write_training_users(pending, plan.users.keys[is_learned_from])
    summary.time_irregularities = dict(counts.time_irregularities)
    summary.dropped |= counts.dropped
    if history:
        SplitsOutput.write_derivation(pending, history.derivation)
        summary.splits = _count_examples(spec, summary.period, pending)
        if summary.cutoffs:
            label_ends, features = history.times.label_ends().tolist(), history.derivation.readers
            end = history.times.end_of_labels()  # a censored label grows with the log
            summary.examples_digest = fingerprint(counts.row_hashes, label_ends, end, features)
    return summary


def _count_examples(
    spec: Spec, period: Period | None, pending: PendingOutput
) -> dict[str, SplitSize]:
    """Counts the users and examples that were written, and fails if a split has none."""
    counts = {}
    for split in (*SPLITS, FUTURE):
        users = rows = 0
        times = [period.column] if period and split == FUTURE else []
        for entry in pending.store.list(pending.path(split)):  # no user is in two files
            with pending.store.open(entry.path) as stream:
                table = restore_canonical_ids(pq.ParquetFile(stream).read([spec.data.user, *times]))
            if period and times:  # The earlier rows are there only as steps of windows.
                table = table.filter(period.held_out(table))
            users += pc.count_distinct(table[spec.data.user]).as_py()
            rows += len(table)
        if rows:
            counts[split] = (users, rows)
        elif split != FUTURE:
            settings = [*spec.spans()] if spec.spans() else ["data.time"]
            raise InputError(f"No {split} user gives an example. Check {', '.join(settings)}.")
    all_users = sum(counts[split][0] for split in SPLITS)
    return split_sizes(counts, all_users, sum(rows for _, rows in counts.values()))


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
    counts: RowCounts
    files: list[str]


class _SharedPlan:
    """Keeps a plan in the store, so that several pods can share the writing of rows."""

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

    def mark_done(self, worker: Worker, counts: RowCounts) -> None:
        files = sorted(self._store.written_files(self._pending.folder))
        finished = _FinishedShare(shares=worker.total, counts=counts, files=files)
        self._store.write(f"{self._folder}/done/{worker.number}.json", finished.to_bytes())

    def results_of_all_shares(self) -> RowCounts | None:
        """Returns the sum of the pods' counts, or None unless every pod has finished."""
        paths = [entry.path for entry in self._store.list(f"{self._folder}/done")]
        finished = [
            self._store.load(path, _FinishedShare) for path in paths if path.endswith(".json")
        ]
        if not finished or len(finished) != finished[0].shares:
            return None
        for share in finished:  # so that the manifest lists them
            self._store.add_written(share.files)
        return sum((share.counts for share in finished), RowCounts())

    def delete(self) -> None:
        self._store.delete(self._folder)
