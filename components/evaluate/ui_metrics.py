"""Logs an evaluation to the Kubeflow UI. All its values are finite, as KFP requires."""

from typing import Any

from ...core.evaluation.headlines import log_headlines
from ...core.evaluation.results import Evaluation


def log_metrics(evaluation: Evaluation, metrics: Any, curves: Any) -> None:
    """`metrics` is KFP's Metrics artifact, and `curves` its ClassificationMetrics artifact."""
    verdict = "passed the gate" if evaluation.verdict.passed else "rejected"
    log_headlines(metrics, {"verdict": verdict, "reason": evaluation.verdict.reason}, evaluation)
    for column, target in evaluation.targets.items():
        for name, estimate in target.metrics.items():
            metrics.log_metric(f"{column}/{name}", estimate.value)
        for baseline, values in target.baselines.items():
            for name, value in values.items():
                metrics.log_metric(f"{column}/{name}/{baseline}", value)

    # The artifact holds only one ROC curve and one confusion matrix, so the first of each is used.
    targets = evaluation.targets.values()
    roc_curves = [target.curves["candidate"].roc for target in targets]
    roc_curves = [roc for roc in roc_curves if roc]
    if roc_curves:
        fpr, tpr, thresholds = zip(*roc_curves[0], strict=True)
        curves.log_roc_curve(list(fpr), list(tpr), list(thresholds))
    classifications = [target for target in targets if target.confusion]
    if classifications:
        curves.log_confusion_matrix(classifications[0].classes, classifications[0].confusion)
