"""Defines what every kind of target provides, in the order in which a run needs it.

`y_true` holds labels as float64: [rows] if a label is one number, and otherwise [rows, numbers],
which `named` takes apart. A label is missing if its first number is NaN. `y_pred` is
[rows, width], or what `summarise` makes of that.

Scoring must work without torch, so a task imports it only inside the methods that take tensors.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
import pyarrow as pa

from ..documents import Record, left_out_if_empty, stored_as
from ..errors import first_few
from ..io.column_types.cells import Cells, as_numbers
from ..io.column_types.type_inference import Column, ColumnType
from ..io.stats import ColumnStats
from ..metrics.metric import Curves, GateLoss, Metric
from ..metrics.weighting import MetricFunction, RowWeights, mean_function, row_blocks
from ..spec.columns import Kind, Target

if TYPE_CHECKING:
    from torch import Tensor

    from .item_rules import CountedRules

#: Averages a tensor over the members of an ensemble, and leaves a single model's as it is.
Average = Callable[["Tensor"], "Tensor"]
#: Returns these columns of a sample of the training rows.
TrainingSample = Callable[[list[str]], pa.Table]


class TrainingRows(NamedTuple):
    """Reads all rows of the training users, some columns and a table at a time."""

    tables: Callable[[list[str]], Iterator[pa.Table]]
    #: Yields these columns in a repeatable random order, up to a number of rows.
    sample: Callable[[list[str], int], Iterator[pa.Table]]
    user: str
    time: str
    events: str


class Ranking(NamedTuple):
    """Asks for a head that ranks a catalogue. Each array has an entry for each item."""

    column: str  # of the events
    log_shares: np.ndarray  # of the training labels; -inf for an item that must stay unknown
    trend: np.ndarray  # what the newest labels add to `log_shares`
    examples: int  # with a label
    has_spans: bool  # whether a label is the items of a span, and not one row's
    rules: "CountedRules | None" = None
    attended_events: int = 0  # how many of the newest events self-attention reads


class Baseline(Protocol):
    """A baseline is a simple rule that predicts `y_pred` from one column of an example."""

    @property
    def column(self) -> str: ...

    def predict(self, table: pa.Table) -> np.ndarray: ...


class LabelSpans(Protocol):
    """Shows the rows that a `label` counts, in the span that follows each example's time."""

    @property
    def unit(self) -> float:
        """The unit of the label's `within` has this length in the log's time."""
        ...

    def aggregate(self) -> pa.Array:
        """Returns the label's aggregate, which is null unless the data covers the whole span."""
        ...

    def covered_lengths(self) -> np.ndarray:
        """Returns how much of each span has passed where the data ends, or NaN if some is lost."""
        ...

    def time_to_first_row(self) -> np.ndarray:
        """Returns the time from each span's start to its first row, or infinity without one."""
        ...

    def values(self, column: str) -> pa.ListArray:
        """Returns each span's cells of a column, in the order of time."""
        ...

    def distinct_items(self) -> pa.ListArray:
        """Returns the values of the label's `of` as text, or null unless the span is covered."""
        ...


class Guess(NamedTuple):
    """Says how well a task suits a column. `userfold init` writes the best-suited task."""

    suitability: int
    remark: str = ""


class Task(Record):
    """A subclass is a kind of target, and an instance is one target, fitted to training users.

    The fields are stored in `features.json`. A subclass may add its own.
    """

    NAME: ClassVar[str]
    #: A subclass that is the same task with another link function names that, such as "log".
    LINK: ClassVar[str | None] = None
    #: Whether a linear function of the numeric features' logarithms is added to its scores.
    HAS_LINEAR_PATH: ClassVar[bool] = False
    #: The optional settings of the spec that apply to this task, such as `interval` or `score`.
    SETTINGS: ClassVar[tuple[str, ...]] = ()
    #: How the target's column is read and summarised, and what it is as a forecast's feature.
    COLUMN_KIND: ClassVar[Kind] = "numeric"
    #: Whether a label may be cut short where the data ends. Unfinished spans then give examples.
    IS_CENSORED: ClassVar[bool] = False
    #: Whether a row's other columns usually describe its label, as a price does a product. They
    #: are then features only if the spec lists them.
    IS_SUBJECT_OF_ROW: ClassVar[bool] = False
    #: Whether the first format of `features.json` has this task.
    IS_IN_FORMAT_1: ClassVar[bool] = False
    #: The kind of output that is `y_pred`.
    JUDGED_OUTPUT: ClassVar[str] = "pred"
    METRICS: ClassVar[dict[str, Metric]]
    #: The metrics that short summaries show, the most telling first.
    HEADLINE_METRICS: ClassVar[tuple[str, ...]]
    GATE_LOSS: ClassVar[GateLoss]
    #: The default of `train.monitor`, where this is the only target.
    MONITOR: ClassVar[str] = "loss"

    column: str
    task: str
    link: str | None = left_out_if_empty(None)
    #: With a linear path: the features that hold the label's own sum or count over earlier spans.
    past_totals: list[str] = left_out_if_empty([])
    source: ColumnType
    #: The constant predictor's output, such as the mean, the positive rate or each class's share.
    constant: list[float]
    std: float = 1.0  # the typical size of a prediction's error
    classes: list[str] = []
    label_map: Annotated[dict[str, float], stored_as("meanings")] = {}
    given: str | None = None  # the target that this one is conditional on
    interval: float | None = left_out_if_empty(None)  # the share of labels that it should hold
    horizon: int | None = left_out_if_empty(None)  # if the spec lists horizons, each is a target

    @property
    def name(self) -> str:
        """Metrics are reported under this name."""
        return f"{self.column}_{self.horizon}" if self.horizon else self.column

    # Fitting to the training users

    @classmethod
    def guess(cls, column: Column, labels: list[str]) -> Guess:
        """Judges a column by its type and its distinct labels."""
        return Guess(0)

    @classmethod
    def check_target(cls, target: Target) -> None:
        """Raises ValueError if the target's settings do not fit each other."""

    @classmethod
    def other_columns(cls, target: Target) -> list[str]:
        """Returns the columns that the label is read from, besides `target.column`."""
        return []

    @classmethod
    @abstractmethod
    def fit(cls, target: Target, column: Column, stats: ColumnStats, warnings: list[str]) -> Self:
        """Finds the target's classes or scale, and its constant. It may append to `warnings`."""

    @classmethod
    def event_column(cls, target: Target) -> str | None:
        """Names a column of the log whose earlier values the model must get as events."""
        return None

    def event_vocabulary(self) -> list[str] | None:
        """Returns the labels of `event_column` that have slots, if the task chooses them."""
        return None

    def fit_to_rows(self, rows: TrainingRows, warnings: list[str]) -> None:
        """Fits what a column's statistics do not show. It follows both `fit` and `refit`."""

    def refit(self, stats: ColumnStats) -> None:
        """Fits the constant and the scale to one fold's rows, and keeps the classes."""

    def complete_stats(self, stats: ColumnStats) -> ColumnStats:
        """Returns the column's statistics with what only the fitted target can add to them."""
        return stats

    @property
    def label_sum_count(self) -> int:
        return self.width

    def label_sums(self, y_true: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Returns `label_sum_count` weighted sums of learnable labels, which add up over parts."""
        return np.atleast_1d(weights @ y_true)

    def fit_constant(self, sums: list[float], total_weight: float) -> None:
        """Sets the constant from `label_sums`. It is used where one column does not show it."""
        self.constant = [value / total_weight for value in sums]

    # Labels

    @classmethod
    def labels_from_log(cls, column: str, spans: LabelSpans) -> dict[str, pa.Array]:
        """Returns the target's column and its `other_columns`, for a target that has a `label`."""
        return {column: spans.aggregate()}

    @property
    def label_columns(self) -> list[str]:
        return [self.column]

    @property
    def label_sizes(self) -> dict[str, int]:
        """Names the tensors of a label, each with how many numbers it has."""
        return {"value": 1}

    def encode(self, cells: Cells) -> np.ndarray:
        """Returns the target's own column as float64, with NaN where it is missing."""
        numbers = as_numbers(cells).astype(np.float64, copy=False)
        return np.where(np.isfinite(numbers), numbers, np.nan)

    def labels(self, table: pa.Table) -> np.ndarray:
        """Returns `y_true` for a table that has the `label_columns`."""
        return self.encode(table[self.column])

    def named(self, labels: Any) -> dict[str, Any]:
        """Splits the last axis of an array or a tensor of labels by `label_sizes`."""
        if len(self.label_sizes) == 1:  # slicing would only add an operation to each training step
            return dict.fromkeys(self.label_sizes, labels)
        parts, start = {}, 0
        for name, size in self.label_sizes.items():
            parts[name] = labels[..., start : start + size]
            start += size
        return parts

    def vetoed(self, y_true: np.ndarray, is_vetoed: np.ndarray) -> np.ndarray:
        """Returns the labels after `data.veto` or an unmet `given` has struck some rows."""
        return y_true

    def learnable(self, y_true: np.ndarray) -> np.ndarray:
        """Returns the labels, with those as missing that the head has no output for."""
        return y_true

    @property
    def centre(self) -> float:
        """Training subtracts this from the labels."""
        return 0.0

    def standardise(self, y_true: np.ndarray) -> np.ndarray:
        """Returns the labels as `loss` takes them."""
        return y_true

    def unstandardise(self, labels: np.ndarray) -> np.ndarray:
        """Undoes `standardise`."""
        return labels

    def strata(self, labels: np.ndarray) -> np.ndarray:
        """Groups the labels' first numbers by class or by decile, to make unlike clients."""
        if self.classes:
            return labels
        return np.searchsorted(np.quantile(labels, np.arange(1, 10) / 10), labels)

    def stratum_count(self, stats: ColumnStats) -> int:
        return len(self.classes) or len(set(stats.quantiles[10::10]))

    def sums_of_squares(self, labels: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
        """Returns the total variation of the encoded column, and what is left within groups."""
        centred = labels - labels.mean()
        total = float(centred @ centred)
        return total, total - (np.bincount(groups, centred) ** 2 / np.bincount(groups)).sum()

    # The network's head

    @property
    def head_names(self) -> list[str | None]:
        """Names each score that the network gives this target, so that warm starts match them."""
        return [None] if self.width == 1 else [str(index) for index in range(self.width)]

    def ranking(self) -> Ranking | None:
        """With a ranking, `loss` and `predict` get `ItemScores` in place of the scores."""
        return None

    def initial_scores(self, condition_rate: float) -> "Tensor":
        """Returns the scores that predict the constant. `given` is met at `condition_rate`."""
        import torch

        return torch.zeros(len(self.head_names))

    @abstractmethod
    def loss(self, scores: "Tensor", label: dict[str, "Tensor"]) -> "Tensor":
        """Returns each example's training loss as [..., 1]. A missing label is all zeros."""

    def custom_loss_arguments(self, scores: "Tensor", label: "Tensor") -> tuple["Tensor", "Tensor"]:
        """Returns what a user's own `loss` class is called with."""
        return scores.flatten(0, -2).squeeze(-1), label.flatten(0, -2).squeeze(-1)

    @abstractmethod
    def predict(self, scores: "Tensor", average: Average) -> dict[str, "Tensor"]:
        """Returns the outputs by kind, each as [..., its width]. Export traces this."""

    def choose(self, outputs: dict[str, "Tensor"]) -> dict[str, "Tensor"]:
        """Finishes the outputs of `predict` with what cannot be averaged over folds."""
        return outputs

    def interval_loss(self, scores: "Tensor", bounds: "Tensor", label: "Tensor") -> "Tensor":
        """Returns the loss of the two scores in `bounds`, if `interval` is among the settings."""
        raise NotImplementedError

    def predict_interval(
        self, prediction: "Tensor", bounds: "Tensor", scale: "Tensor"
    ) -> dict[str, "Tensor"]:
        """Returns the outputs `low` and `high`, widened by the calibrated `scale`."""
        raise NotImplementedError

    @property
    def interval_floor(self) -> float:
        """Where the prediction is above this, no scale takes the output `low` below it."""
        return -np.inf

    # Outputs

    @property
    def width(self) -> int:
        """`y_pred` has this many numbers for each row."""
        return len(self.constant)

    @property
    def output_widths(self) -> dict[str, int]:
        """Lists the graph's outputs for this target by kind, starting with `pred`."""
        return {"pred": self.width} | ({"low": 1, "high": 1} if self.interval else {})

    def output_labels(self, kind: str) -> list[str]:
        """Returns the labels that an output of the graph refers to."""
        return self.classes

    def output_name(self, kind: str = "pred") -> str:
        """Returns a name such as `sales_pred`, `sales_low` or `sales_pred_7`."""
        name = f"{self.column}_{kind}"
        return f"{name}_{self.horizon}" if self.horizon else name

    def output_columns(self, outputs: Mapping[str, np.ndarray]) -> dict[str, pa.Array]:
        """Turns the outputs by kind into the columns that `predict` writes. A vector is a list."""
        columns = {}
        for kind, values in outputs.items():
            column = pa.array(values.ravel())
            if values.shape[1] > 1:
                column = pa.FixedSizeListArray.from_arrays(column, values.shape[1])
            columns[self.output_name(kind)] = column
        return columns

    # Evaluation

    def summarise(self, y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
        """Reduces wide predictions to what the metrics need. A summary is returned as it is."""
        return y_pred

    @abstractmethod
    def row_losses(self, y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
        """Returns each row's loss. The gate's loss is their mean, raised to its metric's power."""

    @classmethod
    def gate_power(cls) -> float:
        return cls.METRICS[cls.GATE_LOSS.metric].power

    def loss_per_user(self, y_true: np.ndarray, y_pred: np.ndarray, rows: RowWeights) -> np.ndarray:
        """Returns the weighted sum of each user's `row_losses`."""
        sums = np.zeros(rows.n_users)
        for block in row_blocks(len(y_true)):
            losses = self.row_losses(y_true[block], y_pred[block])
            np.add.at(sums, rows.users[block], rows.weights[block] * losses)
        return sums

    def metric_function(
        self, y_true: np.ndarray, y_pred: np.ndarray, rows: RowWeights
    ) -> MetricFunction:
        """Returns the function that computes the `METRICS`. By default, that is the gate's loss."""
        losses = self.row_losses(y_true, y_pred)
        compute = mean_function(rows, lambda values: {"mean": values}, losses)
        return lambda counts: {self.GATE_LOSS.metric: compute(counts)["mean"] ** self.gate_power()}

    def outcomes(self, y_true: np.ndarray) -> np.ndarray:
        """Returns a number for each label. The gate needs a few users whose numbers are unusual."""
        return first_numbers(y_true)

    def follows_labels(self, users: np.ndarray, y_true: np.ndarray, y_pred: np.ndarray) -> bool:
        """Tests whether predictions match labels clearly better than shuffled ones would."""
        return False

    def curves(self, y_true: np.ndarray, y_pred: np.ndarray) -> Curves:
        return Curves()

    def predicted_classes(self, y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
        """Returns each row's index into `classes`, if the target has any."""
        raise NotImplementedError

    def quantities(self, y_pred: np.ndarray) -> dict[str, np.ndarray]:
        """Returns what a feature can raise or lower in each row, by its name within a sentence."""
        return {}

    @classmethod
    def slice_metric(cls) -> str:
        """The report shows this metric for each slice and view, beside the gate's loss."""
        return cls.HEADLINE_METRICS[0]

    @classmethod
    def lift_deciles(cls, curves: Curves) -> list[tuple[float, float]]:
        """Returns each decile's mean prediction and mean label, if their ratios mean anything."""
        return []

    # Baselines, besides the constant

    def cutoff_baselines(
        self, recency: str | None, previous_label: str, sample: TrainingSample
    ) -> dict[str, Baseline]:
        """Fits rules to the columns of the time since a user's last row, and of the last label."""
        return {}

    def event_baselines(self, events: str, sample: TrainingSample) -> dict[str, Baseline]:
        """Fits rules to the column of each example's events, if the model reads any."""
        return {}

    def forecast_baselines(self, forecasts: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Turns naive forecasts of the encoded column, such as its last value, into `y_pred`."""
        return {}

    # Other versions of the model

    def can_start_from(self, parent: "Task") -> bool:
        """Says whether the scores of the same target in an earlier model mean what these do."""
        return type(parent) is type(self) and parent.given == self.given

    def why_incomparable(self, live: "Task") -> str | None:
        """Returns a clause if the live model's target of this name predicts something else."""
        if live.task != self.task:
            return f"the task of {self.name!r} has changed from {live.task} to {self.task}"
        if self.is_renamed(live):
            return f"the labels of {self.name!r} have changed from {first_few(live.classes)}"
        return None

    def is_renamed(self, live: "Task") -> bool:
        """Says whether the labels that a version knows have been replaced by others."""
        return False

    def align(
        self, live: "Task", y_true: np.ndarray, y_pred: np.ndarray, missing: list[str]
    ) -> np.ndarray:
        """Turns a version's `y_pred` into this target's. It reads the texts `missing` as gaps."""
        return self.summarise(y_true, y_pred)

    # Published scores

    @classmethod
    def performance_metric(cls) -> str:
        """Decay is judged by this metric. A loss has a value even if all labels are alike."""
        return cls.GATE_LOSS.metric

    def performance_function(
        self, y_true: np.ndarray, scores: pa.ChunkedArray, rows: RowWeights
    ) -> MetricFunction:
        """Returns the function that computes the metrics of the published `pred` column."""
        numbers = scores.combine_chunks().flatten() if self.width > 1 else scores
        return self.metric_function(y_true, as_numbers(numbers).reshape(-1, self.width), rows)

    @property
    def probability_columns(self) -> list[str]:
        """Names the published columns besides `pred` that a proper loss needs."""
        return []

    def probability_function(
        self, y_true: np.ndarray, probabilities: np.ndarray, rows: RowWeights
    ) -> MetricFunction:
        """Returns the function that computes the metrics of the `probability_columns`."""
        return self.metric_function(y_true, probabilities, rows)

    def score_drift(
        self, scores: pa.ChunkedArray, curves: Curves | None, predicted: dict[str, int]
    ) -> float:
        """Returns a lower bound of the distance of published scores from the test users' scores.

        The test gave the `curves`, and the number of rows `predicted` to be in each class.
        """
        return 0.0

    def is_stuck(self, scores: pa.ChunkedArray) -> bool:
        """Says whether published scores are alike in a way that a working model's never are."""
        return False


def first_numbers(y_true: np.ndarray) -> np.ndarray:
    return y_true if y_true.ndim == 1 else y_true[:, 0]


def one_hot_sums_of_squares(labels: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
    """Returns `Task.sums_of_squares` over the one-hot encoding of the labels."""
    _, codes, label_counts = np.unique(labels, return_inverse=True, return_counts=True)
    pairs, counts = np.unique(groups * len(label_counts) + codes, return_counts=True)
    within = len(labels) - (counts**2 / np.bincount(groups)[pairs // len(label_counts)]).sum()
    return len(labels) - (label_counts**2).sum() / len(labels), within


def has_label(y_true: np.ndarray) -> np.ndarray:
    return ~np.isnan(first_numbers(y_true))


def float64_constant(value: float, like: "Tensor") -> "Tensor":
    """Wraps a number in a tensor, because export would round a plain number to float32."""
    import torch

    return like.new_tensor([value], dtype=torch.float64)
