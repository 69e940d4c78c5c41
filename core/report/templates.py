"""Loads the pages' templates, which escape all text, and defines their filters."""

import re
from functools import cache
from pathlib import Path

import jinja2
from markupsafe import Markup

from ..formatting import day_of, format_number

#: A word of so many characters fits a line of the narrowest page, even in a heading.
_LONGEST_WORD = 28
_FRAGILE_WORD = re.compile(rf"(\S{{{_LONGEST_WORD + 1},}}|\S+-\S+)")
_AFTER_SEPARATOR = re.compile(r"(?<=[_/.,:=-])(?=[^_/.,:=-])|(?<=[a-z])(?=[A-Z])")


@cache
def load_template(name: str) -> jinja2.Template:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "number": _format_cell,
        "count": "{:,}".format,
        "signed_percent": "{:+.1%}".format,
        "percent": "{:.0%}".format,
        "name": _breakable,
        "prose": _prose,
        "day": day_of,
        "sentence": lambda text: text[:1].upper() + text[1:],
    }
    return templates.get_template(name)


def _format_cell(value: float | None) -> str:
    """Formats a number so briefly that five fit side by side in the Kubeflow UI's frame."""
    return f"{value:.3e}" if value and abs(value) >= 1e8 else format_number(value)


def _prose(text: str) -> Markup:
    """Sets what a message has between backticks as code."""
    pieces = re.split(r"`([^`]+)`", text)
    return Markup().join(
        Markup("<code>{}</code>").format(_breakable(piece)) if index % 2 else _breakable(piece)
        for index, piece in enumerate(pieces)
    )


def _breakable(text: object) -> Markup:
    """Keeps a name or a date on one line. One that is too long wraps between its words."""
    pieces = _FRAGILE_WORD.split(str(text))
    return Markup().join(
        Markup("<wbr>").join(map(_unbroken, _split_word(piece))) if index % 2 else piece
        for index, piece in enumerate(pieces)
    )


def _unbroken(word: str) -> str:
    return Markup('<span class="whole">{}</span>').format(word) if "-" in word else word


def _split_word(word: str) -> list[str]:
    """Makes the pieces as long as they can be, starting from the end, which tells names apart."""
    pieces = [""]
    for part in reversed(_AFTER_SEPARATOR.split(word)):
        if pieces[0] and len(part) + len(pieces[0]) > _LONGEST_WORD:
            pieces.insert(0, "")
        pieces[0] = part + pieces[0]
    # Only a hash or the like is still too long.
    return [
        piece[start : start + _LONGEST_WORD]
        for piece in pieces
        for start in range(0, len(piece), _LONGEST_WORD)
    ]
