"""Sends one message about a run through Apprise. The addresses are secret, and are never shown."""

import logging
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ...core.documents import Document, fingerprint
from ...core.errors import Failure
from ...core.spec.operations import NOTIFY_URL, NOTIFY_URL_FILE, Notify
from ...core.store.outages import without_waiting
from .ending import Ending

_RECORD_FILE = "announced.json"
_ALERT_TITLES = {
    "failed": "a later step failed",
    "stopped": "scoring stopped",
    "stale": "the data is stale",
    "rejections": "several rejections in a row",
    "decayed": "the live model has decayed",
    "forgotten": "the live model has learned from a forgotten user",
}


class Message(NamedTuple):
    title: str
    body: str
    severity: str  # one of Apprise's types


class Announcement(Document):
    """The last message about a run, and who has had it."""

    news: str  # a hash of how the run ended
    addresses: list[int]  # their places in the list, from 1


def compose_message(ending: Ending, settings: Notify) -> Message | None:
    """Returns None if nothing happened that `notify.events` lists."""
    alerts = {event: text for event, text in ending.alerts.items() if event in settings.events}
    if ending.kind not in settings.events and not alerts:
        return None
    lines = [ending.reason, *alerts.values(), ""]
    run = ending.run
    with suppress(Failure, OSError), without_waiting():  # the message matters more than the link
        if run and run.store.size(run.report_path) is not None:
            lines.append(f"Report: {run.store.uri(run.report_path)}")
    if ending.scoring and "scores" in ending.scoring.artifacts:
        lines.append(f"Scores: {ending.scoring.artifacts['scores']}")
    lines.append(f"Run: {ending.run_id}")

    severity = "success" if ending.kind == "promoted" and not alerts else "warning"
    if ending.has_failed:
        severity = "failure"
    title = "; ".join([ending.title, *(_ALERT_TITLES[event] for event in alerts)])
    return Message(title, "\n".join(lines), severity)


def send_once(message: Message, ending: Ending) -> list[str]:
    """Returns a warning for each address that did not take the message.

    A run may be concluded several times, by Argo's retries or a person's. An address hears again
    only if the run has ended differently.
    """
    run = ending.run
    news = fingerprint(message.title, ending.reason, ending.alerts.get("failed"))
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
