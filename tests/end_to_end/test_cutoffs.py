"""From a log to a score for each user: examples at cut-offs, their labels, and retraining."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from support.job import Job, redone
from support.logs import CHURN, SPEND, day, orders, write_log
from support.messages import page_text

from userfold.core import InputError, load_model, load_spec

MONTH = pd.Timedelta(days=30)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    job = Job(tmp_path_factory.mktemp("cutoffs"))
    plans = pd.DataFrame(
        {"user": [*range(400), *range(400)], "plan": ["free"] * 400 + ["paid"] * 400}
    )
    plans["since"] = [day(-1)] * 400 + [day(user % 300) for user in range(400)]
    plans.to_csv(job.folder / "plans.csv", index=False)
    attributes = {"path": "plans.csv", "time": "since"}
    write_log(job, orders(), targets=[CHURN, SPEND], attributes=attributes).run()
    return job


def test_examples_have_the_labels_features_and_attributes_of_their_own_time(trained):
    log, examples = orders(), trained.rows()
    assert examples["at"].max() + MONTH <= log["at"].max() < examples["at"].max() + 1.5 * MONTH
    for example in examples.sample(200, random_state=0).itertuples():
        own = log[log.user == example.user]
        past = own[own["at"] < example.at]
        future = own[own["at"].between(example.at, example.at + MONTH, "left")]
        assert example.y == future.empty
        assert example.spend == pytest.approx(future.amount[future.kind == "sale"].sum())
        assert example.recency == (example.at - past["at"].max()).days
        recent = past[past["at"] >= example.at - MONTH]
        assert example.amount_sum_30d == pytest.approx(recent.amount.sum())
        assert example.plan == ("paid" if day(example.user % 300) < example.at else "free")
    users = trained.users()
    assert not users["train"] & users["test"] and not users["train"] & users["val"]


def test_predict_derives_what_training_did_whether_or_not_it_is_given_the_future(trained):
    log, examples = orders(), trained.rows()
    cutoff = examples["at"].sort_values().iloc[len(examples) // 2]
    examples = examples[examples["at"] == cutoff].sort_values("user")
    expected = trained.onnx(examples)[0][:, 0]
    for given in (log, log[log["at"] < cutoff]):
        scores = trained.predict(given, as_of=str(cutoff)).sort_values("user")
        assert list(scores.user) == list(examples.user)
        np.testing.assert_allclose(scores.y_pred, expected, atol=1e-6)


def test_by_default_every_user_is_scored_just_after_the_newest_row(trained):
    log = orders()
    scores = trained.predict(log)
    assert sorted(scores.user) == sorted(log.user.unique())
    assert set(scores["at"]) == {log["at"].max() + pd.Timedelta(days=1)}
    from_python = load_model("job", trained.store).predict(log)
    pd.testing.assert_frame_equal(from_python, scores)


def test_a_parquet_log_is_scored_like_a_csv_file(trained):
    orders().to_parquet(trained.folder / "log.parquet")
    scores = trained.predict(trained.folder / "log.parquet")
    np.testing.assert_allclose(scores.y_pred, trained.predict(orders()).y_pred, atol=1e-6)


def test_the_newest_cutoffs_are_judged_beside_hard_baselines(trained):
    evaluation, test = trained.evaluation(), trained.split("test")
    newest = test[test["at"] >= pd.Timestamp(evaluation.cutoffs[0], unit="s")]
    assert evaluation.rows == len(newest) < len(test) == evaluation.views["all_cutoffs"].rows
    assert newest["at"].max() == test["at"].max()
    expected = roc_auc_score(newest.y, newest.count_30d == 0)
    assert evaluation.baselines["last_span"]["roc_auc"] == pytest.approx(expected)
    assert evaluation.baselines["recency"]["roc_auc"] > 0.7
    report = Path(trained.result.artifacts["report"]).read_text()
    assert "Lift by decile" in report and "amount_sum_30d" in report
    signature = json.loads(trained.bundle_file("signature.json").read_text())
    assert all(item["derived"] for item in signature["inputs"])


@pytest.mark.parametrize("seed", range(2))
def test_test_users_and_rows_after_until_do_not_shape_the_model(job, seed):
    log = orders(users=150, seed=seed)
    write_log(job, log, cutoffs={"every": "15d", "until": "2024-08-01"}).run(until="train")
    weights, features = job.weights(), list(job.rows())
    is_hidden = (log["at"] >= "2024-08-01") | log.user.isin(job.users()["test"])
    log.loc[is_hidden, "kind"] = "gift"
    log.loc[is_hidden, "amount"] *= 7
    log.to_csv(job.folder / "data.csv", index=False)
    job.run(until="train")
    assert "split-by-user" in redone(job.result) and list(job.rows()) == features
    assert all((job.weights()[name] == tensor).all() for name, tensor in weights.items())


def test_weeks_keep_their_cutoffs_and_stop_when_the_log_breaks(job, location):
    job.store, log = location, orders(users=900, days=330)
    write_log(job, log[log["at"] < day(280)])
    assert job.run().outcome == "promoted"
    cutoffs = set(job.rows()["at"])
    assert job.run().outcome == "unchanged"

    write_log(job, log[log["at"] < day(300)])
    assert job.run().outcome in ("promoted", "rejected"), job.result.reason
    assert cutoffs < set(job.rows()["at"])
    assert "live" in job.evaluation().baselines

    log.loc[log["at"] >= day(300), "amount"] = None
    write_log(job, log)
    assert job.run().outcome == "stopped" and "amount" in job.result.reason


def test_the_gate_gives_the_live_model_its_own_features(job):
    log = orders()
    write_log(job, log).run()
    served = job.evaluation().metrics["log_loss"].value
    job.run("history.spans=[3d]", "history.max_features=5")
    assert "amount_sum_30d" not in job.rows()
    assert job.evaluation().baselines["live"]["log_loss"] == pytest.approx(served, rel=1e-5)
    assert job.run("targets.0.label.within=60d").verdict == "incomparable"


def test_only_recently_active_users_are_examples_or_scored(job):
    log = orders()
    write_log(job, log, cutoffs={"every": "15d", "active": "20d"}).run()
    assert job.rows().recency.max() == 20
    active = log.user[log["at"] > log["at"].max() - pd.Timedelta(days=20)]
    assert set(job.predict(log).user) == set(active)


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"window": {"length": 3}}, "cutoffs cannot be used with window, because"),
        ({"cutoffs": None}, "needs times to start from"),
        ({"cutoffs": {"every": 15}}, "cutoffs.every"),
        ({"cutoffs": {"every": "15d", "until": "2024-01-20"}}, "leaves no cut-off"),
        ({"features": {"exclude": ["amount_sum_31d"]}}, "Did you mean 'amount_sum_30d'"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(job, sections, message):
    with pytest.raises(InputError, match=message):
        write_log(job, orders(users=60), **sections).run()


@pytest.mark.slow
def test_init_writes_a_spec_that_backtest_tries_without_promoting(tmp_path, command, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log = orders()
    log.to_csv("orders.csv", index=False)
    init = ["init", "orders.csv", "--user", "user", "--time", "at"]
    assert "--churn needs a unit" in command(*init, "--churn", "30", status=2)
    assert "--within 90d" in command(*init, "--sum", "amount", status=2)
    command(*init, "--churn", "30d", "--sum", "amount")
    assert list(load_spec("spec.yaml").tasks) == ["churned", "amount_next_30d"]

    printed = command("backtest", "spec.yaml", "--dates=2", "--set=model.name=mlp", "--json")
    result, _ = json.JSONDecoder().raw_decode(printed)
    earlier, later = result["dates"]
    assert earlier["training_rows"] < later["training_rows"]
    as_of = pd.Timestamp(later["as_of"])
    seen = log.user[log["at"] < as_of].drop_duplicates()
    churned = ~seen.isin(log.user[log["at"].between(as_of, as_of + MONTH, "left")])
    assert later["users"] == len(seen)
    assert later["metrics"]["churned"]["actual_rate"]["value"] == pytest.approx(churned.mean())
    assert later["metrics"]["churned"]["roc_auc"]["value"] > 0.7
    assert later["as_of"] in page_text(result["artifacts"]["report"])
    stored = [file for file in Path(".userfold").rglob("*") if file.is_file()]
    assert [file.parent.name for file in stored if file.suffix] == ["backtests"]
