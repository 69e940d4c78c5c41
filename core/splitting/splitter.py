"""Makes the output of split-by-user: it plans, writes the rows, and sums up what was written."""

from typing import Any

import pyarrow.compute as pc
import pyarrow.parquet as pq

from ..documents import fingerprint
from ..errors import InputError
from ..examples.kinds import example_kind
from ..examples.period import Period
from ..io.files import check_unchanged
from ..io.source import Source
from ..io.users.assignments import TEST
from ..io.users.user_column import restore_canonical_ids
from ..runs.outputs.splits import (
    FUTURE,
    SPLITS,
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
from .plan import SplitPlan, make_plan
from .reuse import EarlierSplits
from .writing import write_splits


def spec_settings(spec: Spec) -> list[Any]:
    """Returns the parts of the spec that belong in the step's cache key."""
    reading = spec.data.model_dump(exclude={"samples", "weight", "veto"})
    examples = example_kind(spec).settings()
    return [reading, spec.split, examples, spec.checks.lost, spec.checks.quiet]


class Splitter:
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

    def split(self, pending: PendingOutput) -> SplitSummary:
        step = self._step
        plan = make_plan(step, self._source, self._earlier, pending)
        counts = write_splits(step.snapshot, plan, self._earlier, pending)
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
