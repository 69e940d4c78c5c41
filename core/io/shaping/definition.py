"""Defines a table's shaping as a bundle stores it, and says which column is made from which."""

from collections.abc import Collection, Iterable, Iterator
from typing import Literal, NamedTuple, Self

from ...documents import Record, fingerprint
from ...errors import InputError
from ...spec.data import Data
from ...spec.expressions import Expression, parse_conditions, parse_expression
from ...spec.history import Log
from ...spec.shaping import Join
from ...spec.source import EXTRACT_SUFFIX
from ..column_names import find_name
from ..files import SourceFile, find_files
from .copies import decode_table, encode_table

InputKind = Literal["integer", "number", "boolean", "timestamp", "zoned timestamp", "flag", "text"]
NUMBERS: tuple[InputKind, ...] = ("integer", "number")
DATES: tuple[InputKind, ...] = ("timestamp", "zoned timestamp")


class InputType(Record):
    """Says what an expression or a join saw a column as in training."""

    kind: InputKind
    cell_format: str | None = None
    real_dates: list[str] = []


class Lookup(Record):
    """Holds one join. Training fills in `types`, `digest` and `rows`."""

    path: str
    key: list[str]
    table_key: list[str]
    listed: list[str] | None = None  # the spec's `columns`
    columns: list[str] | None = None  # those that are added, once they are known
    types: dict[str, InputType] = {}
    digest: str = ""  # of its files
    #: A copy of the table, unless it describes single users, who must stay out of bundles.
    rows: str = ""

    @classmethod
    def of(cls, join: Join) -> Self:
        table_key = join.table_key or join.key
        return cls(path=join.path, key=join.key, table_key=table_key, listed=join.columns)

    def following(self, join: Join) -> "Lookup":
        """Another path takes the place of the copy. An extract has only moved with its store."""
        given = Lookup.of(join)
        if (given.key, given.table_key, given.listed) != (self.key, self.table_key, self.listed):
            return given
        is_same = join.path == self.path or join.path.endswith(EXTRACT_SUFFIX)
        return self.model_copy(update={"path": join.path, "rows": self.rows if is_same else ""})

    def with_columns(self, columns: list[str]) -> "Lookup":
        dropped = [name for name in self.columns or [] if name not in columns]
        if not dropped:
            return self
        rows = self.rows and encode_table(decode_table(self.rows).drop_columns(dropped))
        types = {name: kind for name, kind in self.types.items() if name not in dropped}
        return self.model_copy(update={"columns": columns, "types": types, "rows": rows})


class Origin(NamedTuple):
    """Identifies a column, which its name alone does not, because `derive` can replace one."""

    stage: Literal["file", "join", "derive"]
    name: str
    join: int = 0


class Shaping(Record):
    setting: str = "data"  # the section of the spec
    joins: list[Lookup] = []
    derive: dict[str, str] = {}
    filter: str | None = None
    #: The columns of the files that expressions read, if training has seen them.
    inputs: dict[str, InputType] = {}
    #: The columns that a row lacks when it is scored, because they are or give its label.
    labels: list[str] = []

    @classmethod
    def of(cls, table: Data | Log, setting: str = "data") -> Self | None:
        if not (table.join or table.derive or table.filter):
            return None
        joins = [Lookup.of(join) for join in table.join]
        return cls(setting=setting, joins=joins, derive=table.derive, filter=table.filter)

    def following(self, table: Data | Log) -> "Shaping":
        """Applies what has been overridden in a model's spec, and keeps what training found."""
        joins = [
            self.joins[index].following(join) if index < len(self.joins) else Lookup.of(join)
            for index, join in enumerate(table.join)
        ]
        changes = {"joins": joins, "derive": table.derive, "filter": table.filter}
        return self.model_copy(update=changes)

    def drop_copies(self, overridden_keys: set[str]) -> None:
        for index, join in enumerate(self.joins):
            if overridden_keys & {f"{self.setting}.join{part}.path" for part in ("", f".{index}")}:
                join.rows = ""

    def expression(self, name: str) -> Expression:
        return parse_expression(self.derive[name], f"{self.setting}.derive.{name}")

    def conditions(self) -> tuple[Expression, ...]:
        return parse_conditions(self.filter, f"{self.setting}.filter") if self.filter else ()

    def made_columns(self) -> list[str]:
        joined = [name for join in self.joins for name in join.columns or []]
        return [*(name for name in joined if not find_name(name, self.derive)), *self.derive]

    def origin(self, name: str, reader: Origin | None = None) -> Origin:
        """Finds what a name means to the column `reader`, or else in the shaped table."""
        is_key = reader is not None and reader.stage == "join"
        derived = None if is_key else find_name(name, self.derive)
        if derived and Origin("derive", derived) != reader:
            return Origin("derive", derived)
        for index, join in enumerate(
            self.joins[: reader.join] if reader and is_key else self.joins
        ):
            if joined := find_name(name, join.columns or []):
                return Origin("join", joined, index)
        return Origin("file", name if name in self.inputs else find_name(name, self.inputs) or name)

    def keys_of(self, join: int) -> list[Origin]:
        return [self.origin(name, Origin("join", "", join)) for name in self.joins[join].key]

    def parents(self, column: Origin) -> list[Origin]:
        if column.stage == "join":
            return self.keys_of(column.join)
        if column.stage == "derive":
            return [self.origin(name, column) for name in self.expression(column.name).columns]
        return []

    def lineage(self, names: Iterable[str], with_keys: bool = True) -> list[Origin]:
        """Returns the columns with those names, and all that they are made from."""
        columns = list(dict.fromkeys(map(self.origin, names)))
        for column in columns:  # which grows
            if with_keys or column.stage != "join":
                columns += [parent for parent in self.parents(column) if parent not in columns]
        return columns

    def labels_among(self, names: Iterable[str]) -> list[Origin]:
        return [column for column in self.lineage(names) if find_name(column.name, self.labels)]

    def conditions_for(self, wanted: Collection[str]) -> list[Expression]:
        """A condition on a label chose the rows to train on, and cannot choose those to score.

        It still applies to earlier rows, if the `wanted` columns include their labels.
        """
        has_labels = bool(self.labels_among(wanted))
        conditions = self.conditions()
        return [each for each in conditions if has_labels or not self.labels_among(each.columns)]

    def needed_for(self, wanted: Collection[str]) -> list[Origin]:
        filtered = [name for each in self.conditions_for(wanted) for name in each.columns]
        return self.lineage([*wanted, *filtered])

    def file_columns(self, wanted: Collection[str]) -> list[str]:
        """Returns the columns that the files must have, to give the `wanted` ones."""
        names = [column.name for column in self.needed_for(wanted) if column.stage == "file"]
        keys = [name for join in self.joins if join.columns is None for name in join.key]
        return list(dict.fromkeys([*names, *keys]))

    def restricted_to(self, wanted: Collection[str]) -> "Shaping":
        """Drops the columns of lookup tables that neither those columns nor the filter need."""
        needed = self.needed_for(wanted)
        joins = [
            join.with_columns(
                [name for name in join.columns or [] if Origin("join", name, index) in needed]
            )
            for index, join in enumerate(self.joins)
        ]
        return self.model_copy(update={"joins": joins})

    def recipe(self, name: str) -> str:
        """Hashes all that a column's values depend on. It is "" for a column of the files."""

        def definition(column: Origin) -> object:
            if column.stage == "join":
                join = self.joins[column.join]
                return [join.key, join.table_key, join.digest, join.types.get(column.name)]
            return (self.derive if column.stage == "derive" else self.inputs).get(column.name)

        columns = self.lineage([name])
        if columns[0].stage == "file":
            return ""
        return fingerprint([[column.name, definition(column)] for column in columns])

    def formula(self, name: str) -> list[str]:
        """Returns the expressions that a column is derived by, regardless of their spacing."""
        derived = [column for column in self.lineage([name]) if column.stage == "derive"]
        return ["".join(self.derive[column.name].split()) for column in derived]

    def replaces(self, name: str) -> bool:
        """Says whether a column is derived from the files' column of the same name."""
        _, *parents = self.lineage([name])
        return find_name(name, [column.name for column in parents]) is not None

    def join_tags(self) -> list[str]:
        """Names each join by its key, so that it finds its files in a spec with other joins too."""
        keys = [[join.key, join.table_key] for join in self.joins]
        return [fingerprint(key, keys[:index].count(key)) for index, key in enumerate(keys)]


def find_join_files(
    table: Data | Log,
    setting: str,
    warnings: list[str],
    outside: str | None = None,
    must_exist: bool = True,
) -> Iterator[SourceFile]:
    """Yields the files of a section's lookup tables, each with the tag of its join."""
    shaping = Shaping.of(table)
    for index, tag in enumerate(shaping.join_tags() if shaping else []):
        try:
            files, table_warnings = find_files(table.join[index].path, outside)
        except InputError as error:
            if not must_exist:
                continue
            raise InputError(f"{setting}.join.{index}: {error}") from None
        warnings += table_warnings
        yield from (file.model_copy(update={"join": tag}) for file in files)
