"""This module converts a DataFrame to an Arrow table, without changing what its cells mean."""

from datetime import date
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ..features.reading import Reading

#: Arrow stores an object column faithfully if pandas infers one of these types for it.
_UNIFORM_TYPES = {
    *("empty", "string", "bytes", "boolean", "integer", "floating", "mixed-integer-float"),
    *("decimal", "datetime", "timedelta", "time"),
}


def frame_to_table(frame: pd.DataFrame, reading: Reading) -> pa.Table:
    """Returns the frame's columns. One that mixes types becomes text, as it would be in a file."""
    arrays = []
    names = [str(name) for name in frame.columns]
    for position, name in enumerate(names):
        arrays.append(_to_arrow(frame.iloc[:, position], reading.decimal_mark(name)))
    return pa.Table.from_arrays(arrays, names)


def _to_arrow(column: Any, decimal_mark: str) -> pa.Array:
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes = column.cat.codes.to_numpy()
        categories = _to_arrow(column.cat.categories.to_series(), decimal_mark)
        return categories.take(pa.array(codes, mask=codes < 0))
    if isinstance(column.dtype, pd.SparseDtype):
        column = column.sparse.to_dense()
    if not _needs_text(column):
        try:
            return pa.array(column, from_pandas=True)
        except (pa.ArrowException, OverflowError):
            pass  # An integer may be too long for Arrow, for example.
    cells = zip(column, column.isna(), strict=True)
    text = [None if is_missing else _to_text(cell, decimal_mark) for cell, is_missing in cells]
    return pa.array(text, pa.string())


def _needs_text(column: pd.Series) -> bool:
    if isinstance(column.dtype, pd.PeriodDtype | pd.IntervalDtype):
        return True
    if column.dtype != object or pd.api.types.infer_dtype(column.dropna()) in _UNIFORM_TYPES:
        return False
    # Lists and records stay as they are, so that the reader can refuse them by name.
    return not all(isinstance(cell, list | dict | np.ndarray) for cell in column.dropna())


def _to_text(cell: object, decimal_mark: str) -> str:
    if isinstance(cell, float | np.floating):
        return str(cell).removesuffix(".0").replace(".", decimal_mark)
    if isinstance(cell, date):
        return cell.isoformat()
    return str(cell)
