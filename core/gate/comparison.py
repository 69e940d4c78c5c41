"""Compares the candidate's loss with one baseline's, and puts the comparison into words."""

import math
from typing import NamedTuple

from ..evaluation.bootstrap import t_quantile
from ..evaluation.results import Estimate, LossSums, Scores, TargetEvaluation, is_version
from ..tasks import Task

#: With fewer test users than this, bootstrap intervals are too narrow to trust.
FEW_USERS = 10
_BASELINE_NAMES = {"live": "the live model", "constant": "a constant predictor"}
_MARGINS_FOR_80_PERCENT_POWER = 1.43  # (1.96 + 0.84) / 1.96
_SMALLEST_GAP = 0.001  # keeps the number of users needed finite
_LARGEST_LOG_MARGIN = 10
_MIN_DF_WITH_MANY_USERS = 5
_USERS_PER_DF = 30


class Comparison(NamedTuple):
    """Holds the candidate's loss on one target, relative to one baseline's."""

    column: str
    task: type[Task]
    baseline: str
    users: int
    relative_loss: Estimate

    @classmethod
    def from_scores(
        cls, column: str, task: type[Task], scores: Scores, baseline: str
    ) -> "Comparison":
        users = scores.users_compared.get(baseline, scores.users)
        return cls(column, task, baseline, users, scores.relative_loss[baseline])

    @property
    def baseline_name(self) -> str:
        if self.baseline in _BASELINE_NAMES:
            return _BASELINE_NAMES[self.baseline]
        return self.baseline if is_version(self.baseline) else f"the `{self.baseline}` baseline"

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
            f"{self.task.GATE_LOSS.words} on {self.column} is "
            f"{_describe_change(self.relative_loss.value)} than {self.baseline_name}'s ({interval})"
        )


def widen_intervals(target: TargetEvaluation) -> None:
    """Makes each relative loss's interval the wider of its bootstrap interval and its t interval.

    The gate, its verdict and the report all read the result. Federated scores are pooled first.
    """
    slices = [scores for by_label in target.slices.values() for scores in by_label.values()]
    # Noise beats the constant on a few users by luck, but it does not follow their labels.
    is_no_luck = bool(target.evidence and target.evidence.follows_labels)
    for scores in (target, *target.views.values(), *slices):
        for baseline, sums in scores.loss_sums.items():
            users = scores.users_compared.get(baseline, scores.users)
            if users < 2:
                continue
            estimate = scores.relative_loss[baseline]
            factor = math.exp(_log_margin(sums, users, target.task_class))
            low = min(estimate.low, (1 + estimate.value) / factor - 1)
            high = max(estimate.high, (1 + estimate.value) * factor - 1)
            if baseline == "constant" and is_no_luck:
                high = estimate.high
            scores.relative_loss[baseline] = Estimate(value=estimate.value, low=low, high=high)


def simple_baselines(scores: Scores) -> list[str]:
    """Returns the constant and the other simple rules, starting with the lowest loss."""
    rules = [baseline for baseline in scores.relative_loss if not is_version(baseline)]
    return sorted(rules, key=lambda rule: -scores.relative_loss[rule].value)


def describe_strongest_baselines(targets: dict[str, TargetEvaluation]) -> str:
    """Returns a sentence about the best simple rule, if there is any but the constant."""
    clauses = []
    for name, target in targets.items():
        rules = simple_baselines(target.gate_scores)
        if len(rules) > 1:
            change = _describe_change(target.gate_scores.relative_loss[rules[0]].value)
            loss = target.task_class.GATE_LOSS.words
            clauses.append(f"{loss} on {name} is {change} than that of `{rules[0]}`")
    if not clauses:
        return ""
    return f"Against the strongest simple baseline, its {'; its '.join(clauses)}."


def round_up(count: float) -> int:
    """Rounds a rough count up to two significant digits."""
    unit = 10 ** max(len(str(int(count))) - 2, 0)
    return math.ceil(count / unit) * unit


def _log_margin(sums: LossSums, users: int, task: type[Task]) -> float:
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
    # One user in hundreds may have most of the loss. With one degree of freedom the interval would
    # then be five times as wide, and would hold the true ratio hardly more often.
    df = max(effective_users - 1, min(users / _USERS_PER_DF, _MIN_DF_WITH_MANY_USERS), 1)
    standard_error = math.sqrt(max(variance, 0) * (df + 1) / df) * abs(task.gate_power())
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
