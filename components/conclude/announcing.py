"""Tells people and MLflow how a run ended. Nothing that goes wrong here changes the run."""

from ...core.errors import Failure
from ...core.registry.versions import Registry
from ...core.runs.result import RunResult
from ...core.spec import Spec
from ...core.spec.operations import Notify
from ...core.tracking.mirror import mirror_run
from .ending import Ending
from .notifications import compose_message, send_once
from .staleness import describe_staleness


def announce(spec: Spec | None, ending: Ending) -> list[str]:
    """Adds the alerts to `ending`, and returns them with any warnings. A spec may be invalid."""
    warnings = add_alerts(spec, ending) if spec else []
    settings = spec.notify if spec else Notify.model_validate({})
    is_trial = spec and spec.is_trial and ending.pipeline == "retrain"
    message = None if is_trial else compose_message(ending, settings)
    if message:
        warnings += send_once(message, ending)
    run = ending.run
    if ending.spec and run:  # only a retraining run has a snapshot of its spec
        warnings += mirror_run(Registry(run.store, run.name), run, ending.kind, ending.reason)
    already_shown = ending.result.warnings if ending.result else []
    return [*(text for text in ending.alerts.values() if text not in already_shown), *warnings]


def add_alerts(spec: Spec, ending: Ending) -> list[str]:
    """Returns a warning for each alert that could not be checked."""
    result = ending.result
    if isinstance(result, RunResult) and result.rejections_in_a_row >= spec.notify.max_rejections:
        ending.alerts["rejections"] = (
            f"{result.rejections_in_a_row} runs in a row have been rejected, so the live model is "
            "not being renewed."
        )
    if ending.scoring and ending.scoring.decay:
        ending.alerts["decayed"] = " ".join(ending.scoring.decay)
    run = ending.run
    if run is None:
        return []
    warnings = []
    try:
        if alert := Registry(run.store, run.name).erasure_alert():
            ending.alerts["forgotten"] = alert
    except (Failure, OSError) as error:
        warnings.append(f"The live model could not be checked for forgotten users: {error}")
    if spec.notify.max_data_age and ending.kind != "failed":
        try:
            if staleness := describe_staleness(spec, run):
                ending.alerts["stale"] = staleness
        except (Failure, OSError) as error:
            # Data that has vanished or cannot be read must not pass for fresh.
            ending.alerts["stale"] = f"The data's age could not be checked: {error}"
    return warnings
