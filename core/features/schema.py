"""The feature schema describes a model's features and targets, as fitted on the training users."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..documents import Document, Record, left_out_if_empty, stored_as
from ..errors import InputError
from ..examples.views import EVENTS, LATER_EVENTS, SINGLE_ROW, View
from ..examples.windows import Windows, rows_to_end
from ..io.column_types.cells import Cells, as_labels, as_numbers
from ..io.column_types.type_inference import ColumnType
from ..io.label_encoding import BinaryEncoder, CategoryEncoder, LabelEncoder
from ..nn.networks.interface import FIRST_SLOT, MISSING_SLOT
from ..tasks import FittedTarget, Task, has_label
from .samples import SampleInput
from .transforms import Operation

SCHEMA_FILE = "features.json"

#: These fields of a feature say what counts as missing. Checkpoints of release 0.1.0 lack them.
_MISSING_RULES = {"missing_values", "values", "was_empty"}
_SCORING_BATCH_ROWS = 1024
_SCORING_BATCH_STEPS = 1 << 14
_SCORING_BATCH_EVENTS = 1 << 15
_SCORING_BATCH_OUTPUTS = 1 << 18  # an ensemble holds this many for each of its members
_SCORING_BATCH_NUMBERS = 1 << 16  # a network may spread each over dozens of bins
_SCORING_BATCH_ITEMS = 1 << 24  # each row has a score for every item of a catalogue
_SCORING_BATCH_SAMPLES = 64


class NumberFeature(Record):
    """A numeric or binary feature."""

    column: str
    source: ColumnType  # the column's type in training
    fill: float  # replaces a missing value
    transforms: list[str] = []  # as the spec names them
    chain: list[Operation]  # the fitted transforms
    percentiles: list[float] = []  # of the training values, after the transforms
    calendar: bool = False
    #: Whether the model gets a missing-value flag. It does only if training had missing values.
    flag_missing: bool
    #: For a binary feature that is written as text, this maps each lower-case label to 0 or 1.
    label_map: Annotated[dict[str, float], stored_as("meanings")] = {}
    #: The labels as they were written in training. ONNX needs them, because it cannot ignore case.
    spellings: list[str] = []
    #: The numbers that data.missing names. Dates among them are in seconds since 1970.
    missing_values: list[float] = []
    #: For a binary feature that is written as numbers, any number but these counts as missing.
    values: list[float] = []
    was_empty: bool = False  # in training; if so, every value counts as missing

    @property
    def labels(self) -> list[str]:
        return list(dict.fromkeys([*self.spellings, *self.label_map]))

    def label_encoder(self) -> LabelEncoder | None:
        """Returns None unless this is a binary feature that is written as text."""
        return BinaryEncoder(self.label_map) if self.label_map else None

    def unknown_labels(self, cells: Cells) -> list[str]:
        """Returns the labels that are not in `label_map`, if the feature has one."""
        encoder = self.label_encoder()
        if not encoder:
            return []
        labels = as_labels(pc.unique(cells)).drop_null()
        return labels.filter(encoder.positions(labels).is_null()).to_pylist()

    def encode(self, cells: Cells) -> np.ndarray:
        """Returns the untransformed values, with NaN where they are missing."""
        encoder = self.label_encoder()
        return encoder.encode(cells) if encoder else self.mask(as_numbers(cells), np)

    def mask(self, numbers: Any, library: Any) -> Any:
        """Turns the numbers that count as missing into NaN. `library` is numpy or torch."""
        if self.was_empty:
            return numbers * np.nan
        if self.missing_values:
            numbers = library.where(_is_in(numbers, self.missing_values, library), np.nan, numbers)
        if self.values:
            numbers = library.where(_is_in(numbers, self.values, library), numbers, np.nan)
        return numbers


class CategoryFeature(Record):
    """A categorical feature."""

    column: str
    source: ColumnType
    vocabulary: list[str]
    was_empty: bool = False  # in training; if so, every value counts as missing

    @property
    def labels(self) -> list[str]:
        return self.vocabulary

    @property
    def slots(self) -> int:
        """The embedding has this many rows: one for each label, and for unknown and missing."""
        return FIRST_SLOT + len(self.vocabulary)

    def label_encoder(self) -> LabelEncoder:
        return CategoryEncoder(self.vocabulary, self.source, self.was_empty)

    def encode(self, cells: Cells) -> np.ndarray:
        """Returns each cell's slot."""
        return self.label_encoder().encode(cells)


Feature = NumberFeature | CategoryFeature


class FreeLabels(Record):
    """Says what the encoder also learns to predict of the events that follow, with cut-offs."""

    tick: float  # the shortest span, in the unit of the steps' ages
    ticks: int  # at most this many in a pass
    stride: int = 1  # the ticks between two predictions
    spans: list[int]  # in ticks
    rows: str | None  # the field that counts a step's rows, if steps are buckets
    filters: list[str]  # the fields that count the rows of a label's `where`
    values: list[str]  # the fields whose means are predicted. They follow the two of time.

    @property
    def names(self) -> list[tuple[int, str, str]]:
        outputs = [("any", name) for name in ["", *self.filters]]
        outputs += [("mean", name) for name in self.values]
        return [(span, *output) for span in self.spans for output in outputs]


class PassSchema(Record):
    """Says how one pass of the causal encoder over a user's events serves many examples."""

    user: str
    examples: int  # at most this many in a pass
    free_labels: FreeLabels | None = None
    #: Whether the model is exported without events, if they do not help on the validation users.
    is_optional: bool = False

    @property
    def columns(self) -> list[str]:
        """Training reads these too."""
        return [self.user, LATER_EVENTS] if self.free_labels else [self.user]


class EventSchema(Record):
    """Describes the fields of the steps in the column EVENTS, each like a feature of a row."""

    length: int
    numeric: list[NumberFeature]  # The first is a step's age, which only padding lacks.
    categorical: list[CategoryFeature]
    passes: PassSchema | None = left_out_if_empty(None)

    @property
    def features(self) -> list[Feature]:
        return [*self.numeric, *self.categorical]

    @property
    def cells(self) -> int:
        return self.length * len(self.features)

    def steps(self, table: pa.Table) -> tuple[pa.Table, np.ndarray]:
        """Returns all examples' steps as rows, and the mask [examples, length] of their places."""
        lists = table[EVENTS].combine_chunks()
        counts = pc.list_value_length(lists).to_numpy()
        is_real = np.arange(self.length) >= self.length - counts[:, None]
        return pa.Table.from_struct_array(lists.flatten()), is_real

    def raw_arrays(self, table: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        """Returns raw numbers and slots as [examples, length, fields], padded in front."""
        steps, is_real = self.steps(table)
        numbers = np.full((*is_real.shape, len(self.numeric)), np.nan)
        numbers[is_real] = _encode_columns(steps, self.numeric, np.float64)
        categories = np.full((*is_real.shape, len(self.categorical)), MISSING_SLOT)
        categories[is_real] = _encode_columns(steps, self.categorical, np.int64)
        return numbers, categories


class Lead(NamedTuple):
    """An extra input of a forecast: the value that a known feature has some rows later."""

    column: str
    rows: int

    @property
    def name(self) -> str:
        return f"{self.column} ahead {self.rows}"


class FeatureSchema(Document):
    """Everything that is needed to turn a table into a model's inputs and labels."""

    FORMAT = 2

    numeric: list[NumberFeature]
    binary: list[NumberFeature]
    categorical: list[CategoryFeature]
    targets: list[FittedTarget]
    users: int = 0  # in the training split
    rows: int = 0  # in the training split
    windows: Windows | None = None
    samples: SampleInput | None = None
    events: EventSchema | None = left_out_if_empty(None)
    #: Each column's decimal mark or date order in training, for files too small to infer it from.
    cell_formats: Annotated[dict[str, str], stored_as("readings")] = {}
    veto: str | None = None  # the column that turns a row's binary labels negative
    weight: str | None = None  # the column of row weights
    mean_weight: float = 1.0
    score: dict[str, float] = {}  # each target's weight in the `score` output

    def update_format(self) -> None:
        """Keeps format 1 where that can hold the schema, so that its checkpoints still match."""
        if self.events or any(target.link or not target.IS_IN_FORMAT_1 for target in self.targets):
            self.format = self.FORMAT

    @property
    def view(self) -> View:
        """The view says which rows the model reads for each example."""
        return self.windows or SINGLE_ROW

    @property
    def numbers(self) -> list[NumberFeature]:
        return [*self.numeric, *self.binary]

    @property
    def features(self) -> list[Feature]:
        return [*self.numbers, *self.categorical]

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.input_columns, *self.label_columns]))

    @property
    def input_columns(self) -> list[str]:
        """These columns are needed to make a prediction."""
        names = [feature.column for feature in self.features]
        if self.events:
            names.append(EVENTS)
        if self.samples:
            names.append(self.samples.source.column)
        return list(dict.fromkeys([*names, *self.view.columns]))

    @property
    def label_columns(self) -> list[str]:
        """These columns are needed to compute the labels and their weights."""
        names = [name for target in self.targets for name in target.label_columns]
        names += [name for name in (self.veto, self.weight) if name]
        return list(dict.fromkeys(names))

    @property
    def interval_targets(self) -> list[Task]:
        return [target for target in self.targets if target.interval]

    @property
    def outputs(self) -> list[tuple[Task, str]]:
        """Lists the targets' outputs with their kinds: each `y_pred`, and then the others."""
        outputs = [(target, kind) for target in self.targets for kind in target.output_widths]
        return sorted(outputs, key=lambda output: output[1] != output[0].JUDGED_OUTPUT)

    @property
    def output_names(self) -> list[str]:
        """The model's outputs are those of the targets, and then the score."""
        names = [target.output_name(kind) for target, kind in self.outputs]
        return [*names, "score"] if self.score else names

    def outputs_of(self, target: Task, outputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Picks one target's outputs from those by name, and returns them by kind."""
        return {kind: outputs[target.output_name(kind)] for kind in target.output_widths}

    @property
    def leads(self) -> list[Lead]:
        view = self.view
        horizons = view.horizons or [view.horizon]
        return [Lead(column, rows) for column in view.known for rows in horizons]

    def input_names_of(self, column: str) -> list[str]:
        """Returns the names that a feature and its leads have in `with_leads`."""
        return [column, *(lead.name for lead in self.leads if lead.column == column)]

    def with_leads(self) -> "FeatureSchema":
        """Returns the schema of the model's own inputs, in which each lead is a feature."""
        if not self.leads:
            return self
        assert self.windows
        changes: dict[str, Any] = {"windows": self.windows.model_copy(update={"known": []})}
        for kind in ("numeric", "binary", "categorical"):
            changes[kind] = [
                feature.model_copy(update={"column": name})
                for feature in getattr(self, kind)
                for name in self.input_names_of(feature.column)
            ]
        return self.model_copy(update=changes)

    def add_leads(self, table: pa.Table) -> pa.Table:
        """Appends the leads to a table that holds whole series in order."""
        if not self.leads:
            return table
        rows_left = rows_to_end(self.view.positions(table))
        for lead in self.leads:
            later_rows = pa.array(np.arange(len(table)) + lead.rows, mask=rows_left < lead.rows)
            table = table.append_column(lead.name, table[lead.column].take(later_rows))
        return table

    @property
    def has_derived_labels(self) -> bool:
        """Says whether labels span columns, so that no column's statistics show them."""
        if self.veto or self.weight:
            return True
        return any(target.given or len(target.label_columns) > 1 for target in self.targets)

    @property
    def steps(self) -> int:
        """One example spans this many rows: the window's length, or 1 without windows."""
        return self.view.length

    @property
    def scoring_batch_size(self) -> int:
        """Scoring uses this batch size, at which memory does not grow with the model's width."""
        if self.samples:
            return _SCORING_BATCH_SAMPLES
        outputs = sum(target.width for target in self.targets)
        if self.view.every_step:
            outputs *= self.steps
        rows = min(_SCORING_BATCH_STEPS // self.steps, _SCORING_BATCH_OUTPUTS // outputs)
        rows = min(rows, _SCORING_BATCH_NUMBERS // max(len(self.numeric), 1))
        if self.events:
            rows = min(rows, _SCORING_BATCH_EVENTS // self.events.length)
        rows = min(rows, _SCORING_BATCH_ITEMS // max(self.ranked_items, 1))
        return min(max(rows, 1), _SCORING_BATCH_ROWS)

    @property
    def ranked_items(self) -> int:
        """Predicting for one example takes a score for each of this many items."""
        return sum(len(target.event_vocabulary() or []) for target in self.targets)

    @property
    def event_cells(self) -> int:
        return self.events.cells if self.events else 0

    def without_missing_rules(self) -> dict[str, Any]:
        """Returns the fields by which a checkpoint is matched to its data."""
        rules = {kind: {"__all__": _MISSING_RULES} for kind in ("numeric", "binary", "categorical")}
        # Events stop being optional once a version with them is promoted.
        optional = {"events": {"passes": {"is_optional"}}}
        return self.model_dump(mode="json", exclude=rules | optional)

    def copy_missing_rules(self, fitted: "FeatureSchema") -> None:
        """Takes over what counts as missing from a schema with the same features."""
        for feature, other in zip(self.features, fitted.features, strict=True):
            for field in _MISSING_RULES & type(feature).model_fields.keys():
                setattr(feature, field, getattr(other, field))

    def target_index(self, name: str) -> int:
        return [target.name for target in self.targets].index(name)

    def raw_arrays(self, table: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        """Returns the table's untransformed numbers as float64, and its categories as slots."""
        inputs, table = self.with_leads(), self.add_leads(table)
        numbers = _encode_columns(table, inputs.numbers, np.float64)
        categories = _encode_columns(table, inputs.categorical, np.int64)
        return numbers, categories

    def label_positions(self) -> list[list[int]]:
        """Returns the columns of each target in the matrix of all labels.

        Column i is the first number of target i, and is NaN if that label is missing. The second
        numbers of longer labels come after all first ones, and so on.
        """
        sizes = [sum(target.label_sizes.values()) for target in self.targets]
        owners = [
            index for rank in range(max(sizes)) for index, size in enumerate(sizes) if rank < size
        ]
        positions: list[list[int]] = [[] for _ in sizes]
        for position, owner in enumerate(owners):
            positions[owner].append(position)
        return positions

    @property
    def label_width(self) -> int:
        return sum(map(len, self.label_positions()))

    def label_of(self, labels: np.ndarray, index: int) -> np.ndarray:
        """Returns one target's `y_true` from the matrix of all labels."""
        positions = self.label_positions()[index]
        return labels[:, index] if len(positions) == 1 else labels[:, positions]

    def split_labels(self, labels: np.ndarray) -> list[tuple[Task, np.ndarray]]:
        """Pairs each target with its `y_true`."""
        return [(target, self.label_of(labels, index)) for index, target in enumerate(self.targets)]

    def join_labels(self, by_target: Sequence[np.ndarray]) -> np.ndarray:
        """Returns the matrix of all labels, in which each column is contiguous."""
        transposed = np.empty((self.label_width, len(by_target[0])))
        for positions, y_true in zip(self.label_positions(), by_target, strict=True):
            transposed[positions] = y_true.T
            if y_true.ndim > 1:  # a missing label has none of its numbers
                transposed[positions] = np.where(has_label(y_true), y_true.T, np.nan)
        return transposed.T

    def labels(self, table: pa.Table) -> np.ndarray:
        """Returns the matrix of all labels, after vetoes and unmet conditions."""
        by_target: list[np.ndarray] = []
        for target in self.targets:
            y_true = target.labels(table)
            if self.veto:
                y_true = target.vetoed(y_true, as_numbers(table[self.veto]) > 0)
            if target.given:
                y_true = target.vetoed(y_true, by_target[self.target_index(target.given)] == 0)
            by_target.append(y_true)
        return self.join_labels(by_target)

    def example_labels(self, table: pa.Table) -> np.ndarray:
        """Returns the labels that each row predicts, which for a forecast are of later rows."""
        return self.view.at_horizon(self.labels(table), table)

    def example_weights(self, table: pa.Table) -> np.ndarray:
        """Returns the weights of `example_labels`, as [rows, targets]."""
        weights = np.repeat(self.row_weights(table)[:, None], len(self.targets), axis=1)
        return self.view.at_horizon(weights, table)

    def row_weights(self, table: pa.Table) -> np.ndarray:
        """Returns each row's weight, scaled so that the training rows' weights average 1."""
        if not self.weight:
            return np.ones(len(table))
        weights = as_numbers(table[self.weight]).astype(np.float64)
        if not (np.isfinite(weights) & (weights >= 0)).all():
            raise InputError(
                f"The weight column {self.weight!r} has missing or negative values. Give every "
                "row a weight of 0 or more."
            )
        return weights / self.mean_weight


def _is_in(numbers: Any, values: list[float], library: Any) -> Any:
    """Compares with each value in turn, because ONNX has no set membership."""
    # A value such as -999.9 is another number once it has been in a float32 column.
    with np.errstate(over="ignore"):
        rounded = [float(np.float32(v)) for v in values if float(str(np.float32(v))) == v]
    first, *others = (
        numbers == library.asarray([value], dtype=library.float64)
        for value in dict.fromkeys([*values, *rounded])
    )
    for is_equal in others:
        first = first | is_equal
    return first


def _encode_columns(table: pa.Table, columns: Sequence[Feature], dtype: type) -> np.ndarray:
    """Returns a [rows, columns] matrix in which each column is contiguous."""
    transposed = np.empty((len(columns), len(table)), dtype)
    for index, fitted in enumerate(columns):
        transposed[index] = fitted.encode(table[fitted.column])
    return transposed.T
