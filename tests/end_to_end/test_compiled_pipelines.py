"""Compiled YAML runs on this code, and a local run takes the same steps in the same order."""

import re
from functools import partial

import pytest
import yaml
from support.argo import on_this_machine, run_workflow
from support.data import for_task
from support.flattening import flatten
from support.job import read_result
from support.workflows import Execution

from userfold.core import load_spec
from userfold.core.runs.steps import STEPS
from userfold.pipelines import compile_pipeline
from userfold.pipelines.compiler.targets import compile_for_kubeflow
from userfold.pipelines.local_run.pipelines import run_with_listener


@pytest.fixture
def job(job):
    return job.write(for_task("binary"), "binary", cluster={"gpus": 0})


def test_the_compiled_pipeline_gives_what_one_process_does(job, minio, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    spec = load_spec(job.spec_file)
    compile_pipeline(spec, job.folder / "pipeline.yaml", store=job.store)
    pipeline = tuple(yaml.safe_load_all((job.folder / "pipeline.yaml").read_text()))
    execution = Execution({"run_id": "first", "runtime_config": {}}, pipeline, job.folder, minio)
    execution.thread.join(300)
    assert execution.state == "SUCCEEDED", execution.log_file.read_text()

    slow_imports = {
        re.search(r"(?m)^start: (.*)", log)[1]: re.findall(r"(?m)\| +(torch|duckdb|ray)$", log)
        for log in execution.logs.values()
    }
    needs_a_model = dict.fromkeys(["train", "evaluate", "export"], ("torch",))
    assert {step: tuple(names) for step, names in slow_imports.items() if names} == needs_a_model

    in_pods = read_result(job.store, "job", "first", STEPS)
    local = run_with_listener(spec, job.store + "-local", None, False, lambda event: None)
    assert (in_pods.outcome, in_pods.metrics) == ("promoted", local.metrics)


def test_a_local_run_takes_the_steps_of_the_graph_in_its_order(job):
    spec, events = load_spec(job.spec_file, ["scoring.after_retraining=true"]), []
    run_with_listener(spec, job.store, None, False, events.append)
    tasks = flatten(compile_for_kubeflow("retrain", spec, job.store))
    started = [event["text"] for event in events if event["kind"] == "start"]
    assert started == [task.name for task in tasks if not task.is_exit_task] == [*STEPS, "score"]


def test_on_argo_an_unchanged_run_ends_after_snapshot(job):
    job.run()
    spec = load_spec(job.spec_file)
    compile_pipeline(spec, job.folder / "argo.yaml", store=job.store, target="argo")
    template = yaml.safe_load((job.folder / "argo.yaml").read_text())
    run_container = partial(on_this_machine, folder=job.folder)
    assert run_workflow(template, "again", run_container) == ["snapshot", "conclude"]
    assert read_result(job.store, "job", "again", STEPS).outcome == "unchanged"
