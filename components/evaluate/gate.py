"""Decides whether the candidate may go live, and words the reason."""

from collections.abc import Iterator

from ...core.evaluation.results import Estimate, Scores, TargetEvaluation, Verdict
from ...core.spec.evaluation import LOSSES, LOWER_IS_BETTER, Gate, Task, metric_names

#: With fewer test users than this, bootstrap intervals are too narrow to trust.
FEW_USERS = 10
_MIN_USERS_TO_REPLACE_LIVE_MODEL = 3
_LOSS_NAMES = {"rmse": "RMSE", "log_loss": "log loss"}
_BASELINE_NAMES = {"live": "the live model", "constant": "a constant predictor"}


def apply_gate(targets: dict[str, TargetEvaluation], gate: Gate, incomparable: str) -> Verdict:
    """Passes the candidate if no target breaks a rule, or else names the first broken rule.

    `incomparable` is the reason why the live model could not be scored, or is empty.
    """
    caveat = f"The live model cannot be scored: {incomparable}. " if incomparable else ""
    if incomparable and gate.if_incomparable == "reject":
        advice = "To replace it anyway, set gate.if_incomparable: beat_constant."
        return Verdict(passed=False, reason=caveat + advice)

    failures = [
        *_baseline_failures(targets, gate.tolerance),
        *_floor_failures(targets, gate.floors),
        *_slice_failures(targets, gate.slice_tolerance),
    ]
    if failures:
        return Verdict(passed=False, reason=caveat + failures[0])

    comparisons = []
    for column, target in targets.items():
        baseline = "live" if "live" in target.gate_scores.relative_loss else "constant"
        comparisons.append(_describe_loss(column, target.task, target.gate_scores, baseline))
    return Verdict(passed=True, reason=f"{caveat}The candidate's {'; its '.join(comparisons)}.")


def _baseline_failures(targets: dict[str, TargetEvaluation], tolerance: float) -> Iterator[str]:
    """Yields a reason for each comparison that fails, with the live model or with the constant."""
    for column, target in targets.items():
        scores = target.gate_scores
        if "constant" not in scores.relative_loss:
            yield (
                f"The candidate's loss on {column} cannot be measured. Check the test users' "
                "weights."
            )
            continue

        if "live" in scores.relative_loss:
            if target.users < _MIN_USERS_TO_REPLACE_LIVE_MODEL:
                yield (
                    f"{target.users} test user(s) are too few to replace a live model, which "
                    f"takes at least {_MIN_USERS_TO_REPLACE_LIVE_MODEL}. Add users."
                )
            if scores.relative_loss["live"].high > tolerance:
                comparison = _describe_loss(column, target.task, scores, "live")
                yield (
                    f"The candidate may be more than {tolerance:.1%} worse than the live model: "
                    f"its {comparison}."
                )

        # Beating the live model is not enough, because on changed labels it may be far worse
        # than the constant.
        versus_constant = scores.relative_loss["constant"]
        if versus_constant.high >= 0:
            judgement = "worse" if versus_constant.low > 0 else "not clearly better"
            comparison = _describe_loss(column, target.task, scores, "constant")
            yield f"The candidate is {judgement} than a constant predictor: its {comparison}."


def _floor_failures(
    targets: dict[str, TargetEvaluation], floors: dict[str, float]
) -> Iterator[str]:
    """Yields a reason for each metric in `gate.floors` that is too poor or is undefined."""
    names = metric_names({column: target.task for column, target in targets.items()})
    for name, floor in floors.items():
        column, metric = names[name]
        estimate = targets[column].gate_scores.metrics.get(metric)
        if estimate is None:
            yield f"gate.floors needs {metric} on {column}, which is undefined on these test users."
            continue
        measured = f"The candidate's {metric} on {column} is {estimate.value:.4g}"
        if metric in LOWER_IS_BETTER:
            if estimate.value > floor:
                yield f"{measured}, but gate.floors requires at most {floor:g}."
        elif estimate.value < floor:
            yield f"{measured}, but gate.floors requires at least {floor:g}."


def _slice_failures(targets: dict[str, TargetEvaluation], tolerance: float | None) -> Iterator[str]:
    """Yields a reason for each slice in which the candidate is clearly worse than the live model.

    Only clear harm counts, because small slices have wide intervals and would block every model.
    """
    if tolerance is None:
        return
    for column, target in targets.items():
        for slice_column, slices in target.slices.items():
            for label, scores in slices.items():
                versus_live = scores.relative_loss.get("live")
                if versus_live and scores.users >= FEW_USERS and versus_live.low > tolerance:
                    comparison = _describe_loss(column, target.task, scores, "live")
                    yield (
                        f"The candidate is clearly worse where {slice_column} is {label}: "
                        f"its {comparison}."
                    )


def _describe_loss(column: str, task: Task, scores: Scores, baseline: str) -> str:
    """Returns a clause such as "RMSE on y is 5.0% lower than the live model's (95% ...)"."""
    relative_loss = scores.relative_loss[baseline]
    if scores.users > 1:
        interval = f"95% interval: {_describe_interval(relative_loss)}"
    else:
        interval = "there is no interval with only one test user"
    return (
        f"{_LOSS_NAMES[LOSSES[task]]} on {column} is {_describe_change(relative_loss.value)} "
        f"than {_BASELINE_NAMES[baseline]}'s ({interval})"
    )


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
