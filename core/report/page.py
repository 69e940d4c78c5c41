"""Gathers a run's records for the template, which escapes all text."""

from pathlib import Path
from typing import Any

import jinja2

from ..evaluation.results import CHECKS, Curves, DataChecks, TargetEvaluation
from ..formatting import METRIC_TITLES, VIEW_TITLES, format_number
from ..runs.records import Run
from ..runs.step_names import STEPS
from ..spec.evaluation import LOSSES, LOWER_IS_BETTER
from .charts import Chart, Line, Spans


def render_report(run: Run) -> str:
    records = {step: record for step in STEPS if (record := run.record(step))}
    outputs = {step: record.output for step, record in records.items() if record.output}
    training, ending = outputs.get("train"), run.ending()
    return _template("report.html").render(
        snapshot=run.snapshot,
        ending=ending,
        evaluation=run.evaluation(),
        checked=run.store.find(run.path(CHECKS), DataChecks),
        split=outputs["split-by-user"].summary,
        training=training and training.summary,
        learning=training and _training_charts(training.summary),
        warnings=[warning for output in outputs.values() for warning in output.warnings],
        charts_of=_charts,
        spans_of=Spans,
        losses=LOSSES,
        lower_is_better=LOWER_IS_BETTER,
        titles=METRIC_TITLES | VIEW_TITLES,
    )


def render_loss_curves(model_name: str, summary: dict[str, Any]) -> str:
    """The report's training section as a page of its own, from the train step's summary."""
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


def _training_charts(summary: dict[str, Any]) -> list[Chart]:
    history = summary["history"]
    training = [(epoch["number"], epoch["train_loss"]) for epoch in history]
    validation = [(epoch["number"], epoch["validation"]["loss"]) for epoch in history]
    lines = [Line("training", "live", training), Line("validation", "candidate", validation)]
    lines.append(Line("kept", "mark", [p for p in validation if p[0] == summary["best_epoch"]]))
    charts = [Chart("Learning curves", summary["unit"], "loss", lines, whole_x=True)]
    if rounds := summary["rounds"]:

        def line(label: str, style: str, key: str, unit: float = 1) -> Line:
            return Line(label, style, [(done["number"], done[key] / unit) for done in rounds])

        for title, up, lines in (
            (
                "Clients",
                "clients",
                [line("chosen", "guide", "chosen"), line("reported", "candidate", "reported")],
            ),
            ("Time", "seconds", [line("each round", "candidate", "seconds")]),
            (
                "Weights sent",
                "megabytes",
                [line("each round, both ways", "candidate", "bytes", 1e6)],
            ),
        ):
            charts.append(Chart(title, "round", up, lines, whole_x=True))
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
