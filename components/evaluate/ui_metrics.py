"""Shows an evaluation in the Kubeflow UI. All values are finite, as KFP demands."""

from typing import Any

from ...core.evaluation.headlines import log_headlines
from ...core.evaluation.results import Evaluation


def log_metrics(evaluation: Evaluation, metrics: Any, baselines: Any, curves: Any) -> None:
    """`metrics` and `baselines` are KFP's Metrics, and `curves` its ClassificationMetrics."""
    verdict = "passed the gate" if evaluation.verdict.passed else "rejected"
    log_headlines(metrics, {"verdict": verdict, "reason": evaluation.verdict.reason}, evaluation)
    for column, found in evaluation.targets.items():
        for name, estimate in found.metrics.items():
            metrics.log_metric(f"{column}/{name}", estimate.value)
        for baseline, values in found.baselines.items():
            for name, value in values.items():
                baselines.log_metric(f"{column}/{name}/{baseline}", value)
    # The artifact has room for one of each.
    rocs = (found.curves["candidate"].roc for found in evaluation.targets.values())
    if roc := next(filter(None, rocs), None):
        curves.log_roc_curve(*map(list, zip(*roc, strict=True)))
    if sorting := next((found for found in evaluation.targets.values() if found.confusion), None):
        curves.log_confusion_matrix(sorting.classes, sorting.confusion)
