"""A `source` takes the place of a `path`, for rows that are in a database."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, ValidationInfo, model_validator
from pydantic_core import PydanticKnownError

from .section import ClassPath, Column, Columns, Options, Section

#: A run sets `path` to such a file, which lists the rows that it has fetched from the source.
EXTRACT_SUFFIX = ".extract.json"

_KEYS_BY_KIND = {
    "sql": {"url_variable", "path", "query"},
    "mongodb": {"url_variable", "database", "collection", "filter", "fields"},
    "lmdb": {"path", "database", "format", "decoder", "options", "key_column", "key_format"},
}
_REQUIRED_BY_KIND = {"sql": ["query"], "mongodb": ["url_variable", "collection"], "lmdb": ["path"]}


def _require_variable_name(text: str) -> str:
    if not (text.isascii() and text.isidentifier()):  # The text may hold a password.
        raise ValueError(
            "give the name of a variable, such as WAREHOUSE_URL, and put the address in that "
            "variable. A spec is stored and shown, so it must not hold a password."
        )
    return text


def require_one_sql_database(url_variable: str | None, path: str | None) -> None:
    if bool(url_variable) == bool(path):
        raise ValueError("give either `url_variable`, for PostgreSQL, or `path`, for SQLite.")


UrlVariable = Annotated[
    Annotated[str, AfterValidator(_require_variable_name)] | None,
    Field(
        description="The name of the environment variable that holds the server's address, with "
        "its password. On a cluster, it is a key of `cluster.secret`.",
    ),
]


class DataSource(Section):
    """A source is read at the start of each run, and its rows are stored as Parquet."""

    kind: Literal["sql", "mongodb", "lmdb"] = Field(description="The kind of database.")
    url_variable: UrlVariable = None
    path: str | None = Field(
        None, min_length=1, description="The SQLite file, or the LMDB folder or file."
    )
    query: str | None = Field(None, description="For `sql`, one SELECT statement.")
    database: str | None = Field(
        None,
        description="The MongoDB database, if the address names none, or a named LMDB database.",
    )
    collection: str | None = Field(None, description="The MongoDB collection.")
    filter: Options = Field(
        {}, description="A MongoDB query in Extended JSON, which chooses the documents."
    )
    fields: Columns = Field([], description="The MongoDB fields to fetch. By default, all.")
    format: Literal["json", "msgpack", "npy"] = Field(
        "json", description="How an LMDB record is encoded."
    )
    decoder: ClassPath | None = Field(
        None,
        description="Your class that turns an LMDB record's bytes into a dict, as "
        "`package.module:Class`. It takes the place of `format`.",
    )
    options: Options = Field({}, description="Keyword arguments for the `decoder` class.")
    key_column: Column = Field("key", description="The column that gets each LMDB record's key.")
    key_format: Literal["text", "hex", "integer"] = Field(
        "text",
        description="How an LMDB key's bytes are read: as UTF-8, as hexadecimal digits such as "
        "those of a MongoDB id, or as a big-endian number. The keys of an `integerkey` database "
        "are numbers without this.",
    )
    growing: Column | None = Field(
        None,
        description="A column whose value never falls from one new row to the next, "
        "such as a serial id. Only new rows are then fetched, unless a checksum shows that older "
        "ones have changed. For LMDB, it is the `key_column`.",
    )
    append_only: bool = Field(
        False,
        description="With `growing`, declares that no row is ever edited. The older rows are then "
        "only counted, which is faster than their checksum.",
    )

    @model_validator(mode="after")
    def _check_keys_fit_the_kind(self) -> Self:
        given = set(self.model_dump(exclude_defaults=True)) - {"kind", "growing", "append_only"}
        for key in sorted(given - _KEYS_BY_KIND[self.kind]):
            raise ValueError(f"a source of kind {self.kind} has no `{key}`. Remove it.")
        for key in _REQUIRED_BY_KIND[self.kind]:
            if not getattr(self, key):
                raise ValueError(f"a source of kind {self.kind} needs `{key}`. Add it.")
        if self.kind == "sql":
            require_one_sql_database(self.url_variable, self.path)
        if self.decoder and "format" in given:
            raise ValueError("`decoder` takes the place of `format`. Remove one of them.")
        if self.options and not self.decoder:
            raise ValueError("`options` are for a `decoder`. Name one, or remove them.")
        if self.append_only and not self.growing:
            raise ValueError("`append_only` needs a `growing` column. Name one, or remove it.")
        if self.kind == "lmdb" and self.growing not in (None, self.key_column):
            raise ValueError(f"LMDB finds new records only by key. Set growing: {self.key_column}.")
        return self


def _require_path_or_source(path: str, info: ValidationInfo) -> str:
    has_source = info.data.get("source", "is invalid") is not None
    if not path and not has_source:
        raise PydanticKnownError("missing")
    return path


#: A section declares its `source` first, so that the check of its `path` can see it.
OptionalSource = Annotated[
    DataSource | None,
    Field(
        exclude_if=lambda source: source is None,  # so that other specs keep their hashes
        description="A database to read in place of `path`, as in [`data.source`](#datasource).",
    ),
]
PathUnlessSource = Annotated[
    str, AfterValidator(_require_path_or_source), Field(validate_default=True)
]
