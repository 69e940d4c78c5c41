"""Scoring with the live model: what is published, what is stopped, and how it is judged later."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from support.data import for_task
from support.job import shared_between_tests
from support.logs import day, orders, write_log

from userfold.core import InputError
from userfold.core.registry.score_sets import ScoreSets
from userfold.core.scoring import publishing
from userfold.core.store import open_store


def week(number, task="binary"):
    table = for_task(task, users=200, seed=number)
    return table.assign(at=day(7 * number) + pd.to_timedelta(table.index, "min"))


@shared_between_tests
def train(job, task="binary"):
    settings = {"features": {"exclude": ["at"]}, "scoring": {"path": "current.csv"}}
    job.write(week(0, task), task, "weeks/0.csv", data={"path": "weeks", "time": "at"}, **settings)
    assert job.run().outcome == "promoted"
    return job


def score(job, rows, *overrides):
    rows.drop(columns="y").to_csv(job.folder / "current.csv", index=False)
    return job.score(*overrides)


def sets(job):
    return ScoreSets(open_store(job.store), "job")


def test_scores_equal_predicts_and_are_stamped(job, location):
    job.store = location
    result = score(train(job), week(1))
    assert (result.outcome, result.version, result.rows) == ("scored", 1, 1800)
    latest = sets(job).latest()
    assert latest.uri == result.artifacts["scores"]
    scores = pd.read_parquet(open_store(job.store).open(sets(job).scores_path(latest.id)))
    pd.testing.assert_frame_equal(scores[["user", "at", "y_pred"]], job.predict(week(1)))
    assert set(scores.model_version) == {1}
    assert set(scores.scored_at) == {pd.Timestamp(latest.scored_at)}
    assert not result.findings and not result.warnings


def test_without_a_live_model_it_says_what_to_do(job):
    with pytest.raises(InputError, match="No version of job is live"):
        job.write(week(0), "binary").score()


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda rows: rows.assign(x=np.nan), "'x' is missing in 100%"),
        (lambda rows: rows.assign(x=rows.x * 100), "'x' seems to be in other units"),
        (lambda rows: rows.assign(x=rows.x + 273), "far out of range"),
        (lambda rows: rows.assign(x=0.5), "'x' is constant"),
        (lambda rows: rows.assign(colour=rows.colour + "ish"), "does not know"),
    ],
)
def test_broken_input_publishes_nothing(job, damage, words):
    good = score(train(job), week(1))
    result = score(job, damage(week(2)))
    assert result.outcome == "stopped" and words in result.reason
    assert sets(job).latest().id == good.run and "scores" not in result.artifacts
    assert not open_store(job.store).list(f"job/scores/{result.run}")
    assert "No scores were published" in Path(result.artifacts["report"]).read_text()
    assert score(job, damage(week(2)), "checks.ignore=[x, colour, y_pred]").outcome == "scored"


def test_far_fewer_scores_stop_unless_they_are_of_another_file(job):
    good = score(train(job), week(1))
    assert score(job, week(2)[:200]).outcome == "stopped" and sets(job).latest().id == good.run
    week(2)[:200].to_csv(other := job.folder / "other.csv", index=False)
    assert job.score(data_path=str(other)).rows == 200
    week(2).to_csv(other, index=False)
    grown = job.score(data_path=str(other))
    assert grown.outcome == "scored" and [each.check for each in grown.findings] == ["volume"]
    week(3)[:180].to_csv(other, index=False)  # The larger batch was the exception.
    assert job.score(data_path=str(other)).outcome == "scored"
    week(4)[:20].to_csv(other, index=False)
    assert job.score(data_path=str(other)).outcome == "stopped"


def test_the_live_model_does_not_answer_another_question(job):
    other = "targets=[{column: flag, task: binary}]"
    result = score(train(job), week(1), other)
    assert result.outcome == "stopped" and "'flag'" in result.reason and "name" in result.reason
    assert score(job, week(1), other, "checks.columns=warn").outcome == "scored"
    one_more = "targets=[{column: y, task: binary}, {column: flag, task: binary}]"
    assert score(job, week(1), one_more).outcome == "scored"


def test_shifted_scores_are_noticed(job):
    result = score(train(job), week(1).assign(x=lambda rows: rows.x + 2.5), "checks.drift=warn")
    assert any("y_pred has drifted" in warning for warning in result.warnings)


def test_a_run_that_dies_while_writing_leaves_no_set(job, location, monkeypatch):
    job.store = location
    good = score(train(job), week(1))

    def look_and_die(*_):
        paths = [entry.path for entry in open_store(job.store).list("job/scores")]
        assert [path for path in paths if path.endswith("scores.parquet")] == [
            sets(job).scores_path(good.run)
        ]
        raise KeyboardInterrupt

    monkeypatch.setattr(publishing, "check_inputs", look_and_die)
    with pytest.raises(KeyboardInterrupt):
        score(job, week(2))
    assert [score_set.id for score_set in sets(job).all()] == [sets(job).latest().id] == [good.run]


def test_real_performance_is_measured_and_decay_is_told(job, command):
    first = score(train(job), week(1))
    week(1).to_csv(job.folder / "weeks/1.csv", index=False)
    second = score(job, week(2))
    [record] = second.performance
    expected = roc_auc_score(week(1).y, pd.read_parquet(first.artifacts["scores"]).y_pred)
    real, loss = (record.targets["y"].metrics[name] for name in ("roc_auc", "log_loss"))
    assert real.low < real.value == pytest.approx(expected, abs=1e-4) and not second.decay
    assert record.targets["y"].promised == job.result.metrics["y"]

    unrelated = week(2).assign(y=week(9).y)
    unrelated.to_csv(job.folder / "weeks/2.csv", index=False)
    third = score(job, week(3))
    assert len(third.performance) == 2 and "Version 1 has decayed" in third.decay[0]
    assert "really did on “y”" in Path(third.artifacts["report"]).read_text()
    shown = command("models", "show", "job", "--store", job.store)
    assert f"{loss.value:.4f}"[:5] in shown and shown.count("decayed") == 1
    listed = json.loads(command("models", "show", "job", "--store", job.store, "--json"))
    assert len(listed["performance"]) == 2
    assert "really did on “y”" in Path(job.run("checks.drift=warn").artifacts["report"]).read_text()


@pytest.mark.parametrize(("task", "metric"), [("regression", "rmse"), ("multiclass", "accuracy")])
def test_each_task_is_measured(job, task, metric):
    score(train(job, task), week(1, task))
    week(1, task).to_csv(job.folder / "weeks/1.csv", index=False)
    [record] = score(job, week(2, task)).performance
    promised = job.result.metrics["y"][metric].value
    assert record.targets["y"].metrics[metric].value == pytest.approx(promised, rel=0.25)


def test_rows_that_already_had_labels_are_never_judged(job):
    train(job).score("scoring.path=null")
    assert job.score("scoring.path=null").performance == []


def test_with_cutoffs_each_user_is_scored_and_judged_once_the_span_is_over(job):
    log = orders()

    def score_before(number):
        log[log["at"] < day(number)].to_csv(job.folder / "data.csv", index=False)
        return job.score()

    write_log(job, log[log["at"] < day(200)]).run()
    first = score_before(200)
    scores = pd.read_parquet(first.artifacts["scores"])
    assert first.outcome == "scored" and first.as_of == str(day(200).date())
    assert set(scores.user) == set(log[log["at"] < day(200)].user)
    assert score_before(220).performance == []
    [record] = score_before(235).performance
    stayed = log[(log["at"] >= day(200)) & (log["at"] < day(230))].user
    expected = roc_auc_score(~scores.user.isin(stayed), scores.y_pred)
    assert record.targets["y"].metrics["roc_auc"].value == pytest.approx(expected, abs=1e-4)

    newest = sets(job).latest().id
    assert job.score(as_of="2024-06-01").as_of == "2024-06-01"
    assert sets(job).latest().id == newest
    assert "does not predict 'y'" in job.score("targets.0.label.within=60d").reason


def test_gc_removes_old_scores_but_not_trainings_cache_or_what_awaits_labels(job, command):
    train(job)
    runs = [score(job, week(number)) for number in (1, 2, 3)]
    command("gc", "--store", job.store, "--keep-scores=1", "--keep-runs=1")
    assert [Path(run.artifacts["scores"]).exists() for run in runs] == [False, False, True]
    assert job.run(until="train").steps["train"].cached
    week(1).to_csv(job.folder / "weeks/1.csv", index=False)
    assert [record.scores for record in score(job, week(4)).performance] == [runs[0].run]
    command("gc", "--store", job.store, "--keep-scores=1")
    # Late labels may still correct a measured set.
    assert open_store(job.store).size(sets(job).pending_rows_path(runs[0].run))
    assert len(sets(job).performance()) == 1
