from typing import Literal, NamedTuple


class Finding(NamedTuple):
    #: `unknown` is what we may not or cannot look at. It fails nothing.
    state: Literal["ok", "problem", "unknown"]
    text: str
