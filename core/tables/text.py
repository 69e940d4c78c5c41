"""A text file in any common encoding and compression, as blocks of whole lines."""

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from ..errors import InputError
from ..sniffing.encoding import FALL_BACK, detect_encoding
from ..store import locate

MAX_LINE = 1 << 20
_BLOCK = 16 << 20
_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"BZh9": "bz2"}


@contextmanager
def open_unpacked(uri: str) -> Iterator[pa.NativeFile]:
    store, path = locate(uri)
    with store.open(path) as stream:
        magic = stream.read(4)
        stream.seek(0)
        codec = next((name for sign, name in _COMPRESSIONS.items() if magic.startswith(sign)), None)
        try:
            yield pa.CompressedInputStream(stream, codec) if codec else stream
        except OSError as error:
            if not codec or isinstance(error, FileNotFoundError):
                raise
            raise InputError(f"{uri} is damaged or cut short. Write it again. ({error})") from None


class TextFile:
    def __init__(self, uri: str, encoding: str | None) -> None:
        self.uri = uri
        with open_unpacked(uri) as stream:
            start = stream.read(4096)
        self._encoding = encoding or detect_encoding(start)
        try:
            codecs.lookup(self._encoding)
        except LookupError:
            raise InputError(f"data.encoding: {encoding!r} is not a known encoding.") from None
        self.head = next(self.blocks(size=1 << 18), (1, b""))[1].decode()
        if self.head.count("\0") > len(self.head) / 1000 + 1:
            raise InputError(f"{uri} is neither text, Parquet nor Arrow. Save it as one of them.")

    def blocks(self, size: int = _BLOCK, quoted: bool = False) -> Iterator[tuple[int, bytes]]:
        """UTF-8 blocks with `\\n` line ends, each with the number of its first line."""
        line, held = 1, b""
        with open_unpacked(self.uri) as stream:
            text = io.TextIOWrapper(stream, self._encoding, errors=FALL_BACK)
            while piece := text.read(size):
                held += (piece if held or line > 1 else piece.removeprefix("\ufeff")).encode()
                characters = np.frombuffer(held, np.uint8)
                ends = np.flatnonzero(characters == ord("\n"))
                self._check_lengths(ends, len(held), line)
                whole = _whole_lines(characters, ends) if quoted else len(ends)
                if len(piece) == size and whole:
                    cut = ends[whole - 1] + 1
                    yield line, held[:cut]
                    line, held = line + whole, held[cut:]
        if held:
            yield line, held

    def _check_lengths(self, ends: np.ndarray, size: int, line: int) -> None:
        lengths = np.diff(ends, prepend=-1, append=size)
        if lengths.max() > MAX_LINE:
            raise InputError(
                f"{self.uri}, line {line + lengths.argmax()} is over {MAX_LINE >> 20} MiB, the "
                "limit for a line. Check that the file has a row a line, or use Parquet."
            )


def _whole_lines(characters: np.ndarray, ends: np.ndarray) -> int:
    """How many lines can go without cutting a quoted cell in two."""
    quotes_before = np.searchsorted(np.flatnonzero(characters == ord('"')), ends)
    closed = np.flatnonzero(quotes_before % 2 == 0)
    # No cell is longer than a line may be, so a quote open for longer is a stray one.
    if len(closed) and len(characters) - ends[closed[-1]] <= MAX_LINE:
        return int(closed[-1]) + 1
    return len(ends)
