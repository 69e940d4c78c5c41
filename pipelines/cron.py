"""Ordinary five-field cron expressions."""

import re
from datetime import UTC, datetime
from itertools import islice

from cronsim import CronSim, CronSimError

from ..core.errors import InputError


def portable(cron: str) -> str:
    """The expression as Kubeflow's and Argo's parsers take it, which know no weekday 7."""
    fields = cron.split()
    example = 'Give minute, hour, day, month and weekday, as in "0 2 * * 1" for Mondays at 02:00.'
    if len(fields) != 5:
        raise InputError(f"The cron expression {cron!r} has {len(fields)} fields. {example}")
    try:
        if re.search("[L#]", fields[2].upper() + fields[4].upper()):
            raise CronSimError("Kubeflow knows neither L nor #")
        parsed = CronSim(cron, datetime.now(UTC))
    except CronSimError as error:
        raise InputError(f"Cannot use the cron expression {cron!r}: {error}. {example}") from None
    if "7" in fields[4] or re.match(r"[^*]+/", fields[4]):
        fields[4] = ",".join(sorted({str(int(str(day)) % 7) for day in parsed.weekdays}))
    return " ".join(fields)


def for_kubeflow(cron: str) -> str:
    """Seconds come first. Kubeflow accepts five fields too, and then runs a daily job hourly."""
    return f"0 {portable(cron)}"


def next_times(cron: str, count: int = 3) -> list[datetime]:
    return list(islice(CronSim(cron, datetime.now(UTC)), count))
