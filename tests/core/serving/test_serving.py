"""What servers are given, against Triton's own schema and a real API server."""

import json

import numpy as np
import onnxruntime
import pytest
import yaml
from google.protobuf import text_format
from support.data import for_task
from tritonclient.grpc import model_config_pb2 as triton

from userfold.core import InputError
from userfold.core.errors import Failure
from userfold.core.store import locate

TABLE = for_task("multiclass")
CELLS = {triton.TYPE_FP64: np.float64(1), triton.TYPE_STRING: np.array("red", object)}


def served(root):
    """Loads a repository as Triton would, and calls it knowing only the config."""
    store, folder = locate(root.removeprefix("file://"))
    files = {e.path.removeprefix(f"{folder}/"): store.read(e.path) for e in store.list(folder)}
    config = text_format.Parse(files.pop("job/config.pbtxt"), triton.ModelConfig())
    [number] = config.version_policy.specific.versions
    assert list(files) == [f"job/{number}/model.onnx"] and config.name == "job"
    feed = {i.name: np.full([5, *i.dims[1:]], CELLS[i.data_type]) for i in config.input}
    outputs = onnxruntime.InferenceSession(*files.values()).run(
        [o.name for o in config.output], feed
    )
    for declared, values in zip(config.output, outputs, strict=True):
        assert [-1, *values.shape[1:]] == declared.dims
        assert triton.DataType.Name(declared.data_type) == f"TYPE_FP{values.itemsize * 8}"
    return number, sorted(feed)


@pytest.mark.parametrize(("task", "window"), [("multiclass", None), ("regression", {"length": 3})])
def test_servers_see_only_the_live_version(job, command, task, window):
    root = f"{job.store}/job/serving/triton"
    job.write(for_task(task), task, window=window).run("features.exclude=flag")
    assert job.run("features.exclude=x").outcome == "rejected"
    assert served(root) == (1, ["colour", "x"])
    job.run()
    assert served(root) == (2, ["colour", "flag", "x"])
    command("models", "rollback", "job", "--store", job.store)
    assert served(root) == (1, ["colour", "x"])


def test_triton_takes_as_many_threads_as_kserve_gives_it_cores(job):
    job.write(TABLE, "multiclass").run()
    store = job.registry().store
    manifest = yaml.safe_load(store.read("job/serving/inferenceservice.yaml"))
    resources = manifest["spec"]["predictor"]["model"]["resources"]
    assert resources["requests"] == resources["limits"]
    cores = resources["limits"]["cpu"]
    for root in ("job/serving/triton", f"{job.registry().folder(1)}/triton"):
        config = text_format.Parse(store.read(f"{root}/job/config.pbtxt"), triton.ModelConfig())
        threads = {key: value.string_value for key, value in config.parameters.items()}
        assert threads == {"intra_op_thread_count": cores, "inter_op_thread_count": cores}


def test_a_running_service_follows_promotion_and_rollback(
    job, bucket, plane, namespace, public, command, monkeypatch
):
    plane.install(public / "contracts/inferenceservices.crd.yaml")
    monkeypatch.setenv("KUBECONFIG", str(plane.as_step(namespace, "components/serving")))
    job.store = bucket
    pods = {"pod_labels": {"team": "crm"}, "pod_annotations": {"owner": "Ada L."}}
    pods["image_pull_secrets"] = "hub"
    job.write(TABLE, "multiclass", serving={"service": "shop"}, cluster=pods)
    with pytest.raises(InputError, match=r"job@1 is live in the store.*no InferenceService shop"):
        job.run("features.exclude=flag")
    manifest = yaml.safe_load(job.registry().store.read("job/serving/inferenceservice.yaml"))
    plane.apply(namespace, manifest)
    assert {
        "labels": {"team": "crm"},
        "annotations": {"owner": "Ada L."},
        "imagePullSecrets": [{"name": "hub"}],
    }.items() <= manifest["spec"]["predictor"].items()
    own_folder = {"storageUri": f"{bucket}/job/serving/triton"}
    change = {"spec": {"predictor": {"minReplicas": 3, "model": own_folder}}}
    plane.kubectl(
        "patch", "isvc", "shop", "-n", namespace, "--type=merge", "-p", json.dumps(change)
    )

    def running():
        predictor = plane.get("isvc", "shop", "-n", namespace)["spec"]["predictor"]
        assert predictor["minReplicas"] == 3
        return served(predictor["model"]["storageUri"])

    assert job.run("features.exclude=flag").outcome == "unchanged"
    assert running() == (1, ["colour", "x"])
    job.run()
    assert running() == (2, ["colour", "flag", "x"])
    command("models", "rollback", "job", "--store", bucket)
    assert running() == (1, ["colour", "x"])

    job.store = f"{bucket}/trial"
    with pytest.raises(InputError, match="not from this store"):
        job.run()
    assert running() == (1, ["colour", "x"])


def test_the_next_whole_run_finishes_a_deployment(job, monkeypatch):
    def fail(*_):
        raise Failure("The disk is full.")

    job.write(TABLE, "multiclass")
    with monkeypatch.context() as broken, pytest.raises(Failure, match="disk is full"):
        broken.setattr("userfold.core.serving.published_files.write_repository", fail)
        job.run()
    assert "may not be served" in job.run(until="snapshot").warnings[0]
    assert not job.registry().store.list("job/serving/triton")
    assert job.run().outcome == "unchanged"
    assert served(f"{job.store}/job/serving/triton")[0] == 1
