"""This module turns records, such as JSON objects, into columns."""

from collections.abc import Callable
from itertools import chain, repeat
from typing import Any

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
