"""Decides whether the candidate may go live."""

from typing import NamedTuple

from ...core.evaluation import Estimate, Verdict
from ...core.spec.schema import Gate


class Comparison(NamedTuple):
    target: str
    baseline: str
    loss: str
    #: The candidate's loss over the baseline's, less one, on the same users.
    excess: Estimate

    def describe(self) -> str:
        rival = "the live model's" if self.baseline == "live" else "a constant's"
        return (
            f"{self.loss} on {self.target} is {self.excess.value:+.1%} against {rival} "
            f"(95% interval {self.excess.low:+.1%} to {self.excess.high:+.1%})"
        )


def decide(comparisons: list[Comparison], gate: Gate, incomparable: str) -> Verdict:
    """The constant must always be beaten: on changed labels, the live model may be far worse."""
    caveat = f"The live model cannot be scored: {incomparable}. " if incomparable else ""
    if incomparable and gate.if_incomparable == "reject":
        fix = "To replace it all the same, set gate.if_incomparable: beat_constant."
        return Verdict(passed=False, reason=caveat + fix)
    for comparison in comparisons:
        if comparison.baseline == "live" and comparison.excess.high > gate.tolerance:
            fault = f"It may be more than {gate.tolerance:.1%} worse than the live model"
        elif comparison.baseline == "constant" and comparison.excess.high >= 0:
            fault = "It is not clearly better than a constant"
        else:
            continue
        return Verdict(passed=False, reason=f"{caveat}{fault}: {comparison.describe()}.")
    return Verdict(
        passed=True, reason=f"{caveat}Its {'; '.join(c.describe() for c in comparisons)}."
    )
