"""Turns Python values, from a database that has no schema, into a table."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa

from ..formats.columnar import with_untyped_text
from ..formats.records import Record, to_columns


def records_to_table(records: list[Record]) -> pa.Table:
    """Nested records become `outer.inner` columns, as in JSON Lines."""
    return columns_to_table(to_columns(records))


def columns_to_table(columns: Mapping[str, Sequence[Any]]) -> pa.Table:
    """The type of a text column is left to be inferred from all batches, as in JSON Lines."""
    table = pa.table({name: _to_array(values) for name, values in columns.items()})
    return with_untyped_text(table, table.column_names)


def _to_array(values: Sequence[Any]) -> pa.Array:
    """Values of several types become text."""
    types = set(map(type, values))
    is_plain = not types & {list, tuple, dict, np.ndarray} and not {str, bytes} <= types
    # Arrow would take True for 1.0, and a number for a time.
    is_ambiguous = {bool, float} <= types or (types & {int, float} and _has_dates(types))
    if is_plain and not is_ambiguous:
        with suppress(pa.ArrowException, OverflowError, TypeError, ValueError):
            return pa.array(values)
    return pa.array(map(_spell, values), pa.string())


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
