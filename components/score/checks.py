"""Compares what is scored, and the scores, with what the live model saw in training."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.bundles.bundle import Bundle
from ...core.errors import first_few
from ...core.evaluation.findings import Problem, apply_actions
from ...core.evaluation.results import CheckFinding, TargetEvaluation
from ...core.features.drift import measure_drift
from ...core.features.monitoring import Shares
from ...core.features.schema import Feature, FittedTarget
from ...core.features.stats import QUANTILE_LEVELS, ColumnStats
from ...core.spec.evaluation import Checks
from ...core.tables.cells import as_labels, as_numbers
from .sampling import SamplingMonitor, ScoreSamples

_MIN_ROWS = 30
_MAX_RISE_OUT_OF_RANGE = 0.5
#: A month or a flag may well have one value all week. A column with this many values may not.
_DISTINCT_PERCENTILES = 50
_MAX_CHANCE_OF_CONSTANT = 1e-9


class ScoringChecks:
    def __init__(self, bundle: Bundle, checks: Checks) -> None:
        self._bundle = bundle
        self._checks = checks
        derivation = bundle.derivation
        features = derivation.features if derivation else []
        self._from_history = {f.name: f for f in features if f.aggregate != "newest"}
        dates = {f.column for f in bundle.schema.numeric if f.source == "timestamp"}
        self._moves_with_time = {
            *dates,
            bundle.reading.time,
            *bundle.derivation_exemptions().growing,
        }

    def run(
        self, inputs: SamplingMonitor, scores: ScoreSamples, previous_rows: int | None
    ) -> list[CheckFinding]:
        problems: dict[tuple[str, str | None], Problem] = {}
        for rows, sample in (("rows", inputs.all_rows), ("new rows", inputs.new_rows)):
            table = sample.table()
            if table is not None and len(table) >= _MIN_ROWS:
                for problem in self._check_inputs(table, rows):
                    problems[problem.check, problem.column] = problem
        found = [*problems.values(), *self._check_scores(scores.by_row.table())]
        growth = scores.rows / previous_rows if previous_rows else 1
        if max(growth, 1 / growth) > self._checks.max_volume:
            text = f"The number of scores went from {previous_rows:,} to {scores.rows:,}."
            found.append(Problem("volume", text))
        return apply_actions(found, self._checks)

    def _check_inputs(self, table: pa.Table, rows: str) -> Iterator[Problem]:
        monitor = self._bundle.input_monitor()
        monitor.add(table)
        drifted = []
        for feature in self._bundle.schema.features:
            name, before = feature.column, self._bundle.stats.columns[feature.column]
            if name in self._checks.ignore or not before.count:
                continue
            now = _summarise(feature, table[name])
            shares, usual = monitor.shares(name), monitor.expected[name].shares
            problem = self._share_problem(name, shares, usual, rows, len(table))
            if problem:
                yield problem
            elif name in self._moves_with_time:
                continue
            elif self._has_become_constant(name, before, now):
                text = f"{name!r} has one value in all the {rows}, but varied in training."
                yield Problem("constant", text, name)
            elif (measure_drift(before, now) or 0) > self._checks.max_drift + _noise(now.count):
                drifted.append(name)
        if drifted:
            text = f"In the {rows}, {first_few(drifted)} drifted by over {self._checks.max_drift}."
            yield Problem("drift", text)

    def _share_problem(
        self, name: str, now: Shares, usual: Shares, rows: str, count: int
    ) -> Problem | None:
        limit = self._checks.max_missing + _noise(count) / 2
        if now.missing - usual.missing > limit:
            shares = f"{now.missing:.0%} of the {rows}, against {usual.missing:.0%} in training"
            return Problem("missing", f"{name!r} is missing in {shares}.", name)
        rise = now.out_of_range - usual.out_of_range
        if rise > _MAX_RISE_OUT_OF_RANGE and name not in self._moves_with_time:
            text = f"{name!r} is far out of range in {now.out_of_range:.0%} of the {rows}."
            return Problem("units", f"{text} It may be in another unit.", name)
        return None

    def _has_become_constant(self, name: str, before: ColumnStats, now: ColumnStats) -> bool:
        if not before.quantiles or now.min != now.max:
            return False
        values, repeats = np.unique(before.quantiles, return_counts=True)
        derived = self._from_history.get(name)
        if derived is None:
            return len(values) >= _DISTINCT_PERCENTILES and now.count >= _MIN_ROWS
        # A rare kind of row may cease. But a column's sum is 0 for everyone only if it is lost.
        if derived.aggregate != "sum" or derived.where or derived.same:
            return False
        return (repeats.max() / len(before.quantiles)) ** now.count < _MAX_CHANCE_OF_CONSTANT

    def _check_scores(self, scores: pa.Table | None) -> Iterator[Problem]:
        if scores is None or len(scores) < _MIN_ROWS:
            return
        tested = self._bundle.load_evaluation().targets
        for target in self._bundle.schema.targets:
            name = target.output_name()
            if name in self._checks.ignore:
                continue
            drift = _score_drift(target, tested[target.name], scores[name])
            is_constant = pc.count_distinct(scores[name]).as_py() == 1
            if is_constant and target.task != "multiclass" and drift > self._checks.max_drift:
                yield Problem("constant", f"Every row has the same {name}.", name)
            elif drift > self._checks.max_drift + _noise(len(scores)):
                text = f"{name} has drifted by at least {drift:.2f} from the test users' scores."
                yield Problem("drift", text, name)


def _noise(rows: int) -> float:
    """Returns a distance that a sample of this size exceeds by chance once in a hundred times."""
    return 1.63 / max(rows, 1) ** 0.5


def _summarise(feature: Feature, cells: pa.ChunkedArray) -> ColumnStats:
    encoder = feature.label_encoder()
    if encoder:
        labels = pa.array(encoder.onnx_input(cells.drop_null()), pa.string())
        counts = {item["values"]: item["counts"] for item in labels.value_counts().to_pylist()}
        return ColumnStats(count=len(labels), missing=cells.null_count, vocabulary=counts)
    numbers = as_numbers(cells)
    numbers = numbers[np.isfinite(numbers)]
    stats = ColumnStats(count=len(numbers), missing=len(cells) - len(numbers))
    if len(numbers):
        stats.quantiles = np.quantile(numbers, QUANTILE_LEVELS).tolist()
        stats.min, stats.max = stats.quantiles[0], stats.quantiles[-1]
    return stats


def _score_drift(target: FittedTarget, tested: TargetEvaluation, scores: pa.ChunkedArray) -> float:
    """Returns a lower bound of the distance from the test users' scores, given their deciles."""
    if target.task == "multiclass":
        if not tested.confusion:
            return 0.0
        before = np.sum(tested.confusion, axis=0)
        labels = as_labels(scores).to_numpy()
        now = np.array([np.mean(labels == label) for label in tested.classes])
        return float(np.abs(before / before.sum() - now).sum() / 2)
    if "candidate" not in tested.curves:  # federated sites do not send their curves
        return 0.0
    # Between k and k + 1 tenths of the test scores lie below the mean of decile k.
    means = np.array([mean for mean, _ in tested.curves["candidate"].calibration], np.float32)
    ordered = np.sort(as_numbers(scores).astype(np.float32))
    below = np.searchsorted(ordered, means - 1e-5 * abs(means), "left") / len(ordered)
    at_most = np.searchsorted(ordered, means + 1e-5 * abs(means), "right") / len(ordered)
    shares = np.arange(len(means) + 1) / len(means)
    return float(max((below - shares[1:]).max(), (shares[:-1] - at_most).max(), 0))
