"""Keeps the parent's preprocessing where it still suits the data, so that its weights still do."""

import numpy as np

from ....core.features.schema import FeatureSchema, FittedTarget, NumberFeature
from ....core.features.stats import ColumnStats, Stats
from ....core.features.transforms import apply_transform

_MOST_OUTSIDE = 0.25  # of the values, beyond the range that the parent's scaling was fitted on
_MOST_RESCALED = 4  # times


def inherit_schema(fresh: FeatureSchema, parent: FeatureSchema, stats: Stats) -> FeatureSchema:
    schema = fresh.model_copy(deep=True)
    numeric, binary = ({f.column: f for f in kind} for kind in (parent.numeric, parent.binary))
    for feature in schema.numeric:
        old = numeric.get(feature.column)
        if old and _still_suits(old, feature, stats.columns[feature.column]):
            _take_scaling(feature, old)
    for feature in schema.binary:
        old = binary.get(feature.column)
        if old and old.label_map == feature.label_map and old.chain[0].values[1]:
            _take_scaling(feature, old)
    for target in schema.targets:
        old = same_target(parent, target)
        if old and 1 / _MOST_RESCALED < old.std / target.std < _MOST_RESCALED:
            target.std = old.std
    return schema


def same_target(parent: FeatureSchema, target: FittedTarget) -> FittedTarget | None:
    for old in parent.targets:
        if (old.column, old.task, old.given) == (target.column, target.task, target.given):
            return old if target.task != "binary" or target.has_positive_of(old) else None
    return None


def _take_scaling(feature: NumberFeature, old: NumberFeature) -> None:
    feature.chain, feature.fill, feature.percentiles = old.chain, old.fill, old.percentiles
    feature.flag_missing |= old.flag_missing


def _still_suits(old: NumberFeature, new: NumberFeature, stats: ColumnStats) -> bool:
    if stats.min == stats.max or len(old.percentiles) == 1:  # constant, now or then
        return len(old.percentiles) == len(new.percentiles)
    if old.transforms != new.transforms:
        return False
    values, fitted = np.array(stats.quantiles), np.array(old.percentiles)
    for operation in old.chain:
        values = apply_transform(operation.kind, np.array(operation.values), values, np)
    outside = np.mean((values < fitted[0] - 1e-9) | (values > fitted[-1] + 1e-9))
    spreads = np.ptp(values[5:-5]), np.ptp(fitted[5:-5])
    return bool(outside <= _MOST_OUTSIDE and max(spreads) <= _MOST_RESCALED * min(spreads))
