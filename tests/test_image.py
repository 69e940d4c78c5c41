"""The whole pipeline in the built image: a container a step, non-root and read-only, on MinIO."""

import json
import os
import re
import tempfile
from pathlib import Path

import pytest
import yaml
from kfp import components, local
from support.containers import IMAGE, podman_with_image
from support.data import for_task
from support.job import ROOT

import docker
from userfold.core import load_spec
from userfold.core.store import open_store
from userfold.pipelines import compile_pipeline
from userfold.pipelines.graph import STEPS
from userfold.pipelines.result import read_result


@pytest.fixture(scope="module")
def engine():
    # Not under pytest's folder: a socket's path must be short.
    with podman_with_image(Path(tempfile.mkdtemp(prefix="pod-"))) as found:
        yield found


@pytest.fixture
def spec(job, bucket):
    open_store(bucket).write("data.csv", for_task("binary").to_csv(index=False).encode())
    cluster = {"image": IMAGE, "gpus": 0, "retries": 0}
    job.write(None, "binary", data={"path": f"{bucket}/data.csv"}, cluster=cluster)
    return load_spec(job.spec_file)


def confined(podman, *arguments):
    limits = ["--memory=4g", f"--cgroup-parent={podman.cgroup}", "--pull=never"]
    closed = ["--read-only", "--read-only-tmpfs=false", "--tmpfs=/tmp", "--cap-drop=all"]
    return podman("run", "--rm", "--network=host", *limits, *closed, *arguments)


def test_the_image_is_not_root_and_takes_users_code_on_top(engine, tmp_path):
    podman, _ = engine
    (tmp_path / "my_models.py").write_text("import os, userfold.core\nprint(os.getuid())")
    podman.build(ROOT / "docker/Dockerfile.custom", "localhost/custom", IMAGE, tmp_path)
    assert confined(podman, "localhost/custom", "python3", "-m", "my_models") == "65532\n"
    assert "predict" in confined(podman, IMAGE)


@pytest.fixture
def run_compiled(engine, spec, bucket, minio, tmp_path, monkeypatch):
    podman, address = engine
    monkeypatch.setenv("DOCKER_HOST", address)
    # kfp.local removes each container at once, and then takes "not found" for success.
    start = docker.models.containers.ContainerCollection.run
    monkeypatch.setattr(
        docker.models.containers.ContainerCollection,
        "run",
        lambda *parts, **options: start(*parts, **options | {"auto_remove": False}),
    )
    file = tmp_path / "pipeline.yaml"
    compile_pipeline(spec, file, store=f"{bucket}/store")
    # The backend resolves the image parameter, and kfp.local does not.
    file.write_text(re.sub(r"(?m)^( +image: )'\{\{.*", rf"\1{IMAGE}", file.read_text()))
    runner = local.DockerRunner(
        environment=minio,
        network_mode="host",
        read_only=True,
        tmpfs={"/tmp": ""},
        cap_drop=["ALL"],
        mem_limit="4g",
        cgroup_parent=podman.cgroup,
    )
    root, mask = podman.folder / f"artifacts-{tmp_path.name}", os.umask(0)
    root.mkdir()  # which the container's user may write
    local.init(runner, pipeline_root=str(root), workspace_root=str(tmp_path / "workspace"))
    yield components.load_component_from_file(str(file))
    os.umask(mask)


def only_run(bucket):
    [run] = {entry.path.split("/")[3] for entry in open_store(bucket).list("store/job/runs")}
    return run


def test_the_compiled_pipeline_runs_in_containers(run_compiled, bucket):
    run_compiled(epochs=4, overrides="train.seed=3")
    result = read_result(f"{bucket}/store", "job", only_run(bucket), STEPS)
    assert (result.outcome, result.version) == ("promoted", 1)
    assert result.metrics["y"]["roc_auc"].value > 0.9
    used = open_store(bucket).read(f"store/job/runs/{result.run}/spec.yaml")
    assert {"epochs": 4, "seed": 3}.items() <= yaml.safe_load(used)["train"].items()


def test_a_failing_step_fails_the_run(run_compiled, bucket, capsys):
    with pytest.raises(RuntimeError, match=r"failed: .*train"):
        run_compiled(overrides="train.device=cuda")
    assert "A GPU was requested" in capsys.readouterr().out
    assert open_store(bucket).read("store/job/live.json") is None


def test_the_argo_commands_run_in_order(engine, spec, bucket, minio, tmp_path):
    compile_pipeline(spec, tmp_path / "argo.yaml", store=f"{bucket}/store", target="argo")
    workflow = yaml.safe_load((tmp_path / "argo.yaml").read_text())["spec"]
    values = {f"parameters.{p['name']}": p["value"] for p in workflow["arguments"]["parameters"]}
    values["uid"] = "0a1b-2c3d"
    filled = re.sub(r"\{\{workflow\.(.+?)\}\}", lambda m: values[m[1]], json.dumps(workflow))
    templates = {template["name"]: template for template in json.loads(filled)["templates"]}
    done = []
    for task in templates[workflow["entrypoint"]]["dag"]["tasks"]:
        assert set(task["dependencies"]) <= set(done)
        box = templates[task["template"]]["container"]
        secrets = [
            f"-e{e['name']}={minio[e['valueFrom']['secretKeyRef']['key']]}" for e in box["env"]
        ]
        command = [*box["command"], *box["args"]]
        if outputs := templates[task["template"]].get("outputs"):  # as Argo collects them
            file = outputs["parameters"][0]["valueFrom"]["path"]
            command = ["sh", "-c", f'"$@" && cat {file}', "sh", *command]
        printed = confined(engine[0], *secrets, box["image"], *command)
        assert not outputs or printed.endswith("\ntrue")
        done.append(task["name"])
    assert read_result(f"{bucket}/store", "job", "0a1b-2c3d", done).outcome == "promoted"
