"""The first page of a Metrics artifact in the Kubeflow UI: the verdict and the main metrics."""

from typing import Any

from ..spec.evaluation import LOSSES, METRICS
from .results import Evaluation

_ROWS_ON_A_PAGE = 10


def log_headlines(metrics: Any, verdict: dict[str, str], evaluation: Evaluation) -> None:
    """The UI sorts metrics by name, so these are numbered."""
    rows: dict[str, str | float] = dict(verdict)
    for column, scores in evaluation.targets.items():
        for name in (METRICS[scores.task][0], LOSSES[scores.task]):
            if name in scores.metrics:
                rows[f"{column} {name}"] = scores.metrics[name].value
    for position, (name, value) in enumerate(list(rows.items())[:_ROWS_ON_A_PAGE], start=1):
        metrics.log_metric(f"{position:02}. {name}", value)
