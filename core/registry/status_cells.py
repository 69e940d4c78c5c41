"""Words a model's status as the short cells of one row, for the terminal and for the page."""

import time

from ..runs.timeline import timestamp
from .status import LastRun, ModelStatus

LEGEND = (
    "Ages are in minutes, hours, days or years. Rejected counts the runs in a row. The last column "
    "has the model's metric on what really happened, and then on its test."
)
HEADINGS = ("live", "last run", "rejected", "data", "scores", "real vs promised")
_UNITS = (("y", 365 * 86_400, 2), ("d", 86_400, 2), ("h", 3600, 2), ("min", 60, 1))
_NOTHING = "-"


def status_cells(model: ModelStatus) -> list[str]:
    """Returns a cell for each of the `HEADINGS`."""
    live = f"v{model.live_version} ({_age(model.live_since)})" if model.live_version else "none"
    if model.live_since is None and any(issue.kind == "damaged" for issue in model.issues):
        live = f"v{model.live_version} (?)" if model.live_version else "unknown"
    rejections = model.rejections_in_a_row
    scores = _age(model.scored_at)
    if model.last_scoring and model.last_scoring.outcome not in ("scored", "unfinished"):
        scores = f"{scores}, {model.last_scoring.outcome}".removeprefix(f"{_NOTHING}, ")
    return [
        live,
        "retired" if model.retired else _describe_run(model.last_run),
        str(rejections or _NOTHING),
        _age(model.data_time),
        scores,
        _describe_performance(model),
    ]


def _age(since: str | None) -> str:
    if since is None:
        return _NOTHING
    seconds = time.time() - timestamp(since)
    for unit, length, fewest in _UNITS:
        if seconds >= fewest * length:
            return f"{seconds // length:.0f}{unit}"
    return "now"


def _describe_run(run: LastRun | None) -> str:
    if run is None:
        return _NOTHING
    return f"{'running' if run.outcome == 'unfinished' else run.outcome} ({_age(run.started)})"


def _describe_performance(model: ModelStatus) -> str:
    """Of several targets, it shows one that has decayed, or else the first."""
    if not model.performance:
        return _NOTHING
    shown = max(model.performance, key=lambda target: target.has_decayed)
    if shown.promised is None:
        return _brief(shown.real)
    version = "" if shown.version == model.live_version else f"v{shown.version} "
    verdict = "worse" if shown.has_decayed else "ok"
    return f"{version}{verdict}: {_brief(shown.real)} vs {_brief(shown.promised)}"


def _brief(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e5 else f"{value:#.3g}"
