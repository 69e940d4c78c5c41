"""The time to an event, from a table with censoring and from a log."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sksurv import metrics as sksurv
from sksurv.nonparametric import kaplan_meier_estimator
from sksurv.util import Surv
from support.logs import CHURN, day, orders, write_log
from support.messages import assert_names
from support.model_server import model_server

from userfold.core import load_spec
from userfold.core.errors import InputError
from userfold.core.metrics.survival import concordance_function, kaplan_meier
from userfold.core.metrics.weighting import RowWeights, point_estimates
from userfold.core.tasks.time_to_event import TimeToEvent

DIED = {"column": "y", "task": "time_to_event", "observed": "died"}
COMEBACK = {
    "column": "y",
    "task": "time_to_event",
    "label": {"aggregate": "first", "within": "60d", "where": {"kind": ["sale"]}},
}


def patients(rows=2500, seed=0):
    """The times are exponential with the mean `scale`, and about 40% are censored."""
    random = np.random.default_rng(seed)
    risk, noise = random.normal(size=(2, rows))
    event, followed = random.exponential(scale(risk)), random.uniform(0, 300, rows)
    columns = {"risk": risk, "noise": noise, "y": np.minimum(event, followed)}
    return pd.DataFrame({"user": np.arange(rows), **columns, "died": event <= followed})


def scale(risk):
    return 100 * np.exp(-np.asarray(risk))


def fitted(table, edges):
    """Returns a target on these bins, and the true survival curves of the table's rows."""
    edges = np.array(edges, float)
    target = TimeToEvent(
        **DIED, source="number", constant=[1] * (len(edges) - 1), edges=edges, times={}
    )
    target.fit_constant(target.label_sums(labels(table), np.ones(len(table))), len(table))
    return target, np.exp(-edges[1:] / scale(table.risk)[:, None])


def labels(table):
    return table[["y", "died"]].to_numpy(float)


def metrics(target, table, curves):
    rows = RowWeights.plain(len(table))
    return point_estimates(target.metric_function(labels(table), curves, rows), rows)


def test_concordance_and_kaplan_meier_are_scikit_survivals_with_ties():
    table = patients(400)
    times, observed = (table.y // 20).to_numpy(), table.died.to_numpy()
    expected, rows = -table.risk.round(1).to_numpy(), RowWeights.plain(400)
    ours = point_estimates(concordance_function(times, observed, expected, rows), rows)
    theirs = sksurv.concordance_index_censored(observed, times, -expected)[0]
    assert ours["concordance"] == pytest.approx(theirs, abs=1e-12)
    for reverse in (False, True):
        at, values = kaplan_meier_estimator(observed, times, reverse=reverse)
        curve = kaplan_meier(times, observed, rows.weights, of_censoring=reverse)
        np.testing.assert_allclose(curve.at(at), values, atol=1e-12)


def test_resamples_of_concordance_are_those_of_counting_the_pairs_again():
    table, random = patients(450), np.random.default_rng(0)
    times, observed, expected = table.y.to_numpy(), table.died.to_numpy(), -table.risk.to_numpy()
    rows = RowWeights(np.arange(450) // 3, random.uniform(0.5, 2, 450))
    counts = random.multinomial(150, np.full(150, 1 / 150), size=200).astype(float)
    ours = concordance_function(times, observed, expected, rows)(counts)["concordance"]
    is_pair = observed[:, None] & (times[:, None] < times)
    is_concordant = is_pair & (expected[:, None] < expected)
    weights = counts[:, rows.users] * rows.weights
    exact = ((weights @ is_concordant) * weights).sum(1) / ((weights @ is_pair) * weights).sum(1)
    assert np.abs(ours - exact).mean() < 0.1 * exact.std()
    assert ours.std() == pytest.approx(exact.std(), rel=0.05)


def test_the_brier_score_is_scikit_survivals():
    table = patients(600)
    target, curves = fitted(table, np.linspace(0, 250, 21))
    y, grid = Surv.from_arrays(table.died, table.y), target.brier_times
    estimate = target.survival_at(curves, grid)
    brier = metrics(target, table, curves)["brier"]
    assert brier == pytest.approx(sksurv.brier_score(y, y, estimate, grid)[1].mean(), abs=1e-12)
    assert brier == pytest.approx(sksurv.integrated_brier_score(y, y, estimate, grid), rel=0.02)


def test_censoring_does_not_bias_the_metrics_of_whole_times():
    table, random = patients(20_000), np.random.default_rng(1)
    table = table.assign(y=np.ceil(random.exponential(scale(table.risk) / 20)), died=True)
    followed = random.integers(1, 12, len(table))
    censored = table.assign(y=np.minimum(table.y, followed), died=table.y <= followed)
    target, _ = fitted(censored, range(9))
    curves = np.exp(-20 * np.arange(1, 9) / scale(table.risk)[:, None])
    np.testing.assert_allclose(target.constant, curves.mean(0), atol=0.01)
    for name in ("brier", "time_rmse"):
        complete = metrics(target, table, curves)[name]
        assert metrics(target, censored, curves)[name] == pytest.approx(complete, rel=0.02)


@pytest.mark.parametrize("horizon, allowed", [(290, 0.001), (250, 0.001), (150, 0.003)])
def test_a_live_model_with_other_bins_loses_nothing_by_them(horizon, allowed):
    table = patients(20_000)
    candidate, curves = fitted(table, 250 * np.linspace(0, 1, 21) ** 1.5)
    live, live_curves = fitted(table, horizon * np.linspace(0, 1, 18) ** 1.3)
    aligned = candidate.align(live, labels(table), live_curves, [])
    loss, live_loss = (candidate.row_losses(labels(table), y).mean() for y in (curves, aligned))
    assert live_loss == pytest.approx(loss, rel=allowed)


def test_a_table_is_learned_served_and_gated(job, command):
    table = patients()
    table["died"] = np.where(table.died, "yes", "No")
    job.write(table, targets=[DIED], train={"monitor": "concordance"})
    assert job.run().version == 1
    assert [feature["column"] for feature in job.features()["numeric"]] == ["risk", "noise"]
    test = job.split("test")
    scores = job.predict(test[["user", "risk", "noise"]])
    assert list(scores) == ["user", "y_pred", "y_by_50", "y_by_100", "y_by_200"]
    horizon, scales = job.features()["targets"][0]["edges"][-1], scale(test.risk)
    assert np.abs(scores.y_by_100 - (1 - np.exp(-100 / scales))).mean() < 0.05
    assert np.abs(scores.y_pred - scales * (1 - np.exp(-horizon / scales))).mean() < 0.05 * horizon

    evaluation, died = job.evaluation(), (table.died[test.user] == "yes").to_numpy()
    concordance = evaluation.metrics["concordance"]
    theirs = sksurv.concordance_index_censored(died, test.y, -scores.y_pred)[0]
    assert concordance.value == pytest.approx(theirs, abs=1e-4)
    assert 0.6 < concordance.low < concordance.value < concordance.high
    assert evaluation.baselines["constant"]["concordance"] == pytest.approx(0.5)
    assert evaluation.metrics["brier"].high < evaluation.baselines["constant"]["brier"]
    assert next(iter(evaluation.importance)) == "risk"
    assert "Kaplan-Meier" in Path(job.result.artifacts["report"]).read_text()
    for group in evaluation.curves["candidate"].survival:
        np.testing.assert_allclose(group.predicted[:10], group.actual[:10], atol=0.15)

    output = job.folder / "reasons.parquet"
    arguments = [job.folder / "new.csv", "-o", output, "--explain=1", "--store", job.store]
    command("predict", "job", *arguments)
    assert (pd.read_parquet(output).reason_1 == "risk").mean() > 0.8
    with model_server(job) as server:
        served = server.infer(test[["risk", "noise"]])
    for name in ("y_pred", "y_by_50"):
        np.testing.assert_allclose(served.as_numpy(name)[:, 0], scores[name], rtol=1e-4)

    job.write(table, targets=[DIED | {"times": [30, 280]}])
    worse = job.run("train.warm_start=false", "train.epochs=1", "train.learning_rate=0.0003")
    assert "worse than the live model" in worse.reason and job.live() == 1
    job.run("train.warm_start=true", "train.epochs=1", "train.learning_rate=0.0003")
    assert abs(job.evaluation().relative_loss["live"].value) < 0.005


def test_a_tables_scores_are_checked_and_judged_once_labels_come(job):
    table, new = patients(), patients(1000, seed=1).assign(user=np.arange(5000, 6000))
    table["died"], new["died"] = table.died.astype(int), new.died.astype(int)
    job.write(table, targets=[DIED], scoring={"path": "today.csv"}, split={"folds": 2}).run()
    new[["user", "risk", "noise"]].to_csv(job.folder / "today.csv", index=False)
    assert job.score().rows == 1000
    pd.concat([table, new]).to_csv(job.folder / "data.csv", index=False)
    [performance] = job.score().performance
    real = performance.targets["y"]
    assert real.metrics["concordance"].low > 0.65 and not real.has_decayed

    pd.concat([table, new.assign(y=new.y.to_numpy()[::-1])]).to_csv(job.folder / "data.csv")
    assert job.score().performance[0].targets["y"].has_decayed
    new.assign(risk=new.risk + 3).to_csv(job.folder / "today.csv", index=False)
    assert "y_pred has drifted" in job.score("checks.drift=stop").reason


def test_briefly_followed_rows_pass_the_checks_but_another_unit_does_not(job):
    table, new = patients(), patients(300, seed=1).assign(user=np.arange(5000, 5300))
    job.write(table, targets=[DIED]).run()
    table = pd.concat([table, new.assign(y=new.y.clip(upper=1), died=new.died & (new.y < 1))])
    assert "Nothing was trained" not in job.write(table, targets=[DIED]).run().reason
    stopped = job.write(table.assign(y=table.y * 24), targets=[DIED]).run()
    assert_names(stopped.reason, "'y'", "units")


def test_nothing_is_promoted_if_no_test_user_has_the_event(job):
    table = patients(600)
    job.write(table, targets=[DIED]).run(until="split-by-user")
    table.loc[table.user.isin(job.users()["test"]), "died"] = False
    result = job.write(
        table, targets=[DIED], train={"epochs": None, "federated": {"rounds": 2}}
    ).run()
    assert result.verdict == "too_few_users" and "none of" in result.reason
    assert "concordance" in job.evaluation().undefined


def expected_labels(log, examples, end):
    sales = log[log.kind == "sale"].assign(sold=lambda rows: rows["at"])
    examples = examples.assign(at=examples["at"].astype(sales["at"].dtype)).sort_values("at")
    joined = pd.merge_asof(examples, sales, on="at", by="user", direction="forward")
    first, covered = (joined.sold - joined["at"]).dt.days, (end - joined["at"]).dt.days.clip(0, 60)
    np.testing.assert_array_equal(joined.y, np.fmin(first, covered))
    np.testing.assert_array_equal(joined.y_observed, first < covered)


def test_a_log_is_learned_up_to_its_end_and_its_scores_are_judged(job):
    whole = orders(users=800, days=380)
    log = whole[whole["at"] <= day(300)]
    write_log(job, log, targets=[COMEBACK], cutoffs={"every": "15d", "newest": 1})
    assert job.run().version == 1
    examples = job.split("train")
    assert day(285) <= examples["at"].max() < day(300)
    expected_labels(log, examples, day(300))
    evaluation = job.evaluation()
    assert day(210) <= pd.Timestamp(evaluation.cutoffs[0], unit="s") <= day(240)
    assert evaluation.baselines["recency"]["concordance"] > 0.6
    assert evaluation.baselines["recency"]["brier"] < evaluation.baselines["constant"]["brier"]
    assert list(job.predict(log))[2:] == ["y_pred", "y_by_10d", "y_by_30d", "y_by_60d"]

    job.score(as_of=str(day(280).date()))  # training has seen the start of this span
    job.score()
    whole.to_csv(job.folder / "data.csv", index=False)
    [performance] = job.score("checks.gaps=off").performance
    assert performance.as_of == str(day(301).date())
    assert performance.targets["y"].metrics["concordance"].low > 0.6


def test_training_labels_end_where_the_held_out_period_starts(job):
    log, targets = orders(), [COMEBACK, CHURN | {"column": "churn"}]
    write_log(job, log, targets=targets, split={"holdout": "60d"}).run(until="split-by-user")
    start = job.split("future")["at"].min()
    for split in ("train", "val"):
        examples = job.split(split)
        assert examples["at"].max() == start - pd.Timedelta(days=15)
        expected_labels(log, examples, start)
        assert (examples.churn.isna() == (examples["at"] == examples["at"].max())).all()
    expected_labels(log, job.split("test"), log["at"].max())


def test_rows_after_the_declared_end_reach_no_label(job):
    log, cutoffs = orders(), {"every": "15d", "until": str(day(200).date())}
    write_log(job, log, targets=[COMEBACK], cutoffs=cutoffs).run(until="split-by-user")
    expected_labels(log, job.rows(), day(200))


def test_earlier_labels_are_no_history(job):
    table = patients(600).assign(user=np.arange(600) // 3, visit=np.arange(600) % 3)
    job.write(table, targets=[DIED], data={"time": "visit"}, history={"spans": [2]})
    job.run(until="split-by-user")
    derived = list(job.summary("split-by-user")["derived_features"])
    assert derived and not [name for name in derived if name.startswith(("y_", "died"))]


@pytest.mark.parametrize(
    "change, names",
    [
        (lambda rows: {"y": rows.y - 5}, ["'y'", "negative"]),
        (lambda rows: {"died": False}, ["'died'", "observed event"]),
        (lambda rows: {"died": rows.died + 1}, ["'died'", "'2'"]),
        (lambda rows: {"died": np.where(rows.died, "dead", "alive")}, ["'died'", "yes"]),
        (lambda rows: {"y": rows.y.where(rows.died)}, ["'y'", "empty", "'died'"]),
        (lambda rows: {"y": "2024-01-05"}, ["'y'", "dates"]),
    ],
)
def test_bad_labels_are_refused_before_training(job, change, names):
    table = patients(300)
    with pytest.raises(InputError) as error:
        job.write(table.assign(**change(table)), targets=[DIED]).run(until="compute-stats")
    assert_names(str(error.value), *names)


@pytest.mark.parametrize(
    "sections, names",
    [
        ({"targets": [DIED | {"observed": None}]}, ["observed"]),
        ({"targets": [DIED | {"task": "regression"}]}, ["observed", "time_to_event"]),
        ({"targets": [DIED], "features": {"binary": ["died"]}}, ["'died'", "leak"]),
        ({"targets": [DIED], "window": {"length": 2, "horizon": 1}}, ["window.horizon"]),
        ({"targets": [COMEBACK | {"task": "regression"}]}, ["first", "time_to_event"]),
        ({"targets": [COMEBACK | {"times": ["90d"]}]}, ["90d", "within"]),
        ({"targets": [COMEBACK | {"label": {"aggregate": "count", "within": 3}}]}, ["first"]),
    ],
)
def test_bad_specs_are_refused(job, sections, names):
    with pytest.raises(InputError) as error:
        load_spec(job.write(None, data={"time": "at"}, **sections).spec_file)
    assert_names(str(error.value), *names)


def test_init_drafts_both_forms_and_a_log_is_backtested(tmp_path, command, monkeypatch):
    monkeypatch.chdir(tmp_path)
    patients(200).to_csv("patients.csv", index=False)
    command("init", "patients.csv", "--user=user", "--target=y", "--observed=died", "-o", "t.yaml")
    spec = load_spec("t.yaml")
    assert spec.targets[0].observed == "died" and spec.features.numeric == ["risk", "noise"]

    orders().to_csv("orders.csv", index=False)
    command("init", "orders.csv", "--user=user", "--time=at", "--comeback=60d")
    quick = ["--set=model.name=mlp", "--set=split.folds=null"]
    printed = command("backtest", "spec.yaml", "--dates=1", "--json", *quick)
    [date] = json.JSONDecoder().raw_decode(printed)[0]["dates"]
    brier = date["metrics"]["comeback"]["brier"]["value"]
    assert brier < date["baselines"]["comeback"]["constant"]["brier"]
