"""Turns the outcomes that a spec lists in `fail_on` into a failure."""

from ..errors import UnwantedOutcome
from ..spec import Spec
from .result import RunResult, ScoringResult


def check_outcome(spec: Spec, result: RunResult | ScoringResult) -> None:
    outcomes = [result.outcome]
    if isinstance(result, RunResult):
        if result.outcome == "stopped" and result.metrics:  # it passed, but was not to be promoted
            outcomes = []
        if result.scoring:
            outcomes.append(result.scoring.outcome)
    for outcome in outcomes:
        if outcome in spec.fail_on:
            error = UnwantedOutcome(f"The run counts as failed, because fail_on lists {outcome}.")
            error.run = result.run
            raise error
