"""Hashes cells and rows to 64 bits, in the same way on every machine, to sample or compare them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .column_types.cells import Cells, as_numbers


def hash_array(values: np.ndarray) -> np.ndarray:
    import pandas as pd  # which commands that only read records should not wait for

    return pd.util.hash_array(values, categorize=False)


def hash_rows(table: pa.Table, columns: list[str]) -> np.ndarray:
    hashes = np.zeros(len(table), np.uint64)
    for column in columns:
        hashes = hash_array(hashes + hash_cells(table[column], is_exact=True))
    return hashes


def hash_cells(cells: Cells, is_exact: bool) -> np.ndarray:
    """Hashes each cell. Unless `is_exact`, fractions are compared in single precision."""
    if pa.types.is_string(cells.type):
        encoded = pc.dictionary_encode(cells.fill_null("").combine_chunks())
        labels = encoded.dictionary.to_numpy(zero_copy_only=False)
        return hash_array(labels)[encoded.indices.to_numpy()]
    if pa.types.is_integer(cells.type):  # A float would merge long codes.
        return hash_array(cells.cast(pa.int64(), safe=False).fill_null(-(2**63)).to_numpy())
    values = as_numbers(cells).astype(np.float64)
    if pa.types.is_floating(cells.type) and not is_exact:
        # Another format may keep fewer digits of a measurement. Whole numbers may be codes.
        with np.errstate(over="ignore"):
            values = np.where(values == np.floor(values), values, values.astype(np.float32))
    return hash_array(np.where(np.isnan(values), -np.inf, values))
