"""The columns that a model takes and predicts, as fitted on training users: `features.json`."""

from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..documents import Document, Record, stored_as
from ..errors import InputError
from ..spec.evaluation import Task
from ..tables.cells import Cells, as_labels, as_numbers, by_label, look_up
from ..tables.type_inference import ColumnType
from .samples import SampleInput
from .transforms import Operation
from .windows import Windows

SCHEMA_FILE = "features.json"
UNKNOWN_SLOT, MISSING_SLOT, FIRST_SLOT = 0, 1, 2


class NumberFeature(Record):
    """A numeric or binary feature."""

    column: str
    source: ColumnType
    fill: float  # stands in for a missing value
    transforms: list[str] = []  # as the spec names them
    chain: list[Operation]
    percentiles: list[float] = []  # of training values, after the chain
    calendar: bool = False
    #: Whether the model gets a flag that the value was missing. Only if training saw that happen.
    flag_missing: bool
    #: For a binary feature written as text: 0 or 1 for each lower-case spelling.
    label_map: Annotated[dict[str, float], stored_as("meanings")] = {}
    spellings: list[str] = []  # as training saw them, for ONNX, which cannot fold case

    def unknown_labels(self, cells: Cells) -> list[str]:
        """The spellings that mean nothing to a binary feature that was written as text."""
        labels = as_labels(pc.unique(cells)).drop_null().to_pylist() if self.label_map else []
        return [label for label in labels if label.lower() not in self.label_map]

    def values(self, cells: Cells) -> np.ndarray:
        if self.label_map:
            cells = by_label(cells, lambda labels: look_up(labels, self.label_map))
        return as_numbers(cells)


class CategoryFeature(Record):
    column: str
    source: ColumnType
    vocabulary: list[str]

    @property
    def slots(self) -> int:
        return FIRST_SLOT + len(self.vocabulary)

    def values(self, cells: Cells) -> np.ndarray:
        def slots(labels: Cells) -> Cells:
            known = pc.add(pc.index_in(labels, pa.array(self.vocabulary, pa.string())), FIRST_SLOT)
            return pc.if_else(labels.is_null(), MISSING_SLOT, known.fill_null(UNKNOWN_SLOT))

        return by_label(cells, slots).to_numpy(zero_copy_only=False)


class FittedTarget(Record):
    column: str
    task: Task
    source: ColumnType
    #: What a model without features would say: the mean, the positive rate or each class's share.
    constant: list[float]
    std: float = 1.0
    classes: list[str] = []  # negative then positive, if binary
    label_map: Annotated[dict[str, float], stored_as("meanings")] = {}
    given: str | None = None

    @property
    def width(self) -> int:
        return len(self.constant)

    def has_positive_of(self, other: "FittedTarget") -> bool:
        return other.label_map.get(self.classes[-1].lower(), 1.0) == 1.0

    def values(self, cells: Cells) -> np.ndarray:
        """Labels as float64, NaN if missing. A class unseen in training comes after the last."""
        if self.task == "regression":
            numbers = as_numbers(cells).astype(np.float64, copy=False)
            return np.where(np.isfinite(numbers), numbers, np.nan)
        return as_numbers(by_label(cells, self._class_numbers)).astype(np.float64, copy=False)

    def _class_numbers(self, labels: Cells) -> Cells:
        if self.task == "multiclass":
            known = pc.index_in(labels, pa.array(self.classes)).fill_null(len(self.classes))
            return pc.if_else(labels.is_null(), pa.scalar(None, known.type), known)
        numbers = look_up(labels, self.label_map)
        if len(unknown_labels := labels.filter(numbers.is_null()).drop_null()):
            raise InputError(
                f"The binary target {self.column!r} has a third label, {unknown_labels[0].as_py()!r}, "
                "beside those of the training users. Mend it, or use task: multiclass."
            )
        return numbers


class FeatureSchema(Document):
    numeric: list[NumberFeature]
    binary: list[NumberFeature]
    categorical: list[CategoryFeature]
    targets: list[FittedTarget]
    users: int = 0  # in training
    rows: int = 0
    windows: Windows | None = None
    samples: SampleInput | None = None
    #: The decimal mark or date order of each column in training, for a file too small to tell.
    readings: dict[str, str] = {}
    veto: str | None = None
    weight: str | None = None
    mean_weight: float = 1.0
    score: dict[str, float] = {}

    @property
    def numbers(self) -> list[NumberFeature]:
        return [*self.numeric, *self.binary]

    @property
    def features(self) -> list[NumberFeature | CategoryFeature]:
        return [*self.numbers, *self.categorical]

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.input_columns, *self.label_columns]))

    @property
    def input_columns(self) -> list[str]:
        names = [feature.column for feature in self.features]
        names += [self.samples.source.column] if self.samples else []
        return list(dict.fromkeys(names + (self.windows.columns if self.windows else [])))

    @property
    def label_columns(self) -> list[str]:
        names = [*(target.column for target in self.targets), self.veto, self.weight]
        return list(dict.fromkeys(filter(None, names)))

    @property
    def has_derived_labels(self) -> bool:
        """Vetoes, conditions and weights span columns, so no column's statistics show them."""
        return bool(self.veto or self.weight or any(target.given for target in self.targets))

    def position(self, target: str) -> int:
        return [fitted.column for fitted in self.targets].index(target)

    def raw_arrays(self, table: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        """Numbers as float64 and categories as slots, a row for each of the table's."""
        return _matrix(table, self.numbers, np.float64), _matrix(table, self.categorical, np.int64)

    def labels(self, table: pa.Table) -> np.ndarray:
        """What is to be predicted: negative under a veto, or where its condition failed."""
        labels = _matrix(table, self.targets, np.float64)
        vetoed = as_numbers(table[self.veto]) > 0 if self.veto else slice(0)
        for column, target in zip(labels.T, self.targets, strict=True):
            if target.task == "binary":
                column[vetoed] = 0
            if target.given:
                column[labels[:, self.position(target.given)] == 0] = 0
        return labels

    def row_weights(self, table: pa.Table) -> np.ndarray:
        if not self.weight:
            return np.ones(len(table))
        weights = as_numbers(table[self.weight]).astype(np.float64)
        if not (np.isfinite(weights) & (weights >= 0)).all():
            raise InputError(
                f"The weight column {self.weight!r} has missing or negative values. Give every "
                "row a weight of 0 or more."
            )
        return weights / self.mean_weight


def _matrix(
    table: pa.Table,
    items: list[NumberFeature] | list[CategoryFeature] | list[FittedTarget],
    dtype: type,
) -> np.ndarray:
    by_column = np.empty((len(items), len(table)), dtype)
    for row, item in zip(by_column, items, strict=True):
        row[:] = item.values(table[item.column])
    return by_column.T
