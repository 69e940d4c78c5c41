"""Hashes rows in a way that ignores their order, which a database does not promise."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ...documents import seed_from


def digest_rows(table: pa.Table) -> int:
    """Returns a 64-bit sum, so that the digests of several tables can be added."""
    rows = np.zeros(len(table), np.uint64)
    for name, column in zip(table.column_names, table.columns, strict=True):
        cells = column.combine_chunks()
        # An empty cell counts as nothing, like one in a column that this batch does not have.
        if cells.null_count < len(cells):
            hashes = _hash_values(cells.drop_null()) + np.uint64(seed_from(name))
            rows[cells.is_valid().to_numpy(zero_copy_only=False)] += pd.util.hash_array(hashes)
    return int(pd.util.hash_array(rows).sum())


def digest_records(records: list[bytes]) -> int:
    """Returns a 64-bit sum of the hashes of records that have not been decoded."""
    return int(pd.util.hash_array(np.array(records, object), categorize=False).sum())


def _hash_values(values: pa.Array) -> np.ndarray:
    if pa.types.is_nested(values.type):
        values = pa.array(map(repr, values.to_pylist()), pa.string())
    if pa.types.is_primitive(values.type) and not pa.types.is_time(values.type):
        return pd.util.hash_array(values.to_numpy(zero_copy_only=False))
    encoded = pc.dictionary_encode(values)
    labels = np.array([str(label) for label in encoded.dictionary.to_pylist()], object)
    return pd.util.hash_array(labels, categorize=False)[encoded.indices.to_numpy()]
