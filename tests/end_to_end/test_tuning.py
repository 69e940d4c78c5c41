"""`tune` searches on validation users only, and `runs compare` lays runs side by side."""

from pathlib import Path

import pytest
from support.data import for_task

from userfold.core import load_spec
from userfold.core.runs.run import Run
from userfold.core.store import open_store
from userfold.core.training.dataset import ExampleLoader
from userfold.core.training.pruning import is_hopeless
from userfold.pipelines import tuning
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
    finished = [trial for trial in study.trials if not trial.pruned]
    assert sum(not run.last_record("train").cached for run in runs) == len(finished)
    assert len(study.trials) == 8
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
    study = run_search(load_spec(job.spec_file), job.store, 4, lambda event: None, prune=False)
    # The first trial is a run of its own. The others load the train and val splits once in all.
    assert len(loads) == 2 * 2 * (folds or 1)
    last = study.trials[-1]
    assert job.run(*last.overrides, until="train", force=True).validation["loss"] == last.score
    runs = [trial.run for trial in study.trials]
    comparison = command.json("runs", "compare", "job", *runs, "--store", job.store)
    assert comparison["validation"]["loss"] == [trial.score for trial in study.trials]
    assert "train.learning_rate" in comparison["differences"]


@pytest.mark.parametrize("folds", [None, 2])
def test_a_hopeless_trial_is_pruned_and_leaves_no_model(job, command, monkeypatch, folds):
    proposals = [{"train.learning_rate": rate} for rate in (1e-5, 0.01)]
    monkeypatch.setattr(tuning, "_propose", lambda study, *_: proposals[len(study.trials) - 1])
    train = {"epochs": 3, "steps_per_epoch": 100, "learning_rate": 0.0003}
    job.write(for_task("regression"), train=train, split={"folds": folds})
    flags = ["--trials=3", "-o", job.folder / "best.yaml", "--store", job.store]
    result = command.json("tune", job.spec_file, *flags)
    assert [trial["pruned"] for trial in result["trials"]] == [False, True, False]
    assert result["best"] == 3 and "pruned" in command("tune", job.spec_file, *flags)
    run = Run(open_store(job.store), "job", result["trials"][1]["run"])
    assert "pruned after epoch 1" in run.outcome().reason and not run.last_record("train")
    assert run.id in command("runs", "list", "job", "--store", job.store)

    job.run(*result["trials"][1]["overrides"], until="train")
    assert job.summary("train")["epochs"] == 3


@pytest.mark.parametrize(
    ("curve", "expected"),
    [
        ([1.105], False),  # close behind
        ([1.12], True),
        ([1.105, 1.035], False),  # at this pace it catches up
        ([1.02, 1.019], True),
        ([0.9, 1.5], False),  # its best epoch is the best so far
    ],
)
def test_a_trial_is_hopeless_if_it_lags_or_stalls(curve, expected):
    assert is_hopeless(curve, best=[1.1, 1.03, 1.0, 1.01]) == expected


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
