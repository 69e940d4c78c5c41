"""With folds every user is tested once, and no model is judged on a user that it has seen."""

import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from support.data import for_task
from support.job import redone

from userfold.components import run_step
from userfold.core import InputError, load_spec
from userfold.core.nn.inference import predict_table
from userfold.core.runs.outputs.split_reader import Splits
from userfold.core.store import open_store
from userfold.core.training.learner import Learner
from userfold.pipelines.federation.hosting import require_trainable_at_sites

FOLDS = {"folds": 3}
NUMBERS = range(1, 4)


def users_of(job, fold, split):
    splits = Splits(open_store(job.store), job.output("split-by-user"))
    rows = splits.for_fold(splits.output.summary.folds[fold - 1])
    tables = [rows.read_shard(shard, ["user"]) for shard in rows.shards(split)]
    users = [user for table in tables for user in table["user"].to_pylist()]
    assert (len(users), len(set(users))) == (rows.rows(split), rows.users(split))
    return set(users)


def fold_of_each_user(job):
    return {user: fold for fold in NUMBERS for user in users_of(job, fold, "test")}


def memorable(rows_each=20, users=300):
    """Half of the variance belongs to the user, so only a model that has seen them can get it."""
    random = np.random.default_rng(0)
    own_level = random.normal(size=users)
    user = np.tile(np.arange(users), rows_each)
    x = random.normal(size=len(user))
    badge = [f"badge {number}" for number in user]
    rows = pd.DataFrame({"user": user, "badge": badge, "x": x, "y": x + own_level[user]})
    # A model stores only badges that several users have, so others wear them in unlabelled rows.
    borrowed = rows[: 10 * users].assign(user=random.integers(users, size=10 * users), y=np.nan)
    return pd.concat([borrowed, rows], ignore_index=True)


def test_every_user_is_tested_once_and_keeps_the_fold(job):
    table = for_task("regression", users=60)
    result = job.write(table[table.user < 40], split=FOLDS).run()
    assert result.outcome == "promoted"
    assert (job.evaluation().users, job.evaluation().rows) == (40, (table.user < 40).sum())
    for fold in NUMBERS:
        train, val, test = (users_of(job, fold, split) for split in ("train", "val", "test"))
        assert len(train) + len(val) + len(test) == len(train | val | test) == 40
        stats = open_store(job.store).read(
            job.output("compute-stats").path(f"fold-{fold}/stats.json")
        )
        own_mean = table.x[table.user.isin(train)].mean()
        assert yaml.safe_load(stats)["columns"]["x"]["mean"] == pytest.approx(own_mean)
    assert users_of(job, 1, "val") != users_of(job, 2, "val")
    folder = Path(result.artifacts["splits"])
    assert sum(len(pd.read_parquet(file)) for file in folder.rglob("*.parquet")) == len(job.rows())
    listed = pd.read_parquet(folder / "_folds.pq")
    assert set(listed.user[listed["fold-2"] == "test"]) == users_of(job, 2, "test")

    before = fold_of_each_user(job)
    job.write(table, split=FOLDS | {"seed": 7}).run(until="split-by-user")
    assert before.items() < fold_of_each_user(job).items()


def test_a_user_whose_id_has_two_spellings_is_in_one_split_of_each_fold(job):
    table = for_task("regression", users=30)
    ids = [str(uuid.UUID(int=0xABC + user)) for user in table.user]
    spellings = [text.upper() if row % 2 else text for row, text in enumerate(ids)]
    job.write(table.assign(user=spellings), split=FOLDS).run(until="split-by-user")
    for fold in NUMBERS:
        users = [user for split in ("train", "val", "test") for user in users_of(job, fold, split)]
        assert sorted(users) == sorted(set(ids))


@pytest.mark.parametrize("task", ["regression", "binary", "multiclass"])
def test_the_graph_is_the_average_of_the_folds(job, task):
    table = for_task(task)
    table.loc[table.user < 3, "colour"] = "mauve"  # too rare for the models of some folds
    if task == "multiclass":
        table.loc[table.user < 2, "y"] = "huge"
    job.write(table, task, split=FOLDS).run()
    store = open_store(job.store)
    rows = next(Splits(store, job.output("split-by-user")).tables("train", list(table.columns)))
    members = job.output("train").load_predictor(store).members
    by_fold = [predict_table(member, rows)[0] for member in members]
    assert not np.allclose(by_fold[0], by_fold[1])
    [exported] = job.onnx(rows.to_pandas().astype({"flag": float}))
    np.testing.assert_allclose(exported, np.mean(by_fold, axis=0), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("first", "second"), [(3, 3), (None, 3), (3, None), (3, 4)])
def test_no_model_is_judged_on_a_user_that_it_has_seen(job, first, second):
    table = memorable()
    train = {"epochs": 12, "warm_start": True, "monitor": "loss", "patience": 12}
    job.write(table[:-300], split={"folds": first}, train=train).run()
    seen = job.predict(table).y_pred - table.y
    assert (seen**2).mean() ** 0.5 < 0.75, "the live model must remember users, or nothing is shown"

    job.write(table, split={"folds": second}, train=train).run()
    evaluation = job.evaluation()
    assert job.summary("train")["warm_started"] == (first == second)
    unseen = evaluation.views.get("unseen_by_live", evaluation)
    judged = job.users()["test"] if None in (first, second) else set(table.user)
    assert unseen.users == len(judged)
    levels = (table.y - table.x)[table.user.isin(judged)]
    best_without_memory = levels.std()
    assert unseen.baselines["live"]["rmse"] > 0.95 * best_without_memory
    assert unseen.metrics["rmse"].value > 0.95 * best_without_memory
    assert evaluation.relative_loss["live"] == unseen.relative_loss["live"]
    assert evaluation.users == (300 if second else len(judged))


def test_a_live_model_that_reads_differently_is_scored_on_the_right_rows(job):
    table = for_task("regression")
    job.write(table, split=FOLDS).run()
    own_rmse = job.evaluation().metrics["rmse"].value
    job.run("data.missing=-999")
    assert job.evaluation().baselines["live"]["rmse"] == pytest.approx(own_rmse, rel=1e-4)


def test_windows_and_intervals_work_in_folds(job):
    table = for_task("regression").assign(t=range(1800))
    target = {"column": "y", "task": "regression", "interval": 0.8}
    sections = {"data": {"time": "t"}, "window": {"length": 3}, "targets": [target]}
    result = job.write(table, split=FOLDS, **sections).run()
    assert result.metrics["y"]["coverage"].value == pytest.approx(0.8, abs=0.06)
    scores = job.predict(table)
    assert ((scores.y_low < scores.y_pred) & (scores.y_pred < scores.y_high)).all()


def test_pods_train_the_folds_and_the_train_step_only_joins_them(job, monkeypatch):
    job.write(for_task("regression"), split=FOLDS).run(until="train")
    in_one_pod = job.stored("train", "fold-2/weights.safetensors")
    job.run(until="compute-stats", force=True)
    data = {name: job.artifacts[name] for name in ("inputs", "splits", "stats")}
    for share in range(2):  # fewer pods than folds, as after an override in the run form
        run_step("train-fold", **data, share=share, shares=2)
    monkeypatch.delattr("userfold.components.train.training.train_models")
    job.call("train")
    assert job.stored("train", "fold-2/weights.safetensors") == in_one_pod


def test_streamed_folds_train_on_their_own_users_only(job, monkeypatch):
    monkeypatch.setattr("userfold.core.io.formats.columnar.rows_in_chunk", lambda columns: 100)
    table = for_task("regression")
    table = table.assign(x=table.user, user="id " + table.user.astype(str))
    sections = {"features": {"transform": "none"}, "train": {"epochs": 1, "memory": "20K"}}
    seen, step = [], Learner.step

    def watched_step(self, batch, number, learning_rate):
        if number == 0:
            seen.append(set())
        seen[-1] |= {f"id {x:.0f}" for x in batch.inputs.numbers[:, 0].tolist()}
        step(self, batch, number, learning_rate)

    monkeypatch.setattr(Learner, "step", watched_step)
    job.write(table, file="d.parquet", split=FOLDS, **sections).run(until="train")
    assert job.summary("train")["streamed"]
    assert seen == [users_of(job, fold, "train") for fold in NUMBERS]


def test_a_federation_is_simulated_in_folds(job):
    train = {"epochs": None, "federated": {"rounds": 2, "clients_per_round": 10}}
    job.write(for_task("regression", users=40), split={"folds": 2}, train=train).run()
    assert [fold["unit"] for fold in job.summary("train")["folds"]] == ["round", "round"]
    assert job.evaluation().users == 40
    with pytest.raises(InputError, match=r"split\.folds"):
        require_trainable_at_sites(load_spec(job.spec_file))


def test_gc_keeps_what_the_next_run_reuses(job, command):
    job.write(for_task("regression"), split=FOLDS).run(until="evaluate")
    job.run()
    command("gc", "--store", job.store, "--keep-runs", 1)
    assert redone(job.run(until="train")) == []
    assert len(list(Path(job.store, "job/checkpoints").iterdir())) == 3


@pytest.mark.parametrize("conflict", [{"holdout": 3}, {"users": {"test": ["1"]}}])
def test_what_cannot_be_combined_is_refused(job, conflict):
    job.write(for_task("regression"), data={"time": "x"}, split=FOLDS | conflict)
    with pytest.raises(InputError, match=r"split\.folds cannot be used with split\."):
        job.run()


@pytest.mark.parametrize(("users", "proposes"), [(42, True), (1500, False)])
def test_init_proposes_folds_for_few_users(tmp_path, command, monkeypatch, users, proposes):
    monkeypatch.chdir(tmp_path)
    for_task("regression", users=users).to_csv(tmp_path / "data.csv", index=False)
    command("init", "data.csv", "--user", "user", "--target", "y")
    spec = yaml.safe_load((tmp_path / "spec.yaml").read_text())
    assert (spec.get("split") == {"folds": 5}) == proposes
