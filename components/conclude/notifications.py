"""Sends one message about a run through Apprise. The addresses are secret, and are never shown."""

import logging
import os
from pathlib import Path
from typing import NamedTuple

from ...core.spec.operations import NOTIFY_URL, NOTIFY_URL_FILE, Notify
from .ending import Ending

_ALERT_TITLES = {
    "failed": "a later step failed",
    "stopped": "scoring stopped",
    "stale": "the data is stale",
    "rejections": "several rejections in a row",
    "decayed": "the live model has decayed",
}


class Message(NamedTuple):
    title: str
    body: str
    severity: str  # one of Apprise's types


def compose_message(ending: Ending, settings: Notify) -> Message | None:
    """Returns None if nothing happened that `notify.events` lists."""
    alerts = {event: text for event, text in ending.alerts.items() if event in settings.events}
    if ending.kind not in settings.events and not alerts:
        return None
    lines = [ending.reason, *alerts.values(), ""]
    run = ending.run
    if run and run.store.size(run.report_path) is not None:
        lines.append(f"Report: {run.store.uri(run.report_path)}")
    if ending.scoring and "scores" in ending.scoring.artifacts:
        lines.append(f"Scores: {ending.scoring.artifacts['scores']}")
    lines.append(f"Run: {ending.run_id}")

    severity = "success" if ending.kind == "promoted" and not alerts else "warning"
    if "failed" in (ending.kind, *alerts):
        severity = "failure"
    title = "; ".join([ending.title, *(_ALERT_TITLES[event] for event in alerts)])
    return Message(title, "\n".join(lines), severity)


def send(message: Message) -> list[str]:
    """Returns a warning for each address that did not take the message."""
    addresses = _read_addresses()
    if not addresses:
        return []
    import apprise  # which takes a second

    logger = logging.getLogger("apprise")
    was_disabled, logger.disabled = logger.disabled, True  # its messages may quote an address
    warnings = []
    try:
        for number, address in enumerate(addresses, start=1):
            which = f"Address {number} in {NOTIFY_URL}"
            notifier = apprise.Apprise()
            if not notifier.add(address):
                warnings.append(f"{which} is not an Apprise URL, such as slack://… or json://HOST.")
            elif not notifier.notify(
                message.body, message.title, apprise.NotifyType(message.severity)
            ):
                warnings.append(f"{which} did not take the notification. Check it and its server.")
    finally:
        logger.disabled = was_disabled
    return warnings


def _read_addresses() -> list[str]:
    text = os.environ.get(NOTIFY_URL, "")
    file = os.environ.get(NOTIFY_URL_FILE)
    if not text and file and Path(file).is_file():  # a secret without the key has no such file
        text = Path(file).read_text(encoding="utf-8")
    return text.split()
