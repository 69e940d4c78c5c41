"""Logs an evaluation to the Kubeflow UI. All its values are finite, as KFP requires."""

from typing import Any

from ..evaluation.results import Evaluation

_ROWS_PER_PAGE = 10


def log_headlines(metrics: Any, verdict: dict[str, str], evaluation: Evaluation | None) -> None:
    """Logs the verdict and the main metrics, numbered because the UI sorts metrics by name."""
    rows: dict[str, str | float] = dict(verdict)
    for column, scores in evaluation.targets.items() if evaluation else []:
        task = scores.task_class
        for name in (task.HEADLINE_METRICS[0], task.GATE_LOSS.metric):
            if name in scores.metrics.keys() - scores.hidden_metrics:
                rows[f"{column} {name}"] = scores.metrics[name].value
    first_page = list(rows.items())[:_ROWS_PER_PAGE]
    for position, (name, value) in enumerate(first_page, start=1):
        metrics.log_metric(f"{position:02}. {name}", value)


def log_metrics(evaluation: Evaluation, metrics: Any, curves: Any) -> None:
    """`metrics` is KFP's Metrics artifact, and `curves` its ClassificationMetrics artifact."""
    verdict = "passed the gate" if evaluation.verdict.passed else "rejected"
    log_headlines(metrics, {"verdict": verdict, "reason": evaluation.verdict.reason}, evaluation)
    for column, target in evaluation.targets.items():
        for name in sorted(target.metrics.keys() - target.hidden_metrics):
            metrics.log_metric(f"{column}/{name}", target.metrics[name].value)
        for baseline, values in target.baselines.items():
            for name in sorted(values.keys() - target.hidden_metrics):
                metrics.log_metric(f"{column}/{name}/{baseline}", values[name])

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
