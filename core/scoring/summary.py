"""Summarises a set of scores and the rows that they came from, for the scoring report."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..checks.logs import LogSample
from ..evaluation.score_summary import Distribution, RowCounts, ScoreProfile, ScoreSummary
from ..examples.coverage import Coverage, TimeCounts
from ..examples.period import DAY
from ..io.column_types.cells import as_labels, as_numbers
from ..registry.score_sets import ScoreSet
from ..runs.result import ScoringResult
from ..runs.run import ScoringRun
from ..spec.evaluation import Checks
from ..tasks import Task
from .sampling import ScoreSamples

_QUANTILES = 201
_LABELS_KEPT = 30
_STEPS = 91  # thirteen weeks of days


def write_summary(
    run: ScoringRun,
    result: ScoringResult,
    samples: ScoreSamples,
    logs: Iterable[LogSample],
    previous: ScoreSet | None,
    checks: Checks,
) -> None:
    summary = ScoreSummary()
    sample = samples.by_row.table()
    if sample is not None:
        summary.scores = ScoreProfile(
            date=result.as_of or run.started[:10],
            version=result.version,
            rows=samples.rows,
            distributions={
                target.output_name(): _distribution(target, sample[target.output_name()])
                for target in samples.targets
            },
        )
    if previous:
        earlier = ScoringRun(run.store, run.name, previous.id).summary().scores
        summary.previous = ScoreProfile(
            date=previous.as_of or previous.scored_at[:10],
            version=previous.version,
            rows=previous.rows,
            distributions=earlier.distributions if earlier else {},
        )
    counts = [_count_log(log) for log in logs if not log.is_of_attributes]
    if not counts and (coverage := samples.coverage(checks)):
        counts = [_count_bins("The scored table", samples.time_counts, coverage)]
    summary.row_counts = [count for count in counts if count]
    run.write_summary(summary)


def _distribution(target: Task, scores: pa.ChunkedArray) -> Distribution:
    is_list = pa.types.is_nested(scores.type)
    cells = pc.list_flatten(scores) if is_list else scores
    if target.output_labels("pred") and (is_list or target.width > 1):
        counts = pc.value_counts(as_labels(cells).drop_null()).to_pylist()
        counts = sorted(counts, key=lambda count: -count["counts"])[:_LABELS_KEPT]
        return Distribution(
            shares={count["values"]: count["counts"] / len(scores) for count in counts}
        )
    numbers = as_numbers(cells).astype(np.float64)
    numbers = numbers[np.isfinite(numbers)]
    if not len(numbers):
        return Distribution()
    quantiles = np.quantile(numbers, np.linspace(0, 1, _QUANTILES))
    return Distribution(mean=float(numbers.mean()), quantiles=quantiles.tolist())


def _count_log(log: LogSample) -> RowCounts | None:
    coverage, times = log.coverage, log.events.timeline.times
    if coverage.counts:
        return _count_bins(log.title, coverage.counts, coverage)
    sampled = np.count_nonzero((times >= coverage.start) & (times <= coverage.end))
    weight = coverage.rows / max(sampled, 1)
    counts = _count(log.title, times, np.full(len(times), weight), coverage, min_step=0)
    return counts and counts.model_copy(update={"is_estimate": weight > 1})


def _count_bins(title: str, bins: TimeCounts, coverage: Coverage) -> RowCounts | None:
    return _count(title, np.array(bins.last), np.array(bins.rows), coverage, bins.width)


def _count(
    title: str, times: np.ndarray, rows: np.ndarray, coverage: Coverage, min_step: float
) -> RowCounts | None:
    """Dates are counted by day. Other times get steps of which the whole span has few enough."""
    span = coverage.end - coverage.start
    if span <= 0:
        return None
    step = DAY if coverage.has_dates else 2.0 ** np.ceil(np.log2(span / _STEPS))
    step = max(step, min_step, 0 if (times % 1).any() else 1)
    last = int(coverage.end // step)
    first = max(int(coverage.start // step), last - _STEPS + 1)
    counts, _ = np.histogram(times, np.arange(first, last + 2) * step, weights=rows)
    return RowCounts(
        title=title,
        start=first * step,
        step=step,
        rows=counts.round().astype(int).tolist(),
        has_dates=coverage.has_dates,
        is_estimate=False,
    )
