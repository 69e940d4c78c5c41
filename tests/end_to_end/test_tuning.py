"""`tune` searches on validation users only, and `runs compare` lays runs side by side."""

import json
from pathlib import Path

import pytest
from support.data import for_task
from support.job import cli

from userfold.core import load_spec
from userfold.pipelines.tuning.search import run_search


class Killed(BaseException):
    pass


@pytest.fixture
def quick_trials(job, monkeypatch):
    """Runs each trial's steps in this process, and returns the results so far."""
    results = []

    def run(spec, store, until, force, listener):
        job.spec_file.write_text(spec.model_dump_json())
        results.append(job.run(until=until))
        return results[-1]

    monkeypatch.setattr("userfold.pipelines.tuning.search.run_with_listener", run)
    return results


def test_a_killed_search_resumes_and_never_touches_test_users(job, quick_trials, tmp_path):
    table = for_task("regression")
    spec = load_spec(job.write(table, train={"epochs": 2, "learning_rate": 1e-5}).spec_file)

    def kill_at_trial_4(event):
        if event["text"].startswith("Trial 4"):
            raise Killed

    with pytest.raises(Killed):
        run_search(spec, job.store, 8, kill_at_trial_4)
    study = run_search(spec, job.store, 8, lambda event: None)
    trainings = [result for result in quick_trials if "train" in result.steps]
    assert len(trainings) == len(study.trials) == 8
    assert all(result.steps["compute-stats"].cached for result in trainings)
    assert study.best.score < 0.5 * study.trials[0].score
    assert not list(Path(job.store).rglob("evaluation.json")) and not job.registry().numbers()

    # With other labels for the test users, and without a kill, the search is the same.
    table.loc[table.user.isin(job.users()["test"]), "y"] *= -1
    table.to_csv(spec.data.path, index=False)
    job.store = str(tmp_path / "other-store")
    again = run_search(spec, job.store, 8, lambda event: None)
    assert [(t.parameters, t.score) for t in again.trials] == [
        (t.parameters, t.score) for t in study.trials
    ]


@pytest.mark.slow
def test_the_command_writes_a_spec_that_runs_from_elsewhere(job):
    job.write(for_task("regression"), train={"epochs": 2, "learning_rate": 1e-5})
    flags = ["--trials=2", "-o", "best/spec.yaml", "--store", job.store, "--json"]
    result = json.loads(cli("tune", "spec.yaml", *flags, cwd=job.folder).stdout)
    assert result["best"] == 2
    job.spec_file = job.folder / "best/spec.yaml"
    assert "../data.csv" in job.spec_file.read_text()
    assert job.run(until="train").validation["loss"] == result["trials"][1]["score"]


def test_runs_are_compared_by_what_differs(job, command):
    first = job.write(for_task("regression")).run()
    second = job.run("model.hidden=4", until="train")
    runs = ["runs", "compare", "job", first.run, second.run, "--store", job.store]
    comparison = json.loads(cli(*runs, "--json").stdout)
    assert comparison["differences"] == {"model.hidden": [[16], [4]]}
    assert comparison["validation"]["loss"] == [first.validation["loss"], second.validation["loss"]]
    assert comparison["test"]["y/rmse"] == [first.metrics["y"]["rmse"].value, None]
    assert "validation y/rmse" in cli(*runs).stdout
    assert "has no run 'nope'" in cli(*runs, "nope", status=2).stderr
