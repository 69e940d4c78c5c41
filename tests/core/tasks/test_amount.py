"""Spend and counts get a log link, and a gate that a few large users do not decide."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_tweedie_deviance
from support.job import ROOT
from support.logs import SPEND, day, orders, write_log

from userfold.core.features.number_summary import NumberSummary
from userfold.core.serving.server.live_model import LoadedVersion
from userfold.core.serving.server.protocol import InferenceRequest
from userfold.core.tasks.amount import is_amount

simulation = runpy.run_path(ROOT / "benchmarks/gate.py")
RANDOM = np.random.default_rng(0)
DEFAULTS = {"epochs": None, "learning_rate": 0.004}
WITH_INTERVAL = [{"column": "y", "task": "regression", "interval": 0.9}]


def customers(users=4000, seed=0):
    """Each spends on average what they did before. Two in five spend nothing."""
    random = np.random.default_rng(seed)
    past = 100 * random.lognormal(0, 1.4, users)
    y = past * random.gamma(2 * random.poisson(1.0, users), 0.5)
    return pd.DataFrame({"user": np.arange(users), "past": past.round(2), "y": y.round(2)})


def link(job):
    return job.features()["targets"][0].get("link")


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (customers().y, True),
        (customers().y - 20 * (RANDOM.random(4000) < 0.1), True),
        (np.r_[customers().y, -50_000], True),
        (RANDOM.poisson(0.3, 4000), True),
        (RANDOM.poisson(20, 4000), False),
        (RANDOM.uniform(0, 125, 4000), False),
        (RANDOM.normal(0.5, 1, 4000), False),
        (-customers().y, False),
        (np.zeros(10), False),
    ],
)
def test_only_a_skewed_and_mostly_positive_column_is_an_amount(values, expected):
    summary = NumberSummary()
    summary.add(np.array(values, float))
    assert is_amount(summary.result()) == expected


def test_the_deviance_is_tweedies_and_is_least_at_the_mean_despite_returns():
    target = simulation["spend_target"]()
    y_true, y_pred = RANDOM.exponential(size=(2, 100))
    expected = mean_tweedie_deviance(y_true + 0.3, y_pred + 0.3, power=1.5)
    assert target.row_losses(y_true, y_pred[:, None]).mean() == pytest.approx(expected)
    for y_true in (np.array([0, 0, -2, 1, 30.0]), np.array([0, -3, 1.0])):
        means = y_true.mean() + np.array([-0.05, 0, 0.05])
        losses = [target.row_losses(y_true, np.full((len(y_true), 1), m)).sum() for m in means]
        assert np.argmin(losses) == 1


def test_predictions_are_means_that_reach_the_largest_users_and_intervals_cover(job):
    result = job.write(customers(), targets=WITH_INTERVAL, model={}, train=DEFAULTS).run()
    assert result.outcome == "promoted" and "deviance on y" in result.reason
    assert "Predicted total" in Path(result.artifacts["report"]).read_text()
    new = customers(20_000, seed=1)
    scores = job.predict(new)
    assert (scores.y_low >= 0).all() and (scores.y_pred > 0).all()
    assert scores.y_pred.sum() / new.past.sum() == pytest.approx(1, abs=0.15)
    assert 0.87 < new.y.between(scores.y_low, scores.y_high).mean() < 0.95
    giant = 3 * customers().past.max()
    extremes = job.predict(pd.DataFrame({"user": [0, 1], "past": [giant, 1e300]})).y_pred
    assert giant / 3 < extremes[0] < 3 * giant and extremes[1] < 10 * giant

    job.run("train.warm_start=true", "train.epochs=1", "train.learning_rate=1e-9", until="train")
    history = job.output("train").summary.best_validation()
    assert history["y/deviance"] == pytest.approx(result.validation["y/deviance"], rel=1e-3)


def test_returns_count_in_the_mean_in_folds_too(job):
    table = customers().assign(kind=np.where(np.arange(4000) % 12, "buyer", "returner"))
    table.loc[table.kind == "returner", "y"] *= -0.5
    job.write(table, targets=WITH_INTERVAL, split={"folds": 2}).run()
    assert link(job) == "log"
    totals = job.predict(table).y_pred.groupby(table.kind).sum()
    np.testing.assert_allclose(totals, table.y.groupby(table.kind).sum(), rtol=0.35)
    assert job.evaluation().metrics["coverage"].value == pytest.approx(0.9, abs=0.035)


def test_a_plain_live_model_is_judged_as_served_and_replaced(job):
    table = customers()
    job.write(table).run("targets.0.link=identity", "gate.tolerance=9")
    test = job.split("test")
    served = job.predict(test).y_pred.to_numpy()
    job.run("gate.tolerance=0.1")
    assert link(job) == "log"
    target = job.registry().bundle(job.live()).schema.targets[0]
    expected = target.row_losses(test.y.to_numpy(), served[:, None]).mean()
    assert job.live() == 2
    assert job.evaluation().baselines["live"]["deviance"] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("first", "second"), [(0.85, 0.7), (0.7, 0.85)])
def test_a_borderline_column_keeps_the_live_models_link(job, first, second):
    x = np.random.default_rng(0).normal(size=2000)
    table = pd.DataFrame({"user": np.arange(2000), "x": x})
    job.write(table.assign(y=np.exp(first * x))).run()
    assert link(job) == ("log" if first > second else None)
    job.write(table.assign(y=np.exp(second * x))).run(until="compute-stats")
    assert link(job) == ("log" if first > second else None)


def test_a_loss_of_ones_own_still_gets_standardised_labels(job):
    own = {"loss": "torch.nn:L1Loss", "loss_options": {"reduction": "none"}}
    job.write(customers(), targets=[WITH_INTERVAL[0] | own]).run(until="compute-stats")
    assert link(job) is None


def test_federated_clients_exchange_the_linear_path(job):
    job.write(customers(400), train={"epochs": None, "federated": {"rounds": 2}}).run(until="train")
    assert job.weights()["linear_path.weight"].item() > 0


def test_a_gain_on_the_loss_does_not_excuse_a_total_that_is_far_off():
    scenario = simulation["SCENARIOS"]["spend"]
    target, test = simulation["draw"](scenario, 6000, -0.05, np.random.default_rng(0))
    test.y_pred["live"][:] = np.where(test.y_pred["live"] < 1, 0.35, test.y_pred["live"])
    assert simulation["judge"](target, test, scenario).passed
    test.y_pred["candidate"] *= 1.3
    assert simulation["judge"](target, test, scenario).kind == "biased"


def test_spend_from_a_log_is_carried_forward_scored_and_judged_later(job):
    log = orders()

    def score_before(number):
        log[log["at"] < day(number)].to_csv(job.folder / "data.csv", index=False)
        return job.score()

    first = write_log(job, log[log["at"] < day(200)], targets=[SPEND]).run()
    past_totals = job.features()["targets"][0]["past_totals"]
    assert past_totals and all(name.startswith("kind_sale_amount_sum") for name in past_totals)
    scores = pd.read_parquet(score_before(200).artifacts["scores"])
    [record] = score_before(235).performance
    sales = log[(log.kind == "sale") & log["at"].between(day(200), day(230), "left")]
    ratio = scores.spend_pred.sum() / sales.amount[sales.user.isin(scores.user)].sum()
    assert record.targets["spend"].main_metric == "deviance"
    assert record.targets["spend"].metrics["total_ratio"].value == pytest.approx(ratio)

    write_log(job, log[log["at"] < day(200)], targets=[SPEND])
    warm = job.run("train.warm_start=true", "train.epochs=1", "train.learning_rate=1e-9")
    assert warm.validation["loss"] == pytest.approx(first.validation["loss"], rel=1e-3)


def test_spend_is_served_explained_tuned_and_backtested_beside_other_tasks(job, command):
    log = orders()
    comeback = {"aggregate": "first", "within": "30d"}
    targets = [SPEND, {"column": "back", "task": "time_to_event", "label": comeback}]
    assert write_log(job, log, targets=targets).run().version == 1
    assert job.features()["format"] == 2
    scores, few = job.predict(log, as_of="2024-11-01"), log[log.user < 5]
    events = {name: cells.to_numpy() for name, cells in few.astype({"at": str}).items()}
    request = InferenceRequest(None, {"as_of": "2024-11-01"}, events, [])
    outputs = LoadedVersion(job.registry(), 1).infer(request)["outputs"]
    served = {output["name"]: output["data"] for output in outputs}
    for name in ("spend_pred", "back_pred", "back_by_30d"):
        np.testing.assert_allclose(served[name], scores[name][scores.user < 5], rtol=1e-4)

    store, reasons = ["--store", job.store], job.folder / "reasons.parquet"
    command("predict", "job", job.folder / "data.csv", "-o", reasons, "--explain=1", *store)
    assert pd.read_parquet(reasons).reason_1.notna().mean() > 0.9
    tuned = ["--trials=2", "-o", job.folder / "tuned.yaml", "--set=train.epochs=1"]
    assert all(
        trial["score"] for trial in command.json("tune", job.spec_file, *tuned, *store)["trials"]
    )
    [date] = command.json("backtest", job.spec_file, "--dates=1", *store)["dates"]
    constant = date["baselines"]["spend"]["constant"]
    assert date["metrics"]["spend"]["deviance"]["value"] < constant["deviance"]


def test_counts_are_forecast_from_windows(job):
    random = np.random.default_rng(0)
    rates = np.repeat(random.lognormal(0, 1.2, 150), 20)
    table = pd.DataFrame({"user": np.arange(3000) // 20, "t": np.arange(3000) % 20})
    window = {"length": 8, "horizon": [1, 2]}
    job.write(table.assign(y=random.poisson(rates)), data={"time": "t"}, window=window)
    result = job.run()
    assert (
        result.metrics["y_2"]["deviance"].value < result.baselines["y_2"]["last_value"]["deviance"]
    )
