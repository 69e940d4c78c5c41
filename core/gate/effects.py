"""Finds which way a feature moves the prediction, from the shuffles of permutation importance.

A shuffle gives an example another's value of one feature and changes nothing else. So the change
of its prediction is that feature's own effect, whatever the feature is correlated with.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ..evaluation.results import MISSING_LABEL, RARE_LABEL, Effect
from ..features.schema import FeatureSchema
from ..nn.networks.interface import FIRST_SLOT, MISSING_SLOT, UNKNOWN_SLOT

#: A direction is named if four fifths of all movement follow it: 0.8 - 0.2.
_MIN_AGREEMENT = 0.6
_MIN_SHARE_OF_LABEL = 0.02  # of the examples; the mean of a rarer label is noise


class Values(NamedTuple):
    """Holds one feature's value in each example. With `labels`, they are indices into those."""

    values: np.ndarray
    labels: list[str] | None = None


class Shuffle(NamedTuple):
    """Sums up what a shuffle did, so that those of several folds' models can be added."""

    #: By quantity, as [2, 2]: between two values, and between a value and a gap. Each row has all
    #: movement, and the net movement towards the higher value or the gap.
    movement: dict[str, np.ndarray]
    #: By quantity and label: the change of the examples that were given that label.
    label_changes: dict[str, dict[str, float]]
    label_counts: Counter[str]

    @classmethod
    def of(cls, feature: Values, changes: dict[str, np.ndarray]) -> "Shuffle":
        """`changes` are those of each quantity, once each example has the previous one's value."""
        old, new = feature.values, np.roll(feature.values, 1)
        if feature.labels is None:
            rise, gap = np.nan_to_num(np.sign(new - old)), np.isnan(new) * 1.0 - np.isnan(old)
            movement = {
                name: np.array(
                    [[np.abs(step) @ np.abs(change), step @ change] for step in (rise, gap)]
                )
                for name, change in changes.items()
            }
            return cls(movement, {}, Counter())
        slots, positions, counts = np.unique(new, return_inverse=True, return_counts=True)
        labels = [feature.labels[slot] for slot in slots]
        label_changes = {
            name: dict(zip(labels, np.bincount(positions, change).tolist(), strict=True))
            for name, change in changes.items()
        }
        return cls({}, label_changes, Counter(dict(zip(labels, counts.tolist(), strict=True))))


def feature_values(
    schema: FeatureSchema, numbers: np.ndarray, categories: np.ndarray, is_real: np.ndarray
) -> dict[str, Values]:
    """Takes [examples, steps, features]. A window counts by its mean, or by its newest label."""
    inputs, values = schema.with_leads(), {}
    for index, feature in enumerate(inputs.numbers):
        steps = numbers[..., index]
        if feature.label_map:
            names = {feature.label_map.get(label.lower()): label for label in feature.labels[::-1]}
            labels = [names.get(0, "no"), names.get(1, "yes"), MISSING_LABEL]
            values[feature.column] = Values(np.nan_to_num(steps[:, -1], nan=2).astype(int), labels)
            continue
        is_known = is_real & ~np.isnan(steps)
        counts = np.where(is_known.any(1), is_known.sum(1), np.nan)
        values[feature.column] = Values(np.where(is_known, steps, 0).sum(1) / counts)
    for index, category in enumerate(inputs.categorical):
        labels = [""] * FIRST_SLOT + category.vocabulary
        labels[UNKNOWN_SLOT], labels[MISSING_SLOT] = RARE_LABEL, MISSING_LABEL
        values[category.column] = Values(categories[:, -1, index], labels)
    return values


def find_effect(shuffles: list[Shuffle]) -> Effect | None:
    """Describes the quantity that the feature moves most, or returns None if it moves none."""
    if shuffles[0].label_changes:
        return _effect_of_labels(shuffles)
    movement = {
        name: np.sum(
            [shuffle.movement[name] for shuffle in shuffles if name in shuffle.movement], 0
        )
        for name in shuffles[0].movement
    }
    quantity = max(movement, key=lambda name: np.abs(movement[name][:, 1]).max())
    (between_values, with_value), (at_gaps, with_gap) = movement[quantity]
    if not between_values + at_gaps > 0:
        return None
    if abs(with_gap) >= _MIN_AGREEMENT * (between_values + at_gaps):
        kind = "missing_raises" if with_gap > 0 else "missing_lowers"
        return Effect(quantity=quantity, kind=kind)
    if abs(with_value) > _MIN_AGREEMENT * between_values:
        return Effect(quantity=quantity, kind="raises" if with_value > 0 else "lowers")
    return Effect(quantity=quantity, kind="mixed")


def _effect_of_labels(shuffles: list[Shuffle]) -> Effect | None:
    counts = sum((shuffle.label_counts for shuffle in shuffles), Counter[str]())
    common = [label for label in counts if counts[label] >= _MIN_SHARE_OF_LABEL * counts.total()]
    if len(common) < 2:
        return None
    means = {}
    for name in shuffles[0].label_changes:
        sums = _add(shuffle.label_changes.get(name, {}) for shuffle in shuffles)
        means[name] = np.array([sums[label] / counts[label] for label in common])
    quantity = max(means, key=lambda name: np.ptp(means[name]))
    if not np.ptp(means[quantity]) > 0:
        return None
    highest, lowest = common[means[quantity].argmax()], common[means[quantity].argmin()]
    return Effect(quantity=quantity, kind="by_label", highest=highest, lowest=lowest)


def _add(mappings: Iterable[dict[str, float]]) -> dict[str, float]:
    sums: dict[str, float] = defaultdict(float)
    for mapping in mappings:
        for key, value in mapping.items():
            sums[key] += value
    return sums
