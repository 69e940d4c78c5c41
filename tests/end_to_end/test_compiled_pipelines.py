"""Compiled YAML runs on this code, be it today's or that of an earlier release.

The released `component.yaml` files hold the very commands of `0.1.0.yaml`.
"""

from functools import partial

import pytest
import yaml
from support.argo import on_this_machine, run_workflow
from support.data import for_task
from support.job import ROOT, read_result
from support.workflows import Execution

from userfold.core import load_spec
from userfold.core.runs.step_names import STEPS
from userfold.pipelines import compile_pipeline

RELEASED = ROOT / "tests/released_pipelines"


@pytest.fixture
def data_path(job):
    job.write(for_task("binary"), "binary")
    return str(job.folder / "data.csv")


def test_a_released_pipeline_with_data_pods(job, data_path, minio):
    released = tuple(yaml.safe_load_all((RELEASED / "0.1.0-data-pods.yaml").read_text()))
    form = {"data_path": data_path, "store": job.store}
    for run_id, outcome in (("first", "promoted"), ("second", "unchanged")):
        run = {"run_id": run_id, "runtime_config": {"parameters": form}}
        execution = Execution(run, released, job.folder, minio)
        execution.thread.join(300)
        assert execution.state == "SUCCEEDED", execution.log_file.read_text()
        assert read_result(job.store, "job", run_id, STEPS).outcome == outcome
    assert "train" not in execution.outputs
    assert "Unchanged" in execution.artifact_path("compute-stats", "report").read_text()


def test_a_released_argo_workflow(job, data_path):
    template = yaml.safe_load((RELEASED / "0.1.0-argo.yaml").read_text())
    run_container = partial(on_this_machine, folder=job.folder)
    tasks = run_workflow(template, "old", run_container, data_path=data_path, store=job.store)
    assert set(STEPS) < set(tasks)
    assert read_result(job.store, "job", "old", STEPS).outcome == "promoted"


def test_on_argo_an_unchanged_run_ends_after_snapshot(job, data_path):
    job.run("cluster.gpus=0")
    spec = load_spec(job.spec_file, ["cluster.gpus=0", "cluster.data_pods=2"])
    compile_pipeline(spec, job.folder / "argo.yaml", store=job.store, target="argo")
    template = yaml.safe_load((job.folder / "argo.yaml").read_text())
    run_container = partial(on_this_machine, folder=job.folder)
    assert run_workflow(template, "again", run_container) == ["snapshot", "conclude"]
    assert read_result(job.store, "job", "again", STEPS).outcome == "unchanged"
