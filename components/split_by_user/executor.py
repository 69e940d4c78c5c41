"""Streams the input into train/, val/ and test/, all of a user's rows to the same one."""

import json
from collections import Counter
from typing import Any

from ...core.errors import StoreUnreachable
from ...core.features.windows import Windows
from ...core.outputs.splits import SplitColumns
from ...core.outputs.step_output import PendingOutput, StepOutput
from ...core.parallel import Share
from ...core.progress import emit
from ...core.runs.step_context import StepContext
from ...core.tables.files import check_unchanged
from ...core.tables.source import Source
from .plan import SCRATCH, SplitPlan, load_plan, make_plan, save_plan
from .writing import write_as_read, write_in_order


def _open(step: StepContext) -> tuple[Source, list[Any]]:
    """The input, and what the split depends on."""
    spec, files, lookup_files = step.spec, step.snapshot.files, step.snapshot.lookup_files
    source = Source(files, spec.data, spec.named_columns(), lookup_files)
    # All columns are kept, so that other features, targets or window lengths reuse the split.
    reading = spec.data.model_dump(exclude={"samples", "weight", "veto"})
    order = spec.window and {"max_gap": spec.window.max_gap}
    return source, [files, lookup_files, source.names, reading, spec.split, order]


def split_by_user(step: StepContext) -> StepOutput:
    try:
        source, depends_on = _open(step)
        output = step.produce(depends_on, lambda pending: _split(step, source, pending))
    except StoreUnreachable:
        raise
    except Exception:
        _check_inputs(step)  # a file that was replaced explains any other fault
        raise
    for split, size in output.summary["splits"].items():
        emit(
            "note",
            f"{split}: {size['users']:,} users ({size['share_of_users']:.0%}), "
            f"{size['rows']:,} rows ({size['share_of_rows']:.0%})",
        )
    for reason, count in output.summary["dropped"].items():
        emit("note", f"left out: {count:,} {reason}")
    for what, count in output.summary["times"].items():
        emit("note", f"kept: {count:,} {what}")
    return output


def plan_split(step: StepContext) -> None:
    source, depends_on = _open(step)
    home, found = step.look_for(depends_on)
    if not found:
        pending = step.shared_draft(home)
        save_plan(make_plan(step, source, pending), pending)


def write_share(step: StepContext, share: Share) -> None:
    source, depends_on = _open(step)
    pending = step.shared_draft(step.look_for(depends_on)[0])
    if plan := load_plan(source, pending):
        done = {"share": share, "times": _write(step, plan, pending, share)}
        pending.write(f"{SCRATCH}/done/{share.number}.json", json.dumps(done).encode())


def _split(step: StepContext, source: Source, pending: PendingOutput) -> None:
    shared = step.shared_draft(pending.home)
    done = _shares_done(shared)
    if done and load_plan(source, shared):
        vars(pending).update(vars(shared))
        times = sum((Counter(share["times"]) for share in done), Counter())
        step.store.delete(pending.path(SCRATCH))
    else:
        times = _write(step, make_plan(step, source, pending), pending, Share())
    pending.summary["times"] = dict(times)
    _check_inputs(step)
    pending.write("_columns.json", SplitColumns(columns=source.columns).to_bytes())


def _check_inputs(step: StepContext) -> None:
    for file in (*step.snapshot.files, *step.snapshot.lookup_files):
        check_unchanged(file)


def _shares_done(shared: PendingOutput) -> list[dict[str, Any]]:
    """All or none."""
    entries = shared.store.list(shared.path(f"{SCRATCH}/done"))
    done = [json.loads(shared.store.require(e.path)) for e in entries if e.path.endswith(".json")]
    return done if done and len(done) == Share(*done[0]["share"]).of else []


def _write(
    step: StepContext, plan: SplitPlan, pending: PendingOutput, share: Share
) -> Counter[str]:
    if windows := Windows.of(step.spec):
        return write_in_order(plan, windows, pending, share)
    write_as_read(plan, step.spec.data.user, pending, share)
    return Counter()
