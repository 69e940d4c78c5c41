"""Defines the errors that users see as a message rather than a traceback."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches

_MAX_PROBLEMS_SHOWN = 20


class Failure(Exception):
    """Something failed for a known reason, which the message gives."""

    exit_status = 1
    run: str | None = None  # the id of the run that failed, if one had started


class InputError(Failure):
    """The spec, the data or an argument is at fault; the message says how to fix it."""

    exit_status = 2
    problems: Sequence[str] = ()  # the messages that it lists, if there are several


class UnwantedOutcome(Failure):
    """The run has ended properly, but with an outcome that is listed in `fail_on`."""

    exit_status = 3


class StoreUnreachable(Failure):
    """The store does not answer, so error handlers should not try to write to it."""


def failure_with_status(exit_status: int, message: str) -> Failure:
    """Rebuilds the error that ended another process, so that bad input is still told as such."""
    return InputError(message) if exit_status == InputError.exit_status else Failure(message)


@contextmanager
def prefixing_errors(place: str) -> Iterator[None]:
    """Starts the message of any Failure with its place, such as a setting, and keeps its type."""
    try:
        yield
    except Failure as error:
        error.args = (f"{place}: {error}",)
        raise


class Problems:
    """Collects the errors of checks that do not depend on each other, to tell them at once."""

    def __init__(self) -> None:
        self._messages: list[str] = []

    @contextmanager
    def collect(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self._messages += error.problems or [str(error)]

    def raise_if_any(self) -> None:
        messages = list(dict.fromkeys(self._messages))
        if len(messages) == 1:
            raise InputError(messages[0])
        if messages:
            lines = [f"- {message}" for message in messages[:_MAX_PROBLEMS_SHOWN]]
            if len(messages) > len(lines):
                lines.append(f"- and {len(messages) - len(lines):,} more.")
            error = InputError("\n".join([f"Found {len(messages):,} problems.", *lines]))
            error.problems = messages
            raise error


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Returns a sentence that suggests the closest known name, or lists them if none is close."""
    by_casefolded = {option.casefold(): option for option in known}
    if not by_casefolded:
        return ""
    matches = get_close_matches(name.casefold(), by_casefolded, n=1, cutoff=0.6)
    if not matches and len(name) > 3:
        matches = [option for option in by_casefolded if name.casefold() in option]
    if matches and any(map(str.isalpha, name)):  # A number is no misspelling of another.
        return f"Did you mean {by_casefolded[matches[0]]!r}?"
    return f"Choose from {first_few(by_casefolded.values(), 20)}."


def first_few(values: Iterable[object], limit: int = 5) -> str:
    """Lists the first `limit` values for a message, and says how many more there are."""
    shown = [repr(value) for value in values]
    rest = f" and {len(shown) - limit:,} more" if len(shown) > limit else ""
    return ", ".join(shown[:limit]) + rest


def network_cause(error: BaseException) -> str:
    """Returns the root cause of a failed request, as urllib3's own text may hold a signed URL."""
    cause = getattr(error, "reason", None) or error
    while isinstance(cause, BaseException) and cause.__cause__:
        cause = cause.__cause__
    text = getattr(cause, "strerror", None) or str(cause) or type(cause).__name__
    return text.rstrip(".")
