"""Applies the spec's actions to the problems that the data checks have found."""

from collections.abc import Sequence
from typing import NamedTuple

from ..spec.evaluation import Checks
from .results import CheckFinding, CheckName


class Problem(NamedTuple):
    """Describes a failed check, before the spec's action for that check is applied."""

    check: CheckName
    text: str
    column: str | None = None


def apply_actions(problems: Sequence[Problem], checks: Checks) -> list[CheckFinding]:
    findings = []
    for problem in problems:
        action = getattr(checks, problem.check)
        if action != "off":
            findings.append(CheckFinding(check=problem.check, action=action, text=problem.text))
    return findings
