from typing import Literal, NamedTuple


class Finding(NamedTuple):
    #: Only a `problem` fails the command. `unknown` is what we may not or cannot look at.
    state: Literal["ok", "warning", "problem", "unknown"]
    text: str
