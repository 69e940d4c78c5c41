"""Another pipeline can stand beside the retraining one, and share all that surrounds the graph."""

import os

import pytest
import yaml
from kfp import dsl, kubernetes
from support.kubeflow import parse_strictly

from userfold.components.snapshot.component import snapshot
from userfold.components.split_by_user.component import split_by_user
from userfold.core import InputError, load_spec
from userfold.core.spec import dump_spec
from userfold.pipelines.compiler.argo import workflow_template
from userfold.pipelines.compiler.compiled import CompiledPipeline
from userfold.pipelines.compiler.pods import Pods
from userfold.pipelines.compiler.run_form import pipeline_with_form
from userfold.pipelines.compiler.targets import write_pipeline
from userfold.pipelines.kubeflow import schedules, submitting
from userfold.pipelines.kubeflow.client import Kubeflow


@pytest.fixture
def spec(cluster_spec):
    return load_spec(cluster_spec)


def compile_with(spec, add_more):
    """Compiles a pipeline of snapshot, and whatever `add_more` adds after it."""

    def add_tasks(form):
        pods = Pods(spec.cluster, form["image"], form["image"])
        first = pods.light(
            snapshot(
                spec=dump_spec(spec), store=form["store"], run_id=dsl.PIPELINE_JOB_ID_PLACEHOLDER
            )
        )

        def split():
            return pods.step(split_by_user(inputs=first.outputs["inputs"]))

        add_more(first, split)

    form = {"store": "s3://store", "image": spec.cluster.image}
    return CompiledPipeline.compile(pipeline_with_form("only-split", "Splits.", form, add_tasks))


def two_splits(first, split):
    split()
    split()


def test_it_gets_the_pod_settings_and_every_target(spec, tmp_path):
    compiled = compile_with(spec, two_splits)
    parse_strictly(*compiled)
    assert compiled.executor("split-by-user-2")[1]["secretAsEnv"][0]["secretName"]
    write_pipeline(compiled, spec, tmp_path / "argo.yaml", "argo", "0 2 * * 1")
    template, cron = yaml.safe_load_all((tmp_path / "argo.yaml").read_text())
    assert cron["spec"]["workflowSpec"]["workflowTemplateRef"]["name"] == "only-split"
    arguments = template["spec"]["templates"][-1]["container"]["args"]
    assert arguments[0] == "split-by-user"
    assert {"inputs=snapshot/inputs", "--task=split-by-user-2"} <= set(arguments)


def test_it_is_uploaded_and_scheduled(spec, backend):
    kubeflow = Kubeflow(os.environ["KF_PIPELINES_ENDPOINT"], "team")
    compiled = compile_with(spec, two_splits)
    assert submitting.upload(kubeflow, compiled).is_new
    assert submitting.find_uploaded(kubeflow, compiled)
    schedules.create_or_replace_schedule(kubeflow, compiled, "weekly-split", "0 2 * * 1", None)
    assert [item.display_name for item in schedules.fetch_schedules(kubeflow)] == ["weekly-split"]


@dsl.component(base_image="python:3.11")
def greet() -> None:
    print("hello")


def foreign_component(first, split):
    greet()


def other_condition(first, split):
    with dsl.If(first.outputs["Output"] == False):  # noqa: E712
        split()


def run_time_loop(first, split):
    with dsl.ParallelFor(first.outputs["tolerations"]):
        split()


def nested_loops(first, split):
    with dsl.ParallelFor([0, 1]), dsl.ParallelFor([2, 3]):
        split()


def limited_loop(first, split):
    with dsl.ParallelFor([0, 1], parallelism=1):
        split()


def ignored_failure(first, split):
    greet().after(first).ignore_upstream_failure()


def partial_exit_handler(first, split):
    with dsl.ExitHandler(greet()):
        split()


def volume_claim(first, split):
    kubernetes.mount_pvc(split(), "data", "/data")


def second_secret(first, split):
    kubernetes.use_secret_as_env(split(), "other", {"token": "TOKEN"})


@pytest.mark.parametrize(
    ("add_more", "words"),
    [
        (foreign_component, "not one of userfold's steps"),
        (other_condition, "a condition other than"),
        (run_time_loop, "known only at run time"),
        (nested_loops, "a loop inside a loop"),
        (limited_loop, "iteratorPolicy"),
        (ignored_failure, "ignoring an upstream failure"),
        (partial_exit_handler, "a partial exit handler"),
        (volume_claim, "pvcMount"),
        (second_secret, "more than one secret"),
    ],
)
def test_argo_refuses_what_it_cannot_translate(spec, add_more, words):
    with pytest.raises(InputError, match=f"cannot translate.*{words}.*--target kfp"):
        workflow_template(compile_with(spec, add_more), spec)
