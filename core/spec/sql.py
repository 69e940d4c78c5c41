"""Opens a DuckDB that can reach nothing outside, and gets parse trees and functions from it."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

Node = dict[str, Any]

ONE_ROW = "An expression may use only the cells of one row."
TOO_DEEP = "is nested too deeply. Derive it in several steps."
_MAX_TOKENS = 20_000


class Refused(Exception):
    """Holds the end of a sentence that starts with the expression's key."""


@cache
def _database() -> "DuckDBPyConnection":
    import duckdb

    config = {
        "enable_external_access": False,
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "python_enable_replacements": False,
        "temp_directory": "",
        "threads": 1,  # The callers have threads of their own.
    }
    database = duckdb.connect(config=config)
    for setting in ("TimeZone = 'UTC'", "Calendar = 'gregorian'", "lock_configuration = true"):
        database.execute(f"SET GLOBAL {setting}").fetchall()
    return database


def connect() -> "DuckDBPyConnection":
    """Returns one thread's connection to an empty database, which can reach nothing outside."""
    return _database().cursor()


def _query(sql: str, *parameters: str) -> list[tuple[Any, ...]]:
    with connect() as connection:
        return connection.execute(sql, parameters).fetchall()


def as_sql(node: Node) -> str:
    document = _select("NULL")
    document["statements"][0]["node"]["select_list"] = [node | {"alias": ""}]
    [(sql,)] = _query("SELECT json_deserialize_sql(?)", json.dumps(document))
    return sql.removeprefix("SELECT ")


def _select(text: str) -> Node:
    """With an alias after it, no clause or semicolon can end the text."""
    [(serialized,)] = _query("SELECT json_serialize_sql(?)", f"SELECT {text}\nAS value")
    return json.loads(serialized)


def parse_tree(text: str) -> Node:
    if _count_parsed_tokens(text) > _MAX_TOKENS:
        raise Refused(TOO_DEEP)
    document = _select(text)
    if document["error"]:
        cause = document["error_message"].splitlines()[0]
        if cause.endswith('"AS"'):
            cause = "it is unfinished, or has a name of its own"
        raise Refused(
            f"is not an SQL expression: {cause}. Write text in 'single quotes', and a column whose "
            'name has spaces or signs, or is a word of SQL, in "double quotes".'
        )
    [plain], [first, *others] = _select("NULL")["statements"], document["statements"]
    selected = first["node"].get("select_list", [])
    has_clauses = first["node"] | {"select_list": []} != plain["node"] | {"select_list": []}
    if others or has_clauses or len(selected) != 1:
        raise Refused(f"is more than one expression. {ONE_ROW}")
    return selected[0]


def children(value: Any) -> Iterator[Node]:
    """Yields the nearest expressions below a part of the tree."""
    for item in value.values() if isinstance(value, dict) else value:
        if isinstance(item, dict) and "class" in item:
            yield item
        elif isinstance(item, dict | list):
            yield from children(item)


def _count_parsed_tokens(text: str) -> int:
    """The parser copies the x of `CASE x WHEN` for each WHEN, so nesting that would choke it."""
    import duckdb

    text = re.sub(r"[^\0-\x7f]", "x", text).lower()  # so that bytes and characters count alike
    count = 0
    cases: list[list[int]] = []  # for each open one, the count at its start and at its first WHEN
    for start, kind in duckdb.tokenize(text):
        count += 1
        word = re.split(r"\W", text[start : start + 5])[0] if kind.name == "keyword" else ""
        if word == "case":
            cases.append([count])
        elif word == "end" and cases:
            cases.pop()
        elif word == "when" and cases and len(cases[-1]) == 1:
            cases[-1].append(count - 1)
        elif word == "when" and cases:
            count += cases[-1][1] - cases[-1][0]
    return count


def operands(node: Node) -> list[Node]:
    return list(children(node["arguments"] if node["class"] == "FUNCTION" else node))


def function_name(node: Node) -> str:
    return node.get("function_name", "").lower()


class _Overload(NamedTuple):
    kind: str
    stability: str | None
    definition: str | None  # of a macro
    parameters: list[str]
    return_type: str | None


@cache
def functions() -> Mapping[str, list[_Overload]]:
    overloads = defaultdict(list)
    for name, *fields in _query(
        "SELECT lower(function_name), function_type, stability, macro_definition, parameters, "
        "return_type FROM duckdb_functions() WHERE schema_name = 'main'"
    ):
        overloads[name].append(_Overload(*fields))
    return dict(overloads)
