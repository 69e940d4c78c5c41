"""Runs the scoring pipeline on this machine."""

from ...components.score import executor as score
from ...core.locations import absolute
from ...core.progress import Listener
from ...core.runs.result import ScoringResult
from ...core.spec import Spec
from ..local_run.announcing import announcing
from ..local_run.runner import new_run_id, running_locally


def run_scoring(spec: Spec, store: str, as_of: str | None, listener: Listener) -> ScoringResult:
    location, run_id = absolute(store), new_run_id()
    with (
        announcing(spec, location, run_id, "score", listener),
        running_locally(spec, run_id, listener) as run,
    ):
        result = run.call(score.run, run.spec_text, location, run_id, as_of=as_of or "")
    assert result, "only scoring after retraining can be skipped"
    return result
