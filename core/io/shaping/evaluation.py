"""Runs an expression on an Arrow table, with DuckDB."""

from collections.abc import Callable

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from ...errors import InputError
from ...spec.expressions import Expression
from ...spec.sql import connect
from ..column_types.cells import Cells, null_where

#: Turns each type of DuckDB's into one of the few that the readers give.
_CASTS = {
    **dict.fromkeys(["tinyint", "smallint", "integer", "bigint"], "#1::BIGINT"),
    **dict.fromkeys(["utinyint", "usmallint", "uinteger"], "#1::BIGINT"),
    **dict.fromkeys(["ubigint", "hugeint", "uhugeint", "bignum", '"null"', "null"], "#1::DOUBLE"),
    **dict.fromkeys(["float", "double", "decimal"], "#1::DOUBLE"),
    **dict.fromkeys(["varchar", "enum", "uuid", "time"], "#1::VARCHAR"),
    **dict.fromkeys(
        ["date", "timestamp", "timestamp_s", "timestamp_ms", "timestamp_ns"],
        "CASE WHEN isfinite(#1) THEN #1::TIMESTAMP END",
    ),
    "timestamp with time zone": "CASE WHEN isfinite(#1) THEN #1 END",
    "interval": "epoch(#1)",
    "boolean": "#1",
}
# DuckDB's own messages quote the cell, which may identify a person.
_CAUSES = {
    duckdb.ConversionException: "a value cannot be converted",
    duckdb.OutOfRangeException: "a value is out of range",
}


class Evaluator:
    """Takes the types of the expression's columns. Raises InputError if they do not fit it."""

    def __init__(self, expression: Expression, inputs: pa.Schema) -> None:
        self.expression = expression
        no_rows = inputs.empty_table()
        try:
            with connect() as connection:
                result = connection.from_arrow(_with_a_column(no_rows)).project(expression.text)
                result_type = result.types[0]
            if result_type.id not in _CASTS:
                raise InputError(
                    f"{expression.setting} gives {result_type}. Make it give a number, a date, "
                    "text, or true or false."
                )
            self._cast = _CASTS[result_type.id]
            self.type = self._run(no_rows).type
        except duckdb.Error as error:
            cause = str(error).splitlines()[0].partition(": ")[2]
            types = ", ".join(f"{field.name!r} is {field.type}" for field in inputs)
            raise InputError(
                f"{expression.setting}: {cause}" + (f" (Here, {types}.)" if types else "")
            ) from None

    def __call__(self, rows: pa.Table, locate_row: Callable[[int], str]) -> Cells:
        """Returns a value for each row, in order. A result such as 1 / 0 is missing."""
        try:
            cells = self._run(rows)
        except duckdb.Error as error:
            cause = _CAUSES.get(type(error), "a value is not valid there, such as a divisor of 0")
            place = locate_row(self._failing_row(rows))
            raise InputError(
                f"{self.expression.setting} fails at {place}, because {cause}. Fix the row or "
                "filter it out, or write try(…) around the expression to make its result missing."
            ) from None
        if pa.types.is_floating(cells.type):
            return null_where(pc.invert(pc.is_finite(cells)), cells)
        return cells

    def _run(self, rows: pa.Table) -> Cells:
        with connect() as connection:
            values = connection.from_arrow(_with_a_column(rows)).project(self.expression.text)
            return values.project(self._cast).to_arrow_table().column(0)

    def _failing_row(self, rows: pa.Table) -> int:
        """Finds the first one by bisection."""
        start, stop = 0, len(rows)
        while stop - start > 1:
            middle = (start + stop) // 2
            try:
                self._run(rows[start:middle])
                start = middle
            except duckdb.Error:
                stop = middle
        return start


def _with_a_column(rows: pa.Table) -> pa.Table:
    """A constant expression reads no column, but DuckDB needs one."""
    return rows if rows.num_columns else pa.table({" ": pa.nulls(len(rows), pa.bool_())})
