"""Shows an evaluation in the Kubeflow UI."""

from typing import Any

from ...core.evaluation.results import Evaluation


def log_evaluation(evaluation: Evaluation, metrics: Any, curves: Any) -> None:
    """Into KFP's Metrics and ClassificationMetrics. All values are finite, as KFP demands."""
    for column, found in evaluation.targets.items():
        for name, estimate in found.metrics.items():
            metrics.log_metric(f"{column}/{name}", estimate.value)
        for baseline, values in found.baselines.items():
            for name, value in values.items():
                metrics.log_metric(f"{column}/{name}/{baseline}", value)
    # The artifact has room for one of each.
    rocs = (found.curves["candidate"].roc for found in evaluation.targets.values())
    if roc := next(filter(None, rocs), None):
        curves.log_roc_curve(*map(list, zip(*roc, strict=True)))
    if sorting := next((found for found in evaluation.targets.values() if found.confusion), None):
        curves.log_confusion_matrix(sorting.classes, sorting.confusion)
