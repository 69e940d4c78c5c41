"""`tune` searches on validation users only, and `runs compare` lays runs side by side."""

from pathlib import Path

import pytest
from support.data import for_task

from userfold.core import load_spec
from userfold.core.runs.run import Run
from userfold.core.store import open_store
from userfold.core.training.dataset import ExampleLoader
from userfold.pipelines.tuning import run_search


class Killed(BaseException):
    pass


def test_a_killed_search_resumes_and_never_touches_test_users(job, tmp_path):
    table = for_task("regression")
    spec = load_spec(job.write(table, train={"epochs": 2, "learning_rate": 1e-5}).spec_file)

    def kill_at_trial_4(event):
        if event["text"].startswith("Trial 4"):
            raise Killed

    with pytest.raises(Killed):
        run_search(spec, job.store, 8, kill_at_trial_4)
    study = run_search(spec, job.store, 8, lambda event: None)
    runs = [run for run in Run.all_of(open_store(job.store), "job") if run.last_record("train")]
    assert sum(not run.last_record("train").cached for run in runs) == len(study.trials) == 8
    assert sum(not run.last_record("compute-stats").cached for run in runs) == 1
    assert study.best.score < 0.5 * study.trials[0].score
    assert not list(Path(job.store).rglob("evaluation.json")) and not job.registry().numbers()

    # With other labels for the test users, and without a kill, the search is the same.
    job.run(until="split-by-user")
    table.loc[table.user.isin(job.users()["test"]), "y"] *= -1
    table.to_csv(spec.data.path, index=False)
    job.store = str(tmp_path / "other-store")
    again = run_search(spec, job.store, 8, lambda event: None)
    assert [(t.parameters, t.score) for t in again.trials] == [
        (t.parameters, t.score) for t in study.trials
    ]


@pytest.mark.parametrize("folds", [None, 2])
def test_trials_share_the_loaded_rows_and_score_as_runs_do(job, command, monkeypatch, folds):
    job.write(for_task("regression"), train={"epochs": 2}, split={"folds": folds})
    loads, load = [], ExampleLoader.load
    monkeypatch.setattr(ExampleLoader, "load", lambda *given: loads.append(1) or load(*given))
    study = run_search(load_spec(job.spec_file), job.store, 4, lambda event: None)
    # The first trial is a run of its own. The others load the train and val splits once in all.
    assert len(loads) == 2 * 2 * (folds or 1)
    last = study.trials[-1]
    assert job.run(*last.overrides, until="train", force=True).validation["loss"] == last.score
    runs = [trial.run for trial in study.trials]
    comparison = command.json("runs", "compare", "job", *runs, "--store", job.store)
    assert comparison["validation"]["loss"] == [trial.score for trial in study.trials]
    assert "train.learning_rate" in comparison["differences"]


def test_a_simulated_federation_is_tuned(job):
    train = {"epochs": None, "federated": {"rounds": 1, "clients_per_round": 5}}
    spec = load_spec(job.write(for_task("regression"), train=train).spec_file)
    first, second = run_search(spec, job.store, 2, lambda event: None).trials
    assert second.failure is None and first.score != second.score


def test_the_command_writes_a_spec_that_runs_from_elsewhere(job, command, monkeypatch):
    monkeypatch.chdir(job.folder)
    job.write(for_task("regression"), train={"epochs": 2, "learning_rate": 1e-5})
    flags = ["--trials=2", "-o", "best/spec.yaml", "--store", job.store]
    result = command.json("tune", "spec.yaml", *flags)
    assert result["best"] == 2
    job.spec_file = job.folder / "best/spec.yaml"
    assert "../data.csv" in job.spec_file.read_text()
    assert job.run(until="train").validation["loss"] == result["trials"][1]["score"]


def test_runs_are_compared_by_what_differs(job, command):
    first = job.write(for_task("regression")).run()
    second = job.run("model.hidden=4", until="train")
    runs = ["runs", "compare", "job", first.run, second.run, "--store", job.store]
    comparison = command.json(*runs)
    assert comparison["differences"] == {"model.hidden": [[16], [4]]}
    assert comparison["validation"]["loss"] == [first.validation["loss"], second.validation["loss"]]
    assert comparison["test"]["y/rmse"] == [first.metrics["y"]["rmse"].value, None]
    assert "validation y/rmse" in command(*runs)
    assert "has no run 'nope'" in command(*runs, "nope", status=2)
