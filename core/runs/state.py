"""Tells whether a run has ended, has failed, is still going or has died."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from ..formatting import format_duration
from .run import Run

#: A working step writes a heartbeat every minute, and waits ten minutes for the store.
DEAD_AFTER = timedelta(minutes=15)
#: Nothing writes a heartbeat while the next pod waits for a node or a GPU.
DEAD_BETWEEN_STEPS_AFTER = timedelta(hours=12)


class RunState(NamedTuple):
    outcome: str  # one of the four outcomes, or `failed`, `unfinished` or `dead`
    reason: str


def run_state(run: Run) -> RunState:
    outcome = run.outcome()
    if outcome:
        return RunState(outcome.kind, outcome.reason)
    scoring = run.scoring_result()
    if scoring:
        return RunState(scoring.outcome, scoring.reason)
    heartbeat = run.heartbeat()
    if heartbeat and heartbeat.is_working:
        return _state_by_silence(heartbeat.at, DEAD_AFTER, f"running {heartbeat.step}")
    failure = run.failure()
    if failure and not run.task_records(failure.step):
        return RunState("failed", f"{failure.step}: {failure.message}")
    if heartbeat:
        activity = f"waiting for the step after {heartbeat.step} to start"
        return _state_by_silence(heartbeat.at, DEAD_BETWEEN_STEPS_AFTER, activity)
    # Runs of release 0.1.0 have no heartbeat.
    return _state_by_silence(run.last_lease_time(), DEAD_BETWEEN_STEPS_AFTER, "running")


def _state_by_silence(last_seen: str, limit: timedelta, activity: str) -> RunState:
    silence = datetime.now(UTC) - datetime.fromisoformat(last_seen)
    silent_for = format_duration(silence.total_seconds())
    allowed = format_duration(limit.total_seconds())
    if silence < limit:
        return RunState(
            "unfinished",
            f"It was {activity} {silent_for} ago. It counts as dead after {allowed} of silence.",
        )
    return RunState(
        "dead",
        f"It was {activity}, and has been silent for {silent_for} (the limit is {allowed}). It was "
        "terminated, ran out of memory, or lost its node or the store. Run again to resume.",
    )
