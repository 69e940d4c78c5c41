"""A warm start copies the live model's weights, matching features, categories and targets by name.

New features get zero weights, and new categories copy the unknown category's embedding, so the
child begins with the same predictions as its parent.
"""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ..errors import InputError
from ..features.calendar import CALENDAR_PARTS
from ..features.schema import FeatureSchema, NumberFeature
from ..features.transforms import apply_transform
from ..io.stats import ColumnStats, Stats
from ..nn.item_ranker import ItemRanker
from ..nn.linear_path import LinearPath
from ..nn.networks.axes import AxesByParameter, Axis, Names, NetworkNames, name_pairs
from ..nn.networks.interface import UNKNOWN_SLOT
from ..nn.predictor import Predictor
from ..spec.model import Model
from ..tasks import Task
from .member import Member

_NOT_IN_PARENT = -1
_MAX_SHARE_OUTSIDE = 0.25  # of the new values, beyond the range that the parent was fitted on
_MAX_SPREAD_RATIO = 4  # between the new and the old spread, in either direction


class CannotWarmStart(Exception):
    """The parent's weights cannot be used. The message is a clause that says why."""


def warm_start_from_parent(member: Member, model: Model) -> Predictor:
    """Returns `model` with the weights of the member's parent, or raises CannotWarmStart."""
    assert member.parent
    if model.is_custom and member.parent.settings.name != model.name:
        raise CannotWarmStart(f"it was not built with the class {model.name}")
    try:
        parent = member.parent.load()
    except (RuntimeError, InputError):
        raise CannotWarmStart("its class has changed or can no longer be imported") from None
    # Default sizes follow the amount of data. While the spec's own sizes are unchanged, the
    # parent's are kept, so that more data alone does not throw its weights away.
    if member.spec.model.structure() == member.parent.settings.structure():
        model = model.model_copy(update=parent.model.structure())
    return warm_start_from(parent, model, member.schema, member.stats)


def warm_start_from(
    parent: Predictor, model: Model, schema: FeatureSchema, stats: Stats
) -> Predictor:
    """Returns a model for `schema` with the parent's weights, or raises CannotWarmStart."""
    _check_compatible(parent, model, schema)
    child = Predictor(model, inherit_schema(schema, parent.schema, stats))
    child_names = network_names(child.schema)
    parent_names = network_names(parent.schema)
    if model.is_custom:
        event_names = (_event_names(one.schema, []) for one in (child, parent))
        if not (_have_same_names(child_names, parent_names) and _have_same_names(*event_names)):
            raise CannotWarmStart(
                "your own class can be warm-started only with the same features and targets"
            )
        # Its weights cannot be matched by name, so each category must keep its slot.
        child.schema.categorical = parent.schema.categorical
        if child.schema.events and parent.schema.events:
            # A ranker's slots are those of its catalogue, and so cannot be the parent's.
            if child.rankers and _slot_labels(child.schema) != _slot_labels(parent.schema):
                raise CannotWarmStart(
                    "your own class can be warm-started only while the items' order of popularity "
                    "stays the same"
                )
            child.schema.events.categorical = parent.schema.events.categorical
    parent_names = parent_names._replace(outputs=_reusable_outputs(parent, child))

    child_axes = parameter_axes(child, child_names)
    parent_axes = parameter_axes(parent, parent_names)
    child_tensors = _learned_tensors(child)
    parent_tensors = _learned_tensors(parent)
    if _fixed_shapes(child_tensors, child_axes) != _fixed_shapes(parent_tensors, child_axes):
        raise CannotWarmStart("its layers have different shapes")

    state = child.state_dict()  # shares memory with the child
    for name in child_tensors:
        _copy_by_name(
            child=state[f"network.{name}"],
            child_axes=child_axes.get(name, {}),
            parent=parent_tensors.get(name),
            parent_axes=parent_axes.get(name, {}),
        )
    if child.linear_path and parent.linear_path:
        _copy_linear_path(child.linear_path, child_names, parent.linear_path, parent_names)
    _copy_by_name(
        child=state["prior"],
        child_axes={0: Axis(child_names.outputs)},
        parent=_converted_prior(parent, child),
        parent_axes={0: Axis(parent_names.outputs)},
    )
    _copy_event_encoder(child, child_names.outputs, parent, parent_names.outputs)
    child.load_state_dict(state)
    _copy_rankers(parent, child)
    return child


def _copy_linear_path(
    child: LinearPath, child_names: NetworkNames, parent: LinearPath, parent_names: NetworkNames
) -> None:
    child_outputs, parent_outputs = Axis(child_names.outputs), Axis(parent_names.outputs)
    _copy_by_name(child.bias, {0: child_outputs}, parent.bias, {0: parent_outputs})
    child_axes = {0: Axis(child_names.numbers[: len(child.weight)]), 1: child_outputs}
    parent_axes = {0: Axis(parent_names.numbers[: len(parent.weight)]), 1: parent_outputs}
    rescaled = parent.weight * (parent.weight_scale / child.weight_scale)
    _copy_by_name(child.weight, child_axes, rescaled, parent_axes)
    _copy_by_name(child.past_weight, child_axes, parent.past_weight, parent_axes)


def _copy_rankers(parent: Predictor, child: Predictor) -> None:
    """Matches items by name. A new item starts with only its popularity."""
    for key, ranker in child.rankers.items():
        old = matching_target(parent.schema, child.schema.targets[int(key)])
        if old is None:
            continue
        old_ranker = parent.rankers[str(parent.schema.target_index(old.name))]
        assert isinstance(ranker, ItemRanker) and isinstance(old_ranker, ItemRanker)
        if ranker.width != old_ranker.width:
            raise CannotWarmStart(f"its catalogue of {old.name!r} was of quite another size")
        _copy_parameters(ranker, ranker.warm_start_axes(), old_ranker, old_ranker.warm_start_axes())


def _copy_event_encoder(
    child: Predictor, child_outputs: Names, parent: Predictor, parent_outputs: Names
) -> None:
    """An encoder that the parent lacks stays as it was built, and has no effect at first."""
    if child.causal_encoder and parent.causal_encoder:
        child.causal_encoder.share.copy_(parent.causal_encoder.share)
        child.causal_encoder.time_units.copy_(parent.causal_encoder.time_units)
    elif child.causal_encoder:
        child.causal_encoder.share.zero_()
    new = child.causal_encoder or child.event_encoder
    old = parent.causal_encoder or parent.event_encoder
    if not new or not old:
        return
    if type(new) is not type(old):
        raise CannotWarmStart("it reads the events with another encoder")
    child_axes = new.warm_start_axes(_event_names(child.schema, child_outputs))
    parent_axes = old.warm_start_axes(_event_names(parent.schema, parent_outputs))
    _copy_parameters(new, child_axes, old, parent_axes)


def _copy_parameters(
    child: nn.Module, child_axes: AxesByParameter, parent: nn.Module, parent_axes: AxesByParameter
) -> None:
    parent_tensors = dict(parent.named_parameters())
    for name, tensor in child.named_parameters():
        _copy_by_name(
            tensor, child_axes.get(name, {}), parent_tensors.get(name), parent_axes.get(name, {})
        )


def _event_names(schema: FeatureSchema, outputs: Names) -> NetworkNames:
    """Names the inputs in `Inputs.events`, which are none for a model without events."""
    events = schema.events
    if not events:
        return NetworkNames([], {}, outputs)
    numbers: Names = [("numeric", field.column) for field in events.numeric]
    numbers += [("missing", field.column) for field in events.numeric if field.flag_missing]
    categories: dict[Hashable, list[str]] = {
        field.column: field.vocabulary for field in events.categorical
    }
    return NetworkNames(numbers, categories, outputs)


def _slot_labels(schema: FeatureSchema) -> list[list[str]]:
    return list(_event_names(schema, []).categories.values())


def _check_compatible(parent: Predictor, model: Model, schema: FeatureSchema) -> None:
    for key, parent_value in parent.model.structure().items():
        value = getattr(model, key)
        if value != parent_value:
            raise CannotWarmStart(
                f"its model.{key} is {parent_value}, but the new model's is {value}"
            )
    if schema.view.is_sequence != parent.schema.view.is_sequence:
        raise CannotWarmStart("one of the two models reads windows and the other does not")
    if parent.schema.events and not schema.events:
        raise CannotWarmStart("it reads events, and the new model does not")
    if not any(matching_target(parent.schema, target) for target in schema.targets):
        raise CannotWarmStart("it predicts none of the new model's targets")


def _have_same_names(child: NetworkNames, parent: NetworkNames) -> bool:
    """Says whether all inputs and outputs are the same. Only vocabularies may differ in order."""
    if child.numbers != parent.numbers or child.outputs != parent.outputs:
        return False
    if list(child.categories) != list(parent.categories):
        return False
    return all(
        set(vocabulary) == set(parent.categories[feature])
        for feature, vocabulary in child.categories.items()
    )


def _reusable_outputs(parent: Predictor, child: Predictor) -> Names:
    """Names the parent's outputs, with None for any target that is gone or has a new meaning."""
    shared_targets = {
        target.name for target in child.schema.targets if matching_target(parent.schema, target)
    }
    return [name if name.target in shared_targets else None for name in output_names(parent.schema)]


def _learned_tensors(predictor: Predictor) -> dict[str, Tensor]:
    if predictor.model.is_custom:
        return predictor.network.state_dict()
    # A built-in network computes its buffers from the schema, so they are not copied.
    return dict(predictor.network.named_parameters())


def _fixed_shapes(tensors: dict[str, Tensor], axes: AxesByParameter) -> dict[str, torch.Size]:
    """Returns the shapes of the tensors that have no named axis, and so are copied whole."""
    return {name: tensor.shape for name, tensor in tensors.items() if name not in axes}


def _converted_prior(parent: Predictor, child: Predictor) -> Tensor:
    """Returns the parent's prior, shifted to make up for each target's new centre."""
    prior = parent.prior.clone()
    outputs = output_names(parent.schema)
    for target in child.schema.targets:
        old = matching_target(parent.schema, target)
        if old and old.centre != target.centre and old.std == target.std:
            mean_shift = (old.centre - target.centre) / old.std
            prior[outputs.index(OutputName(old.name, old.head_names[0]))] += mean_shift
    return prior


@torch.no_grad()
def _copy_by_name(
    child: Tensor, child_axes: dict[int, Axis], parent: Tensor | None, parent_axes: dict[int, Axis]
) -> None:
    """Copies into `child` the entries that `parent` has too, and zeroes new ones where required.

    Named axes are matched by name, and the others by position.
    """
    child_indices = []
    parent_indices = []
    for dim, size in enumerate(child.shape):
        axis = child_axes.get(dim)
        if axis is None:
            positions = torch.arange(size)
        elif parent is None:
            positions = torch.full([size], _NOT_IN_PARENT)
        else:
            positions = _positions_in_parent(axis, parent_axes[dim])
        is_new = positions == _NOT_IN_PARENT
        if axis is not None and axis.zero_new:
            child.index_fill_(dim, is_new.nonzero()[:, 0], 0)
        child_indices.append((~is_new).nonzero()[:, 0])
        parent_indices.append(positions[~is_new])
    if parent is not None:
        child[_open_mesh(child_indices)] = parent[_open_mesh(parent_indices)]


def _positions_in_parent(axis: Axis, parent_axis: Axis) -> Tensor:
    """Finds each entry on the parent's axis. A new category gets its feature's unknown slot."""
    position_by_name = {name: position for position, name in enumerate(parent_axis.names)}
    positions = []
    for name in axis.names:
        if name not in position_by_name and axis.has_slots and isinstance(name, tuple):
            feature, _label = name
            name = (feature, UNKNOWN_SLOT)
        positions.append(position_by_name.get(name, _NOT_IN_PARENT))
    return torch.tensor(positions, dtype=torch.int64)


def _open_mesh(indices: list[Tensor]) -> tuple[Tensor, ...]:
    """Shapes one index for each dimension so that they select a whole block, as `np.ix_` does."""
    mesh = []
    for dim, index in enumerate(indices):
        shape = [1] * len(indices)
        shape[dim] = len(index)
        mesh.append(index.view(shape))
    return tuple(mesh)


class OutputName(NamedTuple):
    """Identifies one output of a network."""

    target: str
    label: str | None = None  # the class of a multiclass target, or the side of an interval


def output_names(schema: FeatureSchema) -> list[OutputName]:
    names = []
    for target in schema.targets:
        names += [OutputName(target.name, label) for label in target.head_names]
    for target in schema.interval_targets:
        names += [OutputName(target.name, "low"), OutputName(target.name, "high")]
    return names


def network_names(schema: FeatureSchema) -> NetworkNames:
    """Names the network's inputs and outputs. The numbers are in the order of `Preprocess`."""
    schema = schema.with_leads()
    numbers: Names = [("numeric", feature.column) for feature in schema.numeric]
    numbers += [("binary", feature.column) for feature in schema.binary]
    numbers += [("missing", feature.column) for feature in schema.numbers if feature.flag_missing]
    date_columns = [feature.column for feature in schema.numbers if feature.calendar]
    numbers += name_pairs(range(CALENDAR_PARTS), date_columns)
    categories: dict[Hashable, list[str]] = {
        feature.column: feature.vocabulary for feature in schema.categorical
    }
    return NetworkNames(numbers, categories, list(output_names(schema)))


def parameter_axes(predictor: Predictor, names: NetworkNames) -> AxesByParameter:
    """Returns the named axes of the network's parameters. A user's own class has none."""
    architecture = predictor.model.architecture()
    if not architecture.flattens_windows(predictor.shape):
        return architecture.warm_start_axes(predictor.network, names)
    row_names = names.flattened(predictor.schema.steps)
    row_axes = architecture.warm_start_axes(predictor.network.network, row_names)
    return {f"network.{parameter}": axes for parameter, axes in row_axes.items()}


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


def matching_target(parent: FeatureSchema, target: Task) -> Task | None:
    """Returns the parent's target with the same column and the same meaning, if it has one."""
    old = next((old for old in parent.targets if old.name == target.name), None)
    return old if old and target.can_start_from(old) else None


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
