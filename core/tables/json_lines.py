"""JSON Lines, MongoDB's extended JSON included. Nested objects become `outer.inner` columns."""

import json
import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

import pyarrow as pa

from ..errors import InputError
from .reader import Chunk, Reader
from .text import TextFile

_MONGO_SCALARS = {"$oid", "$numberLong", "$numberInt", "$numberDouble", "$numberDecimal", "$uuid"}
_NO_RECORD = re.compile(r"\s*(#|//|$)")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# Numbers stay as written, so that long ids are exact and all text formats share one survey.
_decode = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str).decode


class JsonLinesReader(Reader):
    def __init__(self, text: TextFile) -> None:
        super().__init__(text.uri)
        self._text = text
        self.types = {}
        # A key may first appear on any line.
        keys = {key: None for _, records in self._blocks() for row in records for key in row}
        self._keys = list(keys)
        self.names = self._tidy_names(self._keys)
        text.head = ""

    def chunks(self, columns: list[str] | None = None) -> Iterator[Chunk]:
        for lines, records in self._blocks():
            arrays = {
                name: pa.array([record.get(key) for record in records], pa.string())
                for name, key in zip(self.names, self._keys, strict=True)
            }
            yield Chunk(pa.table(arrays), lambda row, at=lines: f"{self.uri}, line {at[row]}")

    def _blocks(self) -> Iterator[tuple[list[int], list[dict[str, str | None]]]]:
        for first, block in self._text.blocks(size=4 << 20):
            numbered = enumerate(block.decode().split("\n"), first)
            lines = {number: line for number, line in numbered if not _NO_RECORD.match(line)}
            yield list(lines), [self._record(number, line) for number, line in lines.items()]

    def _record(self, number: int, line: str) -> dict[str, str | None]:
        try:
            record = _decode(line.strip().removesuffix(","))
            if not isinstance(record, dict):
                raise ValueError("it holds a single value or a list")
            cells = dict(_flatten(record, ""))
            if "\\ud" in line or "\\uD" in line:
                return {_whole(key): cell and _whole(cell) for key, cell in cells.items()}
            return cells
        except (ValueError, RecursionError, OverflowError) as error:
            raise InputError(
                f"{self.uri}, line {number} is not one JSON object: {getattr(error, 'msg', error)}."
                " Write each record whole on a line of its own."
            ) from None


def _whole(text: str) -> str:
    """Half of a pair, as a cut emoji leaves, cannot be UTF-8. It stays as it was written."""
    return text.encode(errors="backslashreplace").decode()


def _flatten(record: dict[str, Any], prefix: str) -> Iterator[tuple[str, str | None]]:
    for key, value in record.items():
        if isinstance(value, dict):
            value = _from_mongo(value)
        if value is None or isinstance(value, str):
            yield prefix + key, value
        elif isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, json.dumps(value)


def _from_mongo(wrapper: dict[str, Any]) -> Any:
    if len(wrapper) != 1:
        return wrapper
    [(tag, value)] = wrapper.items()
    if tag != "$date":
        return value if tag in _MONGO_SCALARS else wrapper
    moment = _from_mongo(value) if isinstance(value, dict) else value
    if isinstance(moment, str) and moment.removeprefix("-").isdigit():
        return (_EPOCH + timedelta(milliseconds=int(moment))).isoformat()
    return moment
