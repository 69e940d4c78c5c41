"""Makes the output of split-by-user: it plans, writes the rows, and sums up what was written."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ..documents import fingerprint
from ..errors import InputError
from ..examples.kinds import example_kind
from ..examples.windows import Windows
from ..io.files import check_unchanged
from ..io.source import Source, is_read_to_be_opened
from ..io.users.assignments import TEST
from ..parallel import in_threads, map_parts
from ..runs.bulk_work import begin_bulk_work
from ..runs.outputs.split_reader import Splits
from ..runs.outputs.splits import (
    FUTURE,
    SPLITS,
    RowCounts,
    SplitInput,
    SplitSize,
    SplitsOutput,
    SplitSummary,
    TimeBlocks,
    split_sizes,
)
from ..runs.outputs.step_output import PendingOutput
from ..runs.records import Snapshot
from ..runs.step_context import StepContext
from ..spec import Spec
from .buckets import write_buckets
from .derived import DerivedWriter
from .folds import write_folds
from .irregular_times import count_irregular_times
from .plan import SplitPlan, make_plan
from .reuse import EarlierSplits
from .series import SeriesWriter
from .writing import write_as_read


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
        if any(is_read_to_be_opened(file) and file.uri not in json_keys for file in snapshot.files):
            begin_bulk_work(step.run, spec)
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
        counts = self._write(plan, pending)
        require_unchanged_inputs(step.snapshot)
        summary = _describe_splits(step.snapshot, plan, counts, self._earlier, pending)
        return write_folds(step, pending, summary) if step.spec.split.folds else summary

    def _write(self, plan: SplitPlan, pending: PendingOutput) -> RowCounts:
        spec = self._step.spec
        if plan.history:
            writer = DerivedWriter(spec, plan, pending, plan.history)
        elif example_kind(spec).view.is_sequence:
            writer = SeriesWriter(spec, plan, pending)
        else:
            write_as_read(plan, spec.data.user, self._earlier, pending)
            return RowCounts()
        if writer.grid.edges:
            sequence = None if plan.history else spec.data.sequence
            blocks = TimeBlocks(count=writer.grid.blocks, user=spec.data.user, sequence=sequence)
            plan.summary.time_blocks = blocks
        return write_buckets(self._step, plan, writer, self._earlier, pending)


def require_unchanged_inputs(snapshot: Snapshot) -> None:
    list(in_threads(check_unchanged, snapshot.all_files))


def _describe_splits(
    snapshot: Snapshot,
    plan: SplitPlan,
    counts: RowCounts,
    earlier: EarlierSplits,
    pending: PendingOutput,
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
    # Validation users choose the weights that are kept. With folds, every user is trained on.
    is_learned_from = (plan.splits != TEST) | bool(spec.split.folds)
    SplitsOutput.write_training_users(pending, plan.users.keys[is_learned_from])
    summary.dropped |= dict(sorted(counts.dropped.items()))
    windows = Windows.from_spec(spec)
    if history or windows:
        written = Splits(pending.store, SplitsOutput.so_far(pending, summary))
        if windows:
            irregular = count_irregular_times(windows, written, plan.part_index, earlier, pending)
            summary.time_irregularities = dict(irregular)
        if history:
            summary.splits = _require_examples(spec, _count_examples(spec, written.in_any_order()))
    SplitsOutput.write_part_index(pending, plan.part_index)
    if history:
        SplitsOutput.write_derivation(pending, history.derivation)
        if summary.cutoffs:
            label_ends, features = history.times.label_ends().tolist(), history.derivation.readers
            end = history.times.end_of_labels()  # a censored label grows with the log
            summary.examples_digest = fingerprint(counts.example_hashes, label_ends, end, features)
    return summary


def _count_examples(spec: Spec, written: Splits) -> dict[str, tuple[int, int]]:
    """Returns the users and examples of each split that has any."""
    user, period = spec.data.user, written.period()

    def count(job: tuple[str, list[str]]) -> tuple[int, int]:
        split, files = job
        # In the future split, the earlier rows are there only as steps of windows.
        held_out = period if split == FUTURE else None
        ids, rows = [], 0
        for table in written.read_users(files, [user, held_out.column] if held_out else [user]):
            users = table[user].filter(held_out.held_out(table)) if held_out else table[user]
            ids.append(pc.unique(users))
            rows += len(users)
        return len(pc.unique(pa.concat_arrays(ids))), rows

    splits = (*SPLITS, FUTURE)
    jobs = [(split, files) for split in splits for files in written.output.files_by_users(split)]
    sizes = {}
    for (split, _), (users, rows) in zip(jobs, map_parts(count, jobs), strict=True):
        users_before, rows_before = sizes.get(split, (0, 0))
        sizes[split] = (users_before + users, rows_before + rows)
    return sizes


def _require_examples(spec: Spec, counts: dict[str, tuple[int, int]]) -> dict[str, SplitSize]:
    for split in SPLITS:
        if split not in counts:
            settings = [*spec.spans()] if spec.spans() else ["data.time"]
            raise InputError(f"No {split} user gives an example. Check {', '.join(settings)}.")
    all_users = sum(counts[split][0] for split in SPLITS)
    return split_sizes(counts, all_users, sum(rows for _, rows in counts.values()))
