"""Fills the first page of a Kubeflow Metrics artifact with the verdict and the main metrics."""

from typing import Any

from .results import Evaluation

_ROWS_PER_PAGE = 10


def log_headlines(metrics: Any, verdict: dict[str, str], evaluation: Evaluation | None) -> None:
    """Logs the verdict and the main metrics, numbered because the UI sorts metrics by name."""
    rows: dict[str, str | float] = dict(verdict)
    for column, scores in evaluation.targets.items() if evaluation else []:
        task = scores.task_class
        for name in (task.HEADLINE_METRICS[0], task.GATE_LOSS.metric):
            if name in scores.metrics:
                rows[f"{column} {name}"] = scores.metrics[name].value
    first_page = list(rows.items())[:_ROWS_PER_PAGE]
    for position, (name, value) in enumerate(first_page, start=1):
        metrics.log_metric(f"{position:02}. {name}", value)
