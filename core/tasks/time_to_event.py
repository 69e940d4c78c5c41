"""Survival analysis predicts when an event comes, from times of which some are censored.

The model is a discrete hazard: for each bin of time, the probability of the event in that bin if
it has not come yet. `y_true` is [time, observed], and `y_pred` is the survival curve on the bins.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

import numpy as np
import pyarrow as pa

from ..errors import InputError
from ..io.column_types.cells import as_labels, as_numbers
from ..io.column_types.type_inference import SECONDS, Column
from ..io.stats import ColumnStats
from ..metrics.metric import LOG_LOSS, Curves, GateLoss, Metric, RiskGroup, log_loss, rows_by_decile
from ..metrics.survival import (
    StepCurve,
    brier_function,
    concordance_function,
    event_brier_function,
    kaplan_meier,
    time_rmse_function,
)
from ..metrics.weighting import MetricFunction, RowWeights, row_blocks
from ..spec.columns import Target
from ..spec.durations import parse_duration, unit_of
from . import time_bins
from .base import Average, Baseline, LabelSpans, Task, TrainingSample
from .scalar import ScalarTask

if TYPE_CHECKING:
    import torch
    from torch import Tensor

_SCORES = 6  # cosines over the bins, of which the first is flat
#: The gate's loss has so few periods that it hardly depends on where a version's own edges lie.
_GATE_PERIODS = 4
_BRIER_TIMES = 40
_RISK_GROUPS = 4
_RECENCY_GROUPS = 20
_MIN_ROWS_WITHOUT_TIME = 10


class RecencyRule(NamedTuple):
    """Predicts the Kaplan-Meier curve of the training rows that have about the same recency."""

    column: str
    edges: np.ndarray
    curves: np.ndarray  # one for each group

    def predict(self, table: pa.Table) -> np.ndarray:
        return self.curves[np.searchsorted(self.edges, as_numbers(table[self.column]))]


class TimeToEvent(ScalarTask):
    """`constant` is the Kaplan-Meier curve, and the network shifts its hazards' log odds.

    A few smooth waves make up the shift. That needs less data than a score for each bin, and the
    scores keep their meaning when a later version has other bins.
    """

    NAME = "time_to_event"
    SETTINGS = ("observed", "times", "first")
    IS_CENSORED = True
    HAS_LINEAR_PATH = True
    JUDGED_OUTPUT = "survival"
    METRICS: ClassVar = {
        "concordance": Metric(
            "Concordance",
            "the chance that of two rows, the one predicted to have the event sooner does; "
            "guessing gets 0.5",
            why_undefined="no test row outlasts an observed event",
        ),
        "brier": Metric(
            "Integrated Brier score",
            "the squared error of the event's probability, averaged over the time up to the "
            "horizon; the constant is the Kaplan-Meier curve",
            lower_is_better=True,
        ),
        "log_loss": LOG_LOSS,
        "event_brier": Metric(
            "Brier score",
            "the squared error of the published probabilities of the event by each time",
            lower_is_better=True,
            why_undefined="no test row was followed up to the last of the target's times",
        ),
        "time_rmse": Metric(
            "RMSE of the time",
            "the typical error of the expected time up to the horizon",
            lower_is_better=True,
            power=0.5,
            why_undefined="no test row was followed up to the horizon",
        ),
    }
    HEADLINE_METRICS = ("concordance", "brier")
    GATE_LOSS = GateLoss("log_loss", "log loss")

    observed: str  # the column that is false where the time is censored
    edges: list[float]  # of the bins, from 0 to the horizon
    times: dict[str, float]  # the edges at which the event's probability is an output, by name
    mean_times: list[float] = []  # of the training events in each bin
    #: For a label from a log, the length of one unit of time in the log's seconds or own units.
    log_unit: float | None = None

    @classmethod
    def check_target(cls, target: Target) -> None:
        label = target.label
        if not label and target.observed in (None, target.column):
            raise ValueError(
                f"task: {cls.NAME} needs `observed`, another column, which is true where the event "
                "happened and false where the time is censored. For a log, use a label such as "
                "{aggregate: first, within: 180d}."
            )
        if label and label.aggregate != "first":
            raise ValueError(f"task: {cls.NAME} needs a label with aggregate: first.")
        if label and target.observed:
            raise ValueError("the log shows whether the event is observed, so remove `observed`.")
        if not label:
            return
        for time in target.times or []:
            is_alike = isinstance(time, str) == isinstance(label.within, str)
            if not is_alike or parse_duration(time) > parse_duration(label.within):
                raise ValueError(
                    f"`times` has {_time_name(time)}. Write each like the label's `within`, and no "
                    "later than it."
                )

    @classmethod
    def other_columns(cls, target: Target) -> list[str]:
        return [target.observed or _observed_column(target.column)]

    @classmethod
    def fit(cls, target: Target, column: Column, stats: ColumnStats, warnings: list[str]) -> Self:
        _check_times(target, column, stats)
        if target.label:
            suffix, log_unit = unit_of(target.label.within)
            horizon = parse_duration(target.label.within) / log_unit
            defaults = time_bins.shares_of(horizon)
        else:
            suffix, log_unit = "", None
            horizon = max(map(parse_duration, target.times or []), default=0)
            horizon = horizon or time_bins.default_horizon(stats.quantiles)
            defaults = time_bins.round_times(horizon)
        times = {
            _time_name(time): parse_duration(time) / (log_unit or 1)
            for time in sorted(target.times or [], key=parse_duration)
        }
        times = times or {_time_name(time) + suffix: time for time in defaults}
        edges = time_bins.choose_edges(stats.quantiles, horizon, list(times.values()))
        return cls(
            column=target.column,
            task=cls.NAME,
            source=column.type,
            constant=[1.0] * (len(edges) - 1),  # until `fit_constant` has seen both columns
            observed=cls.other_columns(target)[0],
            edges=edges,
            times=times,
            log_unit=log_unit,
        )

    @property
    def label_sum_count(self) -> int:
        return 1 + 3 * self.width

    def label_sums(self, y_true: np.ndarray, weights: np.ndarray) -> np.ndarray:
        table = time_bins.life_table(*_split(y_true), weights, self._edges)
        return np.r_[np.count_nonzero(weights), table.ravel()]

    def fit_constant(self, sums: list[float], total_weight: float) -> None:
        rows_per_weight = sums[0] / total_weight
        events, at_risk, time_sums = np.reshape(sums[1:], (3, -1)) * rows_per_weight
        if not events.any():
            advice = f"Check {self.observed!r}, which must be true where the event happened."
            if self.log_unit:
                advice = "Check the label's `where`, or lengthen its `within`."
            raise InputError(
                f"No training row of {self.column!r} has an observed event up to the time "
                f"{self.edges[-1]:g}, so there is nothing to learn. {advice}"
            )
        # A share of one more row keeps the hazards away from 0 and 1.
        self.constant = np.cumprod(1 - (events + 0.1) / (at_risk + 1)).tolist()
        middles = (self._edges[:-1] + self._edges[1:]) / 2
        self.mean_times = ((time_sums + middles) / (events + 1)).tolist()

    @property
    def _edges(self) -> np.ndarray:
        return np.array(self.edges)

    # Labels

    @classmethod
    def labels_from_log(cls, column: str, spans: LabelSpans) -> dict[str, pa.Array]:
        first, covered = spans.time_to_first_row(), spans.covered_lengths()
        is_unknown = ~(covered > 0)
        return {
            column: pa.array(np.minimum(first, covered) / spans.unit, mask=is_unknown),
            _observed_column(column): pa.array((first < covered) * 1.0, mask=is_unknown),
        }

    @property
    def label_columns(self) -> list[str]:
        return [self.column, self.observed]

    @property
    def label_sizes(self) -> dict[str, int]:
        return {"time": 1, "event": 1}

    def labels(self, table: pa.Table) -> np.ndarray:
        times, observed = self.encode(table[self.column]), self._read_observed(table)
        if (times < 0).any():
            raise _negative_time_error(self.column, np.nanmin(times))
        if self.log_unit:
            # A label's span leaves out its end, where a bin includes it.
            times = np.where(observed == 1, np.nextafter(times, np.inf), times)
        else:
            self._require_censoring_times(times, observed)
        return np.stack([np.where(np.isnan(observed), np.nan, times), observed], axis=1)

    def _read_observed(self, table: pa.Table) -> np.ndarray:
        cells = table[self.observed]
        flags = as_numbers(cells).astype(np.float64)
        is_other = ~np.isin(flags, (0, 1)) & ~cells.is_null(nan_is_null=True).to_numpy()
        if is_other.any():
            raise InputError(
                f"{self.observed!r} says whether the event of {self.column!r} was observed, but "
                f"has the value {as_labels(cells.filter(is_other)[:1])[0].as_py()!r}. Write an "
                "event as true, yes or 1, and a censored time as false, no or 0."
            )
        return flags

    def _require_censoring_times(self, times: np.ndarray, observed: np.ndarray) -> None:
        """Without the censored rows, the model would learn that everyone has the event."""
        has_time, is_censored = ~np.isnan(times), observed == 0
        is_too_few = is_censored.sum() < _MIN_ROWS_WITHOUT_TIME
        if has_time.any() and not (has_time & is_censored).any() and not is_too_few:
            raise InputError(
                f"{self.column!r} is empty wherever {self.observed!r} is false. Give each of those "
                "rows the time for which it has gone without the event."
            )

    def standardise(self, y_true: np.ndarray) -> np.ndarray:
        """Replaces `observed` with the event's bin, counted from 1, or with 0 without an event."""
        times, observed = _split(y_true)
        return np.stack([times, observed * (1 + time_bins.bin_of(times, self._edges))], axis=1)

    def unstandardise(self, labels: np.ndarray) -> np.ndarray:
        return np.stack([labels[:, 0], labels[:, 1] > 0], axis=1)

    # The network's head

    @property
    def head_names(self) -> list[str | None]:
        return [f"wave {index}" for index in range(_SCORES)]

    def _head(self, scores: "Tensor") -> "_Head":
        return _make_head(tuple(self.edges), tuple(self.constant), scores.device)

    def loss(self, scores: "Tensor", label: dict[str, "Tensor"]) -> "Tensor":
        """Returns the negative log likelihood: a cross-entropy for each bin that a row reached."""
        from torch.nn import functional

        head = self._head(scores)
        logits, is_event = head.logits(scores), (label["event"] == head.numbers).float()
        at_risk = ((label["time"] - head.starts) / head.widths).clamp(0, 1).maximum(is_event)
        return (at_risk * functional.softplus(logits) - is_event * logits).sum(-1, keepdim=True)

    def custom_loss_arguments(self, scores: "Tensor", label: "Tensor") -> tuple["Tensor", "Tensor"]:
        return self._head(scores).logits(scores).flatten(0, -2), label.flatten(0, -2)

    def predict(self, scores: "Tensor", average: Average) -> dict[str, "Tensor"]:
        from torch.nn import functional

        logits = self._head(scores).logits(scores.float())
        survival = average((-functional.softplus(logits).cumsum(-1)).exp())
        waits = survival * survival.new_tensor(self._waits.tolist())
        outputs = {"pred": self.mean_times[0] + waits.sum(-1, keepdim=True), "survival": survival}
        for name, time in self.times.items():
            end = self.edges.index(time)
            outputs[f"by_{name}"] = 1 - survival[..., end - 1 : end]
        return outputs

    @property
    def _waits(self) -> np.ndarray:
        """Says for each bin how much the expected time grows by outlasting it."""
        return np.diff(self.mean_times, append=self.edges[-1])

    def _expected_times(self, y_pred: np.ndarray) -> np.ndarray:
        # A matrix product may round equal rows differently, which would break ties.
        sums = [(y_pred[block] * self._waits).sum(1) for block in row_blocks(len(y_pred))]
        return self.mean_times[0] + np.concatenate(sums)

    # Outputs

    @property
    def output_widths(self) -> dict[str, int]:
        return {"pred": 1, "survival": self.width} | {f"by_{name}": 1 for name in self.times}

    def output_columns(self, outputs: Mapping[str, np.ndarray]) -> dict[str, pa.Array]:
        """Leaves out the curve, whose times change from one version to the next."""
        published = {kind: values for kind, values in outputs.items() if kind != "survival"}
        return super().output_columns(published)

    # Evaluation

    def survival_at(self, y_pred: np.ndarray, times: np.ndarray) -> np.ndarray:
        return time_bins.survival_at(y_pred, self._edges, times)

    def row_losses(self, y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
        """Takes the probability of the event's period, or of lasting as long as the row did."""
        times, observed = _split(y_true)
        positions = np.linspace(0, self.width, _GATE_PERIODS + 1).round().astype(int)
        edges = self._edges[np.unique(positions)]
        periods = time_bins.bin_of(times, edges)
        is_event = observed & (periods < len(edges) - 1)
        periods = np.minimum(periods, len(edges) - 2)
        starts = np.where(is_event, edges[periods], times)
        before, after = self.survival_at(y_pred, np.c_[starts, edges[periods + 1]]).T
        return log_loss(before - is_event * after)

    def metric_function(
        self, y_true: np.ndarray, y_pred: np.ndarray, rows: RowWeights
    ) -> MetricFunction:
        times, observed = _split(y_true)
        of_times = self._time_metrics(y_true, self._expected_times(y_pred), rows)
        brier = brier_function(times, observed, y_pred, self.survival_at, self.brier_times, rows)
        loss = super().metric_function(y_true, y_pred, rows)
        probabilities = 1 - self.survival_at(y_pred, np.array(list(self.times.values())))
        published = self.probability_function(y_true, probabilities, rows)

        def compute(counts: np.ndarray) -> dict[str, np.ndarray]:
            metrics = of_times(counts) | brier(counts) | loss(counts) | published(counts)
            return {name: metrics[name] for name in self.METRICS if name in metrics}

        return compute

    @property
    def brier_times(self) -> np.ndarray:
        """They are evenly spaced, and whole numbers if the times are."""
        horizon = self.edges[-1]
        if horizon < 2 or (self._edges % 1).any():
            return (np.arange(_BRIER_TIMES) + 0.5) / _BRIER_TIMES * horizon
        step = np.ceil(horizon / _BRIER_TIMES)
        return np.arange(np.ceil(step / 2), horizon, step)

    def _time_metrics(
        self, y_true: np.ndarray, expected: np.ndarray, rows: RowWeights
    ) -> MetricFunction:
        concordance = concordance_function(*_split(y_true), expected, rows)
        rmse = time_rmse_function(*_split(y_true), expected, self.edges[-1], rows)
        return lambda counts: concordance(counts) | rmse(counts)

    def outcomes(self, y_true: np.ndarray) -> np.ndarray:
        """Rows without an event are all alike, however long they were followed."""
        times, observed = _split(y_true)
        return np.where(observed & (times <= self.edges[-1]), times, np.inf)

    def follows_labels(self, users: np.ndarray, y_true: np.ndarray, y_pred: np.ndarray) -> bool:
        """A row's label here is how many fewer events it had than the constant expects of it."""
        times, observed = _split(y_true)
        expected_events = log_loss(self.survival_at(np.array([self.constant]), times)[0])
        fewer_events = expected_events - (observed & (times <= self.edges[-1]))
        return super().follows_labels(users, fewer_events, self._expected_times(y_pred)[:, None])

    def quantities(self, y_pred: np.ndarray) -> dict[str, np.ndarray]:
        return {f"the expected time until “{self.name}”": self._expected_times(y_pred)}

    def curves(self, y_true: np.ndarray, y_pred: np.ndarray) -> Curves:
        expected, curves = self._expected_times(y_pred), Curves()

        def actual_curve(rows: np.ndarray) -> StepCurve:
            return kaplan_meier(*_split(y_true[rows]), np.ones(len(rows)))

        for rows in rows_by_decile(expected):
            point = float(expected[rows].mean()), actual_curve(rows).area(self.edges[-1])
            curves.calibration.append(point)
        for rows in np.array_split(np.argsort(expected), min(_RISK_GROUPS, len(expected))):
            actual = actual_curve(rows)
            # Nothing is known beyond the group's last row, unless all have had the event.
            times = self._edges[1:]
            times = times[(times <= actual.times[-1]) | (actual.values[-1] == 0)]
            predicted = zip(self.edges[1:], y_pred[rows].mean(0).tolist(), strict=True)
            seen = zip(times.tolist(), actual.at(times).tolist(), strict=True)
            curves.survival.append(
                RiskGroup(predicted=[(0, 1), *predicted], actual=[(0, 1), *seen])
            )
        return curves

    @classmethod
    def lift_deciles(cls, curves: Curves) -> list[tuple[float, float]]:
        return []

    # Baselines

    def cutoff_baselines(
        self, recency: str | None, previous_label: str, sample: TrainingSample
    ) -> dict[str, Baseline]:
        if not recency:
            return {}
        table = sample([recency, *self.label_columns])
        values, y_true = as_numbers(table[recency]), self.labels(table)
        is_usable = ~np.isnan(values) & ~np.isnan(y_true[:, 0])
        values, y_true = values[is_usable], y_true[is_usable]
        levels = np.arange(1, _RECENCY_GROUPS) / _RECENCY_GROUPS
        edges = np.unique(np.quantile(values, levels)) if len(values) else np.zeros(0)
        groups, usual = (
            np.searchsorted(edges, values),
            time_bins.hazards_of(np.array(self.constant)),
        )
        curves = []
        for group in range(len(edges) + 1):
            own = y_true[groups == group]
            events, at_risk, _ = time_bins.life_table(*_split(own), np.ones(len(own)), self._edges)
            curves.append(np.cumprod(1 - (events + usual) / (at_risk + 1)))  # with one usual row
        return {"recency": RecencyRule(recency, edges, np.array(curves))}

    def forecast_baselines(self, forecasts: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {}

    # Other versions of the model

    def can_start_from(self, parent: Task) -> bool:
        return super().can_start_from(parent) and not self.why_incomparable(parent)

    def why_incomparable(self, live: Task) -> str | None:
        if isinstance(live, TimeToEvent) and live.observed != self.observed:
            return f"the event of {self.name!r} has changed from {live.observed!r}"
        return super().why_incomparable(live)

    def align(
        self, live: Task, y_true: np.ndarray, y_pred: np.ndarray, missing: list[str]
    ) -> np.ndarray:
        """Reads a version's curves at this target's edges, and continues them past its horizon.

        There a row gets today's Kaplan-Meier hazard times its relative risk in the version's later
        bins. A flat curve would cost so much that any candidate with a longer horizon would win.
        """
        assert isinstance(live, TimeToEvent)
        live_edges = live._edges * (live.log_unit or 1) / (self.log_unit or 1)
        aligned = time_bins.survival_at(y_pred, live_edges, self._edges[1:])
        end = live_edges[-1:]
        if end[0] >= self.edges[-1]:
            return aligned

        def late_hazard(curves: np.ndarray) -> np.ndarray:
            span = live_edges[[live.width // 2, -1]]
            return np.diff(log_loss(time_bins.survival_at(curves, live_edges, span)))

        risks = late_hazard(y_pred) / np.maximum(late_hazard(np.array([live.constant])), 1e-9)
        usual = np.array([self.constant])
        return aligned * np.minimum(usual / self.survival_at(usual, end), 1) ** risks

    # Published scores

    @classmethod
    def performance_metric(cls) -> str:
        return "event_brier"  # published scores have no curve, and so give no log loss

    @property
    def probability_columns(self) -> list[str]:
        return [self.output_name(f"by_{name}") for name in self.times]

    def probability_function(
        self, y_true: np.ndarray, probabilities: np.ndarray, rows: RowWeights
    ) -> MetricFunction:
        grid = np.array(list(self.times.values()))
        return event_brier_function(*_split(y_true), probabilities, grid, rows)

    def performance_function(
        self, y_true: np.ndarray, scores: pa.ChunkedArray, rows: RowWeights
    ) -> MetricFunction:
        return self._time_metrics(y_true, as_numbers(scores), rows)


class _Head(NamedTuple):
    """Holds the tensors that describe the bins."""

    waves: "Tensor"  # [scores, bins]
    usual_logits: "Tensor"
    starts: "Tensor"
    widths: "Tensor"
    numbers: "Tensor"  # from 1

    def logits(self, scores: "Tensor") -> "Tensor":
        """Returns the log odds of each bin's hazard."""
        return scores @ self.waves + self.usual_logits


@lru_cache(maxsize=64)  # so that no training step copies them to the GPU
def _make_head(edges: tuple[float, ...], curve: tuple[float, ...], device: "torch.device") -> _Head:
    import torch

    numbers, orders = np.arange(1, len(edges)), np.arange(_SCORES)[:, None]
    # Quick waves are smaller, so that they take more evidence to learn.
    waves = np.cos(np.pi * orders * (numbers - 0.5) / len(numbers))
    waves[1:] /= orders[1:]
    hazards = time_bins.hazards_of(np.array(curve))
    arrays = waves, np.log(hazards / (1 - hazards)), edges[:-1], np.diff(edges), numbers
    with torch.inference_mode(False):  # training may use what a prediction has cached
        return _Head(*(torch.tensor(array, dtype=torch.float32, device=device) for array in arrays))


def _split(y_true: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return y_true[:, 0], y_true[:, 1] == 1


def _observed_column(target: str) -> str:
    return f"{target}_observed"


def _time_name(time: float | str) -> str:
    """Writes a time as the end of a column's name, such as `30d` or `0_5`."""
    text = time if isinstance(time, str) else np.format_float_positional(time, trim="-")
    return text.replace(" ", "").replace(".", "_")


def _negative_time_error(column: str, time: float) -> InputError:
    return InputError(
        f"The target {column!r} is a length of time, but has the negative value {time:g}. Fix "
        "those rows or, if the value means that the time is unknown, add it to data.missing."
    )


def _check_times(target: Target, column: Column, stats: ColumnStats) -> None:
    name, shortest, longest = target.column, stats.min or 0, stats.max or 0
    if target.label:
        return
    if column.type == "timestamp":
        raise InputError(
            f"The target {name!r} holds dates. Give the time from each row's start to its event "
            "or its censoring, such as a number of days."
        )
    if shortest < 0:
        raise _negative_time_error(name, shortest)
    if not longest:
        raise InputError(f"The target {name!r} is 0 for all training users. Check the column.")
    for time in target.times or []:
        if isinstance(time, str) and column.cell_format not in ("duration", SECONDS):
            raise InputError(
                f"`times` has {time}, but {name!r} holds plain numbers. Give the times as numbers "
                "in the column's own unit."
            )
        if parse_duration(time) > longest:
            raise InputError(
                f"`times` has {_time_name(time)}, but no training row of {name!r} was followed for "
                f"longer than {longest:g}. Choose earlier times."
            )
