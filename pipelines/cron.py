"""Validates five-field cron expressions, and converts them for Kubeflow and Argo."""

import re
from datetime import UTC, datetime
from itertools import islice

from cronsim import CronSim, CronSimError

from ..core.errors import InputError


def normalise_cron(cron: str) -> str:
    """Validates an expression, and rewrites it for Kubeflow and Argo, which have no weekday 7."""
    fields = cron.split()
    example = 'Give minute, hour, day, month and weekday, as in "0 2 * * 1" for Mondays at 02:00.'
    if len(fields) != 5:
        raise InputError(f"The cron expression {cron!r} has {len(fields)} fields. {example}")
    try:
        if re.search("[L#]", fields[2].upper() + fields[4].upper()):
            raise CronSimError("Kubeflow does not support L or #")
        parsed = CronSim(cron, datetime.now(UTC))
    except CronSimError as error:
        raise InputError(f"Cannot use the cron expression {cron!r}: {error}. {example}") from None
    if "7" in fields[4] or re.match(r"[^*]+/", fields[4]):
        weekdays = {int(str(day)) % 7 for day in parsed.weekdays}
        fields[4] = ",".join(str(day) for day in sorted(weekdays))
    return " ".join(fields)


def to_kubeflow_cron(cron: str) -> str:
    """Prepends a seconds field. Without it, Kubeflow would run a daily job every hour."""
    return f"0 {normalise_cron(cron)}"


def next_times(cron: str, count: int = 3) -> list[datetime]:
    """Returns the next times at which the expression fires, in UTC."""
    return list(islice(CronSim(cron, datetime.now(UTC)), count))
