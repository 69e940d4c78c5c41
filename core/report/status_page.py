"""Fills the template of `userfold status --html`."""

import shlex
from datetime import UTC, datetime
from itertools import islice

from ..registry.records import Version
from ..registry.status import ModelStatus
from ..registry.status_cells import HEADINGS, LEGEND, status_cells
from ..tasks import all_metrics, headline_metrics
from .charts import Chart, Line, estimate_lines, metric_heading
from .templates import load_template

_TARGETS_CHARTED = 3  # each horizon of a forecast is a target


def render_status(
    store: str, statuses: list[ModelStatus], versions: dict[str, list[Version]]
) -> str:
    return load_template("status.html").render(
        store=store,
        now=f"{datetime.now(UTC):%Y-%m-%d %H:%M}",
        statuses=statuses,
        headings=HEADINGS,
        legend=LEGEND,
        cells=status_cells,
        shell_words=shlex.join,
        charts={
            model.name: _charts(versions[model.name], model.live_version) for model in statuses
        },
        metrics=all_metrics(),
    )


def _charts(versions: list[Version], live_number: int | None) -> list[Chart]:
    """Charts each target's most telling metric on test users."""
    charts = []
    for column, newest in islice(
        versions[-1].metrics.items() if versions else [], _TARGETS_CHARTED
    ):
        metric = next(iter(headline_metrics(newest)), None)
        if metric not in all_metrics():
            continue
        own = [version for version in versions if metric in version.metrics.get(column, {})]
        band, line = estimate_lines(
            [version.metrics[column][metric] for version in own], "on test users"
        )
        live = [
            point
            for point, version in zip(line.points, own, strict=True)
            if version.number == live_number
        ]
        lines = [band, line, Line("live", "live", live)] if live else [band, line]
        title = f"{column}: {metric_heading(all_metrics()[metric])}"
        names = [str(version.number) for version in own]
        charts.append(Chart(title, "version", all_metrics()[metric].title, lines, x_names=names))
    return charts
