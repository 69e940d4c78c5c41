"""The new rows are checked by themselves: a broken week stops the run, and real drift does not."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.job import shared_between_tests

UNTIL = {"until": "compute-stats"}
BREAKS = {
    "'x' is missing in 100% of the new rows": lambda rows: rows.assign(x=np.nan),
    "'colour' is missing in 100%": lambda rows: rows.drop(columns="colour"),
    "'y' is missing in 100%": lambda rows: rows.assign(y=np.nan),
    "'sparse' is missing in 100%": lambda rows: rows.assign(sparse=np.nan),
    "'x' is constant": lambda rows: rows.assign(x=0.0),
    "'colour' is constant": lambda rows: rows.assign(colour="red"),
    "'y' is constant": lambda rows: rows.assign(y=0),
    "'price' seems to be in other units": lambda rows: rows.assign(price=rows.price * 100),
    "'x' seems to be in other units": lambda rows: rows.assign(x=rows.x / 1000),
    "'kilos' seems to be in other units": lambda rows: rows.assign(kilos=rows.kilos * 2.2),
}
DRIFTS = {
    "shift": lambda rows: rows.assign(x=rows.x + 3, kilos=rows.kilos + 20),
    "spread": lambda rows: rows.assign(x=rows.x * 2.5, price=rows.price * 2),
    "labels": lambda rows: rows.assign(y=(rows.x < -1).astype(int), colour=rows.colour + "ish"),
    "few rows": lambda rows: rows[:4].assign(y=0, colour="red"),
}


def week(number, rows=400):
    random = np.random.default_rng(number)
    x = random.normal(size=rows)
    return pd.DataFrame(
        {
            "user": random.integers(0, 100 + 5 * number, rows),
            "day": 7 * number + random.integers(0, 7, rows),
            "week": number,
            "holiday": number % 4 == 3,
            "x": x,
            "price": random.lognormal(3, 1, rows),
            "kilos": random.normal(75, 10, rows),
            "sparse": np.where(random.random(rows) < 0.2, random.normal(size=rows), np.nan),
            "colour": random.choice(["red", "green", "blue"], rows),
            "y": (x + random.normal(size=rows) > 0).astype(int),
        }
    )


class Schedule:
    def __init__(self, job, layout):
        self.job, self.layout, self.weeks = job, layout, {}

    def run(self, weeks, *overrides, until="compute-stats"):
        """Adds or replaces weeks, by number, and returns the run's result."""
        self.weeks |= weeks
        data = {"time": "day", "lookback": 42 if self.layout == "lookback" else None}
        split = {"holdout": 7 if self.layout == "holdout" else None}
        if self.layout in ("growing file", "shuffled file"):
            table = pd.concat(self.weeks.values())
            if self.layout == "shuffled file":
                table, data = table.sample(frac=1, random_state=0).drop(columns="week"), {}
            self.job.write(table, "binary", data=data, features={"exclude": ["holiday"]})
        else:
            for number, rows in weeks.items():
                self.job.write(rows, file=f"weeks/{number}.csv")
            self.job.write(None, "binary", file="weeks", data=data, split=split)
        return self.job.run(*overrides, until=until)


@shared_between_tests
def start(job, layout="folder"):
    schedule = Schedule(job, layout)
    assert not schedule.run({number: week(number) for number in range(6)}).reason
    return schedule


def test_each_kind_of_broken_week_is_stopped_with_its_cause(job):
    schedule = start(job)
    for cause, breaking in BREAKS.items():
        assert cause in schedule.run({6: breaking(week(6))}).reason
    assert not schedule.run({6: week(6)}).reason


def test_real_drift_never_stops_a_run(job):
    schedule = start(job)
    for number, drifting in enumerate(DRIFTS.values(), 6):
        result = schedule.run({number: drifting(week(number))})
        assert not result.reason
        if number == 6:
            assert any("'x' has drifted by 0.8" in warning for warning in result.warnings)


@pytest.mark.parametrize(
    "layout", ["folder", "growing file", "shuffled file", "lookback", "holdout"]
)
def test_no_other_week_dilutes_a_broken_one_until_it_is_mended(job, layout):
    schedule = start(job, layout)
    assert not schedule.run({number: week(number) for number in range(6, 11)}).reason
    cause = "'x' is missing in"
    first = schedule.run({11: week(11).assign(x=np.nan)})
    assert cause in first.reason
    later = schedule.run({12: week(12, rows=2000)})
    assert cause in later.reason and first.run in later.reason
    assert "'price' is missing" in schedule.run({13: week(13).assign(price=np.nan)}).reason
    assert not schedule.run({11: week(11), 13: week(13), 14: week(14)}).reason


def test_a_label_that_is_renamed_in_old_rows_is_no_broken_week(job):
    schedule = start(job)
    assert not schedule.run({n: week(n).replace("red", "crimson") for n in range(6)}).reason


def test_rejected_weeks_do_not_hide_a_broken_one(job):
    schedule = Schedule(job, "folder")
    assert schedule.run({0: week(0, 2000)}, until="export").outcome == "promoted"
    weeks = {number: week(number, 1000) for number in range(1, 6)}
    rejected = schedule.run(weeks, "gate.floors.roc_auc=1", "train.epochs=1", until="export")
    assert rejected.outcome == "rejected"
    result = schedule.run({6: week(6).assign(price=np.nan)}, until="export")
    assert (result.outcome, job.live()) == ("stopped", 1)
    assert "'price' is missing in 100% of the new rows" in result.reason
    assert "Stops the run" in Path(result.artifacts["report"]).read_text()


def test_a_week_that_is_let_through_excuses_no_later_one(job):
    schedule = start(job)
    broken = {number: week(number).assign(x=0.0) for number in (6, 7)}
    assert "set checks.constant: warn" in schedule.run({6: broken[6]}).reason
    assert not schedule.run({}, "checks.constant=warn").reason
    assert "'x' is constant" in schedule.run({7: broken[7]}).reason
    assert not schedule.run({}, "checks.ignore=x").reason


def test_labels_that_always_come_a_week_late_are_not_missing(job):
    schedule = Schedule(job, "growing file")
    schedule.run({number: week(number) for number in range(5)} | {5: week(5).assign(y=np.nan)})
    assert not schedule.run({5: week(5), 6: week(6).assign(y=np.nan)}).reason
    assert "'y' is missing" in schedule.run({7: week(7).assign(y=np.nan)}).reason


def test_a_sample_finds_the_new_rows_of_large_data(job, monkeypatch):
    monkeypatch.setattr("userfold.core.checks.row_sample._MAX_ROWS_SAMPLED", 600)
    schedule = start(job, "growing file")
    assert "'x' is constant" in schedule.run({6: week(6).assign(x=1.0)}).reason
    assert not schedule.run({6: week(6)}).reason


def test_a_damaged_record_of_rows_is_named_and_written_again(job):
    schedule = start(job)
    Path(job.store, "job/seen_rows.parquet").write_bytes(b"PAR1")
    assert "seen_rows.parquet is damaged" in str(schedule.run({6: week(6)}).warnings)
    assert "'x' is constant" in schedule.run({7: week(7).assign(x=0.0)}).reason
