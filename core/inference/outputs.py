"""Turns a model's outputs into the columns that `predict` and `score` write."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError
from ..examples.views import EVENTS, EVENTS_TITLE
from ..examples.windows import forecast_times
from ..features.schema import Feature, FeatureSchema
from ..io.stats import ColumnStats
from ..io.users.user_column import restore_written_ids
from .bundle import Bundle
from .onnx_backend import GraphInputs, OnnxBackend
from .predict import Outputs, Piece

_TYPICAL_PERCENTILES = [12, 37, 62, 87]
_TYPICAL_LABELS = 4

Columns = dict[str, pa.Array]


def prediction_table(
    bundle: Bundle,
    piece: Piece,
    outputs: Outputs,
    key_columns: list[str],
    reasons: int = 0,
    embedding: bool = False,
) -> pa.Table:
    """Returns the piece's key columns, with ids as the input wrote them, and its predictions."""
    rows = restore_written_ids(piece.rows, bundle.parse_options.user)
    return pa.table(
        {name: rows[name] for name in key_columns}
        | output_columns(bundle.schema, outputs)
        | _horizon_columns(bundle.schema, piece)
        | _reason_columns(bundle, piece, outputs, reasons)
        | (_embedding_column(bundle, piece) if embedding else {})
    )


def _embedding_column(bundle: Bundle, piece: Piece) -> Columns:
    from ..nn.embeddings import embed_table  # it imports torch

    vectors = embed_table(bundle.torch_model, piece.table)[piece.own_rows]
    return {"embedding": pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])}


def output_columns(schema: FeatureSchema, outputs: Outputs) -> Columns:
    """Returns each target's prediction, then the targets' other columns and the weighted score."""
    by_target = [
        target.output_columns(schema.outputs_of(target, outputs)) for target in schema.targets
    ]
    columns = dict(next(iter(own.items())) for own in by_target)
    for own in by_target:
        columns |= own
    if schema.score:
        columns["score"] = pa.array(outputs["score"][:, 0])
    return columns


def placeholder_columns(schema: FeatureSchema) -> Columns:
    """Returns one row of made-up `output_columns`, which shows their names and types."""
    widths = {
        target.output_name(kind): target.output_widths[kind] for target, kind in schema.outputs
    }
    return output_columns(
        schema, {name: np.zeros((1, widths.get(name, 1))) for name in schema.output_names}
    )


def _horizon_columns(schema: FeatureSchema, piece: Piece) -> Columns:
    """Returns the time that each listed horizon's forecast is for."""
    windows = schema.windows
    if not (windows and windows.horizons and windows.time):
        return {}
    time_type = piece.table[windows.time].type
    by_horizon = zip(windows.horizons, forecast_times(windows, piece.table), strict=True)
    return {
        f"{windows.time}_{horizon}": _time_column(times[piece.own_rows], time_type)
        for horizon, times in by_horizon
    }


def _time_column(times: np.ndarray, time_type: pa.DataType) -> pa.Array:
    if pa.types.is_timestamp(time_type):
        microseconds = pa.array(np.round(times * 1e6), from_pandas=True).cast(pa.int64())
        return microseconds.cast(pa.timestamp("us", time_type.tz))
    numbers = pa.array(times, from_pandas=True)
    is_whole = pa.types.is_integer(time_type)
    return pc.round(numbers).cast(pa.int64(), safe=False) if is_whole else numbers


def check_reason_count(bundle: Bundle, count: int) -> None:
    features, explained = len(bundle.schema.features), bundle.schema.targets[0]
    if count and explained.event_vocabulary():
        raise InputError(
            f"Cannot give reasons for {explained.name!r}, because a reason is what moves one "
            "number, and its prediction is a list. Leave them out, or list another target first."
        )
    if not 0 <= count <= features:
        raise InputError(
            f"Cannot give {count} reason(s), because the model has {features} feature(s). Ask for "
            f"at most {features}."
        )


def _reason_columns(bundle: Bundle, piece: Piece, outputs: Outputs, count: int) -> Columns:
    """Returns the feature that moves each row's prediction most, then the second, and so on.

    A feature's effect is the distance between the prediction and the mean of those that the row
    would get with typical training values in that feature's place. The reasons explain the first
    target or, if that has several classes, the predicted class. The events count as one feature,
    whose effect is the distance to the prediction without any.
    """
    if not count:
        return {}
    schema, backend, table = bundle.schema, OnnxBackend(bundle), piece.table
    inputs = backend.graph_inputs(table)
    explained = schema.targets[0].output_name()
    usual = outputs[explained]
    predicted = (np.arange(piece.size), usual.argmax(1))
    names = [feature.column for feature in schema.features]
    if schema.events:
        names.append(EVENTS_TITLE)
    effects = np.zeros((piece.size, len(names)), np.float32)
    for index, feature in enumerate(schema.features):
        shift = np.zeros(piece.size)
        for value, share in _typical_values(feature, bundle.stats.columns[feature.column]).items():
            y_pred = _predict_with_value(backend, piece, inputs, feature.column, value, usual)
            shift += share * (y_pred - usual)[predicted]
        effects[:, index] = np.abs(shift)
    if schema.events:
        no_events = pc.list_slice(table[EVENTS], 0, 0)
        table = table.drop_columns(EVENTS).append_column(EVENTS, no_events)
        y_pred = backend.run(table, inputs)[explained][piece.own_rows]
        effects[:, -1] = np.abs(y_pred - usual)[predicted]
    titles = pa.array(names, pa.string())
    strongest = np.argsort(-effects, axis=1, kind="stable")[:, :count]
    return {f"reason_{rank}": titles.take(indices) for rank, indices in enumerate(strongest.T, 1)}


def _predict_with_value(
    backend: OnnxBackend,
    piece: Piece,
    inputs: GraphInputs,
    column: str,
    value: str | float,
    usual: np.ndarray,
) -> np.ndarray:
    """Returns what the `usual` predictions of the first target become with `value` in `column`."""
    schema, table = backend.schema, piece.table
    explained = schema.targets[0].output_name()
    replacement = np.full(len(table), value, inputs[column].dtype)
    changed = inputs | dict.fromkeys(schema.input_names_of(column), replacement)
    if schema.view.is_sequence:
        return backend.run(table, changed)[explained][piece.own_rows]
    y_pred = usual.copy()
    rows = np.flatnonzero(inputs[column] != replacement)  # The others have that value already.
    if len(rows):
        changed = {name: cells[rows] for name, cells in changed.items()}
        y_pred[rows] = backend.run(table.take(rows), changed)[explained]
    return y_pred


def _typical_values(feature: Feature, stats: ColumnStats) -> dict[str | float, float]:
    """Returns a few values of the training rows, each with its weight. The weights sum to 1."""
    weights: dict[str | float, float] = {}
    if feature.label_encoder():
        weights = dict(list(stats.vocabulary.items())[:_TYPICAL_LABELS])
    elif stats.vocabulary and stats.min != stats.max:  # two numbers, or true and false
        assert stats.min is not None and stats.max is not None and stats.mean is not None
        weights = {stats.min: stats.max - stats.mean, stats.max: stats.mean - stats.min}
    elif stats.quantiles:
        values, counts = np.unique(
            np.array(stats.quantiles)[_TYPICAL_PERCENTILES], return_counts=True
        )
        weights = dict(zip(values.tolist(), counts.tolist(), strict=True))
    total = sum(weights.values())
    return {value: weight / total for value, weight in weights.items()}
