"""Tests each rule of the gate, and its boundary, on scores that are written out here."""

import pytest

from userfold.components.evaluate.gate import apply_gate
from userfold.core.evaluation.results import Estimate, Scores, TargetEvaluation
from userfold.core.spec.evaluation import Gate


def interval(low, high):
    return Estimate(value=(low + high) / 2, low=low, high=high)


CLEARLY_BETTER = interval(-0.232, -0.186)
CLEARLY_WORSE = interval(0.6, 0.84)


def scores(constant=CLEARLY_BETTER, live=None, users=50):
    relative_loss = {"live": live, "constant": constant}
    return Scores(
        users=users,
        rows=10 * users,
        metrics={"rmse": interval(1, 3), "r2": interval(0.25, 0.75)},
        baselines={},
        relative_loss={name: estimate for name, estimate in relative_loss.items() if estimate},
    )


def target(views=None, slices=None, task="regression", **arguments):
    return TargetEvaluation(
        **dict(scores(**arguments)),
        task=task,
        unlabelled_rows=0,
        undefined={},
        views=views or {},
        slices=slices or {},
    )


def judge(evaluation, incomparable="", **settings):
    return apply_gate({"y": evaluation}, Gate(**settings), incomparable)


def test_a_first_model_is_described_against_the_constant():
    verdict = judge(target())
    assert verdict.passed
    assert verdict.reason == (
        "The candidate's RMSE on y is 20.9% lower than a constant predictor's "
        "(95% interval: 18.6% to 23.2% lower)."
    )


def test_every_target_is_described_against_the_live_model_if_it_has_one():
    targets = {"y": target(live=interval(-0.03, 0.01)), "z": target(task="binary")}
    assert apply_gate(targets, Gate(), "").reason == (
        "The candidate's RMSE on y is 1.0% lower than the live model's (95% interval: 3.0% lower "
        "to 1.0% higher); its log loss on z is 20.9% lower than a constant predictor's "
        "(95% interval: 18.6% to 23.2% lower)."
    )


@pytest.mark.parametrize(("high", "passed"), [(-1e-9, True), (0, False)])
def test_the_whole_interval_must_beat_the_constant(high, passed):
    assert judge(target(constant=interval(-0.2, high))).passed == passed


@pytest.mark.parametrize(
    ("low", "judgement"), [(-0.1, "not clearly better"), (0, "not clearly better"), (1e-9, "worse")]
)
def test_only_a_clearly_worse_model_is_called_worse(low, judgement):
    verdict = judge(target(constant=interval(low, 0.3)))
    assert not verdict.passed
    assert verdict.reason.startswith(f"The candidate is {judgement} than a constant predictor")


def test_beating_the_live_model_does_not_excuse_losing_to_the_constant():
    verdict = judge(target(constant=CLEARLY_WORSE, live=CLEARLY_BETTER))
    assert not verdict.passed
    assert verdict.reason == (
        "The candidate is worse than a constant predictor: its RMSE on y is 72.0% higher than a "
        "constant predictor's (95% interval: 60.0% to 84.0% higher)."
    )


@pytest.mark.parametrize(("high", "passed"), [(0.05, True), (0.0501, False)])
def test_the_whole_interval_must_be_within_the_tolerance_of_the_live_model(high, passed):
    verdict = judge(target(live=interval(-0.2, high)), tolerance=0.05)
    assert verdict.passed == passed
    assert ("may be more than 5.0% worse than the live model" in verdict.reason) != passed


@pytest.mark.parametrize(("users", "passed"), [(3, True), (2, False)])
def test_replacing_a_live_model_takes_three_test_users(users, passed):
    verdict = judge(target(live=CLEARLY_BETTER, users=users))
    assert verdict.passed == passed
    assert ("too few to replace" in verdict.reason) != passed


def test_a_first_model_can_pass_on_one_test_user_without_an_interval():
    verdict = judge(target(users=1))
    assert verdict.passed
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
    verdict = apply_gate({"y": target(), "z": target(constant=CLEARLY_WORSE)}, Gate(), "")
    assert not verdict.passed
    assert "RMSE on z" in verdict.reason


def test_a_metric_exactly_at_its_floor_passes():
    assert judge(target(), floors={"r2": 0.5, "y/rmse": 2}).passed


@pytest.mark.parametrize(
    ("floors", "message"),
    [
        ({"r2": 0.501}, "r2 on y is 0.5, but gate.floors requires at least 0.501"),
        ({"y/rmse": 1.999}, "rmse on y is 2, but gate.floors requires at most 1.999"),
        ({"rmsle": 1}, "needs rmsle on y, which is undefined"),
    ],
)
def test_a_metric_beyond_its_floor_or_undefined_fails(floors, message):
    verdict = judge(target(), floors=floors)
    assert not verdict.passed
    assert message in verdict.reason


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
    assert verdict.reason.startswith("The live model cannot be scored: a column is gone. ")
