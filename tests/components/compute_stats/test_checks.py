"""Runs pipelines to test the selection of rows by time, the data checks and the slices."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import root_mean_squared_error
from support.data import for_task

from userfold.core import InputError

TABLE = for_task("regression")
DATED = TABLE.assign(day=pd.Timestamp("2025-01-01") + pd.to_timedelta(TABLE.index // 18, unit="D"))
CHANGES = {
    "columns": (TABLE.assign(flag=TABLE.colour), "'flag' was binary, and is now categorical"),
    "volume": (TABLE[:400], "training rows went from"),
    "missing": (TABLE.assign(x=TABLE.x.mask(TABLE.index % 2 == 0)), "'x' is missing in"),
    "drift": (TABLE.assign(x=TABLE.x + 1), "'x' has drifted by 0.3"),
}


@pytest.mark.parametrize("check", CHANGES)
def test_each_check_stops_warns_or_keeps_quiet(job, check):
    table, text = CHANGES[check]
    job.write(TABLE).run()
    stopped = job.write(table).run(f"checks.{check}=stop")
    assert (stopped.outcome, job.live(), text in stopped.reason) == ("stopped", 1, True)
    assert "train" not in stopped.steps
    for action in ("warn", "off"):
        result = job.run(f"checks.{check}={action}", until="compute-stats")
        assert any(text in warning for warning in result.warnings) == (action == "warn")


@pytest.mark.parametrize("lookback", [None, 7])
def test_one_bad_week_among_many_is_seen(job, lookback):
    for week in range(10):
        rows = for_task("regression", seed=week).assign(week=week)
        job.write(rows, file=f"weeks/{week}.parquet")
    data = {"time": "week", "lookback": lookback}
    job.write(None, file="weeks", data=data, train={"epochs": 1}).run()
    rows.assign(week=10).to_parquet(job.folder / "weeks/10.parquet")
    assert not job.run(until="compute-stats").warnings
    rows.assign(week=10, x=np.nan, colour="red").to_parquet(job.folder / "weeks/10.parquet")
    result = job.run()
    assert (result.outcome, "of the new rows" in result.reason) == ("stopped", True)
    job.write(rows.assign(week=[10] * 1799 + [99_999_999]), file="weeks/10.parquet")
    result = job.write(None, file="weeks", data=data).run(
        "data.label_delay=1", until="split-by-user"
    )
    assert job.rows().week.max() == 9 and "1 stray row" in result.warnings[0]


def test_a_fresh_sample_and_the_passing_of_time_are_not_drift(job):
    job.write(DATED).run()
    later = for_task("regression", seed=1).assign(day=DATED.day + pd.Timedelta(days=100))
    assert not job.write(later).run(until="compute-stats").warnings
    moved = job.write(later.assign(x=later.x + 1)).run(until="compute-stats")
    # Two unit normals a unit apart are 0.38 apart.
    assert float(moved.warnings[0].split()[4]) == pytest.approx(0.38, abs=0.05)
    assert not job.run("checks.ignore=x", until="compute-stats").warnings


@pytest.mark.parametrize("window", [None, {"length": 3}])
def test_lookback_and_delay_count_back_from_the_newest_row_that_is_not_in_the_future(job, window):
    table = pd.concat([DATED, DATED[:1].assign(day=pd.Timestamp("2199-01-01")), TABLE[:2]])
    data = {"time": "day", "lookback": "30d", "label_delay": "1w"}
    job.write(table, data=data, window=window).run(until="split-by-user")
    days = (job.rows().day.dt.tz_localize(None) - DATED.day.max()).dt.days
    assert (days.min(), days.max(), len(days)) == (-36, -7, 30 * 18)
    assert sorted(job.summary("split-by-user")["dropped"].values()) == [2, 7 * 18 + 1, 63 * 18]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("data.lookback=30", "Add a unit, as in 30d"),
        ("data.lookback=3 months", "unknown unit"),
        ("data.label_delay=200d", "No rows are left"),
        ("split.holdout=-1", "greater than 0"),
    ],
)
def test_an_impossible_duration_is_refused(job, setting, message):
    with pytest.raises(InputError, match=message):
        job.write(DATED, data={"time": "day"}).run(setting)


@pytest.mark.parametrize("window", [None, {"length": 3}])
def test_a_held_out_period_scores_known_users_beside_new_ones(job, window):
    job.write(DATED, data={"time": "day"}, split={"holdout": "20d"}, window=window).run()
    late = DATED[DATED.index >= 80 * 18]
    for name in ("train", "val"):
        assert job.split(name).day.max().tz_localize(None) < late.day.min()
    errors = late.assign(y_pred=job.predict(DATED).y_pred)
    for view, split in (("known_users_later", "train"), ("new_users_later", "test")):
        evaluation = job.evaluation().views[view]
        rows = errors[late.user.isin(job.users()[split])]
        assert evaluation.rows == len(rows)
        expected = root_mean_squared_error(rows.y, rows.y_pred)
        assert evaluation.metrics["rmse"].value == pytest.approx(expected, rel=1e-4)


def test_views_and_slices_are_the_metrics_of_their_rows(job):
    table = TABLE.assign(w=np.arange(len(TABLE)) % 4)[TABLE.index % 60 <= TABLE.user]
    job.write(table, data={"weight": "w"}, evaluate={"slices": ["colour", "x"]}).run()
    test = job.split("test")
    evaluation = job.evaluation()
    test["error"] = (test.y - job.predict(test).y_pred).abs()

    def weighted(rows):
        return np.average(rows.error, weights=rows.w)

    expected = [
        (evaluation, test.error.mean()),
        (evaluation.views["per_user"], test.groupby("user").error.mean().mean()),
        (evaluation.views["weighted"], weighted(test)),
        (evaluation.views["weighted_per_user"], test.groupby("user").apply(weighted).mean()),
        (evaluation.slices["colour"]["red"], weighted(test[test.colour == "red"])),
    ]
    for scores, error in expected:
        assert scores.metrics["mae"].value == pytest.approx(error, rel=1e-4)
    assert [round(4 * part.rows / len(test)) for part in evaluation.slices["x"].values()] == [1] * 4
