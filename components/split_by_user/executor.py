"""Streams the input into train/, val/ and test/, with all of a user's rows in the same one."""

from collections import Counter
from functools import partial
from typing import Any

from ...core.documents import fingerprint
from ...core.errors import StoreUnreachable
from ...core.examples.kinds import example_kind
from ...core.examples.windows import Windows
from ...core.io.files import check_unchanged
from ...core.io.source import Source
from ...core.parallel import Share
from ...core.progress import emit
from ...core.runs.outputs.splits import SPLITS, SplitInput, SplitsOutput, SplitSummary
from ...core.runs.outputs.step_output import PendingOutput
from ...core.runs.step_context import StepContext, running_step
from ...core.runs.steps import Artifact
from ...core.spec import Spec
from ...core.splitting.history_writing import ROW_HASHES, count_examples, write_examples
from ...core.splitting.plan import SplitPlan, make_plan
from ...core.splitting.recovery import prepare_assignments
from ...core.splitting.reuse import EarlierSplits
from ...core.splitting.shared_plan import SharedPlan
from ...core.splitting.writing import write_as_read, write_in_order
from .folds import write_folds


def spec_settings(spec: Spec) -> list[Any]:
    """Returns the parts of the spec that belong in the step's cache key."""
    reading = spec.data.model_dump(exclude={"samples", "weight", "veto"})
    examples = example_kind(spec).settings()
    return [reading, spec.split, examples, spec.checks.lost, spec.checks.quiet]


def run(inputs: Artifact, splits: Artifact, sizes: Artifact | None = None) -> SplitsOutput:
    with running_step(SplitsOutput.STEP, inputs) as step:
        prepare_assignments(step)
        output = _reuse_or_split(step)
        show_summary(output.summary)
        if sizes is not None:
            for split, size in output.summary.splits.items():
                sizes.metadata |= {f"{split}_users": size.users, f"{split}_rows": size.rows}
        step.finish(output, splits)
    return output


def run_planning(inputs: Artifact) -> None:
    """Stores the plan that the pods of `cluster.data_pods` then follow."""
    with running_step(SplitsOutput.STEP, inputs) as step:
        prepare_assignments(step)
        earlier = EarlierSplits(step)
        source = _open_source(step, earlier)
        key_folder = step.lease_key_folder(_cache_key(step, source))
        if step.find_reusable(key_folder, SplitsOutput) is None:
            pending = step.shared_output(key_folder)
            SharedPlan(pending).save(make_plan(step, source, earlier, pending))


def run_share(inputs: Artifact, share: int, shares: int) -> None:
    """Copies one pod's share of the rows. Without a stored plan, the step will reuse its output."""
    with running_step(SplitsOutput.STEP, inputs) as step:
        earlier = EarlierSplits(step)
        source = _open_source(step, earlier)
        pending = step.shared_output(step.lease_key_folder(_cache_key(step, source)))
        shared_plan = SharedPlan(pending)
        plan = shared_plan.load(source)
        if plan:
            own_share = Share(int(share), int(shares))  # KFP hands over a loop's items as floats
            shared_plan.mark_done(own_share, _write_rows(step, plan, earlier, pending, own_share))


def show_summary(summary: SplitSummary) -> None:
    for split, size in summary.shown_sizes().items():
        users = f"{size.users:,} users ({size.share_of_users:.0%})"
        emit("note", f"{split}: {users}, {size.rows:,} rows ({size.share_of_rows:.0%})")
    for reason, count in summary.dropped.items():
        emit("note", f"left out: {count:,} {reason}")
    for description, count in summary.time_irregularities.items():
        emit("note", f"kept: {count:,} {description}")


def _open_source(step: StepContext, earlier: EarlierSplits) -> Source:
    snapshot, spec, json_keys = step.snapshot, step.spec, earlier.known_json_keys()
    return Source(snapshot.files, spec.data, spec.named_columns(), snapshot.lookup_files, json_keys)


def _cache_key(step: StepContext, source: Source) -> list[Any]:
    files = [step.snapshot.files, step.snapshot.lookup_files, step.snapshot.other_files]
    # Unlike the other checks, the check of ids decides what this step stores.
    return [
        *files,
        source.names,
        spec_settings(step.spec),
        step.spec.checks.ids,
        step.spec.checks.repeats == "off",
        step.snapshot.forgotten,
    ]


def _reuse_or_split(step: StepContext) -> SplitsOutput:
    try:
        earlier = EarlierSplits(step)
        source = _open_source(step, earlier)
        return step.reuse_or_make(
            SplitsOutput, _cache_key(step, source), partial(_split, step, source, earlier)
        )
    except StoreUnreachable:
        raise
    except Exception:
        _require_unchanged_inputs(step)  # a file that was replaced explains any other failure
        raise


def _split(
    step: StepContext, source: Source, earlier: EarlierSplits, pending: PendingOutput
) -> SplitSummary:
    shared_output = step.shared_output(pending.key_folder)
    shared_plan = SharedPlan(shared_output)
    row_counts = shared_plan.results_of_all_shares()
    plan = shared_plan.load(source) if row_counts is not None else None
    if plan and row_counts is not None:  # other pods have copied the rows
        pending.folder = shared_output.folder
        pending.warnings = shared_output.warnings
        pending.content_hash = shared_output.content_hash
        shared_plan.delete()
    else:
        plan = make_plan(step, source, earlier, pending)
        row_counts = _write_rows(step, plan, earlier, pending, Share())
    _require_unchanged_inputs(step)
    SplitsOutput.write_columns(pending, plan.history.columns if plan.history else source.columns)
    split_input = SplitInput(
        files=step.snapshot.files,
        lookup_files=step.snapshot.lookup_files,
        other_files=step.snapshot.other_files,
        inferred=source.inferred_schema(),
    )
    SplitsOutput.write_input(pending, split_input)
    SplitsOutput.write_part_index(pending, plan.part_index)
    # Validation users choose the weights that are kept. With folds, every user is trained on.
    is_learned_from = (plan.splits != SPLITS.index("test")) | bool(step.spec.split.folds)
    SplitsOutput.write_training_users(pending, plan.users.keys[is_learned_from])
    if plan.history is None:
        summary = plan.summary.model_copy(update={"time_irregularities": dict(row_counts)})
    else:
        SplitsOutput.write_derivation(pending, plan.history.derivation)
        sizes = count_examples(step.spec, pending)
        row_hashes = row_counts.pop(ROW_HASHES, 0) % 2**64
        dropped = plan.summary.dropped | row_counts
        summary = plan.summary.model_copy(update={"splits": sizes, "dropped": dropped})
        if summary.cutoffs:
            label_ends = plan.history.times.label_ends().tolist()
            features = plan.history.derivation.features
            summary.examples_digest = fingerprint(row_hashes, label_ends, features)
    return write_folds(step, pending, summary) if step.spec.split.folds else summary


def _require_unchanged_inputs(step: StepContext) -> None:
    for file in step.snapshot.all_files:
        check_unchanged(file)


def _write_rows(
    step: StepContext, plan: SplitPlan, earlier: EarlierSplits, pending: PendingOutput, share: Share
) -> Counter[str]:
    """Returns the counts of irregular times for windows, or of what was left out for history."""
    if plan.history:
        return write_examples(step.snapshot, plan, pending, share)
    windows = Windows.from_spec(step.spec)
    if windows:
        return write_in_order(plan, windows, pending, share)
    write_as_read(plan, step.spec.data.user, earlier, pending, share)
    return Counter()
