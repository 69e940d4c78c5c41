"""Applies overrides such as `--set train.epochs=10` to a spec before it is validated."""

import re
from typing import Any

from ..errors import InputError
from .yaml_text import MAX_DEPTH, Unquoted, parse_yaml

# The run form shows no help text, so its defaults explain themselves.
NO_OVERRIDES = "none"
AS_IN_SPEC = "as in spec"
_OF_EXPRESSION = re.compile(r"\s*(data|history\.logs[\d.\[\]]*)\.(filter|derive\.[^=]+?)\s*=")


def apply_override(document: dict[str, Any], override: str) -> None:
    """Sets one value in a parsed YAML document, and creates any missing sections above it."""
    _, equals, text = override.partition("=")
    keys = key_of(override).split(".")
    if not equals or not all(keys) or len(keys) > MAX_DEPTH:
        raise InputError(
            f"Cannot read the override {override!r}. Write it as KEY=VALUE, such as "
            "train.epochs=10."
        )
    _set_by_keys(document, keys, _parse_value(text.strip(), override), override)


def key_of(override: str) -> str:
    return re.sub(r"\[(\d+)\]", r".\1", override.partition("=")[0].strip())  # `a[0]` means `a.0`


def set_value(document: dict[str, Any], key: str, value: Any) -> None:
    """Works like `apply_override`, for a value that is parsed already."""
    _set_by_keys(document, key.split("."), value, key)


def _set_by_keys(document: dict[str, Any], keys: list[str], value: Any, override: str) -> None:
    parent: Any = document
    for depth, key in enumerate(keys):
        if isinstance(parent, list) and len(parent) == 1 and not key.isdigit():
            parent = parent[0]  # a list of one section may be written as that section alone
        subscript: Any = _subscript(parent, key, ".".join(keys[:depth]), override)
        if depth == len(keys) - 1:
            parent[subscript] = value
        else:
            if isinstance(parent, dict) and parent.get(subscript) is None:
                parent[subscript] = {}
            parent = parent[subscript]


def split_overrides(text: str) -> list[str]:
    """Splits a field of the run form into overrides, at the spaces or semicolons between them."""
    first, *pieces = re.split(r"([\s;,]*[\s;])(?=[a-z_][\w.\[\]]*=)", text.strip().rstrip(";"))
    overrides = [first]
    for separator, piece in zip(pieces[::2], pieces[1::2], strict=True):
        is_comparison = "." not in piece.partition("=")[0] and ";" not in separator
        if is_comparison and _OF_EXPRESSION.match(overrides[-1]):  # as in `a>0 and b=1`
            overrides[-1] += separator + piece
        else:
            overrides.append(piece)
    return [] if overrides in ([""], [NO_OVERRIDES]) else overrides


def _subscript(parent: Any, key: str, parent_path: str, override: str) -> str | int:
    """Returns `key` as a dictionary key or a list index, whichever `parent` takes."""
    if isinstance(parent, dict):
        return key
    if not isinstance(parent, list):
        raise InputError(
            f"Cannot apply the override {override!r}: {parent_path} is a single value, so it has "
            "no keys below it."
        )
    if not re.fullmatch(r"[0-9]{1,6}", key) or int(key) >= len(parent):
        raise InputError(
            f"Cannot apply the override {override!r}: {parent_path} is a list of length "
            f"{len(parent)}. Name an item by its index, as in {parent_path}.0, or set the whole "
            "list."
        )
    return int(key)


def _parse_value(text: str, override: str) -> Any:
    """Parses nulls, lists, mappings and quoted strings as YAML."""
    starts_with_quoted_name = re.match(r'"[^"\\]*".', text, re.DOTALL)
    if starts_with_quoted_name and _OF_EXPRESSION.match(override):  # as in `"Unit Price" > 0`
        return Unquoted(text)
    if text in ("", "null", "~") or text[0] in "[{\"'":
        return parse_yaml(text, f"The override {override!r}")
    # Anything else is taken as typed, so that `*.csv` and `subject #` need no quotes.
    return Unquoted(text)


def flatten_settings(section: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    settings = {}
    for key, value in section.items():
        if isinstance(value, dict):
            settings |= flatten_settings(value, f"{prefix}{key}.")
        else:
            settings[f"{prefix}{key}"] = value
    return settings
