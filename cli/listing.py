"""Finds models and prints tables, for the commands that list things."""

import json
from typing import TYPE_CHECKING, Any

from ..core.errors import InputError

if TYPE_CHECKING:
    from ..core.registry.versions import Registry


def open_registries(name: str | None, store: str) -> "list[Registry]":
    """Returns the registry of the named model, or of every model in the store."""
    from ..core.registry.versions import Registry, model_names
    from ..core.store import open_store

    names = [name] if name else model_names(open_store(store))
    if not names:
        raise InputError(f"There are no models in {store}. Check --store, or run a spec first.")
    return [Registry.existing(store, name) for name in names]


def print_rows(rows: list[dict[str, Any]], as_json: bool, empty_message: str) -> None:
    """Prints each row on one line, whatever the terminal's width, so that ids can be copied."""
    if as_json:
        print(json.dumps(rows, indent=2))
        return
    if not rows:
        print(empty_message)
        return
    lines = [list(rows[0])]
    for row in rows:
        lines.append([" ".join(str(cell).split()) for cell in row.values()])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())
