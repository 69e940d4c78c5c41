"""An extract is a source's rows in the store: Parquet parts, and a listing that is written last.

A part never changes. The next extract lists it again if it has the same rows, so later steps can
reuse what they made of it.
"""

import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ...documents import seed_from
from ...errors import Failure, StoreUnreachable
from ...spec.source import EXTRACT_SUFFIX
from ...store import Entry, Store
from ..files import ExtractListing, SourceFile, describe_file

LISTING_FILE = f"rows{EXTRACT_SUFFIX}"


class ExtractPart(SourceFile):
    rows: int
    digest: int
    is_settled: bool = False  # whether its rows are below the mark, and so are not fetched again


class Extract(ExtractListing):
    files: list[ExtractPart]  # pyright: ignore[reportIncompatibleVariableOverride]
    #: A hash of what the settled parts depend on, apart from the source's settings.
    origin: str = ""
    mark: str | None = None  # the highest value of the growing column
    records_below_mark: int = 0
    digest_below_mark: int | None = None  # the database's own, which release 0.2.0 did not store
    server: str = ""  # a hash of the host that has answered
    user_column: str | None = None
    fetched_at: float = 0  # in seconds since 1970

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.files)

    def has_same_rows(self, other: "Extract") -> bool:
        difference = sum(part.digest for part in self.files) - sum(p.digest for p in other.files)
        return self.rows == other.rows and difference % 2**64 == 0


class ExtractFolder:
    """Holds the extracts of one source."""

    def __init__(self, store: Store, folder: str) -> None:
        self.store = store
        self.folder = folder
        self.listing_path = f"{folder}/{LISTING_FILE}"
        self._written: list[str] = []

    @classmethod
    def all_of(cls, store: Store, name: str) -> list["ExtractFolder"]:
        return [cls(store, f"{name}/sources/{key}") for key in store.folders(f"{name}/sources")]

    def path_of(self, part: SourceFile) -> str:
        return f"{self.folder}/{part.uri.rpartition('/')[2]}"

    def latest(self) -> Extract | None:
        """Returns None unless there is an extract, and all of its parts are there."""
        extract = self.store.find_intact(self.listing_path, Extract)
        parts = extract.files if extract else []
        is_complete = all(self.store.size(self.path_of(part)) == part.size for part in parts)
        return extract if is_complete else None

    def is_unchanged(self, extract: Extract) -> bool:
        return all(self.store.version(self.path_of(part)) == part.version for part in extract.files)

    def write_parts(
        self, tables: Iterable[pa.Table], earlier: Extract | None, is_settled: bool = False
    ) -> Iterator[ExtractPart]:
        """Yields a part for each table that has rows. Call it within `writing`."""
        reusable = {(part.rows, part.digest): part for part in earlier.files} if earlier else {}
        for table in filter(len, tables):
            digest = digest_rows(table)
            part = reusable.pop((len(table), digest), None) or self._write_part(table, digest)
            yield part.model_copy(update={"is_settled": is_settled})

    def _write_part(self, table: pa.Table, digest: int) -> ExtractPart:
        path = f"{self.folder}/{uuid.uuid4().hex[:16]}.parquet"
        self._written.append(path)
        with self.store.create(path) as stream:
            text_columns = [field.name for field in table.schema if field.type == pa.string()]
            pq.write_table(table, stream, use_dictionary=text_columns, write_page_checksum=True)
        file = describe_file(self.store, self.folder, Entry(path, self.store.size(path) or 0))
        return ExtractPart(**file.model_dump(), rows=len(table), digest=digest)

    def commit(self, extract: Extract) -> None:
        listed = set(map(self.path_of, extract.files))
        self._written = [path for path in self._written if path not in listed]
        self.store.write(self.listing_path, extract.to_bytes())

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Removes the new parts afterwards, unless they were committed."""
        try:
            yield
        except StoreUnreachable:
            self._written = []  # `gc` removes them
            raise
        finally:
            with suppress(Failure, OSError):
                self.store.remove(self._written)
            self._written = []


def digest_rows(table: pa.Table) -> int:
    """Returns a 64-bit sum, which ignores the rows' order and can be added to other tables'."""
    rows = np.zeros(len(table), np.uint64)
    for name, column in zip(table.column_names, table.columns, strict=True):
        cells = column.combine_chunks()
        # An empty cell counts as nothing, like one in a column that this batch does not have.
        if cells.null_count < len(cells):
            hashes = _hash_values(cells.drop_null()) + np.uint64(seed_from(name))
            rows[cells.is_valid().to_numpy(zero_copy_only=False)] += pd.util.hash_array(hashes)
    return int(pd.util.hash_array(rows).sum())


def _hash_values(values: pa.Array) -> np.ndarray:
    if pa.types.is_nested(values.type):
        values = pa.array(map(repr, values.to_pylist()), pa.string())
    if pa.types.is_primitive(values.type) and not pa.types.is_time(values.type):
        return pd.util.hash_array(values.to_numpy(zero_copy_only=False))
    encoded = pc.dictionary_encode(values)
    labels = np.array([str(label) for label in encoded.dictionary.to_pylist()], object)
    return pd.util.hash_array(labels, categorize=False)[encoded.indices.to_numpy()]
