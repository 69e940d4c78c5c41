"""Runs the retraining pipeline on this machine."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from ...core.errors import Failure, InputError, did_you_mean
from ...core.locations import DEFAULT_STORE, absolute
from ...core.runs.result import RunResult, summarise_run
from ...core.runs.step_names import STEPS
from ...core.spec import Spec, dump_spec
from ...core.spec.loading import with_absolute_paths
from ..local_run.runner import new_run_id, run_locally
from ..local_run.step_log import Listener


def run_pipeline(
    spec: Spec,
    store: str | Path = DEFAULT_STORE,
    *,
    until: str | None = None,
    force: bool = False,
) -> RunResult:
    """Run every step, or those up to `until`. `force` redoes steps whose output is stored.

    Relative paths in a spec that was built in Python start at the working directory.
    """
    return run_with_listener(spec, store, until, force, lambda event: None)


def run_with_listener(
    spec: Spec,
    store: str | Path,
    until: str | None,
    force: bool,
    listener: Listener,
    data_pods: int = 1,
) -> RunResult:
    last_step = STEPS[-1] if until is None else until
    if last_step not in STEPS:
        raise InputError(f"There is no step {last_step!r}. {did_you_mean(last_step, STEPS)}")
    location = absolute(store)
    run_id = new_run_id()
    with tempfile.TemporaryDirectory(prefix="userfold-") as scratch:
        # The spec goes in a file, because a long one would not fit a command line.
        spec_file = Path(scratch, "spec.yaml")
        spec_file.write_text(dump_spec(with_absolute_paths(spec, ".")), encoding="utf-8")
        arguments = {
            "spec": str(spec_file),
            "store": location,
            "run_id": run_id,
            "force": force,
            "data_pods": data_pods,
            "until": last_step,
        }
        try:
            run_locally(f"{__package__}.pipeline:retrain", arguments, listener)
        except Failure as error:
            error.run = run_id
            raise
    return _end_run(location, spec.name, run_id, STEPS[: STEPS.index(last_step) + 1])


def _end_run(location: str, name: str, run_id: str, steps: Sequence[str]) -> RunResult:
    """Records the outcome of a run that `until` cut short, and returns the result."""
    # These import pyarrow, which is better done after the steps than before them.
    from ...core.runs.records import RunOutcome
    from ...core.runs.run import Run
    from ...core.store import open_store
    from ...core.store.outages import waiting_for_store

    run = Run(open_store(location), name, run_id)
    with waiting_for_store():
        if run.outcome() is None:
            if not run.task_records(steps[-1]):
                raise Failure(f"KFP skipped {steps[-1]}. Install the kfp of constraints.txt.")
            reason = f"It was asked to run only until {steps[-1]}."
            run.write_outcome(RunOutcome(kind="stopped", reason=reason))
        return summarise_run(run, steps)
