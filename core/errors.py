"""Failures that end in a message rather than a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class Failure(Exception):
    """The cause is known, and the message names it."""

    exit_status = 1


class InputError(Failure):
    """The spec, the data or an argument is at fault; the message says how to mend it."""

    exit_status = 2


class StoreUnreachable(Failure):
    """The store does not answer, so there is no use in asking it to tidy up."""


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest known name, or lists them when none is close."""
    by_folded = {option.casefold(): option for option in known}
    if close := get_close_matches(name.casefold(), by_folded, n=1, cutoff=0.5):
        return f"Did you mean {by_folded[close[0]]!r}?"
    return f"Choose from {first_few(by_folded.values(), 20)}." if by_folded else ""


def first_few(values: Iterable[object], limit: int = 5) -> str:
    """The first few values, for a message."""
    shown = [repr(value) for value in values]
    rest = f" and {len(shown) - limit:,} more" if len(shown) > limit else ""
    return ", ".join(shown[:limit]) + rest


def network_cause(error: BaseException) -> str:
    """The root cause of a failed request. urllib3's own text may hold a signed URL."""
    cause = getattr(error, "reason", None) or error
    while isinstance(cause, BaseException) and cause.__cause__:
        cause = cause.__cause__
    text = getattr(cause, "strerror", None) or str(cause) or type(cause).__name__
    return text.rstrip(".")
