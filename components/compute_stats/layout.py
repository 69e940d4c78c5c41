"""The features and targets, fitted to the statistics."""

from ...core.features.layout import CategoryFeature, Layout
from ...core.features.series import Windows
from ...core.features.stats import ColumnStats
from ...core.spec import Spec
from ...core.spec.columns import Kind
from ...core.tables.columns import Column
from .fitting import (
    fit_binary,
    fit_numeric,
    fit_target,
    two_meanings,
    with_moments,
)


def fit_layout(
    spec: Spec,
    kinds: dict[str, Kind],
    columns: dict[str, Column],
    stats: dict[str, ColumnStats],
    size: tuple[int, int],
    warnings: list[str],
) -> Layout:
    """`size` is users and rows. Binary columns' statistics gain moments on the way."""
    layout = Layout(numeric=[], binary=[], categorical=[], targets=[], windows=Windows.of(spec))
    layout.users, layout.rows = size
    layout.score, layout.veto, layout.weight = spec.score, spec.data.veto, spec.data.weight
    tuned = {*spec.features.transforms, *(spec.features.calendar or []), *spec.tasks}
    for name, kind in kinds.items():
        column, found = columns[name], stats[name]
        zero_or_one = column.type == "integer" and {found.min, found.max} <= {0, 1}
        if kind == "categorical":
            vocabulary = list(found.vocabulary)
            layout.categorical.append(
                CategoryFeature(column=name, source=column.type, vocabulary=vocabulary)
            )
        elif kind == "binary":
            meanings = two_meanings(name, found, None, "List it as categorical.")
            if column.type in ("integer", "number"):
                meanings = {label: float(label) for label in found.vocabulary}
            stats[name] = with_moments(found, meanings)
            layout.binary.append(fit_binary(column, stats[name], meanings))
        elif zero_or_one and not spec.features.listed() and name not in tuned:
            layout.binary.append(fit_binary(column, found, {}))
        else:
            layout.numeric.append(fit_numeric(column, found, spec.features))
    for target in spec.targets:
        name = target.column
        fitted = fit_target(target, columns[name], stats[name], warnings)
        layout.targets.append(fitted)
        if target.task == "binary":
            stats[name] = with_moments(stats[name], fitted.meanings)
    return layout
