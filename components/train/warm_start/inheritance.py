"""A warm start keeps the parent's scaling where it still fits, so that its weights stay valid."""

import numpy as np

from ....core.features.schema import FeatureSchema, FittedTarget, NumberFeature
from ....core.features.stats import ColumnStats, Stats
from ....core.features.transforms import apply_transform

_MAX_SHARE_OUTSIDE = 0.25  # of the new values, beyond the range that the parent was fitted on
_MAX_SPREAD_RATIO = 4  # between the new and the old spread, in either direction


def inherit_schema(fitted: FeatureSchema, parent: FeatureSchema, stats: Stats) -> FeatureSchema:
    """Returns a copy of the newly fitted schema, with the parent's scaling wherever it fits."""
    schema = fitted.model_copy(deep=True)
    parent_numeric = {feature.column: feature for feature in parent.numeric}
    for feature in schema.numeric:
        old = parent_numeric.get(feature.column)
        if old and _scaling_still_fits(old, feature, stats.columns[feature.column]):
            _copy_scaling(old, feature)

    parent_binary = {feature.column: feature for feature in parent.binary}
    for feature in schema.binary:
        old = parent_binary.get(feature.column)
        if old and old.label_map == feature.label_map and not _was_constant(old):
            _copy_scaling(old, feature)

    for target in schema.targets:
        old = matching_target(parent, target)
        if old and 1 / _MAX_SPREAD_RATIO < old.std / target.std < _MAX_SPREAD_RATIO:
            target.std = old.std
    return schema


def matching_target(parent: FeatureSchema, target: FittedTarget) -> FittedTarget | None:
    """Returns the parent's target with the same column and the same meaning, if it has one."""
    old = next((old for old in parent.targets if old.name == target.name), None)
    if old is None or old.task != target.task or old.given != target.given:
        return None
    if target.task == "binary" and not target.has_same_positive(old):
        return None
    return old


def _was_constant(binary_feature: NumberFeature) -> bool:
    _centre, scale = binary_feature.chain[0].values
    return scale == 0


def _copy_scaling(old: NumberFeature, new: NumberFeature) -> None:
    new.chain = old.chain
    new.fill = old.fill
    new.percentiles = old.percentiles
    new.flag_missing |= old.flag_missing


def _scaling_still_fits(old: NumberFeature, new: NumberFeature, stats: ColumnStats) -> bool:
    """Says whether the old transforms give the new data about the range and spread of the old."""
    is_constant = stats.min == stats.max
    was_constant = len(old.percentiles) == 1
    if is_constant or was_constant:
        return len(old.percentiles) == len(new.percentiles)
    if old.transforms != new.transforms:
        return False
    old_values = np.array(old.percentiles)
    new_values = np.array(stats.quantiles)
    for operation in old.chain:
        new_values = apply_transform(operation.kind, np.array(operation.values), new_values, np)
    is_outside = (new_values < old_values[0] - 1e-9) | (new_values > old_values[-1] + 1e-9)
    spreads = [np.ptp(new_values[5:-5]), np.ptp(old_values[5:-5])]  # without the tails
    has_similar_spread = max(spreads) <= _MAX_SPREAD_RATIO * min(spreads)
    return bool(is_outside.mean() <= _MAX_SHARE_OUTSIDE and has_similar_spread)
