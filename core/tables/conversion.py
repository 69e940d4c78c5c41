"""This module converts the cells of a file to their column's inferred type."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from .cells import MISSING_UNLESS_TEXT, Cells, as_ids, as_labels, clean_text, replace_with_null
from .text_profile import PARSERS
from .type_inference import ColumnType


def convert_ids(cells: Cells, arrow_type: pa.DataType, missing: Sequence[str]) -> Cells:
    """Returns canonical ids of the given type. `missing` is the setting data.missing."""
    if pa.types.is_integer(cells.type) and not missing:
        return cells.cast(arrow_type)
    return as_ids(cells, missing).cast(arrow_type)


def convert_cells(
    cells: Cells,
    column_type: ColumnType,
    arrow_type: pa.DataType,
    cell_format: str | None,
    missing: Sequence[str],
) -> Cells:
    """Returns the cells as `arrow_type`, parsing any text in the given cell format."""
    if cells.type == pa.string():
        cells = clean_text(cells, missing)
        if cell_format:
            cells = PARSERS[cell_format](replace_with_null(cells, MISSING_UNLESS_TEXT))
        elif arrow_type != pa.string():  # The column has no values in this file.
            return pa.nulls(len(cells), arrow_type)
        elif column_type == "flag":
            cells = replace_with_null(cells, MISSING_UNLESS_TEXT)
    if missing and cells.type != pa.string():
        # Comparing canonical forms lets -999 in data.missing also match -999.0.
        is_missing = pc.is_in(as_labels(cells), as_ids(pa.array(missing)).drop_null())
        cells = pc.if_else(is_missing, pa.scalar(None, cells.type), cells)
    if arrow_type == pa.string():
        return as_labels(cells)
    return cells.cast(arrow_type, safe=False)
