"""Decides from DuckDB's parse tree whether an SQL expression depends on one row alone.

Every expression passes `parse_expression` before it runs, wherever its text has come from.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from ..errors import InputError, Problems, did_you_mean
from .expression_size import estimate_size
from .schema import Spec
from .sql import (
    ONE_ROW,
    TOO_DEEP,
    Node,
    Refused,
    as_sql,
    children,
    function_name,
    functions,
    operands,
    parse_tree,
)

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
#: `x IN [1, 2]` is `contains` too.
_LIST_SEARCHES = {"contains", "list_contains", "list_has", "array_contains", "array_has"}
#: An id is still that id after these.
_RESPELLINGS = {"lower", "upper", "lcase", "ucase", "trim", "ltrim", "rtrim"}
_EQUALITIES = {
    *("COMPARE_EQUAL", "COMPARE_NOTEQUAL", "COMPARE_IN", "COMPARE_NOT_IN"),
    *("COMPARE_DISTINCT_FROM", "COMPARE_NOT_DISTINCT_FROM"),
}


class Expression(NamedTuple):
    text: str
    setting: str  # its key in the spec
    columns: tuple[str, ...]  # those that it reads, as it spells them


@lru_cache(maxsize=1024)
def parse_expression(text: str, setting: str) -> Expression:
    """Raises InputError unless the text is one expression whose value follows from its row."""
    with _naming(setting):
        tree = parse_tree(text)
        columns = dict.fromkeys(_checked_columns(tree, frozenset()))
        for name in columns:
            if name.lower() in _KEYWORDS and f'"{name}"' not in text:
                raise Refused(f"uses {name}, which differs from run to run. {ONE_ROW}")
        estimate_size(tree, {})
    return Expression(text, setting, tuple(columns))


@contextmanager
def _naming(setting: str) -> Iterator[None]:
    try:
        yield
    except Refused as refusal:
        raise InputError(f"{setting} {refusal}") from None
    except RecursionError:
        raise InputError(f"{setting} {TOO_DEEP}") from None


@lru_cache(maxsize=1024)
def parse_conditions(text: str, setting: str) -> tuple[Expression, ...]:
    """Returns the parts of a filter that AND joins."""
    whole = parse_expression(text, setting)
    conditions, waiting = [], [parse_tree(text)]
    if waiting[0]["type"] != "CONJUNCTION_AND":
        return (whole,)
    while waiting:
        node = waiting.pop()
        if node["type"] == "CONJUNCTION_AND":
            waiting += reversed(node["children"])
            continue
        conditions.append(parse_expression(as_sql(node), setting))
    return tuple(conditions)


def quote(name: str) -> str:
    """Returns a name as an identifier of standard SQL, which all our databases take."""
    return '"' + name.replace('"', '""') + '"'


def quote_column(name: str) -> str:
    """Returns a column's name as SQL, with quotes only if it needs them."""
    with suppress(InputError):
        if parse_expression(name, "").columns == (name,):
            return name
    return quote(name)


def _checked_columns(node: Node, variables: frozenset[str]) -> Iterator[str]:
    """Yields the columns that a tree reads. `variables` are those of the lambdas around it."""
    kind = node["class"]
    if kind not in _CLASSES:
        what = _OTHER_CLASSES.get(kind, f"a {kind.lower().replace('_', ' ')}")
        raise Refused(f"uses {what}. {ONE_ROW}")
    if kind == "COLUMN_REF":
        name, *fields = node["column_names"]
        if name.lower() in variables:
            return
        if fields:
            raise Refused(f'has a name with a point. Write it as "{".".join([name, *fields])}".')
        yield name
    elif kind == "LAMBDA" and node["syntax_type"] != "SINGLE_ARROW":  # which is JSON's operator
        own = {name.lower() for name in _checked_columns(node["lhs"], frozenset())}
        yield from _checked_columns(node["expr"], variables | own)
    else:
        if kind == "FUNCTION":
            _check_call(node)
        for child in children(node):
            yield from _checked_columns(child, variables)


def _check_call(node: Node) -> None:
    name = node["function_name"].lower()
    if node["qualified_name"]["path"][:-1] not in ([], ["main"]):
        raise Refused(f"calls {name} after a point. Write it as {name}(column).")
    if name == "age" and len(node["arguments"]) == 1:
        raise Refused("uses age with one date, which reads the clock. Give it two dates.")
    if name not in functions():
        hint = did_you_mean(name, functions())
        raise Refused(
            f"uses {name}, which is no function. {hint if hint[-1] == '?' else ''}".strip()
        )
    if reason := _why_refused(name):
        raise Refused(f"uses {name}, which {reason}. {ONE_ROW}")


@cache
def _why_refused(name: str) -> str | None:
    overloads = functions()[name]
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
            if not parameters or any(
                _checked_columns(parse_tree(macro.definition or ""), parameters)
            ):
                return "may differ from run to run"
        except Refused:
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
            _require_bounded_sizes(key, _in_order_of_use(key, table.derive), table.filter)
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
    waiting = [parse_tree(expression.text)]
    while waiting:
        node = waiting.pop()
        waiting += children(node)
        if node["type"] not in _EQUALITIES and function_name(node) not in _LIST_SEARCHES:
            continue
        sides = [_without_respelling(operand) for operand in operands(node)]
        names = {side.get("column_names", [""])[0].casefold() for side in sides}
        # `contains(user, 'test')` looks for a part of the text, and names nobody.
        listed = sides if node["type"] in _EQUALITIES else sides[:1]
        if names & id_columns and any(map(_holds_constants, listed)):
            raise InputError(
                f"{expression.setting} names users by their ids, but it is stored in every bundle, "
                "which must hold none. To keep users out, run `userfold forget`, or mark them in "
                "a table that you join."
            )


def _without_respelling(node: Node) -> Node:
    if node["class"] in ("CAST", "COLLATE"):
        return _without_respelling(node["child"])
    if function_name(node) in _RESPELLINGS and node["arguments"]:
        return _without_respelling(operands(node)[0])
    return node


def _holds_constants(node: Node) -> bool:
    """Says whether it reads no column, and is more than NULL or an empty text."""
    return not _reads_a_column(node) and as_sql(node) not in ("NULL", "''")


def _reads_a_column(node: Node) -> bool:
    return node["class"] == "COLUMN_REF" or any(map(_reads_a_column, children(node)))


def _require_bounded_sizes(key: str, derive: Mapping[str, str], condition: str | None) -> None:
    """Each of a chain of columns may be harmless alone, and double the one before it."""
    sizes: dict[str, int] = {}
    for name, text in derive.items():
        with _naming(f"{key}.derive.{name}"):
            sizes[name.casefold()] = estimate_size(parse_tree(text), sizes)
    if condition:
        parse_expression(condition, f"{key}.filter")
        with _naming(f"{key}.filter"):
            estimate_size(parse_tree(condition), sizes)


def _in_order_of_use(key: str, derive: Mapping[str, str]) -> dict[str, str]:
    """A column's own name in its expression means the column that it replaces."""
    needs = {}
    for name, text in derive.items():
        columns = parse_expression(text, f"{key}.derive.{name}").columns
        needs[name.casefold()] = {column.casefold() for column in columns} - {name.casefold()}
    if len(needs) < len(derive):
        raise InputError(f"{key}.derive has names that differ only in case. Rename one of them.")
    try:
        order = list(TopologicalSorter(needs).static_order())
    except CycleError as error:
        names = " and ".join(map(repr, error.args[1][1:]))
        raise InputError(f"{key}.derive computes {names} from each other. Rename one.") from None
    return dict(sorted(derive.items(), key=lambda item: order.index(item[0].casefold())))
