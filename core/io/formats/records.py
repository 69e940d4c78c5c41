"""Turns records without a schema, such as JSON objects or MongoDB documents, into columns."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import date
from itertools import chain, repeat
from typing import Any

import numpy as np
import pyarrow as pa

from .columnar import with_untyped_text

Record = dict[Any, Any]


def to_columns(
    records: list[Record], unwrap: Callable[[Record], Any] = lambda record: record
) -> dict[str, list[Any]]:
    """Returns each key's values, with None for absent ones. Nested keys become `outer.inner`.

    `unwrap` may replace a nested record with the single value that it stands for.
    """
    columns: dict[str, list[Any]] = {}
    for key in dict.fromkeys(chain.from_iterable(records)):
        values = list(map(dict.get, records, repeat(key)))  # twice as fast as a loop
        if dict not in set(map(type, values)):
            _add_column(columns, str(key), values)
            continue
        values = [unwrap(value) if isinstance(value, dict) else value for value in values]
        pairs = zip(records, values, strict=True)
        if any(key in record and not isinstance(value, dict) for record, value in pairs):
            plain_values = [None if isinstance(value, dict) else value for value in values]
            _add_column(columns, str(key), plain_values)
        nested_records = [value if isinstance(value, dict) else {} for value in values]
        for inner_name, inner_values in to_columns(nested_records, unwrap).items():
            _add_column(columns, f"{key}.{inner_name}", inner_values)
    return columns


def _add_column(columns: dict[str, list[Any]], name: str, values: list[Any]) -> None:
    """Some records may write a name as "a.b", and others as an "a" that holds a "b"."""
    if name in columns:
        pairs = zip(columns[name], values, strict=True)
        values = [earlier if value is None else value for earlier, value in pairs]
    columns[name] = values


def columns_to_table(columns: Mapping[str, Sequence[Any]]) -> pa.Table:
    """Builds a table whose text columns get their types later, inferred from all batches."""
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
    return pa.array(map(as_text, values), pa.string())


def _has_dates(types: set[type]) -> bool:
    return any(issubclass(kind, date) for kind in types)


def as_text(value: Any) -> str | None:
    """Writes a cell as text. Lists and booleans become JSON."""
    if value is None:
        return None
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, bool | list | tuple):
        return json.dumps(value, default=str)
    # UTF-8 cannot encode half of a surrogate pair, such as a truncated emoji.
    return str(value).encode(errors="backslashreplace").decode()
