"""Decides which columns of a log are numbers and which are categories, from training users."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ....core.examples.events import Events
from ....core.io.column_names import names_codes
from ....core.io.column_types.type_inference import Column

_NUMBER_TYPES = ("integer", "number", "flag", "boolean")
_MAX_DISTINCT_SHARE = 0.9  # a category that hardly ever repeats only names its row
_MIN_SERIALS = 50
_MAX_MEASUREMENTS = 200
_MIN_VARIANCE_EXPLAINED = 0.7


class ColumnRoles(NamedTuple):
    numbers: list[str]
    categories: list[str]
    unused: dict[str, str]  # with the reason


def find_roles(
    sample: Events, columns: list[Column], categories: set[str | None], numbers: set[str | None]
) -> ColumnRoles:
    """The spec has already said that the columns in `categories` and `numbers` are such."""
    roles = ColumnRoles([], [], {})
    for column in columns:
        name = column.name
        is_id = column.type == "integer" and (names_codes(name) or _is_serial(sample, name))
        if name in categories:
            roles.categories.append(name)
        elif name in numbers and column.type in _NUMBER_TYPES:
            roles.numbers.append(name)
        elif column.type == "timestamp":
            roles.unused[name] = "a date may have been filled in after its row was logged"
        elif column.type in _NUMBER_TYPES and not is_id:
            roles.numbers.append(name)
        elif column.type not in ("text", "integer"):
            roles.unused[name] = f"it is {column.type}"
        elif sample.categories(name).count > _MAX_DISTINCT_SHARE * len(sample):
            roles.unused[name] = "nearly every row has a value of its own"
        else:
            roles.categories.append(name)
    return roles


def _is_serial(sample: Events, column: str) -> bool:
    """An invoice number rises with time, whatever its column is called."""
    values = sample.numbers(column)
    if (values < 1000).any():
        return False
    steps = np.diff(pd.Series(values).groupby(sample.timeline.times).min().dropna())
    return int((steps > 0).sum()) > max(_MIN_SERIALS, 20 * int((steps < 0).sum()))


def frequent_labels(
    sample: Events, column: str, min_share: float, min_users: int, match_case: bool = False
) -> list[str]:
    """Returns the labels that enough rows and users have, the most frequent first."""
    categories = sample.categories(column, match_case)
    slots = categories.count + 1
    rows = np.bincount(categories.codes, minlength=slots)[1:]
    pairs = np.unique(sample.timeline.groups.astype(np.int64) * slots + categories.codes)
    users = np.bincount(pairs % slots, minlength=slots)[1:]
    codes = np.flatnonzero((rows >= min_share * len(sample)) & (users >= min_users))
    counts = dict(zip(categories.labels.take(codes).to_pylist(), rows[codes], strict=True))
    return sorted(counts, key=lambda label: (-counts[label], label))


def find_measurement_column(sample: Events, roles: ColumnRoles) -> str | None:
    """Returns the column that says what each row measures, if the log is in long form.

    Such a log has one column of numbers, which is called `value` or whose scale the kind decides.
    """
    named_value = [name for name in roles.numbers if name.lower() == "value"]
    value_columns = named_value or roles.numbers
    if len(value_columns) != 1:
        return None
    explained = {
        name: _variance_explained(sample, name, value_columns[0])
        for name in roles.categories
        if 1 < sample.categories(name).count <= _MAX_MEASUREMENTS
    }
    if not explained:
        return None
    best = max(explained, key=explained.__getitem__)
    return best if named_value or explained[best] > _MIN_VARIANCE_EXPLAINED else None


def _variance_explained(sample: Events, category: str, number: str) -> float:
    """Returns the share of the variance of the numbers' ranks that lies between categories."""
    values = sample.numbers(number)
    has_value = np.isfinite(values)
    values, codes = values[has_value], sample.categories(category).codes[has_value]
    ranks = np.searchsorted(np.sort(values), values)
    if not ranks.any():
        return 0.0
    means = np.bincount(codes, ranks)[codes] / np.bincount(codes)[codes]
    return float(means.var() / ranks.var())
