"""Tells people, through Apprise, and MLflow how a run ended.

Nothing that goes wrong here changes the run. The addresses are secret, and are never shown.
"""

import logging
import os
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from ...core.documents import Document, fingerprint
from ...core.errors import Failure
from ...core.examples.tables import open_main_table, scan_times
from ...core.formatting import format_duration, format_time
from ...core.io.databases.fetching import with_stored_extracts
from ...core.io.files import SourceFile
from ...core.io.input_files import find_inputs
from ...core.registry.versions import Registry
from ...core.report.writing import render_failed_run
from ...core.runs.result import RunResult
from ...core.runs.run import Run, ScoringRun
from ...core.runs.timeline import read_timeline
from ...core.spec import Spec
from ...core.spec.durations import parse_duration
from ...core.spec.operations import NOTIFY_URL, NOTIFY_URL_FILE, Notify
from ...core.spec.source import EXTRACT_SUFFIX
from ...core.store.outages import without_waiting
from ...core.tracking.mirror import mirror_run
from .conclusion import Conclusion

_RECORD_FILE = "announced.json"
_ALERT_TITLES = {
    "failed": "a later step failed",
    "stopped": "scoring stopped",
    "stale": "the data is stale",
    "rejections": "several rejections in a row",
    "decayed": "the live model has decayed",
    "forgotten": "the live model has learned from a forgotten user",
}


def announce(spec: Spec | None, conclusion: Conclusion) -> list[str]:
    """Adds the alerts to `conclusion`, and returns them with any warnings."""
    warnings = add_alerts(spec, conclusion) if spec else []  # An invalid spec is None.
    _leave_records(conclusion)
    settings = spec.notify if spec else Notify.model_validate({})
    is_trial = spec and spec.is_trial and conclusion.pipeline == "retrain"
    message = None if is_trial else compose_message(conclusion, settings)
    if message:
        warnings += _send_once(message, conclusion)
    run = conclusion.run
    if conclusion.spec and run:  # only a retraining run has a snapshot of its spec
        warnings += mirror_run(
            Registry(run.store, run.name), run, conclusion.kind, conclusion.reason
        )
    already_shown = conclusion.result.warnings if conclusion.result else []
    return [*(text for text in conclusion.alerts.values() if text not in already_shown), *warnings]


def _leave_records(conclusion: Conclusion) -> None:
    """Stores a failed run's page, which Kubeflow discards, and indexes the run for `status`."""
    run = conclusion.run
    with suppress(Failure, OSError), without_waiting():
        if run is None or not run.started:  # its first step never reached the store
            return
        if conclusion.kind == "failed":
            run.store.write(run.report_path, render_failed_run(run, conclusion.reason).encode())
        read_timeline(run.store, run.name, update_index=True)


def add_alerts(spec: Spec, conclusion: Conclusion) -> list[str]:
    """Returns a warning for each alert that could not be checked."""
    result = conclusion.result
    if isinstance(result, RunResult) and result.rejections_in_a_row >= spec.notify.max_rejections:
        conclusion.alerts["rejections"] = (
            f"{result.rejections_in_a_row} runs in a row have been rejected, so the live model is "
            "not being renewed."
        )
    if conclusion.scoring and conclusion.scoring.decay:
        conclusion.alerts["decayed"] = " ".join(conclusion.scoring.decay)
    run = conclusion.run
    if run is None:
        return []
    warnings = []
    try:
        if alert := Registry(run.store, run.name).erasure_alert():
            conclusion.alerts["forgotten"] = alert
    except (Failure, OSError) as error:
        warnings.append(f"The live model could not be checked for forgotten users: {error}")
    if spec.notify.max_data_age and conclusion.kind != "failed":
        try:
            if staleness := _describe_staleness(spec, run):
                conclusion.alerts["stale"] = staleness
        except (Failure, OSError) as error:
            # Data that has vanished or cannot be read must not pass for fresh.
            conclusion.alerts["stale"] = f"The data's age could not be checked: {error}"
    return warnings


def _describe_staleness(spec: Spec, run: Run) -> str | None:
    """Returns a message if the data that the run read is older than `notify.max_data_age`."""
    limit = spec.notify.max_data_age
    assert limit
    spec = with_stored_extracts(spec, run.store)
    if isinstance(run, ScoringRun) and spec.scoring.path:
        data = spec.data.model_copy(update={"path": spec.scoring.path})
        spec = spec.model_copy(update={"data": data})
    table = open_main_table(spec, [], run.store.root) if spec.data.time else None
    if table and table.has_dates:
        since = scan_times(table, spec.checks).coverage.end
        fact = f"The newest row is from {format_time(since, is_date=True)}"
    else:
        since = _unchanged_since(find_inputs(spec.data, run.store.root).files, run)
        fact = f"The input files have not changed since {format_time(since, is_date=True)}"
    age = time.time() - since
    if age <= parse_duration(limit):
        return None
    is_extract = spec.data.path.endswith(EXTRACT_SUFFIX)
    origin = "what writes to the database" if is_extract else f"the export to {spec.data.path}"
    return (
        f"{fact}, which is {format_duration(age)} ago, and notify.max_data_age is {limit}. Check "
        f"{origin}."
    )


def _unchanged_since(files: list[SourceFile], this_run: Run) -> float:
    """Returns when the first of the latest retraining runs that saw these very files started."""
    since = time.time()
    contents = sorted(file.version for file in files)
    for run in reversed(Run.all_of(this_run.store, this_run.name)):
        if not run.has_snapshot():
            continue
        if sorted(file.version for file in run.snapshot.files) != contents:
            break
        since = datetime.fromisoformat(run.started).timestamp()
    return since


class Message(NamedTuple):
    title: str
    body: str
    severity: str  # one of Apprise's types


class Announcement(Document):
    """The last message about a run, and who has had it."""

    news: str  # a hash of how the run ended
    addresses: list[int]  # their places in the list, from 1


def compose_message(conclusion: Conclusion, settings: Notify) -> Message | None:
    """Returns None if nothing happened that `notify.events` lists."""
    alerts = {event: text for event, text in conclusion.alerts.items() if event in settings.events}
    if conclusion.kind not in settings.events and not alerts:
        return None
    lines = [conclusion.reason, *alerts.values(), ""]
    run = conclusion.run
    with suppress(Failure, OSError), without_waiting():  # the message matters more than the link
        if run and run.store.size(run.report_path) is not None:
            lines.append(f"Report: {run.store.uri(run.report_path)}")
    if conclusion.scoring and "scores" in conclusion.scoring.artifacts:
        lines.append(f"Scores: {conclusion.scoring.artifacts['scores']}")
    lines.append(f"Run: {conclusion.run_id}")

    severity = "success" if conclusion.kind == "promoted" and not alerts else "warning"
    if conclusion.has_failed:
        severity = "failure"
    title = "; ".join([conclusion.title, *(_ALERT_TITLES[event] for event in alerts)])
    return Message(title, "\n".join(lines), severity)


def _send_once(message: Message, conclusion: Conclusion) -> list[str]:
    """Returns a warning for each address that did not take the message.

    A run may be concluded several times, by Argo's retries or a person's. An address hears again
    only if the run has ended differently.
    """
    run = conclusion.run
    news = fingerprint(message.title, conclusion.reason, conclusion.alerts.get("failed"))
    told = []
    with suppress(Failure, OSError), without_waiting():  # twice is better than never
        record = run.store.find(run.path(_RECORD_FILE), Announcement) if run else None
        if record and record.news == news:
            told = record.addresses
    warnings = []
    for number, address in enumerate(_read_addresses(), start=1):
        if number in told:
            continue
        if problem := _send(message, address):
            warnings.append(f"Address {number} in {NOTIFY_URL} {problem}")
            continue
        told.append(number)
        if run:
            with suppress(Failure, OSError), without_waiting():
                record = Announcement(news=news, addresses=told)
                run.store.write(run.path(_RECORD_FILE), record.to_bytes())
    return warnings


def _send(message: Message, address: str) -> str | None:
    """Returns what went wrong, as the end of a sentence about the address."""
    import apprise  # which takes a second

    logger = logging.getLogger("apprise")
    was_disabled, logger.disabled = logger.disabled, True  # its messages may quote an address
    try:
        notifier = apprise.Apprise()
        if not notifier.add(address):
            return "is not an Apprise URL, such as slack://… or json://HOST."
        # Without the format, Apprise takes the text to be each service's own markup.
        was_sent = notifier.notify(
            message.body,
            message.title,
            apprise.NotifyType(message.severity),
            body_format=apprise.NotifyFormat.TEXT,
        )
        return None if was_sent else "did not take the notification. Check it and its server."
    finally:
        logger.disabled = was_disabled


def _read_addresses() -> list[str]:
    text = os.environ.get(NOTIFY_URL, "")
    file = os.environ.get(NOTIFY_URL_FILE)
    if not text and file and Path(file).is_file():  # a secret without the key has no such file
        text = Path(file).read_text(encoding="utf-8")
    return text.split()
