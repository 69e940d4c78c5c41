"""The result of a run on this machine."""

from collections.abc import Sequence

from ...core.errors import Failure
from ...core.runs.result import RunResult, summarise_run


def read_result(location: str, name: str, run_id: str, steps: Sequence[str]) -> RunResult:
    # These import pyarrow, which compiling does not need.
    from ...core.runs.records import Run
    from ...core.store import open_store

    return summarise_run(Run(open_store(location), name, run_id), steps)


def end_local_run(location: str, name: str, run_id: str, steps: Sequence[str]) -> RunResult:
    """Records the ending of a run that `--until` cut short, and reads the result."""
    from ...core.runs.records import Run, RunOutcome
    from ...core.store import open_store
    from ...core.store.outages import waiting_for_store

    run = Run(open_store(location), name, run_id)
    with waiting_for_store():
        if run.ending() is None:
            if not run.record(steps[-1]):
                raise Failure(f"KFP skipped {steps[-1]}. Install the kfp of constraints.txt.")
            run.end(RunOutcome(outcome="stopped", reason=f"It was to run until {steps[-1]}."))
        return summarise_run(run, steps)
