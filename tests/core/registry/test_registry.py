"""Versions, the commands that move between them, and cleaning up."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import numpy as np
import pandas as pd
import pytest
from support.data import for_task
from support.job import Job, redone, shared_between_tests

from userfold.core import InputError, load_model

TABLE = for_task("regression")


@pytest.fixture
@shared_between_tests
def two_versions(job):
    job.write(TABLE).run("features.exclude=flag")
    assert job.run().version == 2
    return job


def test_of_many_racers_only_one_replaces_the_model_that_all_were_compared_with(job, location):
    job.store = location
    job.write(TABLE).run()
    registry, start = job.registry(), Barrier(6)
    bundle, first = job.output("export"), registry.live()

    def race(racer):
        changes = {"run": f"r{racer}", "bundle": f"job/bundles/r{racer}-0", "parent": 1}
        start.wait()
        return job.registry().add(bundle, first.model_copy(update=changes))

    with ThreadPoolExecutor(6) as pool:
        [winner] = filter(None, pool.map(race, range(6)))
    assert (registry.live(), registry.numbers()) == (winner, [1, winner.number])
    assert registry.add(bundle, winner) == winner  # a retry


def test_a_version_has_its_lineage(two_versions, command):
    job = two_versions
    shown = json.loads(command("models", "show", "job", "--store", job.store, "--json"))
    assert (shown["number"], shown["parent"], shown["run"]) == (2, 1, job.result.run)
    assert shown["files"][0]["uri"] == str(job.folder / "data.csv") and shown["code"]
    assert shown["spec"]["train"]["epochs"] == 6 and Path(shown["bundle"], "model.onnx").exists()
    assert shown["metrics"]["y"]["rmse"] == job.result.metrics["y"]["rmse"].model_dump()
    assert "data.csv" in command("models", "show", "job@1", "--store", job.store)
    assert "Did you mean 'job'" in command("models", "show", "jbo", "--store", job.store, status=2)


def test_the_next_run_does_not_undo_a_rollback(two_versions, command):
    job, store = two_versions, f"--store={two_versions.store}"
    assert "job@1 is live" in command("models", "rollback", "job", store)
    again = job.run()
    assert (again.outcome, "withdrawn" in again.reason, job.live()) == ("unchanged", True, 1)
    listed = json.loads(command("models", "list", store, "--json"))
    assert [row["state"] for row in listed] == ["live", "withdrawn"]
    assert "no earlier live version" in command("models", "rollback", "job", store, status=2)
    command("models", "promote", "job@2", store)
    assert (job.live(), job.run().version) == (2, 2)


def test_a_damaged_version_is_not_made_live(two_versions, command):
    job = two_versions
    Path(job.store, job.registry().version(1).bundle, "model.onnx").write_bytes(b"cut")
    assert "model.onnx" in command("models", "rollback", "job", "--store", job.store, status=1)
    assert job.live() == 2


def test_runs_say_how_they_ended(two_versions, command, tmp_path):
    job, store = two_versions, f"--store={two_versions.store}"
    second = job.result
    with pytest.raises(InputError):
        job.run("train.learning_rate=1e30")
    job.run("train.seed=2", until="split-by-user")
    listed = json.loads(command("runs", "list", store, "--json"))
    assert [row["outcome"] for row in listed] == ["promoted", "promoted", "failed", "unfinished"]
    assert listed[2]["reason"].startswith("train: ")
    assert json.loads(command("runs", "show", second.run, store, "--json")) == second.model_dump()
    command("runs", "show", second.run, store, "--report", tmp_path / "saved.html")
    assert "job@2 is live" in (tmp_path / "saved.html").read_text()
    assert "Unfinished" in command("runs", "show", "job", store)


def test_gc_keeps_versions_and_recent_runs_and_a_dry_run_keeps_all(job, location, command):
    job.store, store = location, f"--store={location}"
    for seed in range(4):
        job.write(for_task("regression", seed=seed)).run("gate.tolerance=9")
    files = job.registry().store.list("job")
    planned = command("gc", store, "--keep-runs=1", "--keep-versions=1", "--dry-run")
    assert job.registry().store.list("job") == files
    done = command("gc", store, "--keep-runs=1", "--keep-versions=1")
    assert done == planned.replace("Would free", "Freed") and done.count("steps/train") == 3
    assert job.registry().numbers() == [3, 4]  # the one to roll back to stays
    assert redone(job.run("gate.tolerance=8")) == ["train", "evaluate", "export"]
    command("gc", store, "--keep-runs=0")
    assert not job.registry().store.list("job/steps")
    assert len(load_model("job@3", location).predict(TABLE)) == len(TABLE)
    assert "rmse" in command("runs", "show", "job", store)


def test_gc_between_any_two_steps_leaves_a_run_what_it_needs(two_versions, command):
    job = two_versions

    def collect():
        command("gc", "--store", job.store, "--keep-runs=0", "--keep-versions=1")

    def overtake():
        for seed in (1, 2):
            Job(job.folder).run(f"train.seed={seed}", "gate.tolerance=9")
        collect()

    between = dict.fromkeys(["compute-stats", "evaluate", "export"], collect) | {"train": overtake}
    result = job.run("train.warm_start=true", before=between)
    assert "Another version went live" in result.reason and "live" in result.baselines["y"]
    job.run("train.seed=5", until="train")
    collect()
    assert len(job.registry().store.folders("job/steps/train")) == 1
    assert "steps/train" in command("gc", "--store", job.store, "--stale-days=0")


def test_a_model_loads_by_name_and_scores_a_frame_without_torch(two_versions):
    job = two_versions
    rows = TABLE.sample(50, random_state=0).assign(notes=[1, "mixed"] * 25)
    model = load_model("job", job.store)
    expected = job.predict(rows).set_axis(rows.index)
    pd.testing.assert_frame_equal(model.predict(rows), expected)
    assert model.predict(rows.astype({"colour": "category"}).drop(columns="user")).y_pred.equals(
        expected.y_pred
    )
    with pytest.raises(InputError, match="no column 'x' in the DataFrame"):
        model.predict(rows.drop(columns="x"))
    script = """
import sys, pandas
from userfold.core import load_model
scores = load_model("job@1", "store").predict(pandas.read_csv("data.csv"))
print(len(scores), "torch" in sys.modules)
"""
    assert (
        subprocess.check_output([sys.executable, "-c", script], cwd=job.folder) == b"1800 False\n"
    )


def test_the_verdict_names_the_blocking_target_and_a_person_can_overrule_it(job, command):
    table = for_task("regression")
    table["noise"] = np.random.default_rng(1).normal(size=len(table))
    targets = [{"column": name, "task": "regression"} for name in ("y", "noise")]
    rejected = job.write(table, targets=targets).run()
    assert (rejected.outcome, rejected.blocking_targets) == ("rejected", ["noise"])
    assert "blocked by 'noise', while 'y' would pass" in rejected.reason
    trial, unchanged = job.run("data.limit=50"), job.run()
    refused = command("models", "promote", f"job@{trial.run}", "--store", job.store, status=2)
    assert "data.limit" in refused

    for run in (rejected.run, unchanged.run):  # both name the same model
        done = command("models", "promote", f"job@{run}", "--store", job.store)
        assert "'noise'" in done and "job@1 is live" in done
    assert job.registry().numbers() == [1] and not job.registry().find_damage(1)
    assert job.run().version == 1
    assert job.run("train.seed=1").rejections_in_a_row == 1

    command("forget", "job", "7", "--store", job.store)
    refused = command("models", "promote", f"job@{job.result.run}", "--store", job.store, status=2)
    assert "forgotten" in refused
