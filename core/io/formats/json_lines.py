"""Reads JSON Lines, including MongoDB's extended JSON.

Nested objects become `outer.inner` columns.
"""

import json
import re
from array import array
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa

from ...errors import InputError
from ..scratch import ScratchTables, StoredTable
from .reader import Chunk
from .records import as_text, to_columns
from .text import Block, TextFile, TextReader

_BLOCK_SIZE = 4 << 20
_MONGO_SCALARS = {"$oid", "$numberLong", "$numberInt", "$numberDouble", "$numberDecimal", "$uuid"}
_BLANK_OR_COMMENT = re.compile(r"\s*(#|//|$)")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_PARSE_ERRORS = (ValueError, RecursionError, OverflowError)
# Numbers stay text, so that long ids are exact and all text formats share one type inference.
_decode_json = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str).decode


class _ParsedBlock(NamedTuple):
    line_numbers: Sequence[int]
    columns: dict[str, list[Any]]


class JsonLinesReader(TextReader):
    """Makes a text column of every key that occurs in the file."""

    def __init__(
        self,
        file: TextFile,
        scratch: ScratchTables,
        keys: list[str] | None = None,
        enough_keys: Collection[str] = (),
    ) -> None:
        """Reads the whole file for its `keys`, unless they are given, or it meets `enough_keys`.

        What it parses for that goes to `scratch`, so that no line is parsed twice.
        """
        super().__init__(file)
        self._scratch = scratch
        self._stored_blocks: list[tuple[Sequence[int], StoredTable]] = []
        self.set_keys(self._collect_keys(set(enough_keys)) if keys is None else keys)

    def set_keys(self, keys: list[str]) -> None:
        self.keys = keys
        self.names = self._clean_names(keys)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_stored_blocks": []}  # Another process parses the lines itself.

    def chunks(self, columns: list[str] | None = None) -> Iterator[Chunk]:
        stored = ((numbers, self._scratch.get(table)) for numbers, table in self._stored_blocks)
        for line_numbers, table in stored if self._stored_blocks else self._parse_blocks():
            own_keys, no_values = set(table.column_names), pa.nulls(len(line_numbers), pa.string())
            arrays = [table[key] if key in own_keys else no_values for key in self.keys]
            yield Chunk(pa.table(arrays, self.names), partial(self._locate_row, line_numbers))

    def _locate_row(self, line_numbers: Sequence[int], index: int) -> str:
        return self.text_file.locate(line_numbers[index])

    def _collect_keys(self, enough_keys: set[str]) -> list[str]:
        keys: dict[str, None] = {}  # A dict keeps the order in which they appear.
        for line_numbers, table in self._parse_blocks():
            keys |= dict.fromkeys(table.column_names)
            if not enough_keys:
                self._stored_blocks.append((line_numbers, self._scratch.put(table)))
            elif enough_keys <= keys.keys():
                break
        return list(keys)

    def _parse_blocks(self) -> Iterator[tuple[Sequence[int], pa.Table]]:
        for block in self.text_file.blocks(size=_BLOCK_SIZE):
            numbers, columns = _parse_at_once(block) or self._parse_line_by_line(block)
            yield (
                numbers,
                pa.table({as_text(key): _text_array(cells) for key, cells in columns.items()}),
            )

    def _parse_line_by_line(self, block: Block) -> _ParsedBlock:
        """Skips blank lines and comments, and names the first line that is at fault."""
        lines = block.content.decode().split("\n")
        records = {
            number: self._parse_line(number, line)
            for number, line in enumerate(lines, block.first_line)
            if not _BLANK_OR_COMMENT.match(line)
        }
        return _ParsedBlock(array("q", records), to_columns(list(records.values()), _unwrap_mongo))

    def _parse_line(self, number: int, line: str) -> dict[str, Any]:
        try:
            record = _decode_json(line.strip().removesuffix(","))
            if not isinstance(record, dict):
                raise ValueError("it holds a single value or a list")
            if line.count("{") > 1:  # A nested object may be too deep, or an impossible date.
                to_columns([record], _unwrap_mongo)
        except _PARSE_ERRORS as error:
            reason = error.msg if isinstance(error, json.JSONDecodeError) else error
            raise InputError(
                f"{self.text_file.locate(number)} is not one JSON object: {reason}. Write each "
                "record on a single line of its own."
            ) from None
        return record


def _parse_at_once(block: Block) -> _ParsedBlock | None:
    """Parses the lines as one array, which is faster. Returns None unless each is one object."""
    text = block.content.decode().rstrip()
    line_numbers = range(block.first_line, block.first_line + text.count("\n") + 1)
    with suppress(*_PARSE_ERRORS):
        records = _decode_json("[" + text.replace("\n", ",\n") + "]")
        if len(records) == len(line_numbers) and set(map(type, records)) == {dict}:
            return _ParsedBlock(line_numbers, to_columns(records, _unwrap_mongo))
    return None


def _text_array(values: list[Any]) -> pa.Array:
    try:
        return pa.array(values, pa.string())
    except (pa.ArrowTypeError, UnicodeEncodeError):
        return pa.array(map(as_text, values), pa.string())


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
