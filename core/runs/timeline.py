"""Puts a model's runs in order without reading each one, and finds the rhythm of a schedule."""

import re
from bisect import bisect_left, bisect_right
from contextlib import suppress
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

from ..documents import DamagedFile, Document
from ..errors import Failure
from ..store import Store
from ..store.outages import without_waiting
from .run import Run, ScoringRun

_LOCAL_ID = re.compile(r"(\d{4})(\d\d)(\d\d)-(\d\d)(\d\d)(\d\d)-[0-9a-f]{6}")
#: A command that only looks at the store updates the index if that saves it so many reads.
_READS_WORTH_SAVING = 20

_HOUR, _DAY = 3600, 86_400
LONGEST_WEEKEND = 4 * _DAY
_SHORTEST_PERIOD = _HOUR / 4  # runs that are closer are one person's attempts, or retries
_SHORTEST_SCHEDULE = 12 * _HOUR  # so that a day's work by hand does not pass for one
_PERIOD_SPREAD = 1.15  # a month has 28 to 31 days
_MIN_REPEATS = 3
_RECENT_RUNS = 13
_RECENT_TIME = 15 * _DAY  # holds two weekends


class _RunIndex(Document):
    """Is a cache, stored as `run_times.json`. Whatever it lacks is looked up again."""

    times: dict[str, str] = {}  # by the run's id


class Timeline(NamedTuple):
    """Has roughly when each run took place, in seconds since 1970, by id and the oldest first."""

    retraining: dict[str, float]
    scoring: dict[str, float]


def read_timeline(store: Store, name: str, update_index: bool = False) -> Timeline:
    """Kubeflow's ids say nothing of time, so an index keeps what earlier calls have read."""
    path = f"{name}/run_times.json"
    known = (store.find_intact(path, _RunIndex) or _RunIndex()).times
    times: dict[str, str] = {}
    reads, areas = 0, []
    for run_type in (Run, ScoringRun):
        run_ids = store.folders(f"{name}/{run_type.AREA}")
        for run_id in run_ids:
            time = times.get(run_id) or known.get(run_id) or _time_in_id(run_id)
            if not time:
                time = _stored_time(run_type(store, name, run_id))
                reads += bool(time)
            times[run_id] = time
        seconds = {run_id: timestamp(times[run_id]) for run_id in run_ids if times[run_id]}
        areas.append(dict(sorted(seconds.items(), key=lambda item: item[1])))
    if reads >= (1 if update_index else _READS_WORTH_SAVING):
        with suppress(Failure, OSError), without_waiting():  # the account may only read
            store.write(path, _RunIndex(times=times).to_bytes())
    return Timeline(*areas)


def timestamp(time: str) -> float:
    return datetime.fromisoformat(time).timestamp()


def _time_in_id(run_id: str) -> str:
    match = _LOCAL_ID.fullmatch(run_id)
    with suppress(ValueError):  # it only looks like a date
        if match:
            time = "{}-{}-{}T{}:{}:{}+00:00".format(*match.groups())
            return datetime.fromisoformat(time).isoformat()
    return ""


def _stored_time(run: Run) -> str:
    """Returns "" for a folder that holds no run. The heartbeat is the smallest record."""
    with suppress(DamagedFile):
        if heartbeat := run.heartbeat():
            return heartbeat.at
    with suppress(DamagedFile):
        return run.started
    return ""


class Rhythm(NamedTuple):
    """Says how often something has been happening, in seconds."""

    period: float
    longest_silence: float  # that is still no cause for worry


def find_rhythm(times: list[float]) -> Rhythm | None:
    """Returns None unless the latest of these ascending times keep to a schedule.

    A schedule makes at least half of the gaps equal, so some runs by hand may lie between.
    """
    distinct = times[:1]
    for time in times:
        if time - distinct[-1] >= _SHORTEST_PERIOD:
            distinct.append(time)
    recent = [time for time in distinct if time >= distinct[-1] - _RECENT_TIME]
    recent = max(recent, distinct[-_RECENT_RUNS:], key=len)
    gaps = sorted(late - early for early, late in pairwise(recent))
    for shortest in dict.fromkeys(gaps):
        alike = gaps[bisect_left(gaps, shortest) : bisect_right(gaps, shortest * _PERIOD_SPREAD)]
        is_regular = len(alike) >= max(_MIN_REPEATS, len(gaps) / 2)
        if is_regular and sum(alike) >= _SHORTEST_SCHEDULE:
            # Nights and weekends are usual pauses, and an earlier outage is not.
            pauses = [gap for gap in gaps if gap <= LONGEST_WEEKEND]
            period = alike[len(alike) // 2]
            return Rhythm(period, max([period, *pauses]) + max(period / 2, _HOUR))
    return None
