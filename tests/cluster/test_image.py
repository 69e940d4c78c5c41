"""The whole pipeline in the built image: a container a step, non-root and read-only, on MinIO."""

import json
import os
import re
import runpy
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml
from kfp import components, local
from support.argo import run_workflow
from support.containers import IMAGE, podman_with_image
from support.data import for_task
from support.job import ROOT, read_result
from support.model_server import ModelServer
from support.servers import RestartableMinio, free_port, wait_until
from support.workflows import Execution

import docker
from userfold.core import load_spec
from userfold.core.runs.steps import STEPS
from userfold.core.store import open_store
from userfold.pipelines import compile_pipeline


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


def confinement(podman, memory="4g"):
    # Beside other tests, a second thread only spins.
    return [*podman.confinement(memory), "--env=OMP_NUM_THREADS=1"]


def confined(podman, *arguments):
    return podman(*confinement(podman), *arguments)


def test_the_image_is_not_root_and_takes_users_code_on_top(engine, tmp_path):
    podman, _ = engine
    (tmp_path / "my_models.py").write_text("import os, userfold.core\nprint(os.getuid())")
    podman.build(ROOT / "docker/Dockerfile.custom", "localhost/custom", IMAGE, tmp_path)
    assert confined(podman, "localhost/custom", "python3", "-m", "my_models") == "65532\n"
    assert "predict" in confined(podman, IMAGE)


def test_the_image_compiles_nothing_as_a_step_starts_and_suits_kuberay(engine):
    steps = ", ".join(f"userfold.components.{step.replace('-', '_')}.executor" for step in STEPS)
    script = f"import kfp.dsl.executor_main, ray.dashboard.optional_deps, {steps}"
    # With -v, Python names the file that each module's code comes from.
    log = confined(
        engine[0], IMAGE, "bash", "-c", f"python3 -v -c '{script}' 2>&1 && ray --version"
    )
    sources = re.findall(r"(?m)^# code object from '?([^'\n]+)", log)
    assert len(sources) > 500 and [file for file in sources if not file.endswith(".pyc")] == []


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
    run_compiled(epochs="4", overrides="train.seed=3")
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

    def run_container(container, decision_file):
        secrets = [
            f"-e{item['name']}={minio[item['valueFrom']['secretKeyRef']['key']]}"
            for item in container["env"]
            if "valueFrom" in item
        ]
        command = [*container["command"], *container["args"]]
        if decision_file:
            command = ["sh", "-c", f'"$@" && cat {decision_file}', "sh", *command]
        return confined(engine[0], *secrets, container["image"], *command).splitlines()[-1]

    template = yaml.safe_load((tmp_path / "argo.yaml").read_text())
    done = run_workflow(template, "0a1b-2c3d", run_container)
    assert tuple(done) == (*STEPS, "conclude")
    assert read_result(f"{bucket}/store", "job", "0a1b-2c3d", STEPS).outcome == "promoted"


@pytest.fixture
def kubeflow_with_containers(engine, backend, monkeypatch):
    """Makes the stand-in run each step in the image. Returns a function that gives the last run."""
    podman, _ = engine
    monkeypatch.setenv("CONTAINERS_CONF", podman.environment["CONTAINERS_CONF"])

    def use(secret, memory="4g"):
        def launch(image, command, environment, folder):
            variables = [f"--env={name}" for name in environment]
            options = [*confinement(podman, memory), *variables, f"--volume={folder}:{folder}"]
            return [*podman.command, *options, image, *command]

        folder = podman.folder / "pods"
        backend.start = lambda run, pipeline: Execution(run, pipeline, folder, secret, launch)
        return lambda: list(backend.workflows.values())[-1] if backend.workflows else None

    return use


def test_the_image_serves_the_live_model(engine, spec, job, bucket, minio):
    podman, _ = engine
    job.store = f"{bucket}/store"
    job.run()
    port, variables = free_port(), [f"--env={name}={value}" for name, value in minio.items()]
    serve = ["userfold", "serve", "job", f"--store={job.store}", f"--port={port}"]
    container = confined(podman, "--detach", *variables, IMAGE, *serve).strip()
    try:
        server = ModelServer(f"127.0.0.1:{port}")
        wait_until(server.is_ready, "the server", 120)
        rows = for_task("binary").head(5)
        assert server.scores(rows) == pytest.approx(job.predict(rows).y_pred, abs=1e-6)
    finally:
        podman("rm", "--force", "--time=0", container)


def test_a_step_that_passes_its_memory_limit_names_the_setting(
    kubeflow_with_containers, spec, job, bucket, minio, command
):
    kubeflow_with_containers(minio, memory="40m")
    printed = command("submit", job.spec_file, "--store", bucket, "--wait", status=1)
    assert "snapshot was killed" in printed and "raise cluster.step_memory" in printed


def test_real_data_is_promoted_through_a_two_minute_outage(
    kubeflow_with_containers, public, tmp_path, command, monkeypatch
):
    prepare = runpy.run_path(ROOT / "examples/prepare_cmapss.py")["prepare"]
    prepare(public / "data/cmapss", tmp_path)

    def submit(store):
        flags = ["--image", IMAGE, "--gpus=0", "--set=data.path=s3://data/train.csv"]
        flags.append("--set=train.epochs=8")
        printed = command(
            "submit", ROOT / "examples/cmapss.yaml", "--store", store, *flags, "--json"
        )
        return json.JSONDecoder().raw_decode(printed)[0], printed

    def interrupt_training():
        def is_training():
            # Progress is logged every few seconds, so only the first epoch is sure to be named.
            run = last_run()
            return run and run.log_file and "epoch 1\n" in run.log_file.read_text()

        wait_until(is_training, "training", 900)
        server.go_away_for(120)

    with RestartableMinio(tmp_path) as server, ThreadPoolExecutor(1) as pool:
        for name, value in server.variables.items():
            monkeypatch.setenv(name, value)
        (data := open_store("s3://data")).prepare()
        data.write("train.csv", (tmp_path / "train.csv").read_bytes())
        last_run = kubeflow_with_containers(server.variables)
        interrupting = pool.submit(interrupt_training)
        result, printed = submit("s3://disturbed")
        interrupting.result()
        assert time.time() - server.stopped_at > 120 and "Training goes on" in printed
        undisturbed, _ = submit("s3://undisturbed")
    print(printed)
    assert (result["outcome"], result["version"]) == ("promoted", 1)
    assert result["metrics"] == undisturbed["metrics"]
    assert result["metrics"]["rul"]["rmse"]["value"] < 18
