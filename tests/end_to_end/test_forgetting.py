"""`userfold forget` leaves no trace of a user, and the next run replaces what they taught."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from support.data import for_task
from support.job import ROOT, files_holding, shared_between_tests

from userfold.core import InputError
from userfold.core.cleanup.erasure import finish_concurrent_erasure
from userfold.core.io.users.forgotten_users import ForgottenUsers
from userfold.core.registry.score_sets import ScoreSets
from userfold.core.store import open_store
from userfold.core.store.folder import FolderStore

ROWS = for_task("regression", users=120, rows=3000).assign(
    user=lambda rows: [f"customer-{user:03}" for user in rows.user], t=range(3000)
)
# A column that is no feature may hold the id too.
ROWS["email"] = ROWS.user + "@example.com"
SETTINGS = {"data": {"time": "t"}, "features": {"exclude": ["email"]}, "gate": {"tolerance": 9}}
UNLABELLED = ROWS[:300].assign(y=None, t=range(3000, 3300))


@pytest.fixture
def forget(job, command):
    def run(*arguments):
        return json.loads(command("forget", "job", *arguments, "--json", "--store", job.store))

    return run


def contents(location):
    store = open_store(location)
    return {entry.path: store.read(entry.path) for entry in store.list("")}


@shared_between_tests
def train_and_score(job):
    """Returns the first training user, whose cells are the first in the file."""
    rows = pd.concat([ROWS, UNLABELLED])
    job.write(rows, **SETTINGS).run(until="split-by-user")
    user = min(job.users()["train"])
    job.write(rows.sort_values("user", key=lambda users: users != user), **SETTINGS)
    assert job.run().outcome == "promoted" and job.score().outcome == "scored"
    return user


def test_a_forgotten_user_is_nowhere_in_the_store_and_stays_out(job, location, forget, command):
    job.store = location
    user = train_and_score(job)
    holders = files_holding(location, user)
    assert {"scores.parquet", "_pending.parquet"} < {Path(path).name for path in holders}
    before = contents(location)
    plan = forget(user, "--dry-run")
    assert contents(location) == before

    assert forget(user) == plan and plan["versions"] == [1]
    assert not files_holding(location, user)
    sets = ScoreSets(open_store(location), "job")
    other_rows = (pd.concat([ROWS, UNLABELLED]).user != user).sum()
    assert [score_set.rows for score_set in (sets.latest(), *sets.all())] == [other_rows] * 2
    command("gc", "--store", location)
    assert job.registry().numbers() == [1]

    # The data still has the user, and this candidate is far worse than the live model.
    result = job.run("train.warm_start=true", "features.numeric=x", "gate.tolerance=0.02")
    assert result.outcome == "rejected" and "forgotten user" in result.reason
    assert job.run("train.warm_start=true", "features.numeric=x").outcome == "promoted"
    assert not job.summary("train")["warm_started"]
    assert len(job.rows()) == other_rows and job.score().rows == other_rows
    assert not files_holding(location, user)
    command("gc", "--store", location)
    assert job.registry().numbers() == [2]
    assert forget(user)["versions"] == []


def test_with_folds_even_a_test_user_was_learned_from_and_is_erased(job, forget):
    job.write(ROWS, split={"folds": 2}, train={"epochs": 2}, **SETTINGS).run()
    user = min(job.users()["test"])
    assert "_folds.pq" in {Path(path).name for path in files_holding(job.store, user)}
    assert forget(user)["versions"] == [1]
    assert not files_holding(job.store, user)
    job.run(until="split-by-user")
    assert not files_holding(job.store, user)


def test_the_replacement_must_still_beat_a_constant(job, forget):
    forget(train_and_score(job))
    job.write(ROWS.assign(y=ROWS.y.sample(frac=1, random_state=0).to_numpy()), **SETTINGS)
    assert job.run().outcome == "rejected"


def test_versions_learn_directly_and_through_warm_starts(job, forget, command):
    job.write(ROWS, **SETTINGS).run()
    users = job.users()
    user, test_user = min(users["train"]), min(users["test"])
    job.write(ROWS[ROWS.user != user], **SETTINGS)
    assert job.run("train.warm_start=true").version == 2
    assert job.run("train.warm_start=false").version == 3
    assert forget(test_user)["versions"] == []
    assert forget(user)["versions"] == [1, 2]

    result = job.run("train.warm_start=true")
    assert job.summary("train")["warm_started"] and "live" in result.baselines["y"]
    assert not {"version 1", "version 2"} & set(result.baselines["y"])
    assert "forgotten user" in command("models", "promote", "job@2", "--store", job.store)


def test_a_version_of_the_first_release_is_judged_by_the_assignments(job, forget):
    shutil.unpack_archive(ROOT / "tests/stores/0.1.0.tar.xz", job.folder)
    [splits] = Path(job.store).glob("job/steps/split-by-user/*/*/test")
    test_user, user = (
        str(pd.read_parquet(splits.with_name(name)).user[0]) for name in ("test", "train")
    )
    assert forget(test_user)["versions"] == []
    assert forget(user)["versions"] == list(range(1, 9))


def test_it_can_be_killed_at_any_write_and_run_again(job, forget, monkeypatch, tmp_path):
    user = train_and_score(job)
    shutil.copytree(job.store, tmp_path / "untouched")
    forget(user)
    expected = contents(job.store)
    expected.pop("job/forgotten.json")  # It has the time.

    class Killed(BaseException):
        pass

    def dying(method, writes_left):
        def call(*arguments):
            if not writes_left:
                raise Killed
            writes_left.pop()
            return method(*arguments)

        return call

    kills = 0
    while True:
        shutil.rmtree(job.store)
        shutil.copytree(tmp_path / "untouched", job.store)
        with monkeypatch.context() as patch:
            writes_left = [1] * kills
            for name in ("write", "remove"):
                patch.setattr(FolderStore, name, dying(getattr(FolderStore, name), writes_left))
            try:
                forget(user)
                break
            except Killed:
                kills += 1
        assert forget(user)["versions"] == [1]
        after = contents(job.store)
        assert len(json.loads(after.pop("job/forgotten.json"))["erasures"]) == 1
        assert after == expected
    assert kills >= 5


@pytest.mark.parametrize("name", ["user={}/rows.csv", "export_{}_2025.csv"])
def test_ids_in_paths_and_in_the_spec_are_removed(job, forget, name):
    rows = ROWS[ROWS.user < "customer-030"]
    for user, own_rows in rows.groupby("user"):
        job.write(own_rows, file=f"data/{name.format(user)}")
    listed = {"users": {"val": ["customer-007", "customer-008", "customer-009"]}}
    job.write(None, file="data", split=listed, **SETTINGS).run()
    assert files_holding(job.store, "customer-007")
    forget("customer-007")
    assert not files_holding(job.store, "customer-007")
    job.run()
    assert job.users()["val"] == {"customer-008", "customer-009"}
    assert not files_holding(job.store, "customer-007")


@pytest.mark.parametrize("table", ["join", "attributes"])
def test_ids_in_the_paths_of_other_tables_are_removed(job, forget, table):
    rows = ROWS[ROWS.user < "customer-030"]
    for number, user in enumerate(rows.user.unique()):
        job.write(pd.DataFrame({"user": [user], "age": number}), file=f"people/{user}.csv")
    sections = {
        "join": {"data": {"time": "t", "join": [{"path": "people", "key": "user"}]}},
        "attributes": {"attributes": [{"path": "people"}]},
    }
    job.write(rows, **SETTINGS | sections[table]).run(until="split-by-user")
    forget("customer-007")
    assert not files_holding(job.store, "customer-007")
    job.run(until="split-by-user")
    assert not files_holding(job.store, "customer-007") and job.rows().age.notna().all()


def test_a_run_that_began_before_cannot_promote(job, forget):
    job.write(ROWS, **SETTINGS).run()

    def forget_during_the_run():
        assert forget("customer-007")["unfinished_runs"]

    with pytest.raises(InputError, match="forget"):
        job.run("train.seed=5", before={"split-by-user": forget_during_the_run})
    assert job.live() == 1


def test_gc_removes_what_a_run_wrote_after_the_erasure(job, forget, command):
    job.write(ROWS, **SETTINGS).run(until="split-by-user")
    steps = Path(job.store, "job/steps")
    shutil.copytree(steps, job.folder / "late")
    forget("customer-007")
    shutil.copytree(job.folder / "late", steps)
    assert files_holding(job.store, "customer-007")
    command("gc", "--store", job.store)
    assert not files_holding(job.store, "customer-007")


def test_scores_that_were_published_during_an_erasure_are_cleaned(job, forget):
    user = train_and_score(job)
    scores = Path(job.store, "job/scores")
    shutil.copytree(scores, job.folder / "late")
    forget(user)
    shutil.copytree(job.folder / "late", scores, dirs_exist_ok=True)
    finish_concurrent_erasure(job.registry(), ForgottenUsers())
    assert not files_holding(job.store, user)


def test_ids_come_from_a_file_as_spreadsheets_save_it(job, command):
    job.write(for_task("regression", users=30, rows=300)).run(until="split-by-user")
    file = job.folder / "ids.csv"
    file.write_text('7.0\r\n"8"\r\n\r\n 9 \r\nnobody\r\n', "utf-16", newline="")
    printed = command("forget", "job", "--users", file, "--store", job.store)
    assert "Forgot 4 user(s)" in printed and "1 of the ids have never been" in printed
    job.run(until="split-by-user")
    assert set(job.rows().user) == set(range(30)) - {7, 8, 9}
    file.write_text("Zoë\n", "cp1252")
    assert "UTF-8" in command("forget", "job", "--users", file, "--store", job.store, status=2)
    file.write_text("id;name\n7;x\n")
    assert "several columns" in command(
        "forget", "job", "--users", file, "--store", job.store, status=2
    )
    assert "Give the ids" in command("forget", "job", "--store", job.store, status=2)
