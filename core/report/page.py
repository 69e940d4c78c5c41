"""Fills the templates of a run's report and of a backtest."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from ..evaluation.performance import Performance
from ..evaluation.results import (
    BacktestDate,
    BacktestResult,
    Curves,
    DataChecks,
    Evaluation,
    Scores,
    TargetEvaluation,
    is_earlier_version,
)
from ..formatting import VIEW_TITLES, format_time
from ..runs.outputs.model import TrainingSummary
from ..runs.records import RunOutcome, Snapshot
from ..runs.run import Run, RunOutputs, ScoringRun
from ..tasks import all_metrics, metric_titles, task_named
from ..training.history import RoundRecord
from . import verdict
from .charts import Chart, IntervalScale, Line, estimate_lines, metric_heading
from .scoring_page import performance_sections
from .templates import day_of, load_template

_MODEL_NAMES = {"candidate": "new model", "live": "live model"}


class ReportContents(NamedTuple):
    """Holds what a run has produced so far, which is all that its report shows."""

    snapshot: Snapshot
    outputs: RunOutputs
    outcome: RunOutcome | None  # None while the run goes on
    evaluation: Evaluation | None
    checks: DataChecks | None
    snapshot_warnings: Sequence[str] = ()  # such as of skipped files; the step has no output
    performance: Sequence[Performance] = ()
    failure: str | None = None  # why the run failed before it had an outcome


def render_report(contents: ReportContents) -> str:
    outputs = contents.outputs
    training = outputs.model.summary if outputs.model else None
    output_warnings = [warning for output in outputs.present() for warning in output.warnings]
    return load_template("report.html").render(
        snapshot=contents.snapshot,
        outcome=contents.outcome,
        failure=contents.failure,
        headline=verdict.headline(contents.snapshot, contents.outcome, contents.evaluation)
        if contents.outcome
        else None,
        verdict=verdict,
        evaluation=contents.evaluation,
        checks=contents.checks,
        split=outputs.splits.summary if outputs.splits else None,
        training=training,
        training_charts=_training_charts(training) if training else [],
        warnings=[*contents.snapshot_warnings, *output_warnings],
        performance=performance_sections(contents.performance),
        shown_baselines=_shown_baselines,
        target_charts=_target_charts,
        lift_by_decile=lift_by_decile,
        time_range=_time_range,
        interval_scale=IntervalScale,
        titles=metric_titles() | VIEW_TITLES,
        metrics=all_metrics(),
    )


def render_loss_curves(model_name: str, summary: TrainingSummary) -> str:
    """Returns the report's training section as a page of its own."""
    return load_template("loss_curves.html").render(
        name=model_name, training=summary, training_charts=_training_charts(summary)
    )


def _time_range(times: list[float], has_dates: bool) -> str:
    return " to ".join(format_time(time, has_dates) for time in sorted({times[0], times[-1]}))


def _training_charts(summary: TrainingSummary) -> list[Chart]:
    training = [(epoch.number, epoch.train_loss) for epoch in summary.history]
    validation = [(epoch.number, epoch.validation["loss"]) for epoch in summary.history]
    best = [(number, loss) for number, loss in validation if number == summary.best_epoch]
    losses = [
        Line("training", "live", training),
        Line("validation", "candidate", validation),
        Line(f"best {summary.unit}", "mark", best),
    ]
    charts = [Chart("Learning curves", summary.unit, "loss", losses, integer_x=True)]
    if summary.rounds:
        charts += _federated_charts(summary.rounds)
    return charts


def _federated_charts(rounds: list[RoundRecord]) -> list[Chart]:
    chosen = [(record.number, record.chosen) for record in rounds]
    reported = [(record.number, record.reported) for record in rounds]
    seconds = [(record.number, record.seconds) for record in rounds]
    megabytes = [(record.number, record.bytes / 1e6) for record in rounds]
    clients = [Line("chosen", "guide", chosen), Line("answered in time", "candidate", reported)]
    duration = [Line("per round", "candidate", seconds)]
    traffic = [Line("per round, in both directions", "candidate", megabytes)]
    return [
        Chart("Clients", "round", "clients", clients, integer_x=True),
        Chart("Time", "round", "seconds", duration, integer_x=True),
        Chart("Weights sent", "round", "megabytes", traffic, integer_x=True),
    ]


def _shown_baselines(scores: Scores) -> list[str]:
    """Returns the live model and then the simple rules."""
    baselines = [name for name in scores.baselines if not is_earlier_version(name)]
    return sorted(baselines, key=lambda name: name != "live")


def _target_charts(target: TargetEvaluation) -> list[Chart]:
    if not target.curves:  # federated sites do not send their curves
        return []
    # The candidate comes last, so that it is drawn on top.
    curves = {name: target.curves[name] for name in ("live", "candidate") if name in target.curves}
    charts = []
    if curves["candidate"].roc:
        charts += [_roc_chart(curves), _precision_recall_chart(curves)]
    if curves["candidate"].survival:
        charts.append(_survival_chart(curves["candidate"]))
    if curves["candidate"].calibration:
        charts.append(_calibration_chart(curves))
    if curves["candidate"].residuals:
        charts.append(_residuals_chart(curves["candidate"]))
    return charts


def _roc_chart(curves_by_model: dict[str, Curves]) -> Chart:
    lines = [Line("random", "guide", [(0, 0), (1, 1)])]
    for model, curves in curves_by_model.items():
        lines.append(Line(_MODEL_NAMES[model], model, [(fpr, tpr) for fpr, tpr, _ in curves.roc]))
    return Chart("ROC", "false positive rate", "true positive rate", lines)


def _precision_recall_chart(curves_by_model: dict[str, Curves]) -> Chart:
    _, positive_rate = curves_by_model["candidate"].precision[-1]  # the precision at full recall
    lines = [Line("random", "guide", [(0, positive_rate), (1, positive_rate)])]
    for model, curves in curves_by_model.items():
        lines.append(Line(_MODEL_NAMES[model], model, curves.precision))
    return Chart("Precision and recall", "recall", "precision", lines)


def _calibration_chart(curves_by_model: dict[str, Curves]) -> Chart:
    low, high = _prediction_range(curves_by_model["candidate"])
    lines = [Line("ideal", "guide", [(low, low), (high, high)])]
    for model, curves in curves_by_model.items():
        lines.append(Line(_MODEL_NAMES[model], model, curves.calibration))
    return Chart("Calibration by decile", "predicted", "actual", lines)


def _survival_chart(curves: Curves) -> Chart:
    lines = [Line("Kaplan-Meier", "guide", [])]
    for number, group in enumerate(curves.survival, 1):
        label = {1: "highest risk", len(curves.survival): "lowest risk"}.get(number, "")
        lines.append(Line("", f"risk-{number} dashed", group.actual))
        lines.append(Line(label, f"risk-{number}", group.predicted))
    return Chart("Survival by quartile of risk", "time", "share without the event", lines)


def _residuals_chart(curves: Curves) -> Chart:
    low, high = _prediction_range(curves)
    lower_edge = [(predicted, p10) for predicted, p10, _, _ in curves.residuals]
    median = [(predicted, p50) for predicted, _, p50, _ in curves.residuals]
    upper_edge = [(predicted, p90) for predicted, _, _, p90 in curves.residuals]
    lines = [
        Line("middle 80%", "band", lower_edge + upper_edge[::-1]),
        Line("zero", "guide", [(low, 0), (high, 0)]),
        Line("median", "candidate", median),
    ]
    return Chart("Residuals", "predicted", "actual minus predicted", lines)


def _prediction_range(curves: Curves) -> tuple[float, float]:
    """Returns the mean predictions of the lowest and the highest bin."""
    return curves.calibration[0][0], curves.calibration[-1][0]


class Decile(NamedTuple):
    predicted: float
    actual: float
    lift: float
    share_so_far: float  # of the sum of all labels, in this decile and the higher ones


def lift_by_decile(target: TargetEvaluation) -> list[Decile]:
    """Returns the highest decile first, and nothing where a ratio of labels has no meaning."""
    if "candidate" not in target.curves:
        return []
    deciles = target.task_class.lift_deciles(target.curves["candidate"])[::-1]
    total = sum(actual for _, actual in deciles)
    if total <= 0:
        return []
    totals_so_far = accumulate(actual for _, actual in deciles)
    return [
        Decile(predicted, actual, actual * len(deciles) / total, so_far / total)
        for (predicted, actual), so_far in zip(deciles, totals_so_far, strict=True)
    ]


def render_notice(title: str, text: str) -> str:
    return load_template("notice.html").render(title=title, sentence="", text=text, run=None)


def render_failure(run: Run, reason: str) -> str:
    """Returns the page of a failed run that has no snapshot to report on."""
    if isinstance(run, ScoringRun):
        title = f"Failed: scoring with {run.name} did not finish"
        sentence = "Scoring ended with an error, so new scores may not have arrived."
    else:
        title = f"Failed: no new version of {run.name}"
        sentence = (
            "The run ended with an error before it had read its data, so nothing has changed."
        )
    return load_template("notice.html").render(title=title, sentence=sentence, text=reason, run=run)


_BASELINE_STYLES = {"constant": "guide", "last_span": "mark", "recency": "live"}


def render_backtest(result: BacktestResult, tasks: dict[str, str]) -> str:
    return load_template("backtest.html").render(
        result=result,
        metrics={column: task_named(task).HEADLINE_METRICS for column, task in tasks.items()},
        chart=_backtest_chart,
        verdict=verdict,
        titles=metric_titles(),
    )


def _backtest_chart(dates: list[BacktestDate], column: str, metric: str) -> Chart:
    """`dates` are those at which the metric is defined."""
    band, model = estimate_lines([date.metrics[column][metric] for date in dates], "model")
    lines = [band]
    for name, style in _BASELINE_STYLES.items():
        points = [
            (position, date.baselines[column][name][metric])
            for position, date in enumerate(dates)
            if metric in date.baselines[column].get(name, {})
        ]
        if points:
            lines.append(Line(verdict.rival_name(name).lower(), style, points))
    shown, names = all_metrics()[metric], [day_of(date.as_of) for date in dates]
    return Chart(metric_heading(shown), "as of", shown.title, [*lines, model], x_names=names)
