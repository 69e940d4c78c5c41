"""Decides whether the candidate may go live."""

from collections.abc import Iterator

from ...core.evaluation.results import Scores, TargetEvaluation, Verdict
from ...core.spec.evaluation import LOSSES, LOWER_IS_BETTER, Gate, metric_names

FEW_USERS = 10
_FEWEST_TO_REPLACE = 3
_LOSS_NAMES = {"rmse": "RMSE", "log_loss": "log loss"}


def apply_gate(targets: dict[str, TargetEvaluation], gate: Gate, incomparable: str) -> Verdict:
    caveat = f"The live model cannot be scored: {incomparable}. " if incomparable else ""
    if incomparable and gate.if_incomparable == "reject":
        fix = "To replace it all the same, set gate.if_incomparable: beat_constant."
        return Verdict(passed=False, reason=caveat + fix)
    for fault in (
        *_against_rivals(targets, gate),
        *_floors(targets, gate),
        *_slices(targets, gate),
    ):
        return Verdict(passed=False, reason=caveat + fault)
    comparisons = (
        _comparison(column, found, found.gate_scores, next(iter(found.gate_scores.relative_loss)))
        for column, found in targets.items()
    )
    return Verdict(passed=True, reason=f"{caveat}Its {'; '.join(comparisons)}.")


def _comparison(column: str, found: TargetEvaluation, scores: Scores, live_version: str) -> str:
    relative_loss, whose = (
        scores.relative_loss[live_version],
        "the live model's" if live_version == "live" else "a constant's",
    )
    interval = f"95% interval {relative_loss.low:+.1%} to {relative_loss.high:+.1%}"
    return (
        f"{_LOSS_NAMES[LOSSES[found.task]]} on {column} is {abs(relative_loss.value):.1%} "
        f"{'above' if relative_loss.value > 0 else 'below'} {whose} "
        f"({interval if scores.users > 1 else 'on one test user, so with no interval'})"
    )


def _against_rivals(targets: dict[str, TargetEvaluation], gate: Gate) -> Iterator[str]:
    """The constant must always be beaten: on changed labels, the live model may be far worse."""
    for column, found in targets.items():
        relative_loss = found.gate_scores.relative_loss
        if "constant" not in relative_loss:
            yield f"Its loss on {column} cannot be measured. Check the test users' weights."
            continue
        if "live" in relative_loss and found.users < _FEWEST_TO_REPLACE:
            yield f"{found.users} test user(s) are too few to replace a live model. Add users."
        if "live" in relative_loss and relative_loss["live"].high > gate.tolerance:
            comparison = _comparison(column, found, found.gate_scores, "live")
            margin = f"{gate.tolerance:.1%}"
            yield f"It may be more than {margin} worse than the live model: {comparison}."
        if relative_loss["constant"].high >= 0:
            comparison = _comparison(column, found, found.gate_scores, "constant")
            yield f"It is not clearly better than a constant: {comparison}."


def _floors(targets: dict[str, TargetEvaluation], gate: Gate) -> Iterator[str]:
    names = metric_names({column: found.task for column, found in targets.items()})
    for name, floor in gate.floors.items():
        column, metric = names[name]
        if (found := targets[column].gate_scores.metrics.get(metric)) is None:
            yield f"gate.floors needs {metric} on {column}, which is undefined on these test users."
        elif found.value > floor if metric in LOWER_IS_BETTER else found.value < floor:
            yield f"Its {metric} on {column} is {found.value:.4g}, and gate.floors asks {floor:g}."


def _slices(targets: dict[str, TargetEvaluation], gate: Gate) -> Iterator[str]:
    """Only clear harm counts: small slices have wide intervals, and would block every model."""
    if (tolerance := gate.slice_tolerance) is None:
        return
    for column, found in targets.items():
        for slicer, parts in found.slices.items():
            for label, scores in parts.items():
                relative_loss = scores.relative_loss.get("live")
                if relative_loss and scores.users >= FEW_USERS and relative_loss.low > tolerance:
                    comparison = _comparison(column, found, scores, "live")
                    yield f"It is clearly worse where {slicer} is {label}: {comparison}."
