"""Starts a model from the live one's weights, matched by feature, category and target name."""

import torch
from torch import Tensor

from ....core.errors import InputError
from ....core.features.schema import FeatureSchema
from ....core.features.stats import Stats
from ....core.models.defaults import with_defaults
from ....core.models.predictor import Predictor
from ....core.registry.versions import Registry
from ....core.runs.step_context import StepContext
from ....core.spec.model import Model
from .axes import UNKNOWN, Axis, Parts, named_axes
from .inheritance import inherit_schema, same_target

_STRUCTURE = {"name", "hidden", "members", "bins", "options"}


class CannotWarmStart(Exception):
    """The text says why the parent's weights are of no use."""


def warm_start_from_live(
    step: StepContext, schema: FeatureSchema, stats: Stats, on_gpu: bool
) -> Predictor:
    assert step.snapshot.live_version
    version = Registry(step.store, step.spec.name).version(step.snapshot.live_version)
    written, model = step.spec.model, with_defaults(step.spec.model, schema, on_gpu)
    if model.is_custom and version.spec["model"]["name"] != model.name:
        raise CannotWarmStart(f"it is not a {model.name}")
    try:
        parent = Predictor.load(step.store, version.bundle)
    except (RuntimeError, InputError):
        raise CannotWarmStart("its class has changed or is gone") from None
    # Default sizes follow the data, and growth alone should not throw the weights away.
    if _structure(written) == _structure(Model.model_validate(version.spec["model"])):
        model = model.model_copy(update=_structure(parent.model))
    return warm_started(model, schema, stats, parent)


def _structure(model: Model) -> dict[str, object]:
    return model.model_dump(include=_STRUCTURE)


def warm_started(model: Model, schema: FeatureSchema, stats: Stats, parent: Predictor) -> Predictor:
    for key, value in _structure(parent.model).items():
        if (wanted := getattr(model, key)) != value:
            raise CannotWarmStart(f"its model.{key} is {value}, and this one's is {wanted}")
    if (schema.windows is None) != (parent.schema.windows is None):
        raise CannotWarmStart("only one of the two reads windows")
    if not any(same_target(parent.schema, target) for target in schema.targets):
        raise CannotWarmStart("it predicts other targets")
    child = Predictor(model, inherit_schema(schema, parent.schema, stats))
    ours, theirs = Parts.of(child.schema), Parts.of(parent.schema)
    if model.is_custom and _as_sets(ours) != _as_sets(theirs):
        raise CannotWarmStart(
            "your own class can be warm-started only with the same features and targets"
        )
    if model.is_custom:  # its inputs cannot be matched by name, so they keep their places
        child.schema.categorical = parent.schema.categorical
    # A target that has changed its meaning starts from nothing.
    shared = {t.column for t in child.schema.targets if same_target(parent.schema, t)}
    kept = [name if name[0] in shared else None for name in theirs.outputs]  # pyright: ignore
    theirs = theirs._replace(outputs=kept)

    axes = named_axes(child.network, ours, child.shape.length or 1)
    old_axes = named_axes(parent.network, theirs, parent.shape.length or 1)
    # Built-in networks derive their buffers from the layout.
    take = (lambda n: n.state_dict()) if model.is_custom else (lambda n: dict(n.named_parameters()))
    new, old = take(child.network), take(parent.network)
    shapes = [{k: v.shape for k, v in of.items() if k not in axes} for of in (new, old)]
    if shapes[0] != shapes[1]:
        raise CannotWarmStart("its layers have other shapes")
    state = child.state_dict()  # shares memory with the child
    for name in new:
        _copy(state[f"network.{name}"], axes.get(name, {}), old.get(name), old_axes.get(name, {}))
    _copy(state["prior"], {0: Axis(ours.outputs)}, _prior_of(parent, child), {0: Axis(kept)})
    child.load_state_dict(state)
    return child


def _as_sets(parts: Parts) -> object:
    return (
        parts.numbers,
        [(c, set(labels)) for c, labels in parts.categories.items()],
        parts.outputs,
    )


def _prior_of(parent: Predictor, child: Predictor) -> Tensor:
    """The parent's offsets, in the child's units."""
    prior, outputs = parent.prior.clone(), Parts.of(parent.schema).outputs
    for target in child.schema.targets:
        old = same_target(parent.schema, target)
        if old and target.task == "regression" and old.std == target.std:
            prior[outputs.index((old.column, None))] += (
                old.constant[0] - target.constant[0]
            ) / old.std
    return prior


@torch.no_grad()
def _copy(
    new: Tensor, axes: dict[int, Axis], old: Tensor | None, old_axes: dict[int, Axis]
) -> None:
    targets, sources = [], []
    for dim, size in enumerate(new.shape):
        places = torch.arange(size)
        if axis := axes.get(dim):
            places = _places(axis, old_axes[dim]) if old is not None else torch.full([size], -1)
            if axis.silent:
                new.index_fill_(dim, (places < 0).nonzero()[:, 0], 0)
        targets.append((places >= 0).nonzero()[:, 0])
        sources.append(places[places >= 0])
    if old is not None:
        new[_crossed(targets)] = old[_crossed(sources)]


def _places(axis: Axis, old: Axis) -> Tensor:
    """Where the parent has each entry, or -1. A new category starts as the unknown that it was."""
    known = {name: place for place, name in enumerate(old.names)}

    def place(name: object) -> int:
        as_unknown = (name[0], UNKNOWN) if axis.has_slots and isinstance(name, tuple) else name
        return known.get(name, known.get(as_unknown, -1))

    return torch.tensor([place(name) for name in axis.names], dtype=torch.int64)


def _crossed(indices: list[Tensor]) -> tuple[Tensor, ...]:
    return tuple(
        index.view(-1, *[1] * (len(indices) - 1 - dim)) for dim, index in enumerate(indices)
    )
