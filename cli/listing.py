"""Finds models and prints tables, for the commands that list things."""

import json
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..core.errors import InputError

if TYPE_CHECKING:
    from ..core.registry.versions import Registry

WIDTH = 100
_GAP = "  "
_MIN_NAME_WIDTH = 5
_MIN_TEXT_WIDTH = 20


def no_models(store: str) -> InputError:
    return InputError(f"There are no models in {store}. Check --store, or run a spec first.")


def open_registries(name: str | None, store: str) -> "list[Registry]":
    """Returns the registry of the named model, or of every model in the store."""
    from ..core.registry.versions import Registry, model_names
    from ..core.store import open_store

    names = [name] if name else model_names(open_store(store))
    if not names:
        raise no_models(store)
    return [Registry.existing(store, name) for name in names]


def wrap(text: str, width: int, indent: str = "") -> str:
    """Never breaks a path or a setting's name."""
    wrapper = textwrap.TextWrapper(
        width, indent, indent, break_long_words=False, break_on_hyphens=False
    )
    return "\n".join(map(wrapper.fill, text.splitlines()))


def print_rows(
    rows: list[dict[str, Any]],
    as_json: bool,
    empty_message: str,
    name_column: int | None = None,
    cut: bool = False,
) -> None:
    if as_json:
        print(json.dumps(rows, indent=2))
    elif rows:
        print_table([list(rows[0]), *(list(row.values()) for row in rows)], name_column, cut)
    else:
        print(empty_message)


def print_table(
    rows: Sequence[Sequence[object]], name_column: int | None = None, cut: bool = False
) -> None:
    """Prints a heading and rows. Names and ids stay whole, so that they can be copied.

    To fit `WIDTH`, a name that is too long gets a line of its own, and `cut` cuts the last cell.
    """
    lines = [[" ".join(str(cell).split()) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    if cut:
        widths[-1] = _MIN_TEXT_WIDTH
    room = WIDTH - sum(widths) - len(_GAP) * (len(widths) - 1)
    if room < 0 and name_column is not None:
        limit = widths[name_column] + room
        fitting = [len(line[name_column]) for line in lines if len(line[name_column]) <= limit]
        widths[name_column] = max([_MIN_NAME_WIDTH, *fitting])
    last_name = None
    for line in lines:
        if name_column is not None:
            name, start = line[name_column], name_column + 1
            if len(name) > widths[name_column]:
                if name != last_name:
                    print(_GAP.join(map(str.ljust, line[:start], widths)))
                line = [""] * start + line[start:]
            last_name = name
        text = _GAP.join(map(str.ljust, line, widths)).rstrip()
        if cut and len(text) > WIDTH:
            text = f"{text[: WIDTH - 1]}…"
        print(text)
