"""Plots what each past date's model scored, beside the baselines."""

from ..evaluation.backtest import BacktestDate, BacktestResult
from ..tasks import metric_titles, task_named
from .charts import Chart, Line
from .page import load_template

_BASELINE_STYLES = {"constant": "guide", "last_span": "mark", "recency": "live"}


def render_backtest(result: BacktestResult, tasks: dict[str, str]) -> str:
    return load_template("backtest.html").render(
        result=result,
        metrics={column: task_named(task).HEADLINE_METRICS for column, task in tasks.items()},
        chart=_chart,
        titles=metric_titles(),
    )


def _chart(dates: list[BacktestDate], column: str, metric: str) -> Chart:
    """`dates` are those at which the metric is defined."""
    estimates = list(enumerate(date.metrics[column][metric] for date in dates))
    lower_edge = [(position, estimate.low) for position, estimate in estimates]
    upper_edge = [(position, estimate.high) for position, estimate in estimates]
    lines = [Line("95% interval", "band", lower_edge + upper_edge[::-1])]
    for name, style in _BASELINE_STYLES.items():
        points = [
            (position, date.baselines[column][name][metric])
            for position, date in enumerate(dates)
            if metric in date.baselines[column].get(name, {})
        ]
        if points:
            lines.append(Line(name.replace("_", " "), style, points))
    values = [(position, estimate.value) for position, estimate in estimates]
    lines.append(Line("model", "candidate", values))
    title = metric_titles()[metric]
    return Chart(title, "as of", title, lines, x_names=[date.as_of for date in dates])
