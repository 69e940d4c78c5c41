"""Tests each rule of the gate, and its boundary, on scores that are written out here."""

import numpy as np
import pytest
from scipy import stats
from support.messages import assert_names

from userfold.core.evaluation.bootstrap import t_quantile
from userfold.core.evaluation.results import Estimate, Evidence, LossSums, Scores, TargetEvaluation
from userfold.core.gate.comparison import widen_intervals
from userfold.core.gate.rules import apply_gate
from userfold.core.spec.evaluation import Gate


def interval(low, high):
    return Estimate(value=(low + high) / 2, low=low, high=high)


CLEARLY_BETTER = interval(-0.232, -0.186)
CLEARLY_WORSE = interval(0.6, 0.84)


def scores(constant=CLEARLY_BETTER, live=None, first=None, users=50, sums=None, **rules):
    relative_loss = {"live": live, "constant": constant, "version 1": first, **rules}
    relative_loss = {name: estimate for name, estimate in relative_loss.items() if estimate}
    return Scores(
        users=users,
        rows=10 * users,
        metrics={"rmse": interval(1, 3), "r2": interval(0.25, 0.75)},
        baselines={},
        relative_loss=relative_loss,
        loss_sums=dict.fromkeys(relative_loss, sums) if sums else {},
    )


def target(views=None, slices=None, task="regression", evidence=None, **arguments):
    return TargetEvaluation(
        **dict(scores(**arguments)),
        task=task,
        unlabelled_rows=0,
        undefined={},
        views=views or {},
        slices=slices or {},
        evidence=evidence,
    )


def loss_sums(candidate, baseline):
    """Takes each user's summed squared error, under the candidate and under both baselines."""
    candidate, baseline = np.array(candidate), np.array(baseline)
    return LossSums(
        candidate=candidate.sum(),
        baseline=baseline.sum(),
        candidate_squared=candidate @ candidate,
        baseline_squared=baseline @ baseline,
        product=candidate @ baseline,
    )


def evidence(other_labels=50, follows_labels=False):
    return Evidence(
        usual_class="no",
        users_with_other_labels=other_labels,
        follows_labels=follows_labels,
    )


def judge(evaluation, incomparable="", **settings):
    widen_intervals(evaluation)
    return apply_gate({"y": evaluation}, Gate(**settings), incomparable, test_share=0.15)


def test_a_first_model_is_described_against_the_constant():
    verdict = judge(target())
    assert verdict.passed
    assert_names(verdict.reason, "better than a constant", "RMSE", "20.9% lower", "18.6% to 23.2%")


def test_every_target_is_described_against_the_live_model_if_it_has_one():
    targets = {"y": target(live=interval(-0.03, 0.01)), "z": target(task="binary")}
    of_y, _, of_z = apply_gate(targets, Gate(), "", 0.15).reason.partition("log loss on z")
    assert_names(of_y, "live model", "2.0%", "RMSE on y", "1.0% lower", "3.0% lower to 1.0% higher")
    assert_names(of_z, "constant", "20.9% lower", "18.6% to 23.2%")


@pytest.mark.parametrize(("high", "passed"), [(-1e-9, True), (0, False)])
def test_the_whole_interval_must_beat_the_constant(high, passed):
    assert judge(target(constant=interval(-0.2, high))).passed == passed


@pytest.mark.parametrize(
    ("low", "judgement"), [(-0.1, "not clearly better"), (0, "not clearly better"), (1e-9, "worse")]
)
def test_only_a_clearly_worse_model_is_called_worse(low, judgement):
    verdict = judge(target(constant=interval(low, 0.3)))
    assert not verdict.passed
    assert f"is {judgement} than a constant" in verdict.reason


def test_beating_the_live_model_does_not_excuse_losing_to_the_constant():
    verdict = judge(target(constant=CLEARLY_WORSE, live=CLEARLY_BETTER))
    assert not verdict.passed
    assert_names(verdict.reason, "worse than a constant", "RMSE", "72.0% higher", "60.0% to 84.0%")


@pytest.mark.parametrize(("high", "passed"), [(0.05, True), (0.0501, False)])
def test_the_whole_interval_must_be_within_the_tolerance_of_the_live_model(high, passed):
    verdict = judge(target(live=interval(-0.2, high)), tolerance=0.05)
    assert verdict.passed == passed
    assert verdict.kind == ("no_worse" if passed else "too_few_users")


@pytest.mark.parametrize(
    ("low", "high", "kind", "words"),
    [
        (-0.09, -0.01, "better", "is better than the live model"),
        (-0.03, 0.02, "no_worse", "is no worse than the live model"),
        (0.005, 0.015, "no_worse", "is no worse than the live model"),
        (0.005, 0.06, "worse", "is worse than the live model"),
        (-0.005, 0.06, "too_few_users", "too few users to tell"),
    ],
)
def test_the_verdict_says_which_of_four_it_is(low, high, kind, words):
    verdict = judge(target(live=interval(low, high)))
    assert (verdict.kind, verdict.passed) == (kind, kind in ("better", "no_worse"))
    assert words in verdict.reason


def test_too_few_users_are_told_how_many_it_takes_and_the_way_out():
    undecided = target(live=interval(-0.0304, 0.0304), users=351)
    verdict = judge(undecided)
    # An equal model passes four times in five once the margin is 2% / 1.43.
    assert verdict.test_users_needed == 1600
    assert_names(verdict.reason, "1,600", "11,000", "351", "Wait", "gate.tolerance: 0.031")
    assert judge(undecided, tolerance=0.031).passed


def test_a_clear_failure_is_named_before_a_lack_of_users():
    verdict = judge(target(live=interval(-0.1, 0.1)), floors={"r2": 0.9})
    assert verdict.kind == "below_floor"


def test_an_earlier_version_bounds_the_total_loss_but_does_not_block_a_clear_gain():
    verdict = judge(target(live=interval(0.009, 0.011), first=interval(0.028, 0.032)))
    assert verdict.kind == "worse" and "worse than version 1" in verdict.reason
    assert judge(target(live=interval(-0.02, -0.01), first=interval(0.028, 0.032))).passed


def test_three_lucky_users_do_not_replace_a_live_model():
    lucky = loss_sums(candidate=(98, 90, 70), baseline=(100, 100, 100))
    follows = evidence(follows_labels=True)
    verdict = judge(target(live=interval(-0.163, -0.01), users=3, sums=lucky, evidence=follows))
    assert verdict.kind == "too_few_users" and "within 2.0% of the live model" in verdict.reason
    steady = loss_sums(candidate=(81, 80, 79), baseline=(100, 100, 100))
    assert judge(target(live=interval(-0.111, -0.1), users=3, sums=steady)).kind == "better"


@pytest.mark.parametrize(("other_labels", "passed"), [(0, False), (2, False), (3, True)])
def test_three_test_users_must_have_the_rare_label(other_labels, passed):
    verdict = judge(target(task="binary", evidence=evidence(other_labels=other_labels)))
    assert verdict.passed == passed
    assert ("other than 'no'" in verdict.reason) != passed


@pytest.mark.parametrize(("df", "error"), [(1, 0.12), (2, 0.01), (5, 1e-3), (100, 1e-6)])
def test_the_t_quantile_is_near_scipys(df, error):
    assert t_quantile(df) == pytest.approx(stats.t.ppf(0.975, df), rel=error)


@pytest.mark.parametrize(("users", "passed"), [(3, True), (2, False)])
def test_replacing_a_live_model_takes_three_test_users(users, passed):
    verdict = judge(target(live=CLEARLY_BETTER, users=users))
    assert verdict.passed == passed
    assert ("too few to replace" in verdict.reason) != passed


@pytest.mark.parametrize("follows_labels", [True, False])
def test_a_first_model_passes_on_one_test_user_only_if_it_follows_the_labels(follows_labels):
    verdict = judge(target(users=1, evidence=evidence(1, follows_labels)))
    assert verdict.passed == follows_labels
    assert "no interval" in verdict.reason


def test_a_loss_that_cannot_be_measured_fails():
    verdict = judge(target(constant=None))
    assert not verdict.passed
    assert "loss on y cannot be measured" in verdict.reason


def test_the_weighted_scores_decide_if_there_are_any():
    assert not judge(target(views={"weighted": scores(constant=CLEARLY_WORSE)})).passed
    assert judge(target(constant=CLEARLY_WORSE, views={"weighted": scores()})).passed
    assert judge(target(views={"per_user": scores(constant=CLEARLY_WORSE)})).passed


def test_one_failing_target_rejects_the_candidate():
    verdict = apply_gate({"y": target(), "z": target(constant=CLEARLY_WORSE)}, Gate(), "", 0.15)
    assert not verdict.passed
    assert "RMSE on z" in verdict.reason


def test_a_metric_exactly_at_its_floor_passes():
    assert judge(target(), floors={"r2": 0.5, "y/rmse": 2}).passed


@pytest.mark.parametrize(
    ("floors", "facts"),
    [
        ({"r2": 0.501}, ["r2 on y is 0.5", "at least 0.501"]),
        ({"y/rmse": 1.999}, ["rmse on y is 2", "at most 1.999"]),
        ({"rmsle": 1}, ["rmsle on y", "undefined"]),
    ],
)
def test_a_metric_beyond_its_floor_or_undefined_fails(floors, facts):
    verdict = judge(target(), floors=floors)
    assert not verdict.passed
    assert_names(verdict.reason, "gate.floors", *facts)


@pytest.mark.parametrize(
    ("slice_scores", "tolerance", "passed"),
    [
        (scores(live=interval(0.101, 0.9), users=10), 0.1, False),
        (scores(live=interval(0.1, 0.9), users=10), 0.1, True),
        (scores(live=CLEARLY_WORSE, users=9), 0.1, True),
        (scores(live=CLEARLY_WORSE), 0, False),
        (scores(live=CLEARLY_WORSE), None, True),
        (scores(constant=CLEARLY_WORSE), 0.1, True),
    ],
)
def test_a_slice_fails_only_on_clear_harm_to_ten_users(slice_scores, tolerance, passed):
    evaluation = target(live=CLEARLY_BETTER, slices={"group": {"rare": slice_scores}})
    verdict = judge(evaluation, slice_tolerance=tolerance)
    assert verdict.passed == passed
    assert ("clearly worse where group is rare" in verdict.reason) != passed


@pytest.mark.parametrize(
    ("action", "constant", "passed"),
    [
        ("reject", CLEARLY_BETTER, False),
        ("beat_constant", CLEARLY_BETTER, True),
        ("beat_constant", CLEARLY_WORSE, False),
    ],
)
def test_an_incomparable_live_model_is_always_mentioned(action, constant, passed):
    verdict = judge(target(constant=constant), "a column is gone", if_incomparable=action)
    assert verdict.passed == passed
    assert_names(verdict.reason, "live model", "a column is gone")


def test_a_candidate_that_looks_worse_is_not_told_to_add_users():
    verdict = judge(target(live=interval(-0.01, 0.09)))
    assert verdict.kind == "too_few_users" and "Wait" not in verdict.reason
    assert "probably" in verdict.reason and "worse" in verdict.reason


@pytest.mark.parametrize(
    ("last_span", "live", "passed"),
    [
        (interval(0.01, 0.05), None, False),
        (interval(-0.5, 2.5), None, False),  # twice the loss, on heavy tails
        (interval(-0.04, 0.1), None, True),
        (interval(0.005, 0.015), None, True),
        (CLEARLY_WORSE, CLEARLY_BETTER, True),  # the live model is worse still
    ],
)
def test_a_first_model_must_not_lose_to_a_simple_rule(last_span, live, passed):
    verdict = judge(target(live=live, recency=CLEARLY_BETTER, last_span=last_span))
    assert verdict.passed == passed
    assert ("than the `last_span` baseline's" in verdict.reason) != passed


@pytest.mark.parametrize(
    ("newest", "users", "kind"),
    [
        (CLEARLY_WORSE, 50, "worse"),
        (interval(-0.1, 0.1), 50, "too_few_users"),  # all of the gain is in the past
        (interval(-0.01, 0.01), 50, "better"),
        (interval(-0.4, 0.1), 50, "better"),  # these rows agree with the rest
        (CLEARLY_WORSE, 2, "better"),
    ],
)
def test_the_newest_rows_decide_where_they_disagree_with_the_rest(newest, users, kind):
    views = {"newest_16th": scores(live=newest, users=users)}
    assert judge(target(live=CLEARLY_BETTER, views=views)).kind == kind


@pytest.mark.parametrize(("live", "users"), [(interval(-0.4, 0.1), 50), (CLEARLY_BETTER, 2)])
def test_after_a_backfill_the_other_rows_must_pass_by_themselves(live, users):
    views = {"without_backfill": scores(live=live, users=users)}
    assert judge(target(live=CLEARLY_BETTER, views=views)).kind == "too_few_users"


def test_after_a_backfill_the_newest_rows_need_agree_only_with_the_others():
    equal, few = scores(live=interval(-0.01, 0.01)), scores(live=interval(-0.05, 0.05))
    views = {"without_backfill": equal, "newest_64th": few}
    assert judge(target(live=CLEARLY_BETTER, views=views)).passed


def test_a_first_model_must_not_lose_to_the_constant_on_the_newest_rows():
    assert not judge(target(views={"newest_quarter": scores(CLEARLY_WORSE)})).passed
    assert judge(target(views={"newest_quarter": scores(interval(-0.1, 0.1))})).passed


def test_a_target_that_comes_back_is_compared_with_the_version_that_had_it():
    assert "worse than version 1" in judge(target(first=CLEARLY_WORSE)).reason


def test_one_user_with_most_of_the_loss_leaves_an_interval_that_says_something():
    sums = loss_sums(candidate=[800] + [0.2] * 499, baseline=[1000] + [0.5] * 499)
    evaluation = target(live=interval(-0.2, -0.1), users=500, sums=sums)
    widen_intervals(evaluation)
    estimate = evaluation.relative_loss["live"]
    assert -0.3 < estimate.low < -0.2 and -0.1 < estimate.high < 0
