"""A run may have several tasks of one step, and each hands on its own output."""

import json
import shutil
from pathlib import Path

import pytest
from kfp import dsl
from support.data import for_task

from userfold.components import run_step
from userfold.core import InputError, load_spec
from userfold.core.runs.outputs.model import ModelOutput
from userfold.core.runs.run import Run
from userfold.core.runs.steps import ArtifactRef
from userfold.core.spec import dump_spec
from userfold.core.store import open_store


def test_two_train_tasks_in_one_run_are_each_evaluated_as_themselves(job):
    job.write(for_task("regression"))

    def artifact(name):
        return dsl.Artifact(uri=str(job.folder / "artifacts" / name))

    def train_with(label, *overrides):
        inputs, splits, stats, model = (artifact(f"{label}-{n}") for n in range(4))
        spec = dump_spec(load_spec(job.spec_file, overrides))
        run_step("snapshot", spec=spec, store=job.store, run_id="both", inputs=inputs)
        run_step("split-by-user", inputs=inputs, splits=splits)
        run_step("compute-stats", inputs=inputs, splits=splits, stats=stats, report=None)
        run_step("train", inputs=inputs, splits=splits, stats=stats, model=model)
        return {"inputs": inputs, "splits": splits, "model": model}

    trained = train_with("trained")
    barely_trained = train_with("barely", "train.learning_rate=1e-7")
    errors = []
    for number, task in enumerate((trained, barely_trained)):
        evaluation = run_step("evaluate", **task, evaluation=artifact(f"evaluation-{number}"))
        errors.append(evaluation.targets["y"].metrics["rmse"].value)
    assert errors[0] < 0.6 * errors[1]

    records = Run(open_store(job.store), "job", "both").task_records(ModelOutput.STEP)
    named = [ArtifactRef.read(task["model"]).output for task in (trained, barely_trained)]
    assert [record.output.folder for record in records] == named and named[0] != named[1]


def test_an_artifact_of_the_wrong_step_is_refused(job):
    job.write(for_task("regression")).run(until="compute-stats")
    with pytest.raises(InputError, match=r"needs an output of compute-stats.*of split-by-user"):
        job.call("train", stats=job.artifacts["splits"])


def test_an_unchanged_run_splits_nothing_even_if_the_splits_are_gone(job):
    first = job.write(for_task("regression")).run()
    shutil.rmtree(Path(job.store, "job/steps"))
    again = job.run()
    assert (again.outcome, again.metrics) == ("unchanged", first.metrics)
    assert not Path(job.store, "job/steps").exists()
    assert json.loads(Path(again.artifacts["stats"]).read_text())["columns"]
    assert "Unchanged" in Path(again.artifacts["report"]).read_text()


@pytest.mark.parametrize("until", ["snapshot", "split-by-user"])
def test_an_unchanged_run_that_goes_on_has_not_ended_yet(job, until):
    job.write(for_task("regression")).run()
    run = Run(open_store(job.store), "job", job.run(until=until).run)
    assert run.outcome() is None
    result = job.run(until="compute-stats")
    assert result.outcome == "stopped" and "live model came from this data" in result.reason
