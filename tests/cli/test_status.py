"""`userfold status`, and the lists that must not hide what it finds."""

import html
import json
import re
import shutil
import subprocess
import sys
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
from support.data import for_task
from support.job import shared_between_tests
from support.messages import assert_names

from userfold.core import InputError
from userfold.core.registry.status import Issue, ModelStatus
from userfold.core.report.status_page import render_status
from userfold.core.runs.timeline import find_rhythm, read_timeline
from userfold.core.store import open_store
from userfold.core.store.folder import FolderStore

TIME = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+\+00:00")
HOUR, DAY, WEEK = 3600, 86_400, 7 * 86_400
REJECT = "gate.floors.roc_auc=1"


@shared_between_tests
def promoted(job):
    job.write(for_task("binary"), "binary").run()
    return job.result, job.score()


@pytest.fixture
def status(job, command):
    def read(*kinds):
        """Returns the only model, whose issues must be of exactly these kinds."""
        code = 3 if kinds else 0
        [model] = command.json("status", "--store", job.store, status=code)
        assert [issue["kind"] for issue in model["issues"]] == list(kinds)
        shown = command("status", "--store", job.store, status=code)
        assert max(len(line) for line in shown.splitlines() if job.store not in line) <= 100
        assert ("Next: " in shown) == model["needs_attention"] == bool(kinds)
        return model

    return read


def move(job, run, days_ago, area="runs", keep=False):
    """Dates a run's records back. With `keep`, it does so to a copy."""
    folder = Path(job.store, "job", area, run)
    if keep:
        folder = shutil.copytree(folder, folder.with_name(str(uuid.uuid4())))
    time = (datetime.now(UTC) - timedelta(days=days_ago)).isoformat()
    for file in folder.glob("*.json"):
        file.write_text(TIME.sub(time, file.read_text()))


def weekly(job, run, days_ago, area="runs"):
    for weeks in range(1, 5):
        move(job, run, days_ago + 7 * weeks, area, keep=True)
    move(job, run, days_ago, area)


def test_a_healthy_model_needs_nothing_whatever_trials_follow(job, status, command):
    run, scoring = promoted(job)
    weekly(job, run.run, 8)
    weekly(job, scoring.run, 8, "scoring")
    job.run("gate.promote=false", REJECT)
    command("run", job.spec_file, "--store", job.store, "--until=snapshot")
    model = status()
    assert (model["live_version"], model["rejections_in_a_row"]) == (1, 0)
    assert (model["last_run"]["run"], model["last_run"]["outcome"]) == (run.run, "promoted")
    assert model["last_scoring"]["run"] == scoring.run and model["scored_at"]
    assert "attention" not in command("models", "list", "--store", job.store)


def test_rejections_in_a_row_show_until_a_person_promotes(job, status, command):
    promoted(job)
    job.run(REJECT)
    assert status()["rejections_in_a_row"] == 1
    for tolerance in (0.03, 0.04, 0.05):
        last = job.run(REJECT, f"gate.tolerance={tolerance}")
    assert_names(status("rejections")["issues"][0]["details"], "roc_auc")
    listed = command("models", "list", "--store", job.store)
    assert_names(listed, "needs attention", "4 runs in a row")
    assert command.json("models", "list", "--store", job.store)[0]["attention"] == ["rejections"]
    command("models", "promote", f"job@{last.run}", "--store", job.store)
    assert status()["rejections_in_a_row"] == 0


def test_models_that_never_went_live_are_shown(job, status, command):
    with pytest.raises(InputError):
        job.write(for_task("binary"), "binary").run("data.user=usr")
    assert_names(status("failed")["issues"][0]["details"], "'usr'")
    job.run(REJECT)
    assert status("not_live")["live_version"] is None
    assert "job: No version is live" in command("models", "list", "--store", job.store)


def test_stopped_failed_and_dead_runs_need_attention_until_one_ends_well(job, status):
    promoted(job)
    job.write(for_task("binary").assign(x=None), "binary").run()
    assert job.score().outcome == "stopped"
    assert status("stopped", "scoring_stopped")["scored_at"]
    with pytest.raises(InputError):
        job.score("scoring.path=gone.csv")
    job.write(for_task("binary"), "binary").run("train.seed=1", until="snapshot")
    assert status("stopped", "scoring_failed")["last_run"]["outcome"] == "unfinished"
    for days, folder in enumerate(Path(job.store, "job/runs").iterdir()):
        move(job, folder.name, 1 if folder.name == job.result.run else 2 + days)
    status("dead", "scoring_failed")
    job.run(), job.score()
    status()


def test_a_schedule_that_went_quiet_is_found(job, status):
    run, scoring = promoted(job)
    weekly(job, run.run, 11)
    weekly(job, scoring.run, 20, "scoring")
    issues = status("quiet", "stale_scores")["issues"]
    assert_names(issues[0]["summary"], "7 days", "11 days ago")


def test_a_retired_model_is_not_flagged_until_it_runs_again(job, status, command):
    promoted(job)
    run = job.run("notify.max_data_age=1d")
    for area in ("runs", "scoring"):
        for folder in list(Path(job.store, "job", area).iterdir()):
            weekly(job, folder.name, 20 if folder.name == run.run else 27, area)
    status("quiet", "stale_scores", "stale_data")
    hint = command("status", "--store", job.store, status=3).partition("models retire NAME")[2]
    assert str(job.store) in hint
    command("models", "retire", "job", "--store", job.store)
    model = status()
    assert model["retired"] and model["live_version"] == 1
    assert "retired" in command("status", "--store", job.store)
    with pytest.raises(InputError):
        job.score("scoring.path=gone.csv")
    assert status("scoring_failed", "stale_data")["retired"]
    command("models", "retire", "job", "--store", job.store)
    with pytest.raises(InputError):
        job.run("data.user=usr")
    assert not status("failed", "stale_data")["retired"]
    assert "'job'" in command("models", "retire", "jobb", "--store", job.store, status=2)


def test_retiring_hides_no_unfinished_erasure(job, status, command):
    promoted(job)
    users = map(str, for_task("binary").user.unique()[:10])
    command("forget", "job", *users, "--store", job.store)
    command("models", "retire", "job", "--store", job.store)
    assert status("forgotten")["retired"]


@pytest.mark.parametrize(
    ("stored", "kinds"),
    [
        ({"format": 1, "reason": "It was asked to run only until snapshot."}, []),
        ({"format": 1, "reason": "Column 'x' is empty."}, ["stopped"]),
        ({"format": 2, "reason": "Any words.", "is_cut_short": True}, []),
    ],
)
def test_a_deliberate_stop_is_known_in_each_format(job, status, stored, kinds):
    promoted(job)
    folder = Path(job.store, "job/runs", job.run().run)
    (folder / "ending.json").write_text(json.dumps(stored | {"outcome": "stopped"}))
    status(*kinds)


def test_data_is_stale_by_its_own_rhythm_or_by_the_specs_limit(job, status):
    run, _ = promoted(job)
    unchanged = job.run()
    weekly(job, run.run, 15)
    move(job, unchanged.run, 8)
    assert status()["data_time"][:10] == f"{datetime.now(UTC) - timedelta(days=15):%Y-%m-%d}"
    move(job, unchanged.run, 1, keep=True)
    assert_names(status("stale_data")["issues"][0]["next_step"], "data.csv")
    job.run("notify.max_data_age=30d")
    status()
    job.run("notify.max_data_age=10d")
    assert_names(status("stale_data")["issues"][0]["summary"], "15 days", "10d")


def test_a_multiclass_model_that_is_right_but_too_sure_of_itself_has_decayed(job, status):
    def rows(first_user, noise):
        random = np.random.default_rng(first_user)
        x = random.uniform(0, 3, 1500)
        y = np.where(random.random(1500) < noise, random.integers(3, size=1500), x.astype(int))
        table = for_task("binary").iloc[:1500][[]]
        return table.assign(user=first_user + np.arange(1500), x=x, y=np.array(list("abc"))[y])

    old, new = rows(0, noise=0.02), rows(5000, noise=0.02)
    job.write(old, "multiclass", scoring={"path": "today.csv"}, train={"epochs": 20}).run()
    new[["user", "x"]].to_csv(job.folder / "today.csv", index=False)
    job.score()
    for labelled, kinds in ((new, []), (rows(5000, noise=0.4), ["decayed"])):
        old.merge(labelled, how="outer").to_csv(job.folder / "data.csv", index=False)
        scores = job.predict(new[["user", "x"]])
        job.score()
        [real] = status(*kinds)["performance"]
        given = [scores[f"y_prob_{label}"][row] for row, label in enumerate(labelled.y)]
        assert real["metric"] == "log_loss"
        assert real["real"] == pytest.approx(-np.log(given).mean(), rel=1e-4)


@pytest.mark.parametrize("path", ["live.json", "versions/1/version.json", "runs/*/ending.json"])
def test_a_damaged_record_is_named_and_hides_no_other_model(job, command, path):
    promoted(job)
    shutil.copytree(Path(job.store, "job"), Path(job.store, "a" * 63))
    Path(job.store, "notes").mkdir()
    [file] = Path(job.store, "job").glob(path)
    file.write_text("{")
    page = job.folder / "status.html"
    damaged, intact = command.json("status", "--store", job.store, "--html", page, status=3)
    assert [issue["kind"] for issue in damaged["issues"]] == ["damaged"]
    assert str(file) in damaged["issues"][0]["details"] and damaged["scored_at"]
    assert not intact["needs_attention"] and "ROC AUC" in page.read_text()
    command("status", "a" * 63, "--store", job.store)


def test_lists_fit_100_columns_and_keep_names_and_ids_whole(job, command):
    run, _ = promoted(job)
    move(job, run.run, 1, keep=True)
    shutil.copytree(Path(job.store, "job"), Path(job.store, "a" * 63))
    for listing in (["runs", "list"], ["status"]):
        shown = command(*listing, "--store", job.store)
        assert max(map(len, shown.splitlines())) <= 100 and "a" * 63 in shown
    shown = command("runs", "list", "--store", job.store)
    assert all(folder.name in shown for folder in Path(job.store, "job/runs").iterdir())
    assert command.json("runs", "list", "--store", job.store)[-1]["reason"] == run.reason
    assert "no models" in command("status", "--store", job.folder / "empty", status=2)


def test_a_bucket_gives_the_same_status(job, command, bucket):
    run, _ = promoted(job)
    weekly(job, run.run, 11)
    folder, copy = open_store(job.store), open_store(bucket)
    for entry in folder.list("job"):
        if entry.path.endswith(".json") and "/steps/" not in entry.path:
            copy.write(entry.path, folder.read(entry.path))
    expected = command.json("status", "--store", job.store, status=3)
    assert command.json("status", "--store", bucket, status=3) == expected


def test_status_imports_nothing_large():
    code = "import sys, userfold.cli.main, userfold.core.registry.status; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pandas", "torch", "onnxruntime", "duckdb", "kfp", "jinja2"} & set(modules)


def test_the_times_of_many_runs_are_read_only_once(tmp_path):
    class CountingStore(FolderStore):
        reads = 0

        def read(self, path):
            self.reads += 1
            return super().read(path)

    store, ids = CountingStore(str(tmp_path)), [str(uuid.uuid4()) for _ in range(30)]
    for day, run_id in enumerate(ids, 1):
        beat = {"step": "export", "at": f"2024-01-{day:02}T00:00:00+00:00", "is_working": False}
        store.write(f"job/runs/{run_id}/heartbeat.json", json.dumps(beat).encode())
    assert list(read_timeline(store, "job").retraining) == ids
    store.delete(f"job/runs/{ids.pop()}")
    store.write("job/runs/20230101-000000-abcdef/heartbeat.json", b"not read")
    store.reads = 0
    assert list(read_timeline(store, "job").retraining) == ["20230101-000000-abcdef", *ids]
    assert store.reads == 1
    store.write("job/run_times.json", b"{")
    assert list(read_timeline(store, "job").retraining)[1:] == ids


WORKDAYS = [day * DAY for day in range(26) if day % 7 < 5]


@pytest.mark.parametrize(
    ("times", "usual", "too_long"),
    [
        ([week * WEEK + week % 3 * HOUR for week in range(6)], 9 * DAY, 11 * DAY),
        (sorted([*range(0, 8 * WEEK, WEEK), 8 * DAY, 8 * DAY + 60, 30 * DAY]), 9 * DAY, 11 * DAY),
        ([week * WEEK for week in (0, 1, 2, 8, 9, 10, 11)], 9 * DAY, 11 * DAY),
        (WORKDAYS, 3 * DAY + HOUR, 4 * DAY),
        ([day + hour * HOUR for day in WORKDAYS for hour in range(9)], 2.7 * DAY, 3 * DAY),
        ([day * DAY for day in (0, 31, 59, 90, 120)], 33 * DAY, 50 * DAY),
        (list(range(0, DAY, 300)), HOUR / 2, 3 * HOUR),
    ],
    ids=["weekly", "by hand too", "an outage", "workdays", "office hours", "monthly", "5 minutes"],
)
def test_a_schedules_usual_pauses_are_no_silence(times, usual, too_long):
    assert usual < find_rhythm(times).longest_silence < too_long


def test_a_persons_own_runs_are_no_schedule():
    assert find_rhythm([]) is None and find_rhythm([0, 60, 120, 180, 240]) is None
    assert find_rhythm([0, HOUR, 2 * HOUR, 3 * HOUR, 4 * HOUR]) is None
    random = np.random.default_rng(0)
    histories = random.exponential(3 * DAY, (300, 8)).cumsum(1).tolist()
    assert np.mean([find_rhythm(times) is not None for times in histories]) < 0.1


def test_a_command_on_the_page_names_the_store():
    issue = Issue(kind="failed", summary="It failed.", next_step="Look.", command=["runs", "list"])
    page = render_status("s3://team/my store", [ModelStatus(name="a", issues=[issue])], {"a": []})
    text = html.unescape(re.sub("<[^>]+>", "", page))
    assert "userfold runs list --store 's3://team/my store'" in text
