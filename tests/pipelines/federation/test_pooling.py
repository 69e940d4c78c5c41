"""Compares pooled statistics and scores with those computed on all the sites' rows together."""

import numpy as np
import pyarrow as pa
import pytest

from userfold.core.features.label_summary import LabelSummary
from userfold.core.features.number_summary import NumberSummary
from userfold.core.gate.predictions import TargetPredictions
from userfold.core.gate.target_metrics import evaluate_target
from userfold.core.io.stats import QUANTILE_LEVELS
from userfold.core.tasks import task_named
from userfold.pipelines.federation.pooling import pool_stats, pool_target

ROWS = 1200
USERS = np.sort(np.random.default_rng(0).integers(120, size=ROWS))
SITES = [USERS < 20, (USERS >= 20) & (USERS < 60), USERS >= 60]


def number_stats(values):
    summary = NumberSummary()
    summary.add(np.asarray(values, float))
    return summary.result()


def label_stats(labels, cap=100):
    summary = LabelSummary(min_count=1, cap=cap)
    summary.add(pa.array(labels))
    return summary.result()


@pytest.mark.parametrize("mean", [0, 1.4e9])
def test_pooled_numbers_match_the_concatenated_values(mean):
    rng = np.random.default_rng(0)
    sites = [rng.normal(mean, 1, 3000), rng.normal(mean + 4, 3, 800), [mean, np.nan], [np.nan]]
    pooled = pool_stats([number_stats(site) for site in sites], cap=100)

    values = np.concatenate(sites)
    values = np.sort(values[~np.isnan(values)])
    assert (pooled.count, pooled.missing) == (len(values), 2)
    assert (pooled.min, pooled.max) == (values[0], values[-1])
    assert pooled.mean == pytest.approx(values.mean(), rel=1e-12)
    assert pooled.std == pytest.approx(values.std(ddof=1), rel=1e-6)
    ranks = np.searchsorted(values, pooled.quantiles) / len(values)
    assert ranks == pytest.approx(QUANTILE_LEVELS, abs=0.015)


def test_a_single_value_has_no_standard_deviation():
    pooled = pool_stats([number_stats([3]), number_stats([np.nan])], cap=100)
    assert pooled == number_stats([3, np.nan])
    assert pooled.std is None


@pytest.mark.parametrize("cap", [2, 100])
def test_pooled_labels_match_the_concatenated_labels(cap):
    north, south = [*"dddcb", None], [*"ccbba"]
    pooled = pool_stats([label_stats(north), label_stats(south)], cap)
    expected = label_stats(north + south, cap)
    assert pooled == expected
    assert list(pooled.vocabulary) == list(expected.vocabulary)


def make_predictions(task):
    rng = np.random.default_rng(1)
    signal = rng.normal(size=ROWS)
    if task == "regression":
        y_true = signal + rng.normal(size=ROWS)
        y_pred = signal
    else:
        y_pred = 1 / (1 + np.exp(-2 * signal))
        y_true = (rng.random(ROWS) < y_pred).astype(float)
    constant = np.full((ROWS, 1), y_true.mean())
    candidate = y_pred[:, None]
    groups = np.where(USERS < 10, "first site only", rng.choice(["a", "b"], ROWS))
    return TargetPredictions(
        users=USERS,
        y_true=y_true,
        y_pred={"candidate": candidate, "constant": constant, "live": (candidate + constant) / 2},
        weights=None,
        in_holdout=np.zeros(ROWS, bool),
        slice_columns={"group": pa.array(groups)},
    )


def evaluate(task, predictions):
    target = task_named(task)(column="y", task=task, source="number", constant=[0])
    return evaluate_target(target, predictions, None)


@pytest.fixture(autouse=True)
def fewer_resamples(monkeypatch):
    monkeypatch.setattr("userfold.core.evaluation.bootstrap._MAX_RESAMPLES", 300)


@pytest.mark.parametrize(
    ("task", "loss", "exact_metrics"),
    [
        ("regression", "rmse", ["rmse", "mae", "r2"]),
        ("binary", "log_loss", ["log_loss", "rce", "accuracy", "predicted_rate", "actual_rate"]),
    ],
)
def test_pooled_scores_match_the_concatenated_rows(task, loss, exact_metrics):
    predictions = make_predictions(task)
    pooled = pool_target([evaluate(task, predictions.filter(site)) for site in SITES])
    expected = evaluate(task, predictions)

    for name in exact_metrics:
        assert pooled.metrics[name].value == pytest.approx(expected.metrics[name].value)
    pairs = [(pooled, expected), (pooled.views["per_user"], expected.views["per_user"])]
    for label, expected_slice in expected.slices["group"].items():
        pairs.append((pooled.slices["group"][label], expected_slice))
    for actual, wanted in pairs:
        assert (actual.users, actual.rows) == (wanted.users, wanted.rows)
        assert actual.metrics[loss].value == pytest.approx(wanted.metrics[loss].value)
        for baseline in ("live", "constant"):
            assert actual.baselines[baseline][loss] == pytest.approx(
                wanted.baselines[baseline][loss]
            )
            actual_ratio, wanted_ratio = (
                actual.relative_loss[baseline],
                wanted.relative_loss[baseline],
            )
            assert actual_ratio.value == pytest.approx(wanted_ratio.value)
            wanted_width = wanted_ratio.high - wanted_ratio.low
            assert actual_ratio.high - actual_ratio.low == pytest.approx(wanted_width, rel=0.25)


def test_the_live_model_counts_only_if_every_site_scored_it():
    predictions = make_predictions("regression")
    north, south = predictions.filter(SITES[0]), predictions.filter(SITES[1])
    south = south._replace(y_pred={name: south.y_pred[name] for name in ("candidate", "constant")})
    pooled = pool_target([evaluate("regression", north), evaluate("regression", south)])
    assert list(pooled.baselines) == list(pooled.relative_loss) == ["constant"]


def test_a_metric_is_pooled_over_the_sites_where_it_is_defined():
    predictions = make_predictions("binary")
    negatives = predictions.filter(SITES[0] & (predictions.y_true == 0))
    one_class = evaluate("binary", negatives._replace(unlabelled_rows=3))
    both_classes = evaluate("binary", predictions.filter(SITES[1]))

    pooled = pool_target([one_class, both_classes])
    assert dict(pooled.metrics["roc_auc"]) == pytest.approx(dict(both_classes.metrics["roc_auc"]))
    assert (pooled.undefined, pooled.unlabelled_rows) == ({}, 3)
    assert "roc_auc" in pool_target([one_class, one_class]).undefined
