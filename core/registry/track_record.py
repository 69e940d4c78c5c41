"""Ends a run, and says how many runs in a row were rejected and how the live model stands."""

from datetime import UTC, datetime

from ..documents import DamagedFile
from ..runs.records import RunOutcome
from ..runs.run import Run
from ..runs.step_context import StepContext
from .versions import Registry


def end_run(step: StepContext, outcome: RunOutcome) -> None:
    """Adds the track record to the outcome and its reason, and records the outcome."""
    registry, number = Registry(step.store, step.spec.name), step.snapshot.live_version
    live = registry.readable_version(number) if number else None
    rejections = _earlier_rejections_in_a_row(step.run, live.run if live else None)
    if outcome.kind == "rejected" and not step.spec.is_trial:
        rejections += 1
    sentences = []
    if rejections:
        runs = "1 run" if rejections == 1 else f"{rejections} runs"
        if outcome.kind == "promoted":
            sentences.append(f"Before it, {runs} in a row had been rejected.")
        else:
            sentences.append(
                f"{runs} in a row {'has' if rejections == 1 else 'have'} been rejected."
            )
    age = _describe_age(registry, number) if number else None
    if age and outcome.kind == "promoted":
        sentences.append(f"It replaces version {number}, which was {age} old.")
    elif age:
        sentences.append(f"The live model, version {number}, is {age} old.")
    if alert := registry.erasure_alert():
        sentences.append("The live model has learned from a forgotten user, and must be replaced.")
        step.warn(alert)

    outcome.rejections_in_a_row = 0 if outcome.kind == "promoted" else rejections
    outcome.track_record = "".join(f" {sentence}" for sentence in sentences)
    outcome.reason += outcome.track_record
    step.record_outcome(outcome)


def _earlier_rejections_in_a_row(this_run: Run, live_run: str | None) -> int:
    """Counts the rejected runs since the last promoted one, without trials."""
    ended_runs = []
    for run_id in this_run.store.folders(f"{this_run.name}/runs"):
        run = Run(this_run.store, this_run.name, run_id)
        try:
            outcome = run.outcome()
            if not outcome or run.id == this_run.id or not run.has_snapshot():
                continue
            if run.id == live_run:  # a person may have promoted it after its rejection
                ended_runs.append((run.started, "promoted"))
            elif not run.snapshot.spec.is_trial:
                ended_runs.append((run.started, outcome.kind))
        except DamagedFile:  # an old record must not stop this run
            continue
    rejections = 0
    for _, kind in sorted(ended_runs):
        if kind == "promoted":
            rejections = 0
        elif kind == "rejected":
            rejections += 1
    return rejections


def _describe_age(registry: Registry, number: int) -> str | None:
    try:
        created = registry.version(number).created
    except DamagedFile:
        return None
    days = (datetime.now(UTC) - datetime.fromisoformat(created)).days
    if days < 1:
        return "less than a day"
    return "1 day" if days == 1 else f"{days} days"
