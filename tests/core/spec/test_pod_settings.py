"""Labels, annotations, pull secrets and time limits: what the spec takes, and what they do."""

import os
import subprocess
import sys

import pytest
import yaml
from support.kubernetes import core
from support.messages import assert_names

from userfold.core import InputError, load_spec
from userfold.core.runs.run import Run
from userfold.core.spec.pods import TIME_LIMIT_VARIABLE
from userfold.core.store import open_store

KEYS = ["team", "a", "Example.com/x", "example.com/Cost_center.1", "a/b/c", "/a", "a/", "-a", "é"]
KEYS += ["a" * 63, "a" * 64, "a..b/c", "a" * 253 + "/b", "a" * 254 + "/b", "a b", "a\n", ""]
VALUES = ["", "007", "A_b.c-d", "a" * 63, "a" * 64, "a b", "a@b.c", "_a", "é", "a\n"]


def takes(spec_file, **cluster):
    document = yaml.safe_load(spec_file.read_text()) | {"cluster": cluster}
    spec_file.write_text(yaml.safe_dump(document))
    try:
        load_spec(spec_file)
    except InputError:
        return False
    return True


def test_the_spec_takes_just_the_metadata_that_kubernetes_takes(cluster_spec, plane, namespace):
    from kubernetes import client, config

    api = client.CoreV1Api(config.new_client_from_config(str(plane.kubeconfig)))

    def kubernetes_takes(**metadata):
        document = core("ConfigMap", "probe")
        document["metadata"] |= metadata
        try:
            return bool(api.create_namespaced_config_map(namespace, document, dry_run="All"))
        except client.ApiException as error:
            assert error.status == 422
            return False

    for entries in [{key: "v"} for key in KEYS] + [{"k": value} for value in VALUES]:
        for kind in ("labels", "annotations"):
            is_taken = takes(cluster_spec, **{f"pod_{kind}": entries})
            assert is_taken == kubernetes_takes(**{kind: entries}), (kind, entries)
    for name in ["registry", "a.b-c", "Registry", "a..b", "a_b", "a" * 253, "a" * 254]:
        assert takes(cluster_spec, image_pull_secrets=name) == kubernetes_takes(name=name), name


@pytest.mark.parametrize(
    ("setting", "names"),
    [
        ("pod_labels={app.kubernetes.io/name: mine}", ["app.kubernetes.io/name"]),
        ("pod_labels={owner: a@b.c}", ["a@b.c", "annotation"]),
        ("pod_annotations={run: '{{workflow.name}}'}", ["run", "Argo"]),
        ("pod_annotations.note=" + "a" * 17_000, ["16,384"]),
        ("time_limit=3600", ["time_limit", "unit"]),
        ("time_limit=2m", ["time_limit", "min"]),
        ("time_limit=0s", ["time_limit", "1s"]),
        ("time_limit.trian=2h", ["'train'"]),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_setting_that_cannot_work_is_refused(cluster_spec, setting, names):
    with pytest.raises(InputError) as refusal:
        load_spec(cluster_spec, [f"cluster.{setting}"])
    assert_names(str(refusal.value), *names)


def test_the_template_of_another_tool_may_be_an_annotation(cluster_spec):
    assert takes(cluster_spec, pod_annotations={"vault/t": '{{- with secret "db" -}}'})


ENDLESS_STEP = """
import sys, threading, time
from userfold.core.errors import Failure
from userfold.core.runs.run import Run
from userfold.core.runs.task import running_task
from userfold.core.signals import on_stop_signals

with running_task("train") as task:
    task.join(Run.prepare(sys.argv[1], "job", "r"))
    if sys.argv[2] == "False":
        time.sleep(60)
    stopped = threading.Event()
    with on_stop_signals(stopped.set):
        stopped.wait(60)
    print("saved a checkpoint")
    raise Failure("Training was stopped.")
"""


@pytest.mark.parametrize("handles_signals", [False, True])
def test_a_step_ends_at_its_time_limit_and_says_so(tmp_path, handles_signals):
    command = [sys.executable, "-c", ENDLESS_STEP, tmp_path, str(handles_signals)]
    variables = os.environ | {TIME_LIMIT_VARIABLE: "2s"}
    done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=50)
    assert (done.returncode, "saved a checkpoint" in done.stdout) == (2, handles_signals)
    run = Run(open_store(str(tmp_path)), "job", "r")
    assert_names(run.failure().message, "train", "2s", "cluster.time_limit")
    assert f"error: {run.failure().message}" in done.stdout and not run.heartbeat().is_working
