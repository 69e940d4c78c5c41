"""Applies the spec's actions to the problems that the data checks find, and words a stop."""

from collections.abc import Iterable
from typing import NamedTuple

from ..evaluation.results import CheckFinding
from ..spec.evaluation import CheckName, Checks
from ..tables.repeated_rows import SampleCache, find_repeated_rows
from ..tables.source import Source

_MOST_PROBLEMS_QUOTED = 3


class Problem(NamedTuple):
    """Describes a failed check, before the spec's action for that check is applied."""

    check: CheckName
    text: str
    column: str | None = None
    #: The line of spec that declares the data to be right. By default, it lets the check warn.
    declaration: str = ""
    advice: str = ""


def check_repeats(
    source: Source,
    user: str | None,
    time: str | None,
    checks: Checks,
    cache: SampleCache | None = None,
) -> list[Problem]:
    text = None if checks.repeats == "off" else find_repeated_rows(source, user, time, cache)
    return [Problem("repeats", text, declaration="checks.repeats: off")] if text else []


def apply_actions(problems: Iterable[Problem], checks: Checks) -> list[CheckFinding]:
    findings = []
    for problem in problems:
        action = getattr(checks, problem.check)
        if action != "off":
            findings.append(CheckFinding(check=problem.check, action=action, text=problem.text))
    return findings


def explain_stop(problems: Iterable[Problem], checks: Checks, consequence: str) -> str | None:
    """Returns the reason to stop, or None if no problem's check is set to `stop`."""
    stops = [problem for problem in problems if getattr(checks, problem.check) == "stop"]
    if not stops:
        return None
    quoted = stops[:_MOST_PROBLEMS_QUOTED]
    sentences = [problem.text for problem in quoted]
    if len(stops) > len(quoted):
        sentences.append(f"The checks found {len(stops) - len(quoted)} more.")
    settings = dict.fromkeys(stop.declaration or f"checks.{stop.check}: warn" for stop in quoted)
    sentences += [consequence, f"Fix the data, or if it is right, set {' and '.join(settings)}."]
    sentences += dict.fromkeys(problem.advice for problem in quoted if problem.advice)
    return " ".join(sentences)
