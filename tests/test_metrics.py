import numpy as np
import pytest
from sklearn import metrics as reference
from support.data import for_task

from userfold.core.metrics import metrics_for

RANDOM = np.random.default_rng(0)
ROWS = 500
WEIGHTS = pytest.mark.parametrize("weights", [np.ones(ROWS), RANDOM.poisson(1, ROWS) * 1.0])


def ours(task, truth, predicted, weights):
    found = metrics_for(task, truth.astype(float), predicted.reshape(len(truth), -1))
    return {name: metric(weights) for name, metric in found.items()}


@WEIGHTS
def test_regression(weights):
    truth = RANDOM.normal(1.4e9, 5, ROWS)
    pair = truth, truth + RANDOM.normal(size=ROWS)
    assert ours("regression", *pair, weights) == pytest.approx(
        {
            "rmse": reference.root_mean_squared_error(*pair, sample_weight=weights),
            "mae": reference.mean_absolute_error(*pair, sample_weight=weights),
            "r2": reference.r2_score(*pair, sample_weight=weights),
        }
    )


@WEIGHTS
def test_binary_with_tied_scores(weights):
    chance = RANDOM.uniform(0.1, 0.9, ROWS).round(1)
    truth = RANDOM.random(ROWS) < chance
    assert ours("binary", truth, chance, weights) == pytest.approx(
        {
            "roc_auc": reference.roc_auc_score(truth, chance, sample_weight=weights),
            "pr_auc": reference.average_precision_score(truth, chance, sample_weight=weights),
            "log_loss": reference.log_loss(truth, chance, sample_weight=weights),
            "accuracy": reference.accuracy_score(truth, chance > 0.5, sample_weight=weights),
        }
    )


@WEIGHTS
def test_multiclass(weights):
    chances, truth = RANDOM.dirichlet([1, 2, 3, 1], ROWS), RANDOM.integers(4, size=ROWS)
    chosen = chances.argmax(1)
    assert ours("multiclass", truth, chances, weights) == pytest.approx(
        {
            "accuracy": reference.accuracy_score(truth, chosen, sample_weight=weights),
            "macro_f1": reference.f1_score(truth, chosen, average="macro", sample_weight=weights),
            "log_loss": reference.log_loss(truth, chances, sample_weight=weights),
        }
    )


def test_a_class_unseen_in_training_counts_as_wrong():
    found = ours("multiclass", np.array([0, 2]), np.array([[0.9, 0.1], [0.9, 0.1]]), np.ones(2))
    assert found["accuracy"] == 0.5
    assert found["log_loss"] > 5


def test_reported_metrics_are_those_of_test_users_and_reach_kfp(job):
    result = job.write(for_task("binary"), "binary").run()
    test = job.split("test")
    chance = job.predict(test).y_pred
    auc = result.metrics["y"]["roc_auc"]
    assert auc.value == pytest.approx(reference.roc_auc_score(test.y, chance), abs=1e-4)
    assert auc.low < auc.value < auc.high
    constant = reference.log_loss(test.y, np.full(len(test), job.split("train").y.mean()))
    assert result.baselines["y"]["constant"]["log_loss"] == pytest.approx(constant)

    logged, curves = job.artifacts["metrics"].metadata, job.artifacts["curves"].metadata
    assert (logged["y/roc_auc"], logged["y/roc_auc/constant"]) == (auc.value, 0.5)
    matrix = [row["row"] for row in curves["confusionMatrix"]["rows"]]
    assert matrix == reference.confusion_matrix(test.y, chance > 0.5).tolist()
    rates = [(p["falsePositiveRate"], p["recall"]) for p in curves["confidenceMetrics"]]
    assert reference.auc(*zip(*rates, strict=True)) == pytest.approx(auc.value, abs=0.01)
