"""Finds the features that move each row's prediction most, with nothing but the ONNX graph.

A feature's effect is the distance between the prediction and the mean of those that the row would
get with typical training values in that feature's place.
"""

import numpy as np
import pyarrow as pa

from ..errors import InputError
from ..features.schema import Feature
from ..io.stats import ColumnStats
from .bundle import Bundle

_TYPICAL_PERCENTILES = [12, 37, 62, 87]
_TYPICAL_LABELS = 4


def check_reason_count(bundle: Bundle, count: int) -> None:
    features = len(bundle.schema.features)
    if not 0 <= count <= features:
        raise InputError(
            f"Cannot give {count} reason(s), because the model has {features} feature(s). Ask for "
            f"at most {features}."
        )


def main_reasons(bundle: Bundle, table: pa.Table, count: int) -> list[np.ndarray]:
    """Returns each row's strongest feature, then its second, and so on, as indices of features.

    They explain the first target or, if that has several classes, the predicted class.
    """
    schema = bundle.schema
    inputs = bundle.graph_inputs(table)
    usual = bundle.score(table, inputs=inputs)[0]
    predicted = (np.arange(len(table)), usual.argmax(1))
    effects = np.zeros((len(table), len(schema.features)), np.float32)
    for index, feature in enumerate(schema.features):
        shift = np.zeros(len(table))
        for value, share in _typical_values(feature, bundle.stats.columns[feature.column]).items():
            replacement = np.full(len(table), value, inputs[feature.column].dtype)
            changed = inputs | dict.fromkeys(schema.input_names_of(feature.column), replacement)
            shift += share * (bundle.score(table, inputs=changed)[0] - usual)[predicted]
        effects[:, index] = np.abs(shift)
    return list(np.argsort(-effects, axis=1, kind="stable")[:, :count].T)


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
