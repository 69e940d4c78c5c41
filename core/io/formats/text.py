"""Reads a text file, compressed or not, as UTF-8 blocks of whole lines."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from ...errors import InputError
from ...store import locate
from .reader import Reader

MAX_LINE_BYTES = 1 << 20
_BLOCK_SIZE = 16 << 20
_HEAD_SIZE = 1 << 18
_CODEC_BY_MAGIC = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"BZh9": "bz2"}


@dataclass
class Block:
    """Holds whole lines of a file, as UTF-8 with `\\n` line ends."""

    first_line: int
    content: bytes

    @cached_property
    def text(self) -> str:
        """It is kept, because profiling asks for the lines of several cells in every column."""
        return self.content.decode()


@contextmanager
def open_decompressed(uri: str) -> Iterator[pa.NativeFile]:
    store, path = locate(uri)
    with store.open(path) as stream:
        codec = detect_compression(stream.read(4))
        stream.seek(0)
        if codec is None:
            yield stream
            return
        try:
            yield pa.CompressedInputStream(stream, codec)
        except FileNotFoundError:
            raise
        except OSError as error:
            raise InputError(f"{uri} is damaged or cut short. Write it again. ({error})") from None


class TextFile:
    """A text file can be read many times, a block at a time."""

    is_at_start = True  # unlike most stretches of a file

    def __init__(self, uri: str, encoding: str | None) -> None:
        """`encoding` is the setting data.encoding."""
        self.uri = uri
        self._setting = encoding

    @cached_property
    def encoding(self) -> str:
        """Is the setting, or else the form of Unicode that the first bytes declare."""
        if self._setting:
            return self._setting
        with open_decompressed(self.uri) as stream:
            return json.detect_encoding(stream.read(4))

    def locate(self, line: int) -> str:
        """Turns a line of a block into text for a message."""
        return f"{self.uri}, line {line}"

    def read_head(self) -> str:
        """Returns enough of the first lines to detect the format and the dialect."""
        block = next(self.blocks(size=_HEAD_SIZE), None)
        return block.content.decode() if block else ""

    def blocks(self, size: int = _BLOCK_SIZE, quoted: bool = False) -> Iterator[Block]:
        """Yields blocks of about `size` characters. With `quoted`, none ends in a quoted cell."""
        line = 1
        pending = b""
        for text in self._read_text(size):
            pending += self._to_utf8(text, line + pending.count(b"\n"))
            characters = np.frombuffer(pending, np.uint8)
            line_ends = np.flatnonzero(characters == ord("\n"))
            self._check_line_lengths(line_ends, len(pending), line)
            line_count = _lines_outside_quotes(characters, line_ends) if quoted else len(line_ends)
            is_last = len(text) < size
            if line_count and not is_last:
                block_end = line_ends[line_count - 1] + 1
                yield Block(line, pending[:block_end])
                line += line_count
                pending = pending[block_end:]
        if pending:
            yield Block(line, pending)

    @contextmanager
    def _open(self) -> Iterator[tuple[pa.NativeFile, str]]:
        with open_decompressed(self.uri) as stream:
            yield stream, self.encoding

    def _read_text(self, size: int) -> Iterator[str]:
        """Yields `size` characters at a time, with `\\n` line ends."""
        with self._open() as (stream, codec):
            try:
                # An invalid byte is kept as a surrogate, so that `_to_utf8` can name its line.
                reader = io.TextIOWrapper(stream, codec, errors="surrogateescape")
                text = reader.read(size)
                if self.is_at_start:
                    self._check_is_text(text[:_HEAD_SIZE])
                while text:
                    yield text
                    text = reader.read(size)
            except LookupError:
                raise InputError(
                    f"data.encoding: {self.encoding!r} is not a known encoding. Use a name that "
                    "Python knows, such as cp1252."
                ) from None
            except UnicodeError:
                raise self._wrong_encoding(self.uri) from None

    def _check_is_text(self, head: str) -> None:
        """Refuses a file that starts with more NUL characters than a text export would leave."""
        if head.count("\0") > len(head) / 1000 + 1:
            raise InputError(
                f"{self.uri} is not {self.encoding} text, Parquet or Arrow. Save it in one of "
                "these formats, or set data.encoding."
            )

    def _to_utf8(self, text: str, first_line: int) -> bytes:
        text = text.replace("\ufeff", "")  # `cat` leaves byte-order marks in the middle, too.
        try:
            return text.encode()
        except UnicodeEncodeError as error:
            line = first_line + text.count("\n", 0, error.start)
            raise self._wrong_encoding(self.locate(line)) from None

    def _wrong_encoding(self, location: str) -> InputError:
        return InputError(
            f"{location} is not valid {self.encoding} text. Save the file as UTF-8 (in Excel, as "
            '"CSV UTF-8"). Or, if all of your text files share another encoding, set '
            "data.encoding to it, such as cp1252 for Western European Windows."
        )

    def _check_line_lengths(self, line_ends: np.ndarray, size: int, first_line: int) -> None:
        lengths = np.diff(line_ends, prepend=-1, append=size)
        if lengths.max() > MAX_LINE_BYTES:
            raise InputError(
                f"{self.locate(first_line + int(lengths.argmax()))} is over "
                f"{MAX_LINE_BYTES >> 20} MiB, the limit for a line. Check that each row is on "
                "its own line, or use Parquet."
            )


class TextReader(Reader):
    """Reads a format that declares no types."""

    def __init__(self, text_file: TextFile) -> None:
        super().__init__(text_file.uri)
        self.text_file = text_file
        self.types = {}


def _lines_outside_quotes(characters: np.ndarray, line_ends: np.ndarray) -> int:
    """Returns how many lines can be cut off without splitting a quoted cell."""
    is_quote = characters == ord('"')
    if len(line_ends) and np.count_nonzero(is_quote[: line_ends[-1]]) % 2 == 0:  # the usual case
        return len(line_ends)
    quotes_before = np.searchsorted(np.flatnonzero(is_quote), line_ends)
    closed_lines = np.flatnonzero(quotes_before % 2 == 0)
    # No cell is longer than a line may be, so a quote that stays open for longer is a stray one.
    if len(closed_lines) and len(characters) - line_ends[closed_lines[-1]] <= MAX_LINE_BYTES:
        return int(closed_lines[-1]) + 1
    return len(line_ends)


def detect_compression(first_bytes: bytes) -> str | None:
    for magic, codec in _CODEC_BY_MAGIC.items():
        if first_bytes.startswith(magic):
            return codec
    return None
