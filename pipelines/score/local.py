"""Runs the scoring pipeline on this machine."""

from ...core.locations import absolute
from ...core.runs.result import ScoringResult
from ...core.spec import Spec
from ..local_run.announcing import announcing
from ..local_run.runner import new_run_id, run_locally, spec_in_file
from ..local_run.step_log import Listener

SCORE_PIPELINE = f"{__package__}.pipeline:score_users"


def run_scoring(spec: Spec, store: str, as_of: str | None, listener: Listener) -> ScoringResult:
    location, run_id = absolute(store), new_run_id()
    with announcing(spec, location, run_id, "score", listener), spec_in_file(spec) as spec_file:
        arguments = {"spec": spec_file, "store": location, "run_id": run_id, "as_of": as_of or ""}
        run_locally(SCORE_PIPELINE, arguments, listener)

    # These import pyarrow, which is better done after the step than before it.
    from ...core.runs.run import ScoringRun
    from ...core.store import open_store

    result = ScoringRun(open_store(location), spec.name, run_id).scoring_result()
    assert result, "the step has succeeded"
    return result
