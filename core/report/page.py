"""Fills the report's templates, which escape all text."""

from pathlib import Path
from typing import NamedTuple

import jinja2

from ..evaluation.results import Curves, DataChecks, Evaluation, TargetEvaluation
from ..formatting import METRIC_TITLES, VIEW_TITLES, format_number
from ..outputs.model import TrainingSummary
from ..runs.records import RunOutcome, Snapshot
from ..runs.run import RunOutputs
from ..spec.evaluation import LOSSES, LOWER_IS_BETTER
from .charts import Chart, Line, Spans


class ReportContents(NamedTuple):
    snapshot: Snapshot
    outputs: RunOutputs
    outcome: RunOutcome | None  # None while the run goes on
    evaluation: Evaluation | None
    checks: DataChecks | None


def render_report(contents: ReportContents) -> str:
    outputs = contents.outputs
    training = outputs.model.summary if outputs.model else None
    return _template("report.html").render(
        snapshot=contents.snapshot,
        outcome=contents.outcome,
        evaluation=contents.evaluation,
        checked=contents.checks,
        split=outputs.splits.summary if outputs.splits else None,
        training=training,
        learning=_training_charts(training) if training else [],
        warnings=[warning for output in outputs.present() for warning in output.warnings],
        charts_of=_charts,
        spans_of=Spans,
        losses=LOSSES,
        lower_is_better=LOWER_IS_BETTER,
        titles=METRIC_TITLES | VIEW_TITLES,
    )


def render_loss_curves(model_name: str, summary: TrainingSummary) -> str:
    """Returns the report's training section as a page of its own."""
    return _template("loss_curves.html").render(
        name=model_name, training=summary, learning=_training_charts(summary)
    )


def _template(name: str) -> jinja2.Template:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"number": _number, "count": "{:,}".format, "change": "{:+.1%}".format}
    templates.filters["share"] = "{:.0%}".format
    return templates.get_template(name)


def _number(value: float | None) -> str:
    """Five of these must fit side by side in the Kubeflow UI's frame."""
    return f"{value:.3e}" if value and abs(value) >= 1e8 else format_number(value)


def _training_charts(summary: TrainingSummary) -> list[Chart]:
    training = [(epoch.number, epoch.train_loss) for epoch in summary.history]
    validation = [(epoch.number, epoch.validation["loss"]) for epoch in summary.history]
    kept = [(number, loss) for number, loss in validation if number == summary.best_epoch]
    losses = [
        Line("training", "live", training),
        Line("validation", "candidate", validation),
        Line("kept", "mark", kept),
    ]
    charts = [Chart("Learning curves", summary.unit, "loss", losses, whole_x=True)]
    rounds = summary.rounds
    if not rounds:
        return charts
    clients = [
        Line("chosen", "guide", [(r.number, r.chosen) for r in rounds]),
        Line("reported", "candidate", [(r.number, r.reported) for r in rounds]),
    ]
    time = Line("each round", "candidate", [(r.number, r.seconds) for r in rounds])
    sent = Line("each round, both ways", "candidate", [(r.number, r.bytes / 1e6) for r in rounds])
    charts.append(Chart("Clients", "round", "clients", clients, whole_x=True))
    charts.append(Chart("Time", "round", "seconds", [time], whole_x=True))
    charts.append(Chart("Weights sent", "round", "megabytes", [sent], whole_x=True))
    return charts


def _charts(found: TargetEvaluation) -> list[Chart]:
    if not found.curves:  # they stay at federated sites
        return []
    drawn: list[tuple[str, Curves]] = [
        (who, found.curves[who]) for who in ("live", "candidate") if who in found.curves
    ]
    ours, charts = found.curves["candidate"], []
    if ours.roc:
        roc = [Line(who, who, [point[:2] for point in curves.roc]) for who, curves in drawn]
        chance = Line("chance", "guide", [(0, 0), (1, 1)])
        charts.append(Chart("ROC", "false positive rate", "true positive rate", [chance, *roc]))
        rate = ours.precision[-1][1]
        precise = [Line(who, who, curves.precision) for who, curves in drawn]
        chance = Line("chance", "guide", [(0, rate), (1, rate)])
        charts.append(Chart("Precision and recall", "recall", "precision", [chance, *precise]))
    ends = [ours.calibration[0][0], ours.calibration[-1][0]]
    lines = [Line("ideal", "guide", [(end, end) for end in ends])]
    lines += [Line(who, who, curves.calibration) for who, curves in drawn]
    charts.append(Chart("Calibration, by tenths", "predicted", "actual", lines))
    if ours.residuals:
        low, middle, high = ([(p[0], p[index]) for p in ours.residuals] for index in (1, 2, 3))
        lines = [
            Line("middle 80%", "band", low + high[::-1]),
            Line("none", "guide", [(end, 0) for end in ends]),
            Line("median", "candidate", middle),
        ]
        charts.append(Chart("Residuals", "predicted", "actual less predicted", lines))
    return charts
