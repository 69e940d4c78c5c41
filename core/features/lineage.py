"""Finds the columns that would leak a label because of what `derive` or `join` makes them from."""

from collections.abc import Collection, Iterable, Mapping

from ..errors import InputError, first_few
from ..io.column_names import find_name
from ..io.column_types.type_inference import Column
from ..spec import Spec

_DECLARATION = "If it is known at prediction time, list it in features.known_in_advance"


def _own_labels(spec: Spec) -> list[str]:
    """Returns the columns that hold a row's own label. A forecast reads only past ones."""
    if spec.cutoffs or spec.forecasts:
        return []
    return [*spec.target_columns, *filter(None, [spec.data.veto])]


def label_sources(spec: Spec, columns: Mapping[str, Column]) -> list[str]:
    """Returns the columns that labels are derived from, except those known beforehand."""
    known = [*spec.features.known_in_advance, spec.data.user, spec.data.time or ""]
    labels = [columns[name] for name in spec.target_columns if name in columns]
    return [name for label in labels for name in label.made_from if not find_name(name, known)]


def _among(names: Iterable[str], others: Collection[str]) -> list[str]:
    return [name for name in names if find_name(name, others)]


def why_it_may_leak(spec: Spec, column: Column, columns: Mapping[str, Column]) -> str | None:
    """Returns why a column of the example's own row is not a feature unless the spec lists it."""
    if column.derived_by:  # It comes from earlier rows.
        return None
    reason = why_it_tells_the_label(spec, column, columns)
    return reason or why_made_from_excluded(spec, column, spec.features.exclude)


def why_it_tells_the_label(spec: Spec, column: Column, columns: Mapping[str, Column]) -> str | None:
    labels = _own_labels(spec)
    if used := _among([*column.made_from, *column.joined_on], labels):
        return f"it is made from the target {used[0]!r}"
    sources = label_sources(spec, columns) if labels else []
    if find_name(column.name, sources):
        return f"a target is derived from it. {_DECLARATION}"
    used = _among(column.made_from, sources)
    if used and column.name not in spec.features.known_in_advance:
        return f"it is derived from {used[0]!r}, as a target is. {_DECLARATION}"
    return None


def why_made_from_excluded(spec: Spec, column: Column, excluded: Collection[str]) -> str | None:
    """A column may have been excluded because it is written after the fact. The user always is."""
    used = _among(column.made_from, [*excluded, spec.data.user])
    if used and column.name not in spec.features.known_in_advance:
        return f"it is derived from {used[0]!r}, which no feature may use. {_DECLARATION}"
    return None


def require_labels_stay_hidden(
    spec: Spec, columns: Mapping[str, Column], features: Collection[str]
) -> None:
    """Refuses listed features that are made from a label, or that a label is a function of."""
    labels = _own_labels(spec)
    for name in features:
        column = columns.get(name)
        made_from = (
            [*column.made_from, *column.joined_on] if column and not column.derived_by else []
        )
        if used := _among(made_from, labels):
            raise InputError(
                f"Column {name!r} is made from the target {used[0]!r}, so using it as a feature "
                "would leak the label. Remove it from the features."
            )
    for label in (columns[name] for name in labels if name in columns):
        inputs = [
            name for name in label.made_from if name not in columns or not columns[name].made_from
        ]
        if inputs and _among(inputs, features) == inputs:
            raise InputError(
                f"The target {label.name!r} is derived from the features {first_few(inputs)} "
                "alone, so they would leak it. Remove those that are not known at prediction time."
            )
