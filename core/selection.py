"""Which columns become features, and of what kind."""

from .errors import InputError
from .spec import Spec
from .spec.schema import Kind
from .tables.columns import Column
from .tables.reader import UNNAMED

_KINDS: dict[str, Kind] = {"boolean": "binary", "flag": "binary", "text": "categorical"}


def select_features(spec: Spec, columns: dict[str, Column]) -> tuple[dict[str, Kind], list[str]]:
    """The kind of each feature, and warnings. Fails if a column cannot play its part."""
    warnings: list[str] = []
    kinds: dict[str, Kind] = {}
    if listed := spec.features.listed():
        kinds = {name: kind for kind, names in listed.items() for name in names}
        kinds = {name: kind for name, kind in kinds.items() if name not in spec.features.exclude}
    else:
        taken = {name for name, key in spec.named_columns().items() if key != "data.text"}
        for name, column in columns.items():
            if name in taken:
                continue
            if reason := unfit_by_default(column):
                warnings.append(f"Column {name!r} is not a feature: {reason}.")
            else:
                check_plausible(column)
                kinds[name] = default_kind(column)
    for name, kind in kinds.items():
        check_usable(columns[name], as_number=kind == "numeric")
    for target in spec.targets:
        check_usable(columns[target.column], as_number=target.task == "regression")
    if not kinds:
        raise InputError("No column is left to be a feature. Check the `features` section.")
    return kinds, warnings


def default_kind(column: Column) -> Kind:
    return _KINDS.get(column.type, "numeric")


def unfit_by_default(column: Column) -> str | None:
    if column.type == "nested":
        return "it holds lists or records"
    if column.name.startswith((UNNAMED, "Unnamed: ", "__index_level_")):
        return "it has no name, like a saved row number"
    return None


def check_plausible(column: Column) -> None:
    if column.problem:
        raise InputError(column.problem)


def check_usable(column: Column, as_number: bool) -> None:
    if column.type == "nested":
        raise InputError(f"Column {column.name!r} holds lists or records. Flatten or exclude it.")
    if as_number and column.type == "text":
        check_plausible(column)
        if column.not_number:
            raise InputError(
                f"{column.not_number} is not a number, and the column is used as one. Mend the "
                "cell, or add it to data.missing if it means no value."
            )
