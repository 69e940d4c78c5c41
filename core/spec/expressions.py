"""Decides from DuckDB's parse tree whether an SQL expression depends on one row alone.

Every expression passes `parse_expression` before it runs, wherever its text has come from.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, lru_cache
from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING, Any, NamedTuple

from ..errors import InputError, Problems, did_you_mean
from .schema import Spec

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_Node = dict[str, Any]

_CLASSES = {
    *("BETWEEN", "CASE", "CAST", "COLLATE", "COLUMN_REF", "COMPARISON", "CONJUNCTION"),
    *("CONSTANT", "FUNCTION", "LAMBDA", "OPERATOR", "TYPE"),
}
_OTHER_CLASSES = {"WINDOW": "a window", "SUBQUERY": "a subquery", "STAR": "all columns at once"}
#: These parse as columns, but read the clock or the session if there is no such column.
_KEYWORDS = {
    *("current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"),
    *("current_catalog", "current_role", "current_schema", "current_user", "session_user"),
}
#: DuckDB lists these as consistent, but they describe or call the engine.
_ENGINE_FUNCTIONS = {"version", "json_serialize_plan", "json_serialize_sql", "json_deserialize_sql"}
#: With these, one number decides how large each row's value is, and so could fill the memory.
_UNBOUNDED_FUNCTIONS = {
    *("range", "generate_series", "repeat", "list_resize", "array_resize"),
    *("bar", "bitstring", "equi_width_bins"),
}
_PADDING_FUNCTIONS = ("lpad", "rpad")
_MAX_PADDED_LENGTH = 1000
#: `x IN [1, 2]` is `contains` too.
_LIST_SEARCHES = {"contains", "list_contains", "list_has", "array_contains", "array_has"}
#: An id is still that id after these.
_RESPELLINGS = {"lower", "upper", "lcase", "ucase", "trim", "ltrim", "rtrim"}
_EQUALITIES = {
    *("COMPARE_EQUAL", "COMPARE_NOTEQUAL", "COMPARE_IN", "COMPARE_NOT_IN"),
    *("COMPARE_DISTINCT_FROM", "COMPARE_NOT_DISTINCT_FROM"),
}
_ONE_ROW = "An expression may use only the cells of one row."


class Expression(NamedTuple):
    text: str
    setting: str  # its key in the spec
    columns: tuple[str, ...]  # those that it reads, as it spells them


class _Refused(Exception):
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


@lru_cache(maxsize=1024)
def parse_expression(text: str, setting: str) -> Expression:
    """Raises InputError unless the text is one expression whose value follows from its row."""
    try:
        columns = dict.fromkeys(_checked_columns(_tree(text), frozenset()))
        for name in columns:
            if name.lower() in _KEYWORDS and f'"{name}"' not in text:
                raise _Refused(f"uses {name}, which differs from run to run. {_ONE_ROW}")
    except _Refused as refusal:
        raise InputError(f"{setting} {refusal}") from None
    except RecursionError:
        raise InputError(f"{setting} is nested too deeply. Derive it in several steps.") from None
    return Expression(text, setting, tuple(columns))


@lru_cache(maxsize=1024)
def parse_conditions(text: str, setting: str) -> tuple[Expression, ...]:
    """Returns the parts of a filter that AND joins."""
    whole = parse_expression(text, setting)
    conditions, waiting = [], [_tree(text)]
    if waiting[0]["type"] != "CONJUNCTION_AND":
        return (whole,)
    while waiting:
        node = waiting.pop()
        if node["type"] == "CONJUNCTION_AND":
            waiting += reversed(node["children"])
            continue
        conditions.append(parse_expression(_as_sql(node), setting))
    return tuple(conditions)


def _as_sql(node: _Node) -> str:
    document = _select("NULL")
    document["statements"][0]["node"]["select_list"] = [node | {"alias": ""}]
    [(sql,)] = _query("SELECT json_deserialize_sql(?)", json.dumps(document))
    return sql.removeprefix("SELECT ")


def quote(name: str) -> str:
    """Returns a name as an identifier of standard SQL, which all our databases take."""
    return '"' + name.replace('"', '""') + '"'


def quote_column(name: str) -> str:
    """Returns a column's name as SQL, with quotes only if it needs them."""
    with suppress(InputError):
        if parse_expression(name, "").columns == (name,):
            return name
    return quote(name)


def _select(text: str) -> _Node:
    """With an alias after it, no clause or semicolon can end the text."""
    [(serialized,)] = _query("SELECT json_serialize_sql(?)", f"SELECT {text}\nAS value")
    return json.loads(serialized)


def _tree(text: str) -> _Node:
    document = _select(text)
    if document["error"]:
        cause = document["error_message"].splitlines()[0]
        if cause.endswith('"AS"'):
            cause = "it is unfinished, or has a name of its own"
        raise _Refused(
            f"is not an SQL expression: {cause}. Write text in 'single quotes', and a column whose "
            'name has spaces or signs, or is a word of SQL, in "double quotes".'
        )
    [plain], [first, *others] = _select("NULL")["statements"], document["statements"]
    selected = first["node"].get("select_list", [])
    has_clauses = first["node"] | {"select_list": []} != plain["node"] | {"select_list": []}
    if others or has_clauses or len(selected) != 1:
        raise _Refused(f"is more than one expression. {_ONE_ROW}")
    return selected[0]


def _children(value: Any) -> Iterator[_Node]:
    """Yields the nearest expressions below a part of the tree."""
    for item in value.values() if isinstance(value, dict) else value:
        if isinstance(item, dict) and "class" in item:
            yield item
        elif isinstance(item, dict | list):
            yield from _children(item)


def _checked_columns(node: _Node, variables: frozenset[str]) -> Iterator[str]:
    """Yields the columns that a tree reads. `variables` are those of the lambdas around it."""
    kind = node["class"]
    if kind not in _CLASSES:
        what = _OTHER_CLASSES.get(kind, f"a {kind.lower().replace('_', ' ')}")
        raise _Refused(f"uses {what}. {_ONE_ROW}")
    if kind == "COLUMN_REF":
        name, *fields = node["column_names"]
        if name.lower() in variables:
            return
        if fields:
            raise _Refused(f'has a name with a point. Write it as "{".".join([name, *fields])}".')
        yield name
    elif kind == "LAMBDA" and node["syntax_type"] != "SINGLE_ARROW":  # which is JSON's operator
        own = {name.lower() for name in _checked_columns(node["lhs"], frozenset())}
        yield from _checked_columns(node["expr"], variables | own)
    else:
        if kind == "FUNCTION":
            _check_call(node)
        for child in _children(node):
            yield from _checked_columns(child, variables)


def _check_call(node: _Node) -> None:
    name = node["function_name"].lower()
    if node["qualified_name"]["path"][:-1] not in ([], ["main"]):
        raise _Refused(f"calls {name} after a point. Write it as {name}(column).")
    if name == "age" and len(node["arguments"]) == 1:
        raise _Refused("uses age with one date, which reads the clock. Give it two dates.")
    if name in _UNBOUNDED_FUNCTIONS:
        raise _Refused(f"uses {name}, whose result can be of any size. Compute it without {name}.")
    if name in _PADDING_FUNCTIONS and not any(map(_is_short_length, _operands(node)[1:2])):
        raise _Refused(f"must give {name} a plain number up to {_MAX_PADDED_LENGTH:,} as length.")
    if name not in _functions():
        hint = did_you_mean(name, _functions())
        raise _Refused(
            f"uses {name}, which is no function. {hint if hint[-1] == '?' else ''}".strip()
        )
    if reason := _why_refused(name):
        raise _Refused(f"uses {name}, which {reason}. {_ONE_ROW}")


def _operands(node: _Node) -> list[_Node]:
    return list(_children(node["arguments"] if node["class"] == "FUNCTION" else node))


def _is_short_length(node: _Node) -> bool:
    text = _as_sql(node)
    return text.isdecimal() and int(text) <= _MAX_PADDED_LENGTH


class _Overload(NamedTuple):
    kind: str
    stability: str | None
    definition: str | None  # of a macro
    parameters: list[str]


@cache
def _functions() -> Mapping[str, list[_Overload]]:
    overloads = defaultdict(list)
    for name, *fields in _query(
        "SELECT lower(function_name), function_type, stability, macro_definition, parameters "
        "FROM duckdb_functions() WHERE schema_name = 'main'"
    ):
        overloads[name].append(_Overload(*fields))
    return dict(overloads)


@cache
def _why_refused(name: str) -> str | None:
    overloads = _functions()[name]
    kinds = {overload.kind for overload in overloads}
    if kinds & {"aggregate", "window"}:
        return "combines rows"
    if not kinds & {"scalar", "macro"}:
        return "gives a table"
    # The overloads for zoned times count as less stable, but the time zone is fixed.
    stabilities = {overload.stability for overload in overloads if overload.kind == "scalar"}
    is_unstable = "VOLATILE" in stabilities or (stabilities and "CONSISTENT" not in stabilities)
    if is_unstable or name in _ENGINE_FUNCTIONS:
        return "may differ from run to run"
    for macro in (overload for overload in overloads if overload.kind == "macro"):
        parameters = frozenset(parameter.lower() for parameter in macro.parameters)
        try:
            if not parameters or any(_checked_columns(_tree(macro.definition or ""), parameters)):
                return "may differ from run to run"
        except _Refused:
            return "reads more than its arguments"
    return None


def require_sound_shaping(spec: Spec) -> None:
    """Checks all of `derive` and `filter` that can be checked without the data."""
    problems = Problems()
    for key, table in spec.shaped_tables().items():
        user = table.user or spec.data.user
        lookup_key = spec.data.users.key if key == "data" and spec.data.users else user
        id_columns = {user.casefold(), lookup_key.casefold()}
        texts = {f"{key}.derive.{name}": text for name, text in table.derive.items()}
        texts |= {f"{key}.filter": table.filter} if table.filter else {}
        for setting, text in texts.items():
            with problems.collect():
                _require_no_ids(parse_expression(text, setting), id_columns)
        with problems.collect():
            _require_no_cycle(key, table.derive)
        with problems.collect():
            for name in table.derive:
                if name.casefold() in id_columns:
                    raise InputError(
                        f"{key}.derive.{name} would change who a row's user is, and `userfold "
                        "forget` must find users in the rows as they are stored. Compute the ids "
                        "in the source, or look them up with data.users."
                    )
    problems.raise_if_any()


def _require_no_ids(expression: Expression, id_columns: set[str]) -> None:
    waiting = [_tree(expression.text)]
    while waiting:
        node = waiting.pop()
        waiting += _children(node)
        if node["type"] not in _EQUALITIES and _function_name(node) not in _LIST_SEARCHES:
            continue
        operands = [_without_respelling(operand) for operand in _operands(node)]
        names = {operand.get("column_names", [""])[0].casefold() for operand in operands}
        # `contains(user, 'test')` looks for a part of the text, and names nobody.
        listed = operands if node["type"] in _EQUALITIES else operands[:1]
        if names & id_columns and any(map(_holds_constants, listed)):
            raise InputError(
                f"{expression.setting} names users by their ids, but it is stored in every bundle, "
                "which must hold none. To keep users out, run `userfold forget`, or mark them in "
                "a table that you join."
            )


def _function_name(node: _Node) -> str:
    return node.get("function_name", "").lower()


def _without_respelling(node: _Node) -> _Node:
    if node["class"] in ("CAST", "COLLATE"):
        return _without_respelling(node["child"])
    if _function_name(node) in _RESPELLINGS and node["arguments"]:
        return _without_respelling(_operands(node)[0])
    return node


def _holds_constants(node: _Node) -> bool:
    """Says whether it reads no column, and is more than NULL or an empty text."""
    return not _reads_a_column(node) and _as_sql(node) not in ("NULL", "''")


def _reads_a_column(node: _Node) -> bool:
    return node["class"] == "COLUMN_REF" or any(map(_reads_a_column, _children(node)))


def _require_no_cycle(key: str, derive: Mapping[str, str]) -> None:
    """A column's own name in its expression means the column that it replaces."""
    needs = {}
    for name, text in derive.items():
        columns = parse_expression(text, f"{key}.derive.{name}").columns
        needs[name.casefold()] = {column.casefold() for column in columns} - {name.casefold()}
    if len(needs) < len(derive):
        raise InputError(f"{key}.derive has names that differ only in case. Rename one of them.")
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        names = " and ".join(map(repr, error.args[1][1:]))
        raise InputError(f"{key}.derive computes {names} from each other. Rename one.") from None
