"""Converts the cells of a file to their column's inferred type."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from .cells import (
    MISSING_UNLESS_TEXT,
    Cells,
    as_ids,
    as_labels,
    as_numbers,
    clean_text,
    keep_matching,
    null_where,
    parse_numbers,
    replace_with_null,
)
from .number_dates import NUMBER_DATE_FORMATS, parse_number_dates
from .placeholder_dates import drop_placeholders
from .text_profile import PARSERS
from .type_inference import Column

# A marker with leading zeros is a code, so "000" does not stand for the number 0.
_NUMBER_MARKER_PATTERN = r"^[-+]?(0|[1-9]\d*)?([.,]\d+)*([eE][-+]?\d+)?$"


def convert_ids(cells: Cells, arrow_type: pa.DataType, missing: Sequence[str]) -> Cells:
    """Returns canonical ids of the given type. `missing` is the setting data.missing."""
    if pa.types.is_integer(cells.type) and not missing:
        return cells.cast(arrow_type)
    return as_ids(cells, missing).cast(arrow_type)


def convert_cells(
    cells: Cells,
    column: Column,
    arrow_type: pa.DataType,
    cell_format: str | None,
    missing: Sequence[str],
) -> Cells:
    """Returns the cells as `arrow_type`, parsing any text in the given cell format."""
    if cell_format and cell_format in NUMBER_DATE_FORMATS:
        cells = parse_number_dates(read_numbers(cells, missing), cell_format)
    elif cells.type == pa.string():
        cells = clean_text(cells, missing)
        if cell_format:
            cells = PARSERS[cell_format](replace_with_null(cells, MISSING_UNLESS_TEXT))
        elif arrow_type != pa.string():  # The column has no values in this file.
            return pa.nulls(len(cells), arrow_type)
        elif column.type == "flag":
            cells = replace_with_null(cells, MISSING_UNLESS_TEXT)
    if pa.types.is_duration(cells.type):
        cells = pa.array(as_numbers(cells), from_pandas=True)
    if column.placeholder_counts and pa.types.is_timestamp(cells.type):
        cells = drop_placeholders(cells, column.real_dates)
    if cells.type != pa.string():
        cells = drop_markers(cells, missing, cell_format)
    if arrow_type == pa.string():
        return as_labels(cells)
    return cells.cast(arrow_type, safe=False)


def read_numbers(cells: Cells, missing: Sequence[str]) -> Cells:
    """Returns typed numbers or text with a decimal point as numbers, without the missing ones."""
    if cells.type == pa.string():
        cells = parse_numbers(clean_text(cells, missing))
    return drop_markers(cells, missing, None)


def drop_markers(cells: Cells, missing: Sequence[str], cell_format: str | None) -> Cells:
    """Turns the typed cells that data.missing names into null, so -999 also matches -999.0."""
    if not missing or pa.types.is_null(cells.type):
        return cells
    if pa.types.is_timestamp(cells.type):
        is_missing = pc.is_in(cells, date_markers(missing, cell_format).cast(cells.type))
    else:
        # Labels are compared, because float64 holds neither a long integer nor a float32 exactly.
        numbers = as_labels(number_markers(missing, cell_format))
        labels = pa.concat_arrays([as_ids(pa.array(missing)), numbers]).drop_null()
        is_missing = pc.is_in(as_labels(cells), labels)
    return null_where(is_missing, cells)


def number_markers(missing: Sequence[str], cell_format: str | None) -> pa.Array:
    """Returns the numbers in data.missing. `cell_format` decides what one like 9,999 means."""
    text = keep_matching(clean_text(pa.array(missing, pa.string())), _NUMBER_MARKER_PATTERN)
    with_point = parse_numbers(text, ".")
    with_comma = parse_numbers(keep_matching(text, ","), ",")
    if cell_format == ",":
        return pc.coalesce(with_comma, with_point).drop_null()
    return pc.coalesce(with_point, with_comma).drop_null()


def date_markers(missing: Sequence[str], cell_format: str | None) -> pa.Array:
    """Returns the dates in data.missing. `cell_format` decides what one like 01/02/1900 means."""
    text = clean_text(pa.array(missing, pa.string()))
    return PARSERS["mdy" if cell_format == "mdy" else "dmy"](text).drop_null()
