"""The keys `join`, `derive` and `filter` shape a table's rows as they are read."""

from typing import Annotated, Any, Self

from pydantic import Field, StringConstraints, model_validator

from .section import Column, Columns, OneOrMore, Section
from .source import OptionalSource, PathUnlessSource

SHAPING_KEYS = ("join", "derive", "filter")
_MAX_EXPRESSION_LENGTH = 20_000


class Join(Section):
    """A lookup table adds its columns to each row that has one of its keys."""

    source: OptionalSource = None
    path: PathUnlessSource = Field(
        "", description="The lookup table, given in the same way as `data.path`."
    )
    key: Columns = Field(
        min_length=1, description="The column, or the columns, by which a row is looked up."
    )
    table_key: Columns | None = Field(
        None, description="The key's columns in the lookup table, if they have other names there."
    )
    columns: Columns | None = Field(None, description="The columns to add. By default, all.")

    @model_validator(mode="after")
    def _check_keys_pair_up(self) -> Self:
        if self.table_key is not None and len(self.table_key) != len(self.key):
            raise ValueError("`table_key` needs a column for each column of `key`.")
        return self


def shaping_of(table: Section) -> dict[str, Any]:
    return {key: getattr(table, key) for key in SHAPING_KEYS}


def _is_empty(value: object) -> bool:
    """An empty key is not stored, so that the specs without it keep their hashes."""
    return not value


Sql = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=_MAX_EXPRESSION_LENGTH)
]
Joins = Annotated[
    list[Join],
    OneOrMore,
    Field(
        exclude_if=_is_empty,
        description="Lookup tables whose columns are added to each row, before `derive`.",
    ),
]
Derive = Annotated[
    dict[Column, Sql],
    Field(
        exclude_if=_is_empty,
        description="Columns to compute, each by an SQL expression on one row, such as "
        '`{amount: "Quantity * UnitPrice"}`.',
    ),
]
Filter = Annotated[
    Sql | None,
    Field(
        exclude_if=_is_empty,
        description="An SQL condition on one row, such as `Quantity > 0`. Only the rows for which "
        "it is true are used.",
    ),
]
