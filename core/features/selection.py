"""Which columns become features, and of what kind."""

from ..errors import InputError
from ..spec import Spec
from ..spec.columns import Kind
from ..tables.reader import UNNAMED
from ..tables.type_inference import Column, ColumnType

_KINDS: dict[str, Kind] = {"boolean": "binary", "flag": "binary", "text": "categorical"}
_PAST_KINDS: dict[str, Kind] = {
    "regression": "numeric",
    "binary": "binary",
    "multiclass": "categorical",
}


def select_features(spec: Spec, columns: dict[str, Column]) -> tuple[dict[str, Kind], list[str]]:
    """The kind of each feature, and warnings. Fails if a column cannot play its part."""
    warnings: list[str] = []
    kinds: dict[str, Kind] = {}
    if listed := spec.features.listed():
        kinds = {name: kind for kind, names in listed.items() for name in names}
        kinds = {name: kind for name, kind in kinds.items() if name not in spec.features.exclude}
    else:
        taken = spec.reserved_columns()
        for name, column in columns.items():
            if name in taken:
                continue
            if reason := unfit_by_default(column):
                warnings.append(f"Column {name!r} is not a feature: {reason}.")
            else:
                check_plausible(column)
                kinds[name] = default_kind(column)
    for target in spec.targets if spec.forecasts else ():
        if target.column in kinds or not (listed or target.column in spec.features.exclude):
            kinds[target.column] = _PAST_KINDS[target.task]
    for name in (*spec.features.transforms, *(spec.features.calendar or [])):
        if kinds.get(name) != "numeric":
            raise InputError(
                f"Column {name!r} has a transform or calendar parts, but is not a numeric feature. "
                "List it in features.numeric, or remove the setting."
            )
    if spec.data.time and (spec.window or spec.spans()):
        check_time(columns[spec.data.time])
        _check_spans(spec, columns[spec.data.time])
    for name in spec.evaluate.slices:
        check_usable(columns[name], as_number=False)
    for name, kind in kinds.items():
        check_usable(columns[name], as_number=kind == "numeric")
    for target in spec.targets:
        check_usable(columns[target.column], as_number=target.task == "regression")
    for name in filter(None, (spec.data.weight, spec.data.veto)):
        check_usable(columns[name], as_number=True)
    labels = [name for name, kind in kinds.items() if kind == "categorical"]
    labels += [target.column for target in spec.targets if target.task == "multiclass"]
    for name in filter(None, [*labels, spec.data.sequence]):
        if columns[name].type == "number" and columns[name].has_trailing_zeros:
            warnings.append(
                f"Column {name!r} is read as numbers, so 1.10 and 1.1 are one label. To keep them "
                "apart, add it to data.text."
            )
    if not kinds and not spec.data.samples:
        raise InputError("No column is left to be a feature. Check the `features` section.")
    return kinds, warnings


def _check_spans(spec: Spec, time: Column) -> None:
    for key, span in spec.spans().items():
        if isinstance(span, str) and time.type != "timestamp":
            raise InputError(
                f"{key} is {span}, but {time.name!r} holds plain numbers. Give it as a number in "
                "the column's own units."
            )
        if not isinstance(span, str) and time.type == "timestamp":
            raise InputError(
                f"{key} is {span:g}, but {time.name!r} holds dates. Add a unit, as in {span:g}d."
            )


def default_kind(column: Column) -> Kind:
    return _KINDS.get(column.type, "numeric")


def unfit_by_default(column: Column) -> str | None:
    if column.type == "nested":
        return "it holds lists or records"
    if column.name == "rownames":
        return "it is R's saved row number"
    if column.name.startswith((UNNAMED, "Unnamed: ", "__index_level_")):
        return "it has no name, like a saved row number"
    return None


def mixes_dates_and_numbers(first: ColumnType, second: ColumnType) -> bool:
    return {first, second} in ({"timestamp", "integer"}, {"timestamp", "number"})


def check_plausible(column: Column) -> None:
    if column.problem:
        raise InputError(column.problem)


def check_time(column: Column) -> None:
    check_plausible(column)
    if column.type not in ("integer", "number", "timestamp"):
        raise InputError(
            f"{column.not_number or f'Column {column.name!r}'} is neither a number nor a date, so "
            "it cannot order rows. Write times as numbers or as in 2025-03-04 09:30."
        )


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
