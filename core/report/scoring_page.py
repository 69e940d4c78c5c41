"""Fills the template of a scoring run's report, and charts real performance over time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..evaluation.performance import Performance
from ..evaluation.score_summary import Distribution, RowCounts, ScoreSummary
from ..examples.period import DAY
from ..formatting import format_number, format_time
from ..runs.result import ScoringResult
from ..tasks import all_metrics
from .charts import Chart, Line, Scale, column_outline, estimate_lines, metric_heading
from .templates import load_template

_SETS_CHARTED = 52
_BINS_PER_TICK = 5
_LABELS_SHOWN = 10
#: A long tail would squeeze all other scores into one column, so the chart ends at this quantile.
_TAIL = 0.95


class PerformanceSection(NamedTuple):
    column: str
    metric: str
    records: list[Performance]  # those that have the column, the oldest first
    dates: list[str]  # of the records
    chart: Chart | None  # one point would make no line


class LabelShare(NamedTuple):
    label: str
    now: float
    before: float | None  # None if it was not among the most frequent


class ScoresSection(NamedTuple):
    column: str
    now: Distribution
    before: Distribution | None
    chart: Chart | None
    labels: list[LabelShare]
    change: str  # a sentence, if there is an earlier set to compare with


def render_scoring_report(name: str, result: ScoringResult, summary: ScoreSummary) -> str:
    now = summary.scores.distributions if summary.scores else {}
    before = summary.previous.distributions if summary.previous else {}
    return load_template("scoring.html").render(
        name=name,
        result=result,
        summary=summary,
        sections=[_scores_section(column, now[column], before.get(column)) for column in now],
        row_charts=[(counts, _rows_chart(counts)) for counts in summary.row_counts],
        performance=performance_sections(result.performance),
        metrics=all_metrics(),
    )


def _scores_section(column: str, now: Distribution, before: Distribution | None) -> ScoresSection:
    if before and (bool(before.shares), before.mean is None) != (
        bool(now.shares),
        now.mean is None,
    ):
        before = None  # the target's task has changed
    labels = [
        LabelShare(label, share, before.shares.get(label) if before else None)
        for label, share in list(now.shares.items())[:_LABELS_SHOWN]
    ]
    chart = _histogram(now, before) if now.quantiles else None
    change = _describe_change(now, before) if before else ""
    return ScoresSection(column, now, before, chart, labels, change)


def _describe_change(now: Distribution, before: Distribution) -> str:
    if now.mean is not None and before.mean is not None:
        old, new = format_number(before.mean), format_number(now.mean)
        if old == new:
            return f"The average score is still {new}."
        return (
            f"The average score {'rose' if now.mean > before.mean else 'fell'} from {old} to {new}."
        )
    common = [label for label in now.shares if label in before.shares]
    if not common:
        return "None of the most frequent predictions was among them last time."
    label = max(common, key=lambda label: abs(now.shares[label] - before.shares[label]))
    old, new = f"{before.shares[label]:.0%}", f"{now.shares[label]:.0%}"
    if old == new:
        return "The most frequent predictions have the same shares as last time."
    return f"The largest change is in the share of {label}, from {old} to {new}."


def _histogram(now: Distribution, before: Distribution | None) -> Chart:
    both = [now, before] if before else [now]
    low, high = min(each.quantile(0) for each in both), max(each.quantile(1) for each in both)
    usual_low = min(each.quantile(1 - _TAIL) for each in both)
    usual_high = max(each.quantile(_TAIL) for each in both)
    spread = usual_high - usual_low
    is_cut_low, is_cut_high = 0 < spread < usual_low - low, 0 < spread < high - usual_high
    ticks = Scale(
        [usual_low if is_cut_low else low, usual_high if is_cut_high else high], 0, 1
    ).values
    edges = np.linspace(ticks[0], ticks[-1], _BINS_PER_TICK * (len(ticks) - 1) + 1)

    def outline(distribution: Distribution) -> list[tuple[float, float]]:
        levels = np.linspace(0, 100, len(distribution.quantiles))
        below = np.interp(edges[1:-1], distribution.quantiles, levels)
        return column_outline(edges.tolist(), np.diff(below, prepend=0, append=100).tolist())

    lines = [Line("now" if before else "", "columns", outline(now))]
    if before:
        lines.append(Line("last time", "live", outline(before)))
    axis = "score, with extremes in the end columns" if is_cut_low or is_cut_high else "score"
    return Chart("How the scores are spread", axis, "% of the scores", lines)


def _rows_chart(counts: RowCounts) -> Chart:
    positions = range(len(counts.rows) + 1)
    names = [
        format_time(counts.start + index * counts.step, counts.has_dates) for index in positions
    ]
    if not counts.has_dates:
        unit = "unit of time" if counts.step == 1 else f"{counts.step:g} units of time"
    else:
        unit = "day" if counts.step == DAY else f"{counts.step / DAY:g} days"
    lines = [Line("", "columns", column_outline(positions, counts.rows))]
    return Chart(f"Rows per {unit}", "", "rows", lines, x_names=[*names[:-1], ""])


def performance_sections(records: Sequence[Performance]) -> list[PerformanceSection]:
    sections = []
    for column in dict.fromkeys(column for record in records for column in record.targets):
        own = [record for record in records if column in record.targets]
        metric = own[-1].targets[column].main_metric
        chart = _performance_chart(own[-_SETS_CHARTED:], column, metric)
        sections.append(PerformanceSection(column, metric, own, _dates(own), chart))
    return sections


def _dates(records: list[Performance]) -> list[str]:
    """Gives the time of day only if it is needed to tell the sets of scores apart."""
    days = [record.day for record in records]
    if len(set(days)) == len(days):
        return days
    return [(record.as_of or record.scored_at).replace("T", " ")[:16] for record in records]


def _performance_chart(records: list[Performance], column: str, metric: str) -> Chart | None:
    records = [record for record in records if metric in record.targets[column].metrics]
    if len(records) < 2:
        return None
    targets = [record.targets[column] for record in records]
    band, real = estimate_lines([target.metrics[metric] for target in targets], "real")
    promised = [
        (position, target.promised[metric].value)
        for position, target in enumerate(targets)
        if metric in target.promised
    ]
    lines = [band, Line("promised", "live", promised), real] if promised else [band, real]
    title, dates = all_metrics()[metric].title, _dates(records)
    return Chart(
        metric_heading(all_metrics()[metric]), "date of the scores", title, lines, x_names=dates
    )
