"""Refuses SQL expressions that could take far more memory or time than their row is large.

DuckDB sets no limit on the work for one value, so the tree is measured before it runs: how long
each value can get, given cells of a usual length, and how often DuckDB copies its branches.
"""

import math
import re
from collections.abc import Mapping
from functools import cache

from .sql import TOO_DEEP, Node, Refused, children, function_name, functions, operands

_CELL_BYTES = 32
_NUMBER_BYTES = 8
_MAX_BYTES = 200_000
_MAX_WIDTH = 1000
_MAX_NODES = 20_000
_MAX_PAIRS = 10_000_000
#: No function that is not listed below makes its arguments longer than `bin` does.
_LARGEST_GROWTH = 8

#: With these, a number, a type or a loop decides how large the value is.
_UNBOUNDED = re.compile(
    r"range|generate_series|repeat|bar|bitstring|equi_width_bins|(list_|array_)?(resize|reduce)"
    r"|invoke|make_type|from_json.*|json_transform.*|to_aggregate_state|__.*"
)
_SHORTENING = re.compile(
    r"[lr]?trim|lower|upper|[lu]case|left|right|substr(ing)?|reverse|strip_accents|split_part"
    r"|nullif|(str_|string_)?split|string_to_array|(list|array|struct)_(extract|slice)"
    r"|(list_|array_)?filter"
)
_CHOOSING = re.compile(r"if|least|greatest")
_JOINING = re.compile(r"\|\||[+-]|concat|list_(value|concat)|struct_pack|row")
#: These repeat one argument for each of the others.
_INTERLEAVING = re.compile(r"concat_ws|(list|array)_zip")
_WITH_SEPARATOR = re.compile(r"array_to_string.*")
_AGGREGATING = re.compile(r"(list_|array_)?aggr(egate)?")
#: Given a list of paths or positions, these take a part for each.
_SELECTING = re.compile(r"(json|regexp|variant)_extract.*|json_value|->>|(list|array)_select")
_COMPARING_ALL_PAIRS = re.compile(r".*levenshtein|editdist3|jaro.*")
_SCALAR_TYPE = re.compile(
    r"U?(TINY|SMALL|BIG|HUGE)?INT\w*|FLOAT|DOUBLE|DECIMAL|BOOLEAN|DATE|TIME[\w ]*"
)
_PLAIN_WORDS = re.compile(r"(?:\\b|\^)?([\w ]+)(?:\\b|\$)?")
#: Each pattern finds the placeholders of a format, and the escaped sign that starts them.
_PLACEHOLDERS = {"printf": r"%%|%[^a-zA-Z]*", "format": r"\{\{|\{[^{}]*\{?"}


def estimate_size(tree: Node, sizes: Mapping[str, int]) -> int:
    """Returns the most bytes of a column's value. `sizes` has those of other derived columns."""
    if _count_nodes(tree) > _MAX_NODES:
        raise Refused(TOO_DEEP)
    size = _size(tree, sizes, is_in_loop=False)
    return _NUMBER_BYTES if function_name(tree) in ("+", "-") else size  # A column is no list.


def _count_nodes(node: Node) -> int:
    """Counts them as they are once DuckDB has expanded macros, BETWEEN and IN."""
    counts = [_count_nodes(child) for child in children(node)]
    if node["class"] == "FUNCTION":
        return 1 + sum(counts) * _uses_of_parameters(function_name(node))
    if node["type"] in ("COMPARE_IN", "COMPARE_NOT_IN"):
        is_looked_up = len(counts) > 6 and max(counts[1:]) <= 2
        return 1 + sum(counts) + counts[0] * (5 if is_looked_up else len(counts) - 1)
    return 1 + sum(counts) * (2 if node["class"] == "BETWEEN" else 1)


@cache
def _uses_of_parameters(name: str) -> int:
    """Returns how often a macro repeats an argument, at most."""
    uses = [
        len(re.findall(rf"\b{re.escape(parameter)}\b", overload.definition))
        for overload in functions()[name]
        if overload.definition
        for parameter in overload.parameters
    ]
    return max([1, *uses])


def _size(node: Node, sizes: Mapping[str, int], is_in_loop: bool) -> int:
    kind = node["class"]
    if kind == "CONSTANT":
        return len(_text(node) or "") or 1
    if kind == "COLUMN_REF":
        return sizes.get(node["column_names"][0].casefold(), _CELL_BYTES)
    if kind == "TYPE" and node["type_name"].lower() == "array":
        raise Refused("casts to an array of fixed length. Cast to a list, such as INT[].")

    parts = operands(node)
    if kind == "FUNCTION" and parts and _is_loop(parts[-1]):
        size = _size_of_loop(node, sizes, is_in_loop)
    elif _is_replacement(node):
        size = _size_of_replacements(node, sizes, is_in_loop)
    else:
        own = [_size(part, sizes, is_in_loop) for part in parts]
        size = _size_of_call(node, own) if kind == "FUNCTION" else _size_of_syntax(node, own)
    if size > _MAX_BYTES:
        raise Refused(
            "can make a value of thousands of times the size of its row. Nest fewer functions "
            "that lengthen text, or look the values up with CASE or a join."
        )
    return size


def _size_of_syntax(node: Node, own: list[int]) -> int:
    if node["class"] == "CAST":  # As text, a list gains quotes and escapes.
        is_scalar = _SCALAR_TYPE.fullmatch(node["type_expr"]["type_name"].upper())
        return _NUMBER_BYTES if is_scalar else 2 * own[0]
    if node["class"] in ("BETWEEN", "COMPARISON", "CONJUNCTION"):
        return 1
    if node["class"] == "LAMBDA":  # JSON's ->, which also takes a list of paths
        return math.prod(own) if _text(node["expr"]) is None else own[0]
    return max(own, default=1)


def _is_loop(node: Node) -> bool:
    return node["class"] == "LAMBDA" and node["syntax_type"] != "SINGLE_ARROW"


def _size_of_loop(node: Node, sizes: Mapping[str, int], is_in_loop: bool) -> int:
    """A list may have one long element, or as many short ones as it has bytes."""
    name, (*lists, loop) = function_name(node), operands(node)
    _require_bounded(name)
    if is_in_loop:
        raise Refused("has a loop over a list within another. Use one loop.")
    total = sum(_size(each, sizes, is_in_loop) for each in lists)
    variables = operands(loop["lhs"]) or [loop["lhs"]]
    names = [variable.get("column_names", [""])[0].casefold() for variable in variables]
    of_long, of_short = (
        _size(loop["expr"], {**sizes, **dict.fromkeys(names, size)}, is_in_loop=True)
        for size in (total, 1)
    )
    return total if _SHORTENING.fullmatch(name) else of_long + total * of_short


def _require_bounded(name: str) -> None:
    if _UNBOUNDED.fullmatch(name):
        raise Refused(f"uses {name}, whose result can be of any size. Compute it without {name}.")


def _size_of_call(node: Node, own: list[int]) -> int:
    name, arguments = function_name(node), operands(node)
    _require_bounded(name)
    if _COMPARING_ALL_PAIRS.fullmatch(name) and math.prod(own[:2]) > _MAX_PAIRS:
        raise Refused(f"gives {name} texts of too large a size. Shorten them with left().")
    if not own or all(_SCALAR_TYPE.fullmatch(f.return_type or "") for f in functions()[name]):
        return _NUMBER_BYTES
    if _JOINING.fullmatch(name):
        return sum(own)
    if _CHOOSING.fullmatch(name):
        return max(own)
    if _INTERLEAVING.fullmatch(name):
        return len(own) * max(own)
    if any(argument["name"] for argument in node["arguments"]) and not name.startswith("struct"):
        raise Refused(f"names the arguments of {name}. Give them in their order.")
    if _SHORTENING.fullmatch(name):
        return own[0]
    if name in ("lpad", "rpad"):
        return _padded_length(name, arguments)
    if name in _PLACEHOLDERS:
        return _formatted_length(name, _text(arguments[0]), max(own[1:], default=0))
    if name == "regexp_replace" and len(own) > 2:
        return _replaced_length(_text(arguments[1]), _text(arguments[2]), own)
    if _AGGREGATING.fullmatch(name) and len(own) > 2:
        if _text(arguments[1]) != "string_agg":
            raise Refused(f"gives {name} options, which can make its result of any size.")
        return own[0] * (1 + own[2])
    if _WITH_SEPARATOR.fullmatch(name):
        return own[0] * (1 + own[-1])
    if _SELECTING.fullmatch(name):
        pairs = zip(arguments[1:], own[1:], strict=True)
        return own[0] * math.prod(size for each, size in pairs if _text(each) is None)
    return _LARGEST_GROWTH * sum(own)


def _text(node: Node) -> str | None:
    """Returns a constant as it is written, or None for any other node."""
    return node["literal"]["text"] if node["class"] == "CONSTANT" else None


def _is_small(number: str) -> bool:
    return number.isdecimal() and float(number) <= _MAX_WIDTH


def _padded_length(name: str, arguments: list[Node]) -> int:
    length = (_text(arguments[1]) or "") if len(arguments) > 1 else ""
    if not _is_small(length):
        raise Refused(f"must give {name} a plain number up to {_MAX_WIDTH:,} as length.")
    return int(float(length))


def _formatted_length(name: str, form: str | None, longest_argument: int) -> int:
    fields = [
        each for each in re.findall(_PLACEHOLDERS[name], form or "") if each not in ("%%", "{{")
    ]
    widths = re.findall(r"\d+", " ".join(fields))
    takes_width = any("*" in each if name == "printf" else "{" in each[1:] for each in fields)
    if form is None or takes_width or not all(map(_is_small, widths)):
        raise Refused(
            f"must give {name} its format as plain text, with widths and precisions that are "
            f"numbers up to {_MAX_WIDTH:,}."
        )
    return len(form) + len(fields) * longest_argument + int(sum(map(float, widths)))


def _replaced_length(pattern: str | None, new: str | None, own: list[int]) -> int:
    """Takes the sizes of the arguments of `regexp_replace`."""
    words = _PLAIN_WORDS.fullmatch(pattern or "")
    if words and new is not None and "\\" not in new:
        return own[0] + own[0] * max(len(new) - len(words[1]), 0) // len(words[1])
    # With the option 'g', other patterns can match between all characters.
    copies = own[2] if new is None or len(own) > 3 else new.count("\\")
    return own[0] * (1 + copies) + own[2]


def _is_replacement(node: Node) -> bool:
    is_call = function_name(node) == "replace"
    return is_call and [argument["name"] for argument in node["arguments"]] == [""] * 3


def _size_of_replacements(node: Node, sizes: Mapping[str, int], is_in_loop: bool) -> int:
    """A chain of them multiplies only where one can match what the earlier ones have put in."""
    steps = []
    while _is_replacement(node):
        node, old, new = operands(node)
        steps.append((_text(old) or "", _text(new), _size(new, sizes, is_in_loop)))
    size = original = _size(node, sizes, is_in_loop)
    inserted: str | None = ""
    for old, new, new_size in reversed(steps):
        matches = size // max(len(old), 1)
        if inserted is not None and set(old) - set(inserted):
            matches = min(matches, original)
        size += matches * max(new_size - len(old), 0)
        inserted = None if inserted is None or new is None else inserted + new
    return size
