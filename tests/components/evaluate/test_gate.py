"""Runs whole pipelines to test which model goes live."""

import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.data import for_task, visits
from support.job import redone
from support.logs import orders, write_log
from support.messages import assert_names

from userfold.core import InputError
from userfold.core.cleanup.garbage_collection import GarbageCollector
from userfold.core.errors import Failure
from userfold.core.registry.versions import find_bundle
from userfold.pipelines.forgetting import forget_users


def test_a_first_model_must_beat_the_constant(job):
    table = for_task("binary")
    result = job.write(
        table.assign(y=table.y.sample(frac=1, random_state=0).values), "binary"
    ).run()
    assert (result.outcome, result.version) == ("rejected", None)
    assert len(job.predict(table)) == len(table)
    assert (job.run().outcome, redone(job.result)) == ("unchanged", [])
    with pytest.raises(InputError, match="No version of job has been promoted"):
        find_bundle("job", job.store)


def test_a_worse_model_leaves_the_live_one_and_a_better_replaces_it(job):
    job.write(for_task("regression")).run("features.exclude=flag")
    worse = job.run("features.exclude=x")
    assert (worse.outcome, job.live()) == ("rejected", 1)
    assert worse.baselines["y"]["live"]["rmse"] < worse.metrics["y"]["rmse"].value
    assert (job.run().outcome, job.live()) == ("promoted", 2)
    assert not find_bundle("job@1", job.store).schema.binary
    assert find_bundle("job", job.store).schema.binary
    with pytest.raises(InputError, match="has versions 1, 2"):
        find_bundle("job@3", job.store)


def test_a_live_model_that_cannot_be_scored_is_not_passed_over(job):
    job.write(for_task("regression")).run()
    result = job.write(for_task("regression").drop(columns="flag")).run()
    assert result.outcome == "rejected"
    assert "no longer has 'flag'" in result.reason
    assert job.run("gate.if_incomparable=beat_constant").outcome == "promoted"


def test_the_loser_of_a_race_replaces_nothing(job):
    job.write(for_task("regression"))
    other_job = type(job)(job.folder)
    result = job.run("train.seed=1", before={"export": other_job.run})
    assert (other_job.result.outcome, result.outcome, job.live()) == ("promoted", "rejected", 1)
    assert job.run("train.seed=1").baselines["y"].keys() == {"constant", "live"}


@pytest.mark.parametrize(
    ("task", "before", "after"),
    [
        ("multiclass", {}, {"y": {"small": "tiny"}}),
        ("binary", {"y": {0: "churned", 1: "retained"}}, {"y": {0: "terminated", 1: "retained"}}),
    ],
)
def test_respelled_labels_do_not_handicap_the_live_model(job, task, before, after):
    job.write(for_task(task).astype({"y": object}).replace(before), task).run()
    result = job.write(for_task(task).astype({"y": object}).replace(after), task).run()
    assert result.outcome == "rejected"
    assert "cannot be scored: the labels of 'y'" in result.reason


def test_a_model_split_by_other_users_is_neither_compared_nor_warm_started_from(job):
    table = for_task("regression").assign(home=lambda rows: rows.user // 2)
    job.write(table).run("features.exclude=home")
    result = job.run("data.user=home", "features.exclude=user", "train.warm_start=true")
    assert "was split by 'user'" in result.reason and not job.summary("train")["warm_started"]


def test_learning_the_weighted_mean_is_not_beating_the_constant(job):
    table = for_task("binary", users=200, rows=4000)
    table["y"] = table.y.sample(frac=1, random_state=0).values
    job.write(table.assign(w=np.where(table.y, 1, 10)), "binary", data={"weight": "w"})
    assert "not clearly better than a constant predictor" in job.run().reason


def test_one_test_user_cannot_replace_a_live_model(job):
    first = job.write(for_task("regression", users=3)).run("features.exclude=flag")
    assert "no interval" in first.reason
    assert "too few to replace" in job.run().reason and "split.folds" in job.result.reason


def test_shuffled_labels_are_rejected_and_the_live_model_stays(job):
    table = for_task("binary")
    job.write(table, "binary").run()
    seen = table.user.isin(job.users()["train"] | job.users()["val"])
    table.loc[seen, "y"] = table.y[seen].sample(frac=1, random_state=0).values
    result = job.write(table, "binary").run()
    assert (result.outcome, job.live()) == ("rejected", 1)
    assert "worse than the live model" in result.reason


def test_a_floor_holds_whichever_way_the_metric_points(job):
    job.write(for_task("regression"))
    assert "gate.floors requires at least 0.999" in job.run("gate.floors.r2=0.999").reason
    assert "gate.floors requires at most 0.1" in job.run("gate.floors={y/rmse: 0.1}").reason
    assert job.run("gate.floors={r2: 0.5, rmse: 9}").outcome == "promoted"
    with pytest.raises(InputError, match="Did you mean 'rmse'"):
        job.run("gate.floors.rsme=1")


def test_a_slice_guard_stops_a_gain_that_one_group_pays_for(job):
    random = np.random.default_rng(0)
    table = for_task("regression", users=150, rows=6000)[["user", "x"]]
    rare, other = random.random(6000) < 0.1, random.normal(size=6000)
    table = table.assign(group=np.where(rare, "rare", "usual"), a=table.x * rare, b=other * ~rare)
    table = table.assign(y=3 * (table.a + table.b) + random.normal(0, 0.3, 6000)).drop(columns="x")
    job.write(table, evaluate={"slices": ["group"]}).run("features.exclude=b")
    guarded = job.run("features.exclude=a", "gate.slice_tolerance=0.1")
    assert (guarded.outcome, "where group is rare" in guarded.reason) == ("rejected", True)
    assert job.run("features.exclude=a").outcome == "promoted"


def test_nothing_is_compared_once_the_record_of_splits_is_gone(job):
    job.write(for_task("regression")).run()
    Path(job.store, "job/assignments.parquet").unlink()
    with pytest.raises(Failure, match="may have trained on today's test users"):
        job.run("split.seed=5")


@pytest.mark.parametrize(
    ("task", "usual", "rare"),
    [("binary", 0, 1), ("multiclass", "ok", "odd"), ("regression", 0, 50)],
)
def test_noise_is_not_promoted_on_test_users_who_all_have_the_usual_label(job, task, usual, rare):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"user": np.arange(2000) % 100, "x": random.normal(size=2000)})
    table["y"] = np.where((random.random(2000) < 0.05) & (table.user < 85), rare, usual)
    result = job.write(table, task, split={"users": {"test": list(range(85, 100))}}).run()
    assert (result.outcome, result.verdict) == ("rejected", "too_few_users")
    assert_names(result.reason, "15 test users", "label other than")


def test_a_target_cannot_escape_the_comparison_by_changing_its_task_or_name(job):
    table = visits().rename(columns={"amount": "y"}).drop(columns="size")
    y = {"column": "y", "task": "regression"}
    job.write(table, targets=[y, {"column": "bought", "task": "binary"}]).run()
    result = job.write(table, targets=[y, {"column": "bought", "task": "multiclass"}]).run()
    assert (result.outcome, result.verdict) == ("rejected", "incomparable")
    assert_names(result.reason, "'bought'", "binary to multiclass")
    renamed = table.rename(columns={"bought": "sold"})
    result = job.write(renamed, targets=[y, {"column": "sold", "task": "binary"}]).run()
    assert result.verdict == "incomparable"
    assert_names(result.reason, "'bought'", "'sold'")


def test_a_rare_class_may_leave_while_another_arrives(job):
    table = for_task("multiclass", users=300, rows=6000)

    def with_rare_class(label, is_rare):
        return table.assign(y=table.y.mask(is_rare, label))

    job.write(with_rare_class("old", table.x > 1.5), "multiclass").run("features.exclude=flag")
    job.write(with_rare_class("new", table.x > 1.5), "multiclass")
    # The live model cannot name the new class, which must not excuse losses on all the others.
    worse = job.run("features.exclude=[flag, colour]")
    assert (worse.outcome, worse.verdict) == ("rejected", "worse")
    assert (job.run().outcome, job.result.verdict) == ("promoted", "better")


def test_small_losses_do_not_add_up_beyond_the_tolerance(job):
    random = np.random.default_rng(0)
    columns = list("abcde")
    table = pd.DataFrame(random.normal(size=(60_000, 5)), columns=columns)
    table["y"] = 0.23 * table.sum(axis=1) + random.normal(size=60_000)  # 2.5% of RMSE for each
    job.write(
        table.assign(user=np.arange(60_000) % 2000),
        model={"name": "linear"},
        gate={"tolerance": 0.04},
    ).run()

    def run_without(count, *overrides):
        return job.run(f"features.exclude={columns[:count]}", *overrides)

    assert run_without(1).verdict == "no_worse"
    assert "worse than version 1" in run_without(2).reason
    assert job.result.baselines["y"].keys() == {"constant", "live"}
    # Once a person has accepted the loss, the total counts from there.
    assert run_without(2, "gate.tolerance=0.1").version == 3
    assert run_without(3).version == 4
    assert "worse than version 3" in run_without(4).reason


def test_the_outcome_counts_rejections_in_a_row_and_gives_the_live_models_age(job, monkeypatch):
    three_weeks_ago = (datetime.now(UTC) - timedelta(days=21)).isoformat()
    with monkeypatch.context() as patch:
        patch.setattr("userfold.core.export.promotion.now", lambda: three_weeks_ago)
        job.write(for_task("regression")).run("features.exclude=flag")
    age = ("version 1", "21 days")
    assert_names(job.run("features.exclude=x").reason, "1 run in a row", *age)
    assert_names(job.run("features.exclude=x", "train.seed=1").reason, "2 runs in a row", *age)
    again = job.run("features.exclude=x")
    assert (again.outcome, again.rejections_in_a_row) == ("unchanged", 2)
    assert_names(again.reason, "2 runs in a row", *age)
    assert again.reason.count("in a row") == 1
    assert_names(job.run().reason, "replaces", *age)
    assert job.run("features.exclude=x").rejections_in_a_row == 1


def test_an_erasure_keeps_the_comparison_and_alerts_until_the_version_is_replaced(job):
    job.write(for_task("regression")).run("features.exclude=flag")
    forget_users(job.registry(), [str(min(job.users()["train"]))], dry_run=False)
    for outcome in ("rejected", "unchanged"):
        result = job.run("features.exclude=x", "train.warm_start=true")
        assert (result.outcome, job.live()) == (outcome, 1)
        assert "worse than the live model" in result.reason and "forgotten user" in result.reason
        assert any(text.startswith("Version 1 is still live") for text in result.warnings)
    result = job.run("train.warm_start=true")
    assert (result.verdict, job.summary("train")["warm_started"]) == ("better", False)
    assert "forgotten" not in str([result.reason, result.warnings])

    assert job.registry().fallback_version() is None
    job.bundle_file("model.onnx").write_bytes(b"damaged")
    assert job.registry().fallback_version() == 1
    GarbageCollector(job.registry(), 0, 1, timedelta(0)).collect(dry_run=False)
    assert job.registry().find_damage(1) is None


def weeks(numbers, slope):
    """Returns a row for each of 150 users in each week."""
    random = np.random.default_rng(list(numbers))
    table = pd.DataFrame([(user, week) for week in numbers for user in range(150)])
    table = table.set_axis(["user", "week"], axis=1).assign(x=random.normal(size=len(table)))
    return table.assign(y=slope * table.x + random.normal(size=len(table)))


BY_WEEK = {
    "data": {"time": "week"},
    "features": {"exclude": ["week"]},
    "model": {"name": "linear"},
    "train": {"warm_start": False, "learning_rate": 0.05},
}


@pytest.mark.parametrize("backfilled_weeks", [20, 90])
def test_backfilled_weeks_do_not_outvote_the_newest(job, backfilled_weeks):
    recent = weeks(range(100, 106), slope=1)
    assert job.write(recent, **BY_WEEK).run().outcome == "promoted"
    backfill = weeks(range(100 - backfilled_weeks, 100), slope=3)
    result = job.write(pd.concat([backfill, recent]), **BY_WEEK).run("checks.units=off")
    assert job.evaluation().relative_loss["live"].high < -0.2
    assert (result.outcome, result.verdict) == ("rejected", "worse")
    rows = len(job.users()["test"]) * 6
    assert f"hold up on the newest {rows} test rows" in result.reason
    assert job.evaluation().views["newest_16th"].relative_loss["live"].low > 0.2


def test_a_model_of_the_past_does_not_win_because_the_newest_rows_are_gone(job):
    old = weeks(range(6), slope=3)
    job.write(pd.concat([old, weeks(range(6, 12), slope=1)]), **BY_WEEK).run()
    result = job.write(old, **BY_WEEK).run()
    assert job.evaluation().relative_loss["live"].high < 0
    assert (result.verdict, job.live()) == ("incomparable", 1)
    assert "ends earlier than it did" in result.reason


def test_a_first_forecast_that_the_last_value_beats_stays_out(job):
    table = weeks(range(12), slope=0)
    level = np.random.default_rng(0).normal(size=150)[table.user]
    table = table.assign(x=table.x + level, y=level + 0.1 * table.y)
    window = {"length": 1, "horizon": 1}
    sections = BY_WEEK | {"window": window, "features": {"exclude": ["week", "y"]}}
    result = job.write(table, **sections).run("train.epochs=20")
    assert job.evaluation().relative_loss["constant"].high < 0
    assert (result.outcome, result.verdict) == ("rejected", "worse")
    assert "than the `user_mean` baseline's" in result.reason


def test_the_verdict_and_the_report_give_one_interval_on_heavy_tails(job):
    random = np.random.default_rng(0)
    x = random.lognormal(0, 1.5, 2000)
    table = pd.DataFrame({"user": range(2000), "x": x, "y": x * random.gamma(4, 0.25, 2000)})
    result = job.write(table).run("train.learning_rate=0.03")
    estimate = job.evaluation().relative_loss["constant"]
    assert estimate.high - estimate.low < 1
    [interval] = re.findall(r"95% interval: ([^)]*)", result.reason)
    assert all(f"{abs(end):.1%}" in interval for end in (estimate.low, estimate.high))
    page = Path(result.artifacts["report"]).read_text()
    assert f"{estimate.low:+.1%} to {estimate.high:+.1%}" in page


def test_a_live_model_that_reads_the_future_is_no_yardstick_for_an_honest_one(job):
    log = orders()
    next_order = log.groupby("user")["at"].shift(-1)
    write_log(job, log.assign(days_to_next=(next_order - log["at"]).dt.days))
    waived = "checks={leakage: warn, missing: warn}"
    assert job.run(waived).outcome == "promoted"
    job.run(waived, "train.seed=1")
    assert "live" in job.evaluation().baselines
    result = job.run("features.exclude=days_to_next", "train.warm_start=true")
    assert result.outcome == "promoted" and not job.summary("train")["warm_started"]
    assert "not compared with version" in result.reason and "'days_to_next'" in result.reason
