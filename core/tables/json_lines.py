"""This module reads JSON Lines, including MongoDB's extended JSON.

Nested objects become `outer.inner` columns.
"""

import json
import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, TypeAlias

import pyarrow as pa

from ..errors import InputError
from .reader import Chunk, Reader
from .text import TextFile

_FlatRecord: TypeAlias = dict[str, str | None]

_BLOCK_SIZE = 4 << 20
_MONGO_SCALARS = {"$oid", "$numberLong", "$numberInt", "$numberDouble", "$numberDecimal", "$uuid"}
_BLANK_OR_COMMENT = re.compile(r"\s*(#|//|$)")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# Numbers stay text, so that long ids are exact and all text formats share one type inference.
_decode_json = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str).decode


class JsonLinesReader(Reader):
    """This reader makes a text column of every key that occurs in the file."""

    def __init__(self, file: TextFile) -> None:
        super().__init__(file.uri)
        self._file = file
        self._keys = self._collect_keys()
        self.names = self._clean_names(self._keys)
        self.types = {}

    def chunks(self, columns: list[str] | None = None) -> Iterator[Chunk]:
        for records_by_line in self._parse_blocks():
            records = records_by_line.values()
            arrays = {}
            for name, key in zip(self.names, self._keys, strict=True):
                arrays[name] = pa.array([record.get(key) for record in records], pa.string())
            yield Chunk(pa.table(arrays), partial(self._locate_row, list(records_by_line)))

    def _locate_row(self, line_numbers: list[int], index: int) -> str:
        return f"{self.uri}, line {line_numbers[index]}"

    def _collect_keys(self) -> list[str]:
        """Reads the whole file, because a key may first appear on any line."""
        keys: _FlatRecord = {}  # A dict keeps the order in which they appear.
        for records_by_line in self._parse_blocks():
            for record in records_by_line.values():
                keys.update(record)
        return list(keys)

    def _parse_blocks(self) -> Iterator[dict[int, _FlatRecord]]:
        """Yields the records of each block, by line number."""
        for block in self._file.blocks(size=_BLOCK_SIZE):
            lines = block.content.decode().split("\n")
            yield {
                number: self._parse_line(number, line)
                for number, line in enumerate(lines, block.first_line)
                if not _BLANK_OR_COMMENT.match(line)
            }

    def _parse_line(self, number: int, line: str) -> _FlatRecord:
        try:
            document = _decode_json(line.strip().removesuffix(","))
            if not isinstance(document, dict):
                raise ValueError("it holds a single value or a list")
            record = dict(_flatten(document, prefix=""))
        except (ValueError, RecursionError, OverflowError) as error:
            reason = error.msg if isinstance(error, json.JSONDecodeError) else error
            raise InputError(
                f"{self.uri}, line {number} is not one JSON object: {reason}. Write each record "
                "on a single line of its own."
            ) from None
        if "\\ud" in line or "\\uD" in line:
            return _escape_lone_surrogates(record)
        return record


def _escape_lone_surrogates(record: _FlatRecord) -> _FlatRecord:
    """Keeps half of a surrogate pair, such as a truncated emoji, as it was written in the file.

    UTF-8 cannot encode it.
    """

    def escape(text: str) -> str:
        return text.encode(errors="backslashreplace").decode()

    return {escape(key): None if cell is None else escape(cell) for key, cell in record.items()}


def _flatten(document: dict[str, Any], prefix: str) -> Iterator[tuple[str, str | None]]:
    """Yields the column name and the text of each value. Lists and booleans stay JSON text."""
    for key, value in document.items():
        if isinstance(value, dict):
            value = _unwrap_mongo(value)
        if value is None or isinstance(value, str):
            yield prefix + key, value
        elif isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, json.dumps(value)


def _unwrap_mongo(wrapper: dict[str, Any]) -> Any:
    """Returns the value inside a wrapper such as {"$oid": …}, and any other object unchanged."""
    if len(wrapper) != 1:
        return wrapper
    [(tag, value)] = wrapper.items()
    if tag in _MONGO_SCALARS:
        return value
    if tag != "$date":
        return wrapper
    if isinstance(value, dict):
        value = _unwrap_mongo(value)
    if isinstance(value, str) and value.removeprefix("-").isdigit():
        return (_EPOCH + timedelta(milliseconds=int(value))).isoformat()
    return value
