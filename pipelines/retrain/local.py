"""Runs the retraining pipeline on this machine."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...core.errors import Failure, InputError, did_you_mean
from ...core.locations import DEFAULT_STORE, absolute
from ...core.runs.exit_status import check_outcome
from ...core.runs.result import RunResult, summarise_run
from ...core.runs.step_names import STEPS
from ...core.spec import Spec
from ..local_run.announcing import announcing
from ..local_run.progress_display import progress_display
from ..local_run.runner import new_run_id, run_locally, spec_in_file
from ..local_run.step_log import Listener
from ..score.local import SCORE_PIPELINE
from .python_input import spec_from_python

if TYPE_CHECKING:
    import pandas as pd


def run_pipeline(
    spec: Spec | Mapping[str, Any],
    store: str | Path = DEFAULT_STORE,
    *,
    data: "pd.DataFrame | None" = None,
    until: str | None = None,
    force: bool = False,
    progress: bool = True,
) -> RunResult:
    """Run every step, or those up to `until`. `force` redoes steps whose output is stored.

    `data` takes the place of `data.path`, which a spec given as a dict may then leave out. Relative
    paths start at the working directory. Progress goes to standard error.
    """
    job = spec_from_python(spec, data, absolute(store))
    with progress_display() if progress else nullcontext(lambda event: None) as listener:
        result = run_with_listener(job, store, until, force, listener)
    if until is None:
        check_outcome(job, result)
    return result


def run_with_listener(
    spec: Spec,
    store: str | Path,
    until: str | None,
    force: bool,
    listener: Listener,
    data_pods: int = 1,
    announces: bool = True,
) -> RunResult:
    """Without `announces`, neither people nor MLflow hear of the run."""
    last_step = STEPS[-1] if until is None else until
    if last_step not in STEPS:
        raise InputError(f"There is no step {last_step!r}. {did_you_mean(last_step, STEPS)}")
    location, run_id = absolute(store), new_run_id()
    is_whole_run = last_step == STEPS[-1]
    ending = nullcontext()
    if announces and is_whole_run:
        ending = announcing(spec, location, run_id, "retrain", listener)
    with ending, spec_in_file(spec) as spec_file:
        run = {"spec": spec_file, "store": location, "run_id": run_id}
        options = {"force": force, "data_pods": data_pods, "until": last_step}
        run_locally(f"{__package__}.pipeline:retrain", run | options, listener)
        if is_whole_run and spec.scoring.after_retraining:
            run_locally(SCORE_PIPELINE, run | {"after_retraining": True}, listener)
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
