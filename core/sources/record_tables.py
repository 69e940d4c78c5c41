"""Turns Python values, from a database that has no schema, into a table."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa

from ..tables.cells import MISSING_UNLESS_TEXT, any_match, clean_text, replace_with_null
from ..tables.records import Record, to_columns
from ..tables.text_profile import CODE_PATTERN


def records_to_table(records: list[Record]) -> pa.Table:
    """Nested records become `outer.inner` columns, as in JSON Lines."""
    return columns_to_table(to_columns(records))


def columns_to_table(columns: Mapping[str, Sequence[Any]]) -> pa.Table:
    return pa.table({name: _to_array(values) for name, values in columns.items()})


def _to_array(values: Sequence[Any]) -> pa.Array:
    """Values of several types become numbers if all of them spell one, and otherwise text."""
    types = set(map(type, values))
    is_plain = not types & {list, tuple, dict, np.ndarray} and not {str, bytes} <= types
    # Arrow would take True for 1.0, and a number for a time.
    is_ambiguous = {bool, float} <= types or (int in types and _has_dates(types))
    if is_plain and not is_ambiguous:
        with suppress(pa.ArrowException, OverflowError, TypeError, UnicodeError):
            return pa.array(values)
    text = pa.array(map(_spell, values), pa.string())
    return _as_numbers_if_possible(text) if str in types and types & {int, float} else text


def _as_numbers_if_possible(text: pa.Array) -> pa.Array:
    cells = replace_with_null(clean_text(text, []), MISSING_UNLESS_TEXT)
    if not any_match(cells, CODE_PATTERN):
        for number_type in (pa.int64(), pa.float64()):
            with suppress(pa.ArrowInvalid):
                return cells.cast(number_type)
    return text


def _has_dates(types: set[type]) -> bool:
    return any(issubclass(kind, date) for kind in types)


def _spell(value: Any) -> str | None:
    if value is None:
        return None
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, bool | list | tuple):
        return json.dumps(value, default=str)
    return str(value).encode(errors="backslashreplace").decode()
