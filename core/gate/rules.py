"""Decides whether the candidate may go live, and words the verdict."""

import math
from collections.abc import Iterator
from itertools import product

from ..errors import first_few
from ..evaluation.newest import NEWEST_VIEWS, WITHOUT_BACKFILL
from ..evaluation.results import Scores, TargetEvaluation, Verdict, VerdictKind, is_earlier_version
from ..spec.columns import metric_names
from ..spec.evaluation import Gate
from .comparison import FEW_USERS, Comparison, round_up, simple_baselines

#: It takes this many test users to replace a live model, and as many with a rare label.
_MIN_USERS = 3
_LARGEST_TOLERANCE_TO_OFFER = 0.5
_MAX_EXCESS_BIAS = 0.1  # as a share of the labels' total
_MAX_REASONS = 3  # each horizon of a forecast is a target, so there may be dozens
#: Several small shares of the newest rows are looked at, so one must stand out by more than its
#: 95% margin. This factor makes the margin three standard errors.
_MARGINS_TO_DISAGREE = 1.55

Targets = dict[str, TargetEvaluation]


def apply_gate(targets: Targets, gate: Gate, incomparable: str, test_share: float) -> Verdict:
    """Passes the candidate if no target breaks a rule, or else names a broken rule.

    `incomparable` is the reason why the live model could not be scored, or is empty. `test_share`
    is the share of new users that become test users.
    """
    caveat = f"The live model cannot be scored: {incomparable}. " if incomparable else ""
    if incomparable and gate.if_incomparable == "reject":
        advice = (
            "To replace it anyway, set gate.if_incomparable: beat_constant. To keep both, give "
            "this spec a `name` of its own."
        )
        return _reject("incomparable", caveat + advice)

    rejections = {}
    for column, target in targets.items():
        failures = [
            *_TargetRules(column, target, gate.tolerance, test_share).failures(),
            *_floor_failures(column, targets, gate.floors),
            *_slice_failures(column, target, gate.slice_tolerance),
        ]
        if failures:
            rejections[column] = min(failures, key=_is_undecided)

    verdict = _reject_all(rejections, targets) if rejections else _accept(targets, gate.tolerance)
    verdict.reason = caveat + verdict.reason
    return verdict


def _is_undecided(failure: Verdict) -> bool:
    """Such a failure is named last, because more users would not help against any other."""
    return failure.kind == "too_few_users"


def _reject_all(rejections: dict[str, Verdict], targets: Targets) -> Verdict:
    """Joins the targets' rejections. With several targets, it says which block and which pass."""
    ordered = sorted(rejections.values(), key=_is_undecided)
    sentences = [rejection.reason for rejection in ordered]
    if len(targets) > 1:
        passing = [column for column in targets if column not in rejections]
        summary = f"It is blocked by {first_few(rejections)}"
        if passing:
            summary += f", while {first_few(passing)} would pass"
        sentences = [f"{summary}.", *sentences[:_MAX_REASONS]]
    changes = {"reason": " ".join(sentences), "blocking_targets": list(rejections)}
    return ordered[0].model_copy(update=changes)


def _reject(kind: VerdictKind, reason: str) -> Verdict:
    return Verdict(passed=False, kind=kind, reason=reason)


def _run_with_tolerance(loss: float) -> str:
    return f"run once with gate.tolerance: {math.ceil(loss * 1000) / 1000:g}"


def _accept(targets: Targets, tolerance: float) -> Verdict:
    comparisons = []
    for column, target in targets.items():
        scores = target.gate_scores
        baseline = "live" if "live" in scores.relative_loss else "constant"
        comparisons.append(Comparison.from_scores(column, target.task_class, scores, baseline))
    details = "; its ".join(comparison.describe() for comparison in comparisons)
    versus_live = [comparison for comparison in comparisons if comparison.baseline == "live"]
    if any(comparison.relative_loss.high >= 0 for comparison in versus_live):
        headline = f"no worse than the live model, within the tolerance of {tolerance:.1%}"
        kind = "no_worse"
    else:
        headline = f"better than {(versus_live or comparisons)[0].baseline_name}"
        kind = "better"
    return Verdict(passed=True, kind=kind, reason=f"The candidate is {headline}: its {details}.")


class _TargetRules:
    """Compares one target's loss with the live model's, earlier versions' and simple rules'."""

    def __init__(
        self, column: str, target: TargetEvaluation, tolerance: float, test_share: float
    ) -> None:
        self._column = column
        self._target = target
        self._tolerance = tolerance
        self._test_share = test_share

    def failures(self) -> Iterator[Verdict]:
        baselines = self._target.gate_scores.relative_loss
        if "constant" not in baselines:
            yield _reject(
                "incomparable",
                f"The candidate's loss on {self._column} cannot be measured. Check the test "
                "users' weights.",
            )
            return
        lack_of_labels = self._check_labels_vary()
        if lack_of_labels:  # no comparison on such labels means anything
            yield lack_of_labels
            return
        if "live" in baselines:
            yield from self._live_failures()
        yield from self._earlier_version_failures()
        # Beating the live model is not enough, because on changed labels it may be far worse
        # than the constant.
        yield from self._constant_failures()
        if self._target.task_class.GATE_LOSS.must_beat_rules:
            yield from self._best_baseline_failures()
        # Rejecting a replacement on this ground would only keep a model that is no better.
        elif "live" not in baselines:
            yield from self._simple_baseline_failures()
        yield from self._newest_rows_failures()
        yield from self._bias_failures()

    def _compare(self, baseline: str, scores: Scores | None = None) -> Comparison:
        scores = scores or self._target.gate_scores
        return Comparison.from_scores(self._column, self._target.task_class, scores, baseline)

    def _check_labels_vary(self) -> Verdict | None:
        """Refuses test rows on which always predicting the usual label would win."""
        evidence, users = self._target.evidence, self._target.users
        required = min(_MIN_USERS, max(users - 1, 1))
        if evidence is None or evidence.users_with_other_labels >= required:
            return None
        count = evidence.users_with_other_labels
        usual = repr(evidence.usual_class) if evidence.usual_class else "the most frequent one"
        needed = round_up(users * FEW_USERS / max(count, 1))
        return self._too_few_users(
            f"has learned anything about {self._column}: {count or 'none'} of the {users:,} test "
            f"users {'have' if count > 1 else 'has'} a label other than {usual}, and at least "
            f"{required} must.",
            needed,
            "Add users or rows with the other labels",
        )

    def _live_failures(self) -> Iterator[Verdict]:
        versus_live = self._compare("live")
        if versus_live.users < _MIN_USERS:
            yield self._too_few_to_replace(versus_live.users)
        else:
            yield from self._tolerance_failures(versus_live)

    def _too_few_to_replace(self, users: int) -> Verdict:
        return self._too_few_users(
            f"is as good as the live model: {users} test user(s) are too few to replace a live "
            f"model, which takes at least {_MIN_USERS}.",
            FEW_USERS,
            "Add users",
            "live",
        )

    def _earlier_version_failures(self) -> Iterator[Verdict]:
        relative_loss = self._target.gate_scores.relative_loss
        if "live" in relative_loss and relative_loss["live"].high < 0:
            return  # a clear gain adds nothing to the loss against earlier versions
        for baseline in filter(is_earlier_version, relative_loss):
            yield from self._tolerance_failures(self._compare(baseline))

    def _tolerance_failures(self, comparison: Comparison) -> Iterator[Verdict]:
        """Yields a verdict unless the whole interval is within the tolerance."""
        estimate, name = comparison.relative_loss, comparison.baseline_name
        if estimate.high <= self._tolerance:
            return
        override = _run_with_tolerance(estimate.high)
        if estimate.low > 0:
            reason = f"The candidate is worse than {name}: its {comparison.describe()}."
            if is_earlier_version(comparison.baseline):
                reason += (
                    f" The tolerance of {self._tolerance:.1%} limits the total loss over all "
                    f"promotions. Undo what has changed since {name}, or to accept the loss, "
                    f"{override}."
                )
            else:
                reason += f" To accept the loss, {override}."
            yield _reject("worse", reason)
            return
        if estimate.value > self._tolerance:
            advice = (
                "More users would probably show that it is worse, so look at what has changed in "
                "the data or the spec"
            )
        else:
            advice = "Wait for more data"
        if estimate.high <= _LARGEST_TOLERANCE_TO_OFFER:
            advice += f", or to accept the risk, {override}"
        # The interval has to clear either the tolerance or zero.
        gap = max(self._tolerance - estimate.value, estimate.value)
        yield self._too_few_users(
            f"is within {self._tolerance:.1%} of {name}: its {comparison.describe()}.",
            comparison.users_needed(gap),
            advice,
            comparison.baseline,
        )

    def _best_baseline_failures(self) -> Iterator[Verdict]:
        comparison = self._compare(simple_baselines(self._target.gate_scores)[0])
        if comparison.relative_loss.value >= 0:
            yield _reject(
                "worse",
                f"The candidate does not beat the best simple rule: its {comparison.describe()}. "
                "Add users or train for longer, or use that rule in place of a model.",
            )

    def _simple_baseline_failures(self) -> Iterator[Verdict]:
        """Yields a verdict for each simple rule that beats the candidate clearly, or by far."""
        for baseline in simple_baselines(self._target.gate_scores):
            comparison = self._compare(baseline)
            estimate = comparison.relative_loss
            if baseline == "constant" or estimate.value <= self._tolerance:
                continue
            if estimate.low > 0 or estimate.value > comparison.task.GATE_LOSS.large_gap:
                yield _reject(
                    "worse",
                    f"The candidate is worse than a simple rule: its {comparison.describe()}. Try "
                    "other features or another model, or to accept the loss, "
                    f"{_run_with_tolerance(estimate.value)}.",
                )

    def _newest_rows_failures(self) -> Iterator[Verdict]:
        """The newest rows are what the model will meet, so a gain on older ones makes up nothing.

        A small share of them decides only where it disagrees with the whole. Its interval is so
        wide that it would otherwise reject good models.
        """
        overall = self._target.views.get(WITHOUT_BACKFILL, self._target.gate_scores).relative_loss
        views, baselines = [WITHOUT_BACKFILL, *NEWEST_VIEWS], ["live"]
        if "live" not in overall:  # over a shorter period, one of the rules often wins by luck
            views, baselines = ["newest_quarter"], simple_baselines(self._target.gate_scores)
        for view, baseline in product(views, baselines):
            scores = self._target.views.get(view)
            if scores is None or baseline not in scores.relative_loss.keys() & overall.keys():
                continue
            comparison = self._compare(baseline, scores)
            estimate = comparison.relative_loss
            at_best = estimate.value - _MARGINS_TO_DISAGREE * (estimate.value - estimate.low)
            decides = view == WITHOUT_BACKFILL or at_best > overall[baseline].high
            if comparison.users < _MIN_USERS and view == WITHOUT_BACKFILL:
                yield self._too_few_to_replace(comparison.users)
            if comparison.users < _MIN_USERS or not decides:
                continue
            # Only the live model has a claim to stay when the newest rows leave it open.
            loss = estimate.high if baseline == "live" else estimate.low
            if loss > self._tolerance:
                yield _reject(
                    "worse" if estimate.low > 0 else "too_few_users",
                    f"The candidate does not hold up on the newest {scores.rows:,} test rows: "
                    f"there its {comparison.describe()}. Leave the older rows out with "
                    f"data.lookback, or to accept the risk, {_run_with_tolerance(loss)}.",
                )

    def _bias_failures(self) -> Iterator[Verdict]:
        """A gain on many small amounts can hide from the loss that the total is far off.

        A season or a trend puts every model's total off, so only the excess over the live model's
        error counts, or for a first model that over the constant predictor's.
        """
        scores = self._target.gate_scores
        baseline = "live" if "live" in scores.relative_loss else "constant"
        if baseline in scores.users_compared:  # the live model has trained on the other users
            scores = self._target.views.get("unseen_by_live", scores)
        ratio = scores.metrics.get("total_ratio")
        their_ratio = scores.baselines.get(baseline, {}).get("total_ratio")
        if ratio is None or their_ratio is None or scores.users < FEW_USERS:
            return
        excess = max(ratio.low - 1, 1 - ratio.high) - abs(their_ratio - 1)
        if excess > max(_MAX_EXCESS_BIAS, self._tolerance):
            yield _reject(
                "biased",
                f"The candidate is biased: its predictions of {self._column} add up to "
                f"{ratio.value:.0%} of the real total (95% interval: {ratio.low:.0%} to "
                f"{ratio.high:.0%}), and {self._compare(baseline).baseline_name}'s to "
                f"{their_ratio:.0%}. Look at the deciles in the report, or to accept the bias, "
                f"{_run_with_tolerance(excess)}.",
            )

    def _constant_failures(self) -> Iterator[Verdict]:
        comparison, evidence = self._compare("constant"), self._target.evidence
        estimate = comparison.relative_loss
        # One user gives no interval, so only that user's own rows can rule out luck.
        if estimate.high < 0 and (comparison.users > 1 or (evidence and evidence.follows_labels)):
            return
        if estimate.low > 0:
            reason = f"worse than a constant predictor: its {comparison.describe()}."
            yield _reject("worse", f"The candidate is {reason}")
        elif estimate.value < 0 and estimate.low < -self._tolerance:
            yield self._too_few_users(
                f"beats a constant predictor: its {comparison.describe()}.",
                comparison.users_needed(-estimate.value),
                "Add users, or features that say more about the target",
            )
        else:
            yield _reject(
                "no_better_than_constant",
                "The candidate is not clearly better than a constant predictor: its "
                f"{comparison.describe()}. Add features that say more about the target.",
            )

    def _too_few_users(
        self, question: str, needed: int, advice: str, baseline: str = ""
    ) -> Verdict:
        """Returns a rejection whose `question` follows "whether the candidate"."""
        users = self._target.users_compared.get(baseline, self._target.users)
        in_all = round_up(needed / (self._test_share * users / self._target.users))
        reason = (
            f"There are too few users to tell whether the candidate {question} It would take "
            f"about {needed:,} test users ({in_all:,} users in all), not {users:,}. {advice}."
        )
        return Verdict(passed=False, kind="too_few_users", reason=reason, test_users_needed=needed)


def _floor_failures(column: str, targets: Targets, floors: dict[str, float]) -> Iterator[Verdict]:
    """Yields a verdict for each metric of one target that misses its floor or is undefined."""
    names = metric_names({name: target.task for name, target in targets.items()})
    for name, floor in floors.items():
        owner, metric = names[name]
        if owner != column:
            continue
        estimate = targets[column].gate_scores.metrics.get(metric)
        if estimate is None:
            yield _reject(
                "below_floor",
                f"gate.floors needs {metric} on {column}, which is undefined on these test users.",
            )
            continue
        measured = f"The candidate's {metric} on {column} is {estimate.value:.4g}"
        if targets[column].task_class.METRICS[metric].lower_is_better:
            if estimate.value > floor:
                yield _reject(
                    "below_floor", f"{measured}, but gate.floors requires at most {floor:g}."
                )
        elif estimate.value < floor:
            yield _reject(
                "below_floor", f"{measured}, but gate.floors requires at least {floor:g}."
            )


def _slice_failures(
    column: str, target: TargetEvaluation, tolerance: float | None
) -> Iterator[Verdict]:
    """Yields a verdict for each slice in which the candidate is clearly worse than the live model.

    Only clear harm counts, because small slices have wide intervals and would block every model.
    """
    if tolerance is None:
        return
    for slice_column, slices in target.slices.items():
        for label, scores in slices.items():
            versus_live = scores.relative_loss.get("live")
            users = scores.users_compared.get("live", scores.users)
            if versus_live and users >= FEW_USERS and versus_live.low > tolerance:
                comparison = Comparison.from_scores(column, target.task_class, scores, "live")
                yield _reject(
                    "worse",
                    f"The candidate is clearly worse where {slice_column} is {label}: "
                    f"its {comparison.describe()}.",
                )
