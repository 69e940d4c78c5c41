"""Another pipeline can stand beside the retraining one, and share all that surrounds the graph."""

import os

import pytest
import yaml
from support.kubeflow import parse_strictly

from userfold.components.snapshot.component import snapshot
from userfold.components.split_by_user.component import split_by_user
from userfold.core import load_spec
from userfold.core.spec import dump_spec
from userfold.pipelines.compiler.kubeflow import compile_graph
from userfold.pipelines.compiler.targets import render_yaml
from userfold.pipelines.graph import FormField, Graph, Placeholder
from userfold.pipelines.kubeflow import schedules, submitting
from userfold.pipelines.kubeflow.client import Kubeflow


@pytest.fixture
def graph(cluster_spec):
    spec = load_spec(cluster_spec)
    graph = Graph("only-split", "Splits.", {"store": "s3://store", "image": "i:1"}, spec)
    run = {"spec": dump_spec(spec), "store": FormField("store"), "run_id": Placeholder.RUN_ID}
    inputs = graph.add(snapshot, pod="light", **run).output("inputs")
    graph.add(split_by_user, inputs=inputs)
    graph.add(split_by_user, inputs=inputs)
    return graph


def test_it_gets_the_pod_settings_and_every_target(graph):
    compiled = compile_graph(graph)
    parse_strictly(*compiled)
    assert compiled.executor("split-by-user-2")[1]["secretAsEnv"][0]["secretName"]
    template, cron = yaml.safe_load_all(render_yaml(graph, "argo", "0 2 * * 1"))
    assert cron["spec"]["workflowSpec"]["workflowTemplateRef"]["name"] == "only-split"
    arguments = template["spec"]["templates"][-1]["container"]["args"]
    assert arguments[0] == "split-by-user"
    assert {"inputs=snapshot/inputs", "--task=split-by-user-2"} <= set(arguments)


def test_it_is_uploaded_and_scheduled(graph, backend):
    kubeflow = Kubeflow(os.environ["KF_PIPELINES_ENDPOINT"], "team")
    compiled = compile_graph(graph)
    assert submitting.upload(kubeflow, compiled).is_new
    assert submitting.find_uploaded(kubeflow, compiled)
    schedules.create_or_replace_schedule(kubeflow, compiled, "weekly-split", "0 2 * * 1", None)
    assert [item.display_name for item in schedules.fetch_schedules(kubeflow)] == ["weekly-split"]
