"""Applies the spec's actions to the problems that the data checks find, and words a stop."""

import json
import re
from collections.abc import Iterable
from typing import NamedTuple

from ..evaluation.results import CheckFinding
from ..io.repeated_rows import SampleCache, find_repeated_rows
from ..io.source import Source
from ..spec import Spec
from ..spec.evaluation import Action, CheckName, Checks

_MOST_PROBLEMS_QUOTED = 3


class Problem(NamedTuple):
    """Describes a failed check, before the spec's action for that check is applied."""

    check: CheckName
    text: str
    column: str | None = None
    #: The line of spec that declares the data to be right. By default, it lets the check warn.
    declaration: str = ""
    advice: str = ""
    auto_action: Action = "warn"  # applies if the check is set to `auto`

    def action(self, checks: Checks) -> Action:
        action = getattr(checks, self.check)
        return self.auto_action if action == "auto" else action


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
        action = problem.action(checks)
        if action != "off":
            findings.append(CheckFinding(check=problem.check, action=action, text=problem.text))
    return findings


def explain_stop(problems: Iterable[Problem], spec: Spec, consequence: str) -> str | None:
    """Returns the reason to stop, or None if no problem's check is set to `stop`."""
    stops = [problem for problem in problems if problem.action(spec.checks) == "stop"]
    if not stops:
        return None
    sentences = [problem.text for problem in stops[:_MOST_PROBLEMS_QUOTED]]
    if len(stops) > len(sentences):
        sentences.append(f"The checks found {len(stops) - len(sentences)} more.")
    advice = _merge_lists([stop.advice for stop in stops if stop.advice], spec)
    lines = _merge_lists([stop.declaration or f"checks.{stop.check}: warn" for stop in stops], spec)
    fix = f"Fix the data, or if it is right, set {' and '.join(lines)}."
    return " ".join([*sentences, consequence, *advice, fix])


def _merge_lists(texts: list[str], spec: Spec) -> list[str]:
    """Makes one list of all that is to go into one setting, with what the spec has there now."""
    merged: dict[tuple[str, str], list[str]] = {}
    for text in texts:
        match = re.fullmatch(r"(.*?(\w+)\.(\w+): \[)(.*)(\]\.?)", text, re.DOTALL)
        if match:
            start, section, key, item, end = match.groups()
            merged.setdefault((start, end), [*getattr(getattr(spec, section), key)]).append(item)
        else:
            merged[text, ""] = []
    return [
        start + ", ".join(map(_as_yaml, dict.fromkeys(items))) + end
        for (start, end), items in merged.items()
    ]


def _as_yaml(item: str) -> str:
    return item if re.fullmatch(r"\w[\w./-]*", item) else json.dumps(item, ensure_ascii=False)
