"""Runs the retraining pipeline and the scoring pipeline on this machine."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...components.compute_stats import executor as compute_stats
from ...components.evaluate import executor as evaluate
from ...components.export import executor as export
from ...components.score import executor as score
from ...components.snapshot import executor as snapshot
from ...components.split_by_user import executor as split_by_user
from ...components.train import executor as train
from ...core.errors import InputError, did_you_mean
from ...core.locations import DEFAULT_STORE, absolute
from ...core.progress import Listener
from ...core.runs.outputs.splits import SplitsOutput
from ...core.runs.records import RunOutcome
from ...core.runs.result import RunResult, ScoringResult, check_outcome, summarise_run
from ...core.runs.run import Run
from ...core.runs.steps import STEPS
from ...core.spec import Spec
from ...core.store import open_store
from ...core.store.outages import waiting_for_store
from .announcing import announcing
from .progress_display import progress_display
from .python_input import spec_from_python
from .runner import LocalRun, new_run_id, running_locally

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
    announces: bool = True,
) -> RunResult:
    """Runs the retraining pipeline. Without `announces`, neither people nor MLflow hear of it."""
    last_step = STEPS[-1] if until is None else until
    if last_step not in STEPS:
        raise InputError(f"There is no step {last_step!r}. {did_you_mean(last_step, STEPS)}")
    location, run_id = absolute(store), new_run_id()
    is_whole_run = last_step == STEPS[-1]
    ending = nullcontext()
    if announces and is_whole_run:
        ending = announcing(spec, location, run_id, "retrain", listener)
    with ending, running_locally(spec, run_id, listener) as run:
        _retrain(run, location, force, last_step)
        if is_whole_run and spec.scoring.after_retraining:
            run.call(score.run, run.spec_text, location, run_id, after_retraining=True)
    return _result_of(location, spec.name, run_id, STEPS[: STEPS.index(last_step) + 1])


def _retrain(run: LocalRun, store: str, force: bool, until: str) -> None:
    """Calls the steps in the order of the graph in `pipelines/retrain.py`, up to `until`."""
    inputs, splits, stats, model, evaluation, bundle = map(
        run.artifact, ["inputs", "splits", "stats", "model", "evaluation", "bundle"]
    )
    # `until` asks for an earlier step's output, even if the run is unchanged.
    is_whole_run = until == "export"
    started = run.call(
        snapshot.run,
        run.spec_text,
        store,
        run.id,
        inputs,
        force=force,
        end_if_unchanged=is_whole_run,
    )
    if not started.Output or until == "snapshot":
        return
    run.call(split_by_user.run, inputs, splits)
    if until == "split-by-user":
        return
    should_train = run.call(compute_stats.run, inputs, splits, stats, report=None)
    if not should_train or until == "compute-stats":
        return
    run.call(train.run, inputs, splits, stats, model)
    if until == "train":
        return
    run.call(evaluate.run, inputs, splits, model, evaluation)
    if until == "evaluate":
        return
    run.call(export.run, inputs, splits, stats, model, evaluation, bundle, report=None)


def _result_of(location: str, name: str, run_id: str, steps: Sequence[str]) -> RunResult:
    """Records the outcome of a run that `until` cut short, and returns the result."""
    run = Run(open_store(location), name, run_id)
    with waiting_for_store():
        if steps[-1] == SplitsOutput.STEP and (splits := run.last_output(SplitsOutput)):
            splits.fill_folder(run.store)  # the folder is what was asked for
        if run.outcome() is None:
            reason = f"It was asked to run only until {steps[-1]}."
            run.write_outcome(RunOutcome(kind="stopped", reason=reason, is_cut_short=True))
        return summarise_run(run, steps)


def run_scoring(spec: Spec, store: str, as_of: str | None, listener: Listener) -> ScoringResult:
    location, run_id = absolute(store), new_run_id()
    with (
        announcing(spec, location, run_id, "score", listener),
        running_locally(spec, run_id, listener) as run,
    ):
        result = run.call(score.run, run.spec_text, location, run_id, as_of=as_of or "")
    assert result, "only scoring after retraining can be skipped"
    return result
