"""Finds what would keep a run from starting or finishing, and says how to fix it."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    """A check's verdict, and the text that explains it."""

    #: Only a `problem` fails the command. `unknown` means that the check could not be made.
    state: Literal["ok", "warning", "problem", "unknown"]
    text: str
