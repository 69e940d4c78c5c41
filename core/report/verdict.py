"""Puts a run's verdict, its metrics and its features' effects into plain words."""

from typing import NamedTuple

from ..evaluation.results import (
    MISSING_LABEL,
    RARE_LABEL,
    Effect,
    Evaluation,
    TargetEvaluation,
    is_version,
)
from ..gate.comparison import simple_baselines
from ..runs.records import RunOutcome, Snapshot

_METRICS_FIRST = 3
_RULES = {
    "constant": "The same guess for everyone",
    "recency": "Time since the user's last row",
    "last_span": "What the user did last period",
    "last_value": "The user's last value",
    "user_mean": "The user's average",
    "seasonal": "The value one season ago",
    "moving_average": "The user's recent average",
    "popular": "What is popular now",
    "own_frequent": "The user's own favourites",
    "follows_last": "What follows the last item",
}
_WHY_REJECTED = {
    "too_few_users": "There are too few users to be sure that the new model is good enough",
    "no_better_than_constant": "The new model does not clearly beat the same guess for everyone",
    "biased": "The new model's predictions add up to a total that is too far from the real one",
    "below_floor": "The new model misses a minimum that the spec sets",
    "incomparable": "The new model cannot be compared fairly with the live one",
}
_EFFECTS = {
    "raises": "Higher values raise {quantity}.",
    "lowers": "Higher values lower {quantity}.",
    "mixed": "It moves {quantity} up for some users and down for others.",
    "missing_raises": "A missing value raises {quantity}.",
    "missing_lowers": "A missing value lowers {quantity}.",
    "by_label": "{highest} raises {quantity} most, and {lowest} lowers it most.",
}


class Headline(NamedTuple):
    title: str
    sentence: str
    tone: str  # a class of report.css


class Bar(NamedTuple):
    label: str
    value: float
    share: float  # of the longest bar
    style: str  # a class of report.css


def headline(snapshot: Snapshot, outcome: RunOutcome, evaluation: Evaluation | None) -> Headline:
    name, live = snapshot.spec.name, snapshot.live_version
    if outcome.kind == "promoted":
        sentence = f"{_why_passed(evaluation)}." if evaluation else "The new model passed its test."
        return Headline(f"Promoted: {name}@{outcome.version} is live", sentence, "good")
    stays = f"version {live} stays live" if live else "no version is live yet"
    title = f"{outcome.kind.capitalize()}: no new version of {name}"
    if outcome.kind == "unchanged":
        cause, tone = "There was nothing new to learn from", ""
    elif evaluation is None:
        cause, tone = "A check found a problem in the data before any training", "bad"
    elif evaluation.verdict.passed and not snapshot.spec.is_trial:
        return Headline(title, "The new model passed its test, but another went live first.", "")
    elif evaluation.verdict.passed:
        cause, tone = "The new model passed its test, but this run was only a trial", ""
    else:  # A rejection is the gate at work and harms nothing, so it is not red.
        cause, tone = _why_rejected(evaluation), "held"
    return Headline(title, f"{cause}, so {stays}.", tone)


def _why_passed(evaluation: Evaluation) -> str:
    targets = evaluation.targets
    subject = f"The new model predicts {_list_targets(list(targets))}"
    scores = [target.gate_scores for target in targets.values()]
    versus_live = [each.relative_loss["live"] for each in scores if "live" in each.relative_loss]
    if versus_live:
        is_better = all(estimate.high < 0 for estimate in versus_live)
        degree = "better than" if is_better else "about as well as"
        if not is_better and any(estimate.high < 0 for estimate in versus_live):
            degree = "as well as or better than"
        elif any(estimate.low > 0 for estimate in versus_live):
            degree = "a little worse than, but within the allowed margin of,"
        return f"{subject} {degree} version {evaluation.live_version}, which it replaces"
    rules = [simple_baselines(each) for each in scores]
    if all(len(own) <= 1 for own in rules):
        return f"{subject} better than the same guess for everyone"
    versus_best = [
        each.relative_loss[own[0]] for each, own in zip(scores, rules, strict=True) if own
    ]
    if all(estimate.high < 0 for estimate in versus_best):
        return f"{subject} better than every simple rule"
    return f"{subject} better than a blind guess, but not clearly better than the best simple rule"


def _why_rejected(evaluation: Evaluation) -> str:
    kind, blocking = evaluation.verdict.kind, evaluation.verdict.blocking_targets
    if kind != "worse":
        return _WHY_REJECTED.get(kind or "", "The new model did not pass its test")
    for column in blocking or evaluation.targets:
        target = evaluation.targets[column]
        losses = target.gate_scores.relative_loss
        rivals = [name for name in losses if is_version(name) and losses[name].low > 0]
        if "live" not in losses or target.task_class.GATE_LOSS.must_beat_rules:
            rivals += [
                name for name in simple_baselines(target.gate_scores) if losses[name].value > 0
            ]
        elif "constant" in losses and losses["constant"].low > 0:
            rivals.append("constant")
        if rivals:
            rival = "the live model" if "live" in rivals else rivals[0]
            is_rule = rival in losses and not is_version(rival)
            rival = "a simple rule" if is_rule else rival
            return f"The new model predicts “{column}” worse than {rival}"
    return "The new model falls short on the newest rows or on one group of users"


def _list_targets(names: list[str]) -> str:
    quoted = [f"“{name}”" for name in names]
    return " and ".join(quoted) if len(names) <= 2 else f"its {len(names)} targets"


def rival_name(baseline: str) -> str:
    if baseline == "live":
        return "Live model"
    return _RULES.get(baseline, baseline.replace("_", " ").capitalize())


def pictured_metric(target: TargetEvaluation) -> str:
    """Returns the gate's loss or, if that is the inverse of a metric, this metric."""
    task = target.task_class
    return task.GATE_LOSS.metric if task.gate_power() > 0 else task.HEADLINE_METRICS[0]


def bars(target: TargetEvaluation, live_version: int | None, is_new: bool) -> list[Bar]:
    """Returns the new model, the live one, and the simple rules from the best to the worst."""
    scores, metric = target.gate_scores, pictured_metric(target)
    if metric not in scores.metrics:
        return []
    own = scores.metrics[metric].value
    values = [("New model" if is_new else "The last model that was trained", own, "candidate")]
    if metric in scores.baselines.get("live", {}):
        value = scores.baselines["live"][metric]
        if "live" in scores.users_compared and "live" in scores.relative_loss:
            # It was compared on fewer users, so only the ratio of the two means anything.
            ratio = max(1 + scores.relative_loss["live"].value, 1e-9)
            value = own / ratio if target.task_class.gate_power() > 0 else own * ratio
        label = "Live model" if is_new else "The live model at that time"
        values.append((f"{label}, version {live_version}", value, "live"))
    for rule in simple_baselines(scores):
        if metric in scores.baselines.get(rule, {}):
            values.append((rival_name(rule), scores.baselines[rule][metric], "rule"))
    longest = max(value for _, value, _ in values) or 1
    return [Bar(label, value, max(value / longest, 0), style) for label, value, style in values]


def shown_metrics(target: TargetEvaluation) -> list[str]:
    return [name for name in target.gate_scores.metrics if name not in target.hidden_metrics]


def first_metrics(target: TargetEvaluation) -> list[str]:
    task, shown = target.task_class, shown_metrics(target)
    ranked = [*task.HEADLINE_METRICS, task.slice_metric(), pictured_metric(target), *shown]
    return [name for name in dict.fromkeys(ranked) if name in shown][:_METRICS_FIRST]


def describe_effect(effect: Effect) -> str:
    highest, lowest = (
        label if label in (RARE_LABEL, MISSING_LABEL) else f"“{label}”"
        for label in (effect.highest, effect.lowest)
    )
    text = _EFFECTS[effect.kind].format(quantity=effect.quantity, highest=highest, lowest=lowest)
    return text[0].upper() + text[1:]
