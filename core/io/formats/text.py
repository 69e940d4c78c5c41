"""This module reads a text file, compressed or not, as UTF-8 blocks of whole lines."""

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...errors import InputError
from ...store import locate
from .encoding import is_utf16, to_utf8, without_utf8_marks

_MAX_LINE_BYTES = 1 << 20
_BLOCK_SIZE = 16 << 20
_HEAD_SIZE = 1 << 18
_CODEC_BY_MAGIC = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"BZh9": "bz2"}


class Block(NamedTuple):
    """A block holds whole lines of a file, as UTF-8 with `\\n` line ends."""

    first_line: int
    content: bytes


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

    def __init__(self, uri: str, first_bytes: bytes, encoding: str | None) -> None:
        """Takes the file's first decompressed bytes, and the setting data.encoding."""
        self.uri = uri
        if encoding:
            _check_encoding_exists(encoding)
        elif is_utf16(first_bytes):
            encoding = "utf-16"
        # Without an encoding, each block is read as UTF-8 or Windows-1252. The start of the file
        # cannot decide between them, because the first accent may be on any line.
        self._encoding = encoding

    def read_head(self) -> str:
        """Returns enough of the first lines to detect the format and the dialect."""
        block = next(self.blocks(size=_HEAD_SIZE), None)
        return block.content.decode() if block else ""

    def blocks(self, size: int = _BLOCK_SIZE, quoted: bool = False) -> Iterator[Block]:
        """Yields blocks of about `size` characters. With `quoted`, none ends in a quoted cell."""
        line = 1
        pending = b""
        for piece, is_last in self._read_pieces(size):
            pending += piece
            characters = np.frombuffer(pending, np.uint8)
            line_ends = np.flatnonzero(characters == ord("\n"))
            self._check_line_lengths(line_ends, len(pending), line)
            line_count = _lines_outside_quotes(characters, line_ends) if quoted else len(line_ends)
            if line_count and not is_last:
                block_end = line_ends[line_count - 1] + 1
                yield self._make_block(line, pending[:block_end])
                line += line_count
                pending = pending[block_end:]
        if pending:
            yield self._make_block(line, pending)

    def _read_pieces(self, size: int) -> Iterator[tuple[bytes, bool]]:
        """Yields each piece of the file with `\\n` line ends, and whether the file ended in it."""
        # Latin-1 passes every byte through unchanged, for `_make_block` to decode later.
        file_encoding = self._encoding or "latin-1"
        piece_encoding = "utf-8" if self._encoding else "latin-1"
        is_first = True
        with open_decompressed(self.uri) as stream:
            reader = io.TextIOWrapper(stream, file_encoding)
            try:
                while text := reader.read(size):
                    if is_first:
                        check_is_text(self.uri, text[:_HEAD_SIZE])
                        is_first = False
                    yield text.encode(piece_encoding), len(text) < size
            except UnicodeError:
                raise InputError(
                    f"{self.uri} is not valid {file_encoding} text. Set data.encoding to the "
                    "file's encoding, or save the file as UTF-8."
                ) from None

    def _make_block(self, first_line: int, content: bytes) -> Block:
        content = without_utf8_marks(content)
        if self._encoding:
            return Block(first_line, content)
        try:
            return Block(first_line, to_utf8(content))
        except UnicodeDecodeError as error:
            line = first_line + content.count(b"\n", 0, error.start)
            raise InputError(
                f"{self.uri}, line {line} is not valid UTF-8, and the file as a whole is not "
                "Windows-1252. Set data.encoding to the file's encoding, or save it as UTF-8."
            ) from None

    def _check_line_lengths(self, line_ends: np.ndarray, size: int, first_line: int) -> None:
        lengths = np.diff(line_ends, prepend=-1, append=size)
        if lengths.max() > _MAX_LINE_BYTES:
            raise InputError(
                f"{self.uri}, line {first_line + lengths.argmax()} is over "
                f"{_MAX_LINE_BYTES >> 20} MiB, the limit for a line. Check that each row is on "
                "its own line, or use Parquet."
            )


def _check_encoding_exists(encoding: str) -> None:
    try:
        codecs.lookup(encoding)
    except LookupError:
        raise InputError(
            f"data.encoding: {encoding!r} is not a known encoding. Use a name that Python knows, "
            "such as cp1251."
        ) from None


def _lines_outside_quotes(characters: np.ndarray, line_ends: np.ndarray) -> int:
    """Returns how many lines can be cut off without splitting a quoted cell."""
    quotes_before = np.searchsorted(np.flatnonzero(characters == ord('"')), line_ends)
    closed_lines = np.flatnonzero(quotes_before % 2 == 0)
    # No cell is longer than a line may be, so a quote that stays open for longer is a stray one.
    if len(closed_lines) and len(characters) - line_ends[closed_lines[-1]] <= _MAX_LINE_BYTES:
        return int(closed_lines[-1]) + 1
    return len(line_ends)


def detect_compression(first_bytes: bytes) -> str | None:
    """Returns Arrow's name for the codec, or None if the file is not compressed."""
    for magic, codec in _CODEC_BY_MAGIC.items():
        if first_bytes.startswith(magic):
            return codec
    return None


def check_is_text(uri: str, head: str) -> None:
    """Refuses a file that starts with more NUL characters than a text export would leave."""
    if head.count("\0") > len(head) / 1000 + 1:
        raise InputError(
            f"{uri} is neither text, Parquet nor Arrow. Save it in one of these formats. If it is "
            "UTF-32, or UTF-16 without a byte-order mark, set data.encoding, as in utf-16-le."
        )
