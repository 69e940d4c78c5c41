"""Chooses the feature columns, and checks that every column suits its role."""

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from ..errors import InputError, Problems
from ..io.column_types.number_dates import NUMBER_DATE_FORMATS
from ..io.column_types.type_inference import SECONDS, Column, ColumnType
from ..io.formats.reader import UNNAMED_PREFIX
from ..spec import Spec
from ..spec.columns import Kind
from .lineage import require_labels_stay_hidden, why_it_may_leak

#: This is what an inferred feature was in an earlier run. A date is a numeric feature.
EarlierKind = Literal["numeric", "date", "binary", "categorical"]

_KIND_BY_COLUMN_TYPE: dict[str, Kind] = {
    "boolean": "binary",
    "flag": "binary",
    "text": "categorical",
}


class FeatureSelection(NamedTuple):
    """A selection holds the kind of each feature column, and warnings for the user."""

    kinds: dict[str, Kind]
    warnings: list[str]


def select_features(
    spec: Spec, columns: dict[str, Column], earlier_kinds: Mapping[str, EarlierKind] | None = None
) -> FeatureSelection:
    """Chooses the features, and fails if any column that the spec uses does not suit its role."""
    problems = Problems()
    if spec.features.listed():
        kinds = _listed_features(spec)
        warnings = []
        with problems.collect():
            require_labels_stay_hidden(spec, columns, kinds)
        if spec.derives_examples:
            kinds = _with_derived_features(spec, kinds, columns, problems)
    else:
        kinds, warnings = _infer_features(spec, columns, earlier_kinds or {}, problems)
    if spec.forecasts:
        kinds |= _past_target_features(spec, kinds)
    _check_columns(spec, columns, kinds, problems)
    problems.raise_if_any()
    _check_feature_settings(spec, kinds)
    if not kinds and not spec.data.samples:
        raise InputError(
            "There are no columns left to use as features. Check the spec's `features` section."
        )
    return FeatureSelection(kinds, warnings)


def _listed_features(spec: Spec) -> dict[str, Kind]:
    kinds: dict[str, Kind] = {}
    for kind, names in (spec.features.listed() or {}).items():
        for name in names:
            if name not in spec.features.exclude:
                kinds[name] = kind
    return kinds


def _with_derived_features(
    spec: Spec, listed: dict[str, Kind], columns: dict[str, Column], problems: Problems
) -> dict[str, Kind]:
    """Adds all history features, unless the lists name one of them, and likewise all attributes."""
    kinds: dict[str, Kind] = {name: kind for name, kind in listed.items() if name in columns}
    for section in ("attributes", "history"):
        derived = {name: column for name, column in columns.items() if column.derived_by == section}
        if not kinds.keys() & derived.keys():
            kinds |= _infer_features(spec, derived, {}, problems).kinds
    return kinds


def _infer_features(
    spec: Spec,
    columns: dict[str, Column],
    earlier_kinds: Mapping[str, EarlierKind],
    problems: Problems,
) -> FeatureSelection:
    """Makes a feature of every suitable column that has no other role in the spec."""
    kinds: dict[str, Kind] = {}
    warnings = []
    reserved = spec.reserved_columns()
    for name, column in columns.items():
        if name in reserved:
            continue
        reason = reason_to_exclude(column) or why_it_may_leak(spec, column, columns)
        if not reason and spec.hides_own_columns and not column.derived_by:
            reason = (
                "it may describe the row's own item. If it is known before the item is, list it "
                "in `features`"
            )
        if reason:
            warnings.append(f"Column {name!r} is not a feature, because {reason}.")
            continue
        with problems.collect():
            kinds[name] = _infer_kind(column, earlier_kinds.get(name))
    return FeatureSelection(kinds, warnings)


def _infer_kind(column: Column, earlier_kind: EarlierKind | None) -> Kind:
    """Returns the kind that suits the column's type, unless it can keep its earlier kind.

    Whether a column is binary also depends on its statistics, so compute-stats decides that.
    """
    if earlier_kind == "categorical" and column.type not in ("flag", "boolean"):
        return "categorical"
    check_no_parse_problem(column)
    if column.type != "text" or column.lettered_codes or earlier_kind not in ("numeric", "date"):
        return default_kind(column)
    advice = (
        "Fix the cells, add their values to data.missing if they mean a missing value, or add the "
        "column to data.text if it holds labels."
    )
    if earlier_kind == "date":
        raise InputError(
            f"Column {column.name!r} held dates in earlier runs, but many of its cells are not "
            f"dates. {advice}"
        )
    if column.not_number:
        raise InputError(
            f"{column.not_number} is not a number, but the column held numbers in earlier runs. "
            f"{advice}"
        )
    return "numeric"


def has_kind_from_spec(spec: Spec, name: str) -> bool:
    """Returns whether the spec, and not the data, decides what kind of feature a column is."""
    features = spec.features
    configured_columns = {*features.transforms, *(features.calendar or []), *spec.tasks}
    return bool(features.listed()) or name in configured_columns


def _past_target_features(spec: Spec, kinds: dict[str, Kind]) -> dict[str, Kind]:
    """Returns the targets whose past values are features: those listed, or else not excluded."""
    past_targets: dict[str, Kind] = {}
    for target in spec.targets:
        if spec.features.listed():
            is_feature = target.column in kinds
        else:
            is_feature = target.column not in spec.features.exclude
        if is_feature:
            past_targets[target.column] = target.task_class.COLUMN_KIND
    return past_targets


def _check_feature_settings(spec: Spec, kinds: dict[str, Kind]) -> None:
    for name in (*spec.features.transforms, *(spec.features.calendar or [])):
        if kinds.get(name) != "numeric":
            raise InputError(
                f"Column {name!r} is in features.transforms or features.calendar, but is not a "
                "numeric feature. List it in features.numeric, or remove it from that setting."
            )
    for name in spec.window.known if spec.window else []:
        if name not in kinds:
            raise InputError(
                f"Column {name!r} is in window.known, but is not a feature. List it among the "
                "features, or remove it from window.known."
            )


def _check_columns(
    spec: Spec, columns: dict[str, Column], kinds: dict[str, Kind], problems: Problems
) -> None:
    if spec.data.time and (spec.window or spec.spans()):
        with problems.collect():
            check_time(columns[spec.data.time])
            check_duration_units(spec.spans(), columns[spec.data.time])
    uses = [(name, False) for name in spec.evaluate.slices]
    uses += [(name, kind == "numeric") for name, kind in kinds.items()]
    uses += [(name, kind == "numeric") for name, kind in spec.target_kinds.items()]
    uses += [(name, True) for name in (spec.data.weight, spec.data.veto) if name]
    for name, as_number in uses:
        with problems.collect():
            check_usable(columns[name], as_number)
    label_columns = [name for name, kind in kinds.items() if kind == "categorical"]
    label_columns += [name for name, kind in spec.target_kinds.items() if kind == "categorical"]
    if spec.data.sequence:
        label_columns.append(spec.data.sequence)
    for name in label_columns:
        with problems.collect():
            check_labels_stay_apart(columns[name])


def check_duration_units(durations: dict[str, float | str], time: Column) -> None:
    """Requires durations to have a unit if the time column holds dates, and none for numbers."""
    if time.cell_format in ("duration", SECONDS):
        return  # Both are fine, since the column is in seconds.
    if durations and time.date_layout:
        raise InputError(
            f"Column {time.name!r} seems to hold dates as {time.date_layout}, whose differences "
            "are no lengths of time. Write them as 2025-03-24, 2025-03 or 2025-W13. If they are "
            "plain numbers after all, set data.time_format to number."
        )
    for key, duration in durations.items():
        has_unit = isinstance(duration, str)
        if has_unit and time.type != "timestamp":
            raise InputError(
                f"{key} is {duration}, but {time.name!r} holds plain numbers. Give the setting as "
                "a number in the column's own units or, if they count from 1970, set "
                "data.time_format to their unit, such as epoch_seconds."
            )
        if not has_unit and time.type == "timestamp":
            raise InputError(
                f"{key} is {duration:g}, but {time.name!r} holds dates. Add a unit, as in "
                f"{duration:g}d.{unless_plain_numbers(time)}"
            )


def unless_plain_numbers(time: Column) -> str:
    """Returns a sentence to append to a message, if the column's dates were numbers."""
    if time.cell_format not in NUMBER_DATE_FORMATS:
        return ""
    return " If they are plain numbers after all, set data.time_format to number."


def check_labels_stay_apart(column: Column) -> None:
    if column.may_merge_labels:
        raise InputError(
            f"Column {column.name!r} is used as labels, and has some like 1.1 and some like 1.10, "
            "which as numbers are equal. Add the column to data.text to keep them apart, or set "
            'data.decimal to "." if they are numbers.'
        )


def default_kind(column: Column) -> Kind:
    return _KIND_BY_COLUMN_TYPE.get(column.type, "numeric")


def reason_to_exclude(column: Column) -> str | None:
    """Returns why the column is not a feature unless the spec lists it, or None if it is one."""
    if column.type == "nested":
        return "it holds lists or records"
    if column.name == "rownames":
        return "it is the row number that R saves"
    if column.name.startswith((UNNAMED_PREFIX, "Unnamed: ", "__index_level_")):
        return "it has no name and is probably a saved row number"
    return None


def mixes_dates_and_numbers(first: ColumnType, second: ColumnType) -> bool:
    return {first, second} in ({"timestamp", "integer"}, {"timestamp", "number"})


def check_no_parse_problem(column: Column) -> None:
    """Fails if the column has a bad or ambiguous cell, or if the files disagree on its type."""
    if column.problem:
        raise InputError(column.problem)


def check_no_parse_problems(columns: Iterable[Column]) -> None:
    problems = Problems()
    for column in columns:
        with problems.collect():
            check_no_parse_problem(column)
    problems.raise_if_any()


def check_time(column: Column) -> None:
    """Fails unless the column holds numbers or dates, which can order rows."""
    check_no_parse_problem(column)
    if column.type == "empty":
        raise InputError(f"Column {column.name!r} has no values, so it cannot order rows.")
    if column.type not in ("integer", "number", "timestamp"):
        subject = column.not_number or f"Column {column.name!r}"
        raise InputError(
            f"{subject} is neither a number nor a date, so it cannot order rows. Write times as "
            "numbers, or as dates such as 2025-03-04 09:30 or 2025-03."
        )


def check_usable(column: Column, as_number: bool) -> None:
    """Fails if the column is nested, or if it is needed as numbers and holds other text."""
    if column.type == "nested":
        raise InputError(f"Column {column.name!r} holds lists or records. Flatten or exclude it.")
    if as_number and column.type == "text":
        check_no_parse_problem(column)
        if column.not_number:
            raise InputError(
                f"{column.not_number} is not a number, but the column is used as numbers. Fix the "
                "cell, or add its value to data.missing if it means a missing value."
            )
