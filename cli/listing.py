"""What the commands that list things share."""

import json
from typing import TYPE_CHECKING, Any

from ..core.errors import InputError

if TYPE_CHECKING:
    from ..core.registry.versions import Registry


def registries(name: str | None, store: str) -> "list[Registry]":
    from ..core.registry.versions import Registry, model_names
    from ..core.store import open_store

    names = [name] if name else model_names(open_store(store))
    if not names:
        raise InputError(f"There are no models in {store}. Check --store, or run a spec first.")
    return [Registry.existing(store, name) for name in names]


def print_rows(rows: list[dict[str, Any]], as_json: bool, if_empty: str) -> None:
    """A line a row, whatever the terminal's width, so that ids can be copied."""
    if as_json or not rows:
        return print(json.dumps(rows, indent=2) if as_json else if_empty)
    lines = [
        list(rows[0]),
        *([" ".join(str(cell).split()) for cell in row.values()] for row in rows),
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())
