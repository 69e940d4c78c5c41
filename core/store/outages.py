"""Retries requests while an S3 server or a database does not answer, and decides for how long."""

import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from ..errors import Failure, InputError
from ..formatting import format_duration
from ..progress import emit
from ..signals import stop_requested

Result = TypeVar("Result")

WAIT_VARIABLE = "USERFOLD_STORE_WAIT_SECONDS"
_STEP_WAIT_SECONDS = 600
_COMMAND_WAIT_SECONDS = 15
_BRIEF_WAIT_SECONDS = 3
_MIN_ATTEMPTS = 3
_LONGEST_PAUSE_SECONDS = 5
_SECONDS_BETWEEN_NOTICES = 60


class NoAnswer(Exception):
    """One attempt failed in a way that may pass. The text is the cause."""

    #: The server has shown that the address is right.
    was_connected = False
    max_wait_seconds = math.inf

    @property
    def brief(self) -> str:
        return str(self)


class Server(NamedTuple):
    """Describes a server that may have to be waited for."""

    name: str  # starts a sentence, as in "The store"
    place: str  # follows the name, as in "at http://minio:9000"
    #: Builds the error from the last cause and the time that was waited.
    give_up: Callable[[NoAnswer, str], Failure]
    has_answered_before: bool = False  # in an earlier run


@dataclass
class _Policy:
    """Says how long to wait. All threads share it, because a step reads and writes in several."""

    seconds: float = _COMMAND_WAIT_SECONDS
    address_is_trusted: bool = False
    prints_notices: bool = False
    answered: set[str] = field(default_factory=set)
    #: The next request to these servers does not start another long wait.
    given_up: set[str] = field(default_factory=set)
    last_notice: float = -math.inf


_policy = _Policy()
_is_optional = ContextVar("is_optional", default=False)


@contextmanager
def waiting_for_store(address_is_trusted: bool = True) -> Iterator[None]:
    """Makes requests wait out an outage, as a step does.

    An address that is not trusted may be mistyped, and is waited for only once it has answered.
    """
    global _policy
    previous = _policy
    _policy = _Policy(_step_wait_seconds(), address_is_trusted, prints_notices=True)
    try:
        yield
    finally:
        _policy = previous


@contextmanager
def without_waiting() -> Iterator[None]:
    """Makes this thread's requests give up quickly and quietly, for work that can be put off."""
    token = _is_optional.set(True)
    try:
        yield
    finally:
        _is_optional.reset(token)


def _step_wait_seconds() -> float:
    text = os.environ.get(WAIT_VARIABLE, "").strip() or str(_STEP_WAIT_SECONDS)
    if not text.isdecimal():
        raise InputError(f"{WAIT_VARIABLE} must be a whole number of seconds, not {text!r}.")
    return int(text)


def _allowed_seconds(server: Server) -> float:
    has_answered = server.has_answered_before or server.place in _policy.answered
    may_be_mistyped = not has_answered and not _policy.address_is_trusted
    is_hopeless = may_be_mistyped or server.place in _policy.given_up
    if is_hopeless or _is_optional.get() or stop_requested.is_set():
        return min(_BRIEF_WAIT_SECONDS, _policy.seconds)
    return _policy.seconds


def retry_through_outage(server: Server, attempt: Callable[[], Result]) -> Result:
    """Repeats `attempt` while it raises NoAnswer, until the allowed time is used up."""
    failed_at = math.inf  # an attempt may work for longer than the whole wait before it fails
    pause = 0.25
    attempts = 0
    has_announced = False
    while True:
        try:
            result = attempt()
        except NoAnswer as cause:
            attempts += 1
            failed_at = min(failed_at, time.monotonic())
            waited = time.monotonic() - failed_at
            if cause.was_connected:
                _policy.answered.add(server.place)
            allowed = min(_allowed_seconds(server), cause.max_wait_seconds)
            if waited >= allowed and attempts >= _MIN_ATTEMPTS:
                if not _is_optional.get():
                    _policy.given_up.add(server.place)
                raise server.give_up(cause, format_duration(waited)) from None
            if _BRIEF_WAIT_SECONDS <= waited < allowed:
                has_announced |= _announce(server, cause.brief, allowed - waited)
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
            continue
        _policy.answered.add(server.place)
        _policy.given_up.discard(server.place)
        if has_announced:
            _policy.last_notice = -math.inf
            outage = format_duration(time.monotonic() - failed_at)
            emit("waiting", f"{server.name} is back after {outage}.")
        return result


def _announce(server: Server, cause: str, seconds_left: float) -> bool:
    """Tells the user about the outage unless that was done recently, and returns whether it did."""
    now = time.monotonic()
    if not _policy.prints_notices or now - _policy.last_notice < _SECONDS_BETWEEN_NOTICES:
        return False
    _policy.last_notice = now
    emit(
        "waiting",
        f"{server.name} {server.place} does not answer ({cause}). Waiting for it for up to "
        f"{format_duration(seconds_left)}.",
    )
    return True
