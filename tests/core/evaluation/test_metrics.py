"""Compares the metrics with scikit-learn's, and checks the coverage of their intervals."""

import numpy as np
import pytest
from sklearn import metrics as reference
from support.data import for_task

from userfold.core.gate.predictions import TargetPredictions
from userfold.core.gate.target_metrics import compute_scores
from userfold.core.metrics.weighting import RowWeights, point_estimates
from userfold.core.tasks import task_named

RANDOM = np.random.default_rng(0)
ROWS = 500
USERS = np.arange(ROWS) % 20
WEIGHTS = pytest.mark.parametrize("weights", [np.ones(ROWS), RANDOM.poisson(1, ROWS) * 1.0])


def target_of(task):
    return task_named(task)(column="y", task=task, source="number", constant=[0])


def compute_metrics(task, y_true, predicted, weights):
    rows = RowWeights(USERS[: len(y_true)], weights)
    predicted = predicted.reshape(len(y_true), -1)
    return point_estimates(
        target_of(task).metric_function(y_true.astype(float), predicted, rows), rows
    )


@WEIGHTS
def test_regression(weights):
    y_true = RANDOM.normal(1.4e9, 5, ROWS)
    pair = y_true, y_true + RANDOM.normal(size=ROWS)
    assert compute_metrics("regression", *pair, weights) == pytest.approx(
        {
            "rmse": reference.root_mean_squared_error(*pair, sample_weight=weights),
            "mae": reference.mean_absolute_error(*pair, sample_weight=weights),
            "r2": reference.r2_score(*pair, sample_weight=weights),
            "rmsle": reference.root_mean_squared_log_error(*pair, sample_weight=weights),
        }
    )
    assert "rmsle" not in compute_metrics("regression", -y_true, -y_true, weights)


@WEIGHTS
def test_binary_with_tied_scores(weights):
    # Each level holds over a tenth of the rows, so it has a calibration bin to itself.
    probability = RANDOM.permutation(np.arange(ROWS) % 9 + 1) / 10
    y_true = RANDOM.random(ROWS) < probability
    rate = np.average(y_true, weights=weights)
    sizes = np.bincount(USERS, weights)
    loss = reference.log_loss(y_true, probability, sample_weight=weights)
    base = reference.log_loss(y_true, [rate] * ROWS, sample_weight=weights)
    within = [
        reference.roc_auc_score(
            y_true[user_rows], probability[user_rows], sample_weight=weights[user_rows]
        )
        for user_rows in np.arange(20)[:, None] == USERS
    ]
    gaps = [
        (weights * (probability - y_true))[probability == level].sum()
        for level in np.unique(probability)
    ]
    assert compute_metrics("binary", y_true, probability, weights) == pytest.approx(
        {
            "rce": 100 * (1 - loss / base),
            "user_auc": np.average(within, weights=sizes),
            "calibration_error": np.abs(gaps).sum() / weights.sum(),
            "actual_rate": rate,
            "predicted_rate": np.average(probability, weights=weights),
            "roc_auc": reference.roc_auc_score(y_true, probability, sample_weight=weights),
            "pr_auc": reference.average_precision_score(y_true, probability, sample_weight=weights),
            "log_loss": reference.log_loss(y_true, probability, sample_weight=weights),
            "accuracy": reference.accuracy_score(y_true, probability > 0.5, sample_weight=weights),
        }
    )


@WEIGHTS
def test_multiclass(weights):
    probabilities = RANDOM.dirichlet([1, 2, 3, 1], ROWS)
    y_true = RANDOM.integers(4, size=ROWS)
    y_pred = probabilities.argmax(1)
    assert compute_metrics("multiclass", y_true, probabilities, weights) == pytest.approx(
        {
            "accuracy": reference.accuracy_score(y_true, y_pred, sample_weight=weights),
            "macro_f1": reference.f1_score(y_true, y_pred, average="macro", sample_weight=weights),
            "log_loss": reference.log_loss(y_true, probabilities, sample_weight=weights),
        }
    )


def test_a_draw_of_users_equals_repeating_their_rows():
    probability = RANDOM.random(20_000)
    counts = RANDOM.poisson(1, (1, 50)) * 1.0
    y_true = (RANDOM.random(20_000) < probability) * 1.0
    users = np.arange(20_000) % 50
    row_weights = RowWeights(users, np.ones(20_000))
    resampled = target_of("binary").metric_function(y_true, probability[:, None], row_weights)(
        counts
    )
    rows = np.repeat(np.arange(20_000), counts[0, users].astype(int))
    exact = reference.roc_auc_score(y_true[rows], probability[rows])
    assert resampled["roc_auc"][0] == pytest.approx(exact, abs=1e-4)
    assert resampled["log_loss"][0] == pytest.approx(
        reference.log_loss(y_true[rows], probability[rows])
    )


def test_intervals_cover_the_truth_where_resampling_rows_would_not(monkeypatch):
    monkeypatch.setattr("userfold.core.evaluation.bootstrap._MAX_RESAMPLES", 300)
    random = np.random.default_rng(0)
    trials = 400
    users = np.repeat(np.arange(40), 15)
    true_values = {"rmse": 2**0.5, "mae": 2 / np.pi**0.5, "relative_loss": (2 / 3) ** 0.5 - 1}
    covered = {"users": dict.fromkeys(true_values, 0), "rows": dict.fromkeys(true_values, 0)}
    for _ in range(trials):
        signal = random.normal(size=600)
        y_true = signal + random.normal(size=40)[users] + random.normal(size=600)
        y_pred = {"candidate": signal[:, None], "constant": np.zeros((600, 1))}
        for unit, groups in (("users", users), ("rows", np.arange(600))):
            predictions = TargetPredictions(groups, y_true, y_pred, None, np.zeros(600, bool), {})
            scores = compute_scores(target_of("regression"), predictions, predictions.row_weights())
            estimates = scores.metrics | {"relative_loss": scores.relative_loss["constant"]}
            for name, estimate in estimates.items():
                if name in true_values:
                    covered[unit][name] += (
                        estimate.low <= true_values[name] <= estimate.high
                    ) / trials
    print(covered)
    assert all(0.92 <= share <= 0.98 for share in covered["users"].values())
    assert covered["rows"]["rmse"] < 0.8


def test_a_class_unseen_in_training_counts_as_wrong():
    metrics = compute_metrics(
        "multiclass", np.array([0, 2]), np.array([[0.9, 0.1], [0.9, 0.1]]), np.ones(2)
    )
    assert metrics["accuracy"] == 0.5
    assert metrics["log_loss"] > 5


def test_reported_metrics_are_those_of_test_users_and_reach_kfp(job):
    result = job.write(for_task("binary"), "binary").run()
    test = job.split("test")
    probability = job.predict(test).y_pred
    auc = result.metrics["y"]["roc_auc"]
    assert auc.value == pytest.approx(reference.roc_auc_score(test.y, probability), abs=1e-4)
    assert auc.low < auc.value < auc.high
    constant = reference.log_loss(test.y, np.full(len(test), job.split("train").y.mean()))
    assert result.baselines["y"]["constant"]["log_loss"] == pytest.approx(constant)

    logged, curves = job.artifacts["metrics"].metadata, job.artifacts["curves"].metadata
    assert logged["y/roc_auc"] == auc.value
    assert job.artifacts["metrics"].metadata["y/roc_auc/constant"] == 0.5
    matrix = [row["row"] for row in curves["confusionMatrix"]["rows"]]
    assert matrix == reference.confusion_matrix(test.y, probability > 0.5).tolist()
    rates = [(p["falsePositiveRate"], p["recall"]) for p in curves["confidenceMetrics"]]
    assert reference.auc(*zip(*rates, strict=True)) == pytest.approx(auc.value, abs=0.01)
