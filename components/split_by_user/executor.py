"""Streams the input into train/, val/ and test/, with all of a user's rows in the same one."""

from ...core.errors import StoreUnreachable
from ...core.progress import emit
from ...core.runs.outputs.splits import SplitsOutput, SplitSummary
from ...core.runs.step_context import StepContext, running_step
from ...core.runs.steps import Artifact
from ...core.splitting.recovery import prepare_assignments
from ...core.splitting.splitter import Splitter, require_unchanged_inputs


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


def show_summary(summary: SplitSummary) -> None:
    for split, size in summary.shown_sizes().items():
        users = f"{size.users:,} users ({size.share_of_users:.0%})"
        emit("note", f"{split}: {users}, {size.rows:,} rows ({size.share_of_rows:.0%})")
    for reason, count in summary.dropped.items():
        emit("note", f"left out: {count:,} {reason}")
    for description, count in summary.time_irregularities.items():
        emit("note", f"kept: {count:,} {description}")


def _reuse_or_split(step: StepContext) -> SplitsOutput:
    try:
        splitter = Splitter(step)
        return step.reuse_or_make(SplitsOutput, splitter.cache_key, splitter.split)
    except StoreUnreachable:
        raise
    except Exception:
        require_unchanged_inputs(step.snapshot)  # a file that was replaced explains any failure
        raise
