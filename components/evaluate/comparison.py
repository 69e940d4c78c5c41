"""Compares the candidate's loss with one baseline's, and puts the comparison into words."""

import math
from typing import NamedTuple

from ...core.evaluation.bootstrap import t_quantile
from ...core.evaluation.results import (
    Estimate,
    LossSums,
    Scores,
    TargetEvaluation,
    is_earlier_version,
)
from ...core.spec.evaluation import LOSSES, Task

#: With fewer test users than this, bootstrap intervals are too narrow to trust.
FEW_USERS = 10
_LOSS_NAMES = {"rmse": "RMSE", "log_loss": "log loss"}
_BASELINE_NAMES = {"live": "the live model", "constant": "a constant predictor"}
_MARGINS_FOR_80_PERCENT_POWER = 1.43  # (1.96 + 0.84) / 1.96
_SMALLEST_GAP = 0.001  # keeps the number of users needed finite
_LARGEST_LOG_MARGIN = 10


class Comparison(NamedTuple):
    """Holds the candidate's loss on one target, relative to one baseline's."""

    column: str
    task: Task
    baseline: str
    users: int
    relative_loss: Estimate

    @classmethod
    def by_bootstrap(cls, column: str, task: Task, scores: Scores, baseline: str) -> "Comparison":
        users = scores.users_compared.get(baseline, scores.users)
        return cls(column, task, baseline, users, scores.relative_loss[baseline])

    @classmethod
    def cautious(cls, column: str, target: TargetEvaluation, baseline: str) -> "Comparison":
        """Returns the comparison with the wider of its bootstrap interval and its t interval."""
        comparison = cls.by_bootstrap(column, target.task, target.gate_scores, baseline)
        if target.evidence is None or comparison.users < 2:
            return comparison
        factor = math.exp(_log_margin(target.evidence.loss_sums[baseline], target.task))
        estimate = comparison.relative_loss
        widened = Estimate(
            value=estimate.value,
            low=min(estimate.low, (1 + estimate.value) / factor - 1),
            high=max(estimate.high, (1 + estimate.value) * factor - 1),
        )
        return comparison._replace(relative_loss=widened)

    @property
    def baseline_name(self) -> str:
        return _BASELINE_NAMES.get(self.baseline, self.baseline)

    def users_needed(self, gap: float) -> int:
        """Returns about how many test users would shrink the interval to well within `gap`."""
        estimate = self.relative_loss
        margin = math.log(max(1 + estimate.high, 1e-12) / max(1 + estimate.value, 1e-12))
        # With more users, the t quantile falls to the normal one.
        margin *= t_quantile(math.inf) / t_quantile(max(self.users - 1, 1))
        growth = (_MARGINS_FOR_80_PERCENT_POWER * margin / max(gap, _SMALLEST_GAP)) ** 2
        return round_up(max(self.users * growth, 2 * self.users, FEW_USERS))

    def describe(self) -> str:
        """Returns a clause such as "RMSE on y is 5.0% lower than the live model's (95% ...)"."""
        if self.users > 1:
            interval = f"95% interval: {_describe_interval(self.relative_loss)}"
        else:
            interval = "there is no interval with only one test user"
        return (
            f"{_LOSS_NAMES[LOSSES[self.task]]} on {self.column} is "
            f"{_describe_change(self.relative_loss.value)} than {self.baseline_name}'s ({interval})"
        )


def describe_strongest_baselines(targets: dict[str, TargetEvaluation]) -> str:
    """Returns a sentence about the best simple rule, if there is any but the constant."""
    clauses = []
    for name, target in targets.items():
        scores, loss = target.gate_scores, LOSSES[target.task]
        rules = {
            rule: metrics[loss]
            for rule, metrics in scores.baselines.items()
            if rule != "live" and not is_earlier_version(rule) and metrics.get(loss)
        }
        if len(rules) > 1 and loss in scores.metrics:
            best = min(rules, key=rules.__getitem__)
            change = _describe_change(scores.metrics[loss].value / rules[best] - 1)
            clauses.append(f"{_LOSS_NAMES[loss]} on {name} is {change} than that of `{best}`")
    if not clauses:
        return ""
    return f"Against the strongest simple baseline, its {'; its '.join(clauses)}."


def round_up(count: float) -> int:
    """Rounds a rough count up to two significant digits."""
    unit = 10 ** max(len(str(int(count))) - 2, 0)
    return math.ceil(count / unit) * unit


def _log_margin(sums: LossSums, task: Task) -> float:
    """Returns the half-width of a 95% t interval for the logarithm of the ratio of the losses.

    A bootstrap cannot reach beyond the users that it has, so it is too sure when they are few, or
    when a few of them have most of the loss. The degrees of freedom here count both cases.
    """
    if sums.candidate <= 0 or sums.baseline <= 0:
        return 0
    variance = (
        sums.candidate_squared / sums.candidate**2
        + sums.baseline_squared / sums.baseline**2
        - 2 * sums.product / (sums.candidate * sums.baseline)
    )
    effective_users = sums.baseline**2 / sums.baseline_squared
    df = max(effective_users - 1, 1)
    standard_error = math.sqrt(max(variance, 0) * (df + 1) / df)
    if task == "regression":  # RMSE is the square root of the summed loss
        standard_error /= 2
    return min(t_quantile(df) * standard_error, _LARGEST_LOG_MARGIN)


def _describe_interval(relative_loss: Estimate) -> str:
    low, high = relative_loss.low, relative_loss.high
    if high <= 0:
        return f"{abs(high):.1%} to {abs(low):.1%} lower"
    if low >= 0:
        return f"{abs(low):.1%} to {high:.1%} higher"
    return f"{_describe_change(low)} to {_describe_change(high)}"


def _describe_change(change: float) -> str:
    direction = "higher" if change > 0 else "lower"
    return f"{abs(change):.1%} {direction}"
