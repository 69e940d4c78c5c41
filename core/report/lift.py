"""Computes lift by decile, which says how much better than chance it is to act on the top rows."""

from itertools import accumulate
from typing import NamedTuple

from ..evaluation.results import TargetEvaluation


class Decile(NamedTuple):
    predicted: float
    actual: float
    lift: float
    share_so_far: float  # of the sum of all labels, in this decile and the higher ones


def lift_by_decile(target: TargetEvaluation) -> list[Decile]:
    """Returns the highest decile first, and nothing where a ratio of labels has no meaning."""
    if "candidate" not in target.curves:
        return []
    deciles = target.task_class.lift_deciles(target.curves["candidate"])[::-1]
    total = sum(actual for _, actual in deciles)
    if total <= 0:
        return []
    totals_so_far = accumulate(actual for _, actual in deciles)
    return [
        Decile(predicted, actual, actual * len(deciles) / total, so_far / total)
        for (predicted, actual), so_far in zip(deciles, totals_so_far, strict=True)
    ]
