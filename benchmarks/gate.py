"""Simulates how often the gate promotes a candidate that is truly worse, equal or better.

Labels and both models' predictions are drawn at random, with the true ratio of the losses known.
Each row has a time. They then go through the evaluate step's own bootstrap and rules, with
default settings.
"""

import argparse
from functools import cache
from typing import NamedTuple

import numpy as np

from userfold.core.evaluation.newest import newest_rows
from userfold.core.evaluation.results import Scores, TargetEvaluation, Verdict
from userfold.core.gate.comparison import widen_intervals
from userfold.core.gate.predictions import TargetPredictions
from userfold.core.gate.rules import apply_gate
from userfold.core.gate.target_metrics import bootstrap_scores, compute_scores, gather_evidence
from userfold.core.spec.evaluation import Gate
from userfold.core.tasks import Task, task_named

TEST_SHARE = 0.15
TRUE_CHANGES = [0.05, 0.0, -0.05]  # of the candidate's loss
#: The live model's loss is this much above that of a perfect model.
ROOM_TO_IMPROVE = 0.07
#: This share of the variance of each signal, noise and model error is common to a user's rows.
USER_SHARE = 0.3
SIGNAL = 1.5  # the standard deviation of the true value or logit
#: On backfilled rows, the live model's loss is this much higher than on the newest.
BACKFILL_HANDICAP = 0.5


class Scenario(NamedTuple):
    """Describes the test users. The number of rows of a user is log-normal."""

    task: str
    median_rows: int
    base_logit: float = 0
    noise_spread: float = 0  # how much users differ in the logarithm of their noise
    test_share: float = TEST_SHARE
    #: On this oldest share of the rows, the candidate is far better. Its true change is the rest's.
    backfilled: float = 0
    #: A first model is compared with a simple baseline, in place of a live model.
    baseline: str = "live"
    link: str | None = None
    bias: float = 1  # multiplies the candidate's predictions, after its true change


SCENARIOS = {
    "regression": Scenario("regression", median_rows=12),
    "regression, some users far noisier": Scenario("regression", 12, noise_spread=0.5),
    "binary, 33% positive": Scenario("binary", 12, base_logit=-1),
    "binary, 3% positive": Scenario("binary", 12, base_logit=-4.5),
    "regression, one row a user": Scenario("regression", median_rows=1),
}
# With folds, every user has an out-of-fold prediction.
SCENARIOS |= {
    f"{name}, in folds": scenario._replace(test_share=1) for name, scenario in SCENARIOS.items()
}
SCENARIOS |= {
    "regression, 80% backfilled": Scenario("regression", 12, backfilled=0.8),
    "regression, a first model": Scenario("regression", 12, baseline="last_span"),
    "spend": Scenario("regression", 1, link="log"),
    "spend, the candidate 30% too low": Scenario("regression", 1, link="log", bias=0.7),
    "spend, the candidate 30% too high": Scenario("regression", 1, link="log", bias=1.3),
}


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-logits))


@cache
def normal_grid() -> tuple[np.ndarray, np.ndarray]:
    """Returns points and weights that integrate over a standard normal distribution."""
    points, weights = np.polynomial.hermite_e.hermegauss(80)
    return points, weights / weights.sum()


def spend_target() -> Task:
    task = task_named("regression", "log")
    return task(column="y", task="regression", link="log", source="number", constant=[1])


def mean_spend(log_values: np.ndarray, spread: float) -> np.ndarray:
    """Returns log-normal values with a mean of 1, from their centred logarithms."""
    return np.exp(log_values - spread**2 / 2)


def draw_spend(means: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Sums a Poisson number of orders, so that most are 0. Larger users order more, and oftener."""
    orders = random.poisson(means**0.5)
    return random.gamma(2 * orders, means**0.5 / 2)


@cache
def spend_sample() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns true means, labels and standard errors, from which true losses are estimated."""
    random = np.random.default_rng(0)
    means = mean_spend(random.normal(0, SIGNAL, 200_000), SIGNAL)
    return means, draw_spend(means, random), random.normal(size=len(means))


def true_loss(scenario: Scenario, error: float) -> float:
    """Returns the expected loss of a model whose error has this standard deviation."""
    if scenario.link:
        means, y_true, errors = spend_sample()
        y_pred = means * mean_spend(error * errors, error)
        return float(spend_target().row_losses(y_true, y_pred[:, None]).mean())
    if scenario.task == "regression":
        return (1 + error**2) ** 0.5
    points, weights = normal_grid()
    logits = scenario.base_logit + SIGNAL * points[:, None]
    predicted = logits + error * points
    losses = np.logaddexp(0, predicted) - sigmoid(logits) * predicted
    return weights @ losses @ weights


@cache
def model_error(scenario: Scenario, change: float) -> float:
    """Returns the error that makes a model's true loss `change` above the live model's."""
    errors = np.linspace(0, 0.6, 21) if scenario.link else np.linspace(0, 2, 1001)
    losses = [true_loss(scenario, error) for error in errors]
    return float(np.interp(losses[0] * (1 + ROOM_TO_IMPROVE) * (1 + change), losses, errors))


def draw(
    scenario: Scenario, n_users: int, change: float, random: np.random.Generator
) -> tuple[Task, TargetPredictions]:
    """Draws the test rows. The two models' errors are independent, which is the hard case."""
    rows_per_user = np.ones(n_users, int)
    if scenario.median_rows > 1:
        rows_per_user = np.ceil(scenario.median_rows * random.lognormal(size=n_users)).astype(int)
    users = np.repeat(np.arange(n_users), rows_per_user)

    def noise() -> np.ndarray:
        of_user = random.normal(0, USER_SHARE**0.5, n_users)
        return of_user[users] + random.normal(0, (1 - USER_SHARE) ** 0.5, len(users))

    truth = scenario.base_logit + SIGNAL * noise()
    times = random.spawn(1)[0].random(len(users))
    is_backfilled = times < scenario.backfilled
    errors = {
        "candidate": (model_error(scenario, 0), model_error(scenario, change)),
        scenario.baseline: (model_error(scenario, BACKFILL_HANDICAP), model_error(scenario, 0)),
    }
    outputs = {
        model: truth + np.where(is_backfilled, old, new) * noise()
        for model, (old, new) in errors.items()
    }
    if scenario.link:
        y_true, constant, classes = draw_spend(mean_spend(truth, SIGNAL), random), 1.0, []
        outputs = {
            model: mean_spend(values, np.hypot(SIGNAL, errors[model][1]))
            for model, values in outputs.items()
        }
        outputs["candidate"] *= scenario.bias
    elif scenario.task == "regression":
        spread = scenario.noise_spread
        y_true = truth + noise() * random.lognormal(-(spread**2), spread, n_users)[users]
        constant, classes = 0.0, []
    else:
        y_true = (random.random(len(users)) < sigmoid(truth)).astype(float)
        outputs = {model: sigmoid(logits) for model, logits in outputs.items()}
        points, weights = normal_grid()
        constant, classes = sigmoid(scenario.base_logit + SIGNAL * points) @ weights, ["0", "1"]
    outputs["constant"] = np.full(len(users), constant)
    y_pred = {model: values[:, None] for model, values in outputs.items()}
    target = task_named(scenario.task, scenario.link)(
        column="y",
        task=scenario.task,
        link=scenario.link,
        source="number",
        constant=[constant],
        classes=classes,
    )
    in_holdout = np.zeros(len(users), bool)
    return target, TargetPredictions(users, y_true, y_pred, None, in_holdout, {}, times=times)


def compare_losses(target: Task, test: TargetPredictions) -> Scores:
    """Leaves out the metrics that the gate does not look at."""
    rows = test.row_weights()
    if target.link:  # the gate also looks at the totals
        return compute_scores(target, test, rows)
    user_losses = {
        model: target.loss_per_user(test.y_true, y_pred, rows)
        for model, y_pred in test.y_pred.items()
    }
    return bootstrap_scores(target, user_losses, rows, lambda counts: {})


def judge(target: Task, test: TargetPredictions, scenario: Scenario) -> Verdict:
    test_share = scenario.test_share
    evaluation = TargetEvaluation(
        **dict(compare_losses(target, test)),
        task=target.task,
        link=target.link,
        unlabelled_rows=0,
        undefined={},
        evidence=gather_evidence(target, test),
    )
    widen_intervals(evaluation)
    verdict = apply_gate({"y": evaluation}, Gate(), "", test_share)
    if not verdict.passed:  # the newest rows can only reject, so they need not be scored
        return verdict
    assert test.times is not None
    for name, mask in newest_rows(test.times, live_start=scenario.backfilled):
        evaluation.views[name] = compare_losses(target, test.filter(mask))
    widen_intervals(evaluation)
    return apply_gate({"y": evaluation}, Gate(), "", test_share)


def promotion_rate(scenario: Scenario, users: int, change: float, trials: int) -> float:
    random = np.random.default_rng([users, round(100 + 100 * change)])
    test_users = round(users * scenario.test_share)
    verdicts = [judge(*draw(scenario, test_users, change, random), scenario) for _ in range(trials)]
    return float(np.mean([verdict.passed for verdict in verdicts]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, nargs="+", default=[20, 60, 200, 1000, 10_000])
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--only", default="", help="Run the scenarios with this in their name.")
    parser.add_argument("--changes", type=float, nargs="+", default=TRUE_CHANGES)
    options = parser.parse_args()
    changes = ", ".join(f"{change:+.0%}" for change in options.changes)
    print(f"Each cell is the share of promotions, when the loss truly changes by {changes}.\n")
    print("| Users |", " | ".join(f"{users:,}" for users in options.users), "|")
    print("|---" * (1 + len(options.users)) + "|")
    for name, scenario in SCENARIOS.items():
        if options.only not in name:
            continue
        cells = []
        for users in options.users:
            rates = [
                promotion_rate(scenario, users, change, options.trials)
                for change in options.changes
            ]
            cells.append(", ".join([f"{rates[0]:.1%}", *(f"{rate:.0%}" for rate in rates[1:])]))
        print(f"| {name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
