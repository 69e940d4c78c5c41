"""`--set key.path=value`."""

import re
from typing import Any

from ..errors import InputError
from .yaml_text import MAX_DEPTH, Unquoted, parse_yaml

# The run form shows no help text, so its defaults explain themselves.
NO_OVERRIDES = "none"
AS_IN_SPEC = "as in spec"


def apply_override(document: dict[str, Any], override: str) -> None:
    path, equals, text = override.partition("=")
    keys = re.sub(r"\[(\d+)\]", r".\1", path.strip()).split(".")
    if not equals or not all(keys) or len(keys) > MAX_DEPTH:
        raise InputError(f"Cannot read the override {override!r}. Write it as train.epochs=10.")
    parent: Any = document
    for depth, key in enumerate(keys):
        slot = _slot(parent, key, ".".join(keys[:depth]), override)
        if depth == len(keys) - 1:
            parent[slot] = _value(text.strip(), override)
        else:
            if isinstance(parent, dict) and parent.get(slot) is None:
                parent[slot] = {}
            parent = parent[slot]


def split_overrides(text: str) -> list[str]:
    """Several overrides from one field of a form, with spaces or semicolons between them."""
    pieces = re.split(r"[\s;,]*[\s;](?=[a-z_][\w.\[\]]*=)", text.strip().rstrip(";"))
    return [] if pieces in ([""], [NO_OVERRIDES]) else pieces


def _slot(parent: Any, key: str, above: str, override: str) -> str | int:
    if isinstance(parent, dict):
        return key
    if not isinstance(parent, list):
        raise InputError(f"Override {override!r}: {above} is one value, with no keys below it.")
    if not re.fullmatch(r"[0-9]{1,6}", key) or int(key) >= len(parent):
        raise InputError(
            f"Override {override!r}: {above} is a list of {len(parent)}. Address an item by its "
            f"position, as in {above}.0, or set the whole list."
        )
    return int(key)


def _value(text: str, override: str) -> Any:
    # Anything else is taken as typed, so that `*.csv` and `subject #` need no quotes.
    if text in ("", "null", "~") or text[0] in "[{\"'":
        return parse_yaml(text, f"The override {override!r}")
    return Unquoted(text)
