"""Several processes on one node, and on several nodes through a TrainJob."""

import copy
import json
import signal
import sys
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
import torch
import yaml
from kubernetes import config
from support.data import for_task
from support.kubernetes import core
from support.servers import background, wait_until

from userfold.components.train.request import TrainRequest
from userfold.components.train.train_job import manifest
from userfold.core import load_spec
from userfold.core.errors import Failure
from userfold.core.features.schema import FeatureSchema
from userfold.core.images import CONTAINER_SECURITY, POD_SECURITY
from userfold.core.runs import cluster_job
from userfold.core.runs.outputs.split_reader import Splits
from userfold.core.runs.run import Run
from userfold.core.runs.step_context import StepContext
from userfold.core.runs.steps import ArtifactRef
from userfold.core.runs.task import RunningTask
from userfold.core.store import open_store
from userfold.core.training.batches import BatchStream
from userfold.core.training.dataset import ExampleLoader
from userfold.core.training.devices import Ranks
from userfold.core.training.history import StreamPosition
from userfold.pipelines.argo_step import artifact_path
from userfold.pipelines.doctor.jobs import check_trainer

TABLE = for_task("regression")
TRAIN_INPUTS = {"inputs": "snapshot", "splits": "split-by-user", "stats": "compute-stats"}
ENDLESS = {"epochs": 100_000, "patience": 100_000}


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=2e-5)


def in_files(job, sizes, **train):
    table, start = for_task("regression", rows=sum(sizes)), 0
    for number, size in enumerate(sizes):
        job.write(table[start : (start := start + size)], file=f"data/{number}.parquet")
    return job.write(None, file="data", train=train)


@pytest.mark.slow
def test_two_processes_match_one_and_a_checkpoint_resumes_under_either(job):
    job.write(TABLE, train={"batch_size": 63, "epochs": 4})
    alone = job.run(until="train") and job.weights()
    half = job.run("train.processes=2", "train.epochs=2", until="train").run
    assert job.summary("train")["processes"] == 2
    job.run(f"train.resume={half}", until="train")
    assert_close(job.weights(), alone)
    half = job.run("train.epochs=2", until="train", force=True).run
    job.run(f"train.resume={half}", "train.processes=2", until="train")
    assert_close(job.weights(), alone)


@pytest.mark.parametrize("memory", ["1Gi", "20Ki"])
def test_ranks_see_disjoint_examples(job, monkeypatch, memory):
    in_files(job, [900, 100, 500, 300], batch_size=30, memory=memory).run(until="compute-stats")
    monkeypatch.setattr(Ranks, "broadcast", lambda self, value, device: value)
    store, seen = open_store(job.store), []
    schema = store.load(job.output("compute-stats").path("features.json"), FeatureSchema)
    for rank in range(3):
        splits, spec = Splits(store, job.output("split-by-user")), load_spec(job.spec_file)
        loader = ExampleLoader(splits, schema, spec)
        stream = BatchStream(loader, spec, torch.device("cpu"), Ranks(rank, 3))
        batches = zip(range(stream.steps_per_epoch), stream.batches(StreamPosition()), strict=False)
        seen.append({tuple(row) for _, batch in batches for row in batch.inputs.numbers.tolist()})
    assert sum(map(len, seen)) == len(set.union(*seen)) > 0.7 * schema.rows


@pytest.mark.slow
def test_uneven_streamed_shards_stop_early_together(job):
    in_files(
        job, [1500, 40, 260], memory="20Ki", processes=2, epochs=200, patience=1, tolerance=0.05
    )
    assert job.run().outcome == "promoted"
    assert job.summary("train")["streamed"] and job.summary("train")["epochs"] < 20


@pytest.mark.slow
def test_one_rank_dying_fails_the_step_promptly(job):
    job.write(TABLE, train={"processes": 2, **ENDLESS})
    command = [
        Path(sys.executable).with_name("userfold"),
        "run",
        job.spec_file,
        "--store",
        job.store,
    ]
    with background(command, log := job.folder / "log") as process:
        wait_until(lambda: list(Path(job.store).rglob("latest/*.safetensors")), "a checkpoint")
        family = psutil.Process(process.pid).children(recursive=True)
        main_process, other = (p for p in family if "--multiprocessing-fork" in p.cmdline())
        other.kill()
        assert process.wait(20) == 1
    assert "A training process died" in log.read_text() and not main_process.is_running()


class Cluster:
    """The real API server, with this test as Kubeflow Trainer's controller."""

    def __init__(self, job, plane, namespace, stack):
        self.job, self.plane, self.namespace, self.stack = job, plane, namespace, stack

    def start_step(self):
        """The train step as its pod runs it."""
        job = self.job
        arguments = [f"store={job.store}", f"run_id={job.result.run}", "nodes=2", "image=team/i:1"]
        run = Run(open_store(job.store), "job", job.result.run)
        for name, task in TRAIN_INPUTS.items():  # as the earlier pods would have left them
            content = Path(job.artifacts[name].path).read_bytes()
            run.store.write(artifact_path(run, task, name), content)
            arguments.append(f"{name}={task}/{name}")
        script = "import sys, userfold.core.runs.cluster_job as t; "
        script += "t.POLL_SECONDS = 0.3; "
        script += "from userfold.pipelines.argo_step import main; main(*sys.argv[1:])"
        command = [sys.executable, "-c", script, "train", "job", *arguments]
        return self.stack.enter_context(background(command, job.folder / "step.log"))

    def step_log(self):
        return (self.job.folder / "step.log").read_text()

    def jobs(self):
        return self.plane.get("trainjobs", "-n", self.namespace)["items"]

    def start_nodes(self, **more):
        [job] = wait_until(self.jobs, "the TrainJob")
        trainer, nodes = job["spec"]["trainer"], []
        place = {"NNODES": trainer["numNodes"], "NPROC_PER_NODE": trainer["numProcPerNode"]}
        place |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 1}
        # Torch's own rendezvous would listen on every interface.
        more |= {
            "USERFOLD_RENDEZVOUS": f"file://{self.job.folder}/meeting",
            "GLOO_SOCKET_IFNAME": "lo",
        }
        for rank in range(trainer["numNodes"]):
            variables = {
                f"PET_{key}": str(value) for key, value in (place | {"NODE_RANK": rank}).items()
            }
            command = [sys.executable, *trainer["command"][1:], *trainer["args"]]
            log = self.job.folder / f"node{rank}.log"
            nodes.append(self.stack.enter_context(background(command, log, variables | more)))
        return nodes

    def end_job(self, kind):
        condition = {"type": kind, "status": "True", "reason": kind, "message": "by the test"}
        status = {"conditions": [condition | {"lastTransitionTime": "2025-01-01T00:00:00Z"}]}
        name, patch = self.jobs()[0]["metadata"]["name"], json.dumps({"status": status})
        where = ["-n", self.namespace, "--subresource=status", "--type=merge"]
        self.plane.kubectl("patch", "trainjob", name, *where, "-p", patch)


@pytest.fixture
def cluster(job, bucket, plane, namespace, public, monkeypatch):
    plane.install(public / "contracts/trainjobs.crd.yaml")
    monkeypatch.setenv("KUBECONFIG", str(plane.as_step(namespace, "components/trainer")))
    job.store = bucket
    with ExitStack() as stack:
        yield Cluster(job, plane, namespace, stack)


def test_a_retried_step_attaches_to_its_job_and_leaves_none(cluster, job):
    job.write(TABLE).run(until="compute-stats")
    first = cluster.start_step()
    [submitted] = wait_until(cluster.jobs, "the TrainJob")
    first.kill()
    retry = cluster.start_step()
    assert [node.wait(120) for node in cluster.start_nodes()] == [0, 0]
    assert [item["metadata"]["uid"] for item in cluster.jobs()] == [submitted["metadata"]["uid"]]
    cluster.end_job("Complete")
    assert (retry.wait(30), cluster.jobs()) == (0, [])
    assert "attached to" in cluster.step_log() and "TrainJob: Complete" in cluster.step_log()
    assert job.run().outcome == "promoted" and job.result.steps["train"].cached
    together = job.weights()
    job.run(until="train", force=True)
    assert_close(together, job.weights())


def test_a_job_that_kubernetes_fails_fails_the_step(cluster, job, plane, namespace, monkeypatch):
    owner = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow", "name": "run", "uid": "1"}
    container = {"name": "main", "image": "i", "securityContext": CONTAINER_SECURITY}
    pod = core("Pod", "step", spec={"containers": [container], "securityContext": POD_SECURITY})
    pod["metadata"]["ownerReferences"] = [owner]
    plane.apply(namespace, pod)
    monkeypatch.setenv("HOSTNAME", "step")
    job.write(TABLE).run(until="compute-stats")
    step = cluster.start_step()
    assert wait_until(cluster.jobs, "the TrainJob")[0]["metadata"]["ownerReferences"] == [owner]
    cluster.end_job("Failed")
    assert (step.wait(30), cluster.jobs(), "by the test" in cluster.step_log()) == (1, [], True)


def test_a_failed_job_gives_its_own_reason(cluster, job):
    job.write(TABLE, train={"learning_rate": 1e30}).run(until="compute-stats")
    step = cluster.start_step()
    assert [node.wait(120) for node in cluster.start_nodes()] == [2, 2]
    assert (step.wait(30), cluster.jobs()) == (2, [])
    assert "failed: The loss diverged" in cluster.step_log()


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_cancelled_step_leaves_no_job(cluster, job, how):
    job.write(TABLE, train=ENDLESS).run(until="compute-stats")
    step = cluster.start_step()
    wait_until(lambda: "TrainJob: waiting" in cluster.step_log(), "the step to watch")
    step.send_signal(how)
    if how == signal.SIGKILL:
        assert cluster.start_nodes(USERFOLD_ORPHAN_SECONDS="2")[0].wait(120) != 0
    wait_until(lambda: not cluster.jobs(), "the job to go")


def test_the_jobs_pods_take_the_gpus_and_pass_pod_security(cluster, job, plane, namespace):
    settings = {"node_selector": {"pool": "gpu"}, "image_pull_secrets": "registry"}
    settings |= {"pod_labels": {"team": "crm"}, "pod_annotations": {"owner": "Ada L."}}
    job.write(TABLE, cluster=settings).run(until="compute-stats")
    inputs = ArtifactRef.read(job.artifacts["inputs"])
    splits, stats = job.output("split-by-user"), job.output("compute-stats")
    request = TrainRequest(
        inputs=inputs, splits=splits, stats=stats, key="key", parent_version=None, gpus=2
    )
    step = StepContext.open(RunningTask("train"), inputs)
    written = manifest(step, request, nodes=3, image="team/i:1")
    plane.apply(namespace, written)
    trainer, [patch] = written["spec"]["trainer"], written["spec"]["runtimePatches"]
    [replicated] = patch["trainingRuntimeSpec"]["template"]["spec"]["replicatedJobs"]
    metadata, pod = replicated["template"]["spec"]["template"].values()
    assert (metadata["labels"]["team"], metadata["annotations"]["owner"]) == ("crm", "Ada L.")
    assert pod["imagePullSecrets"] == [{"name": "registry"}]
    pod["containers"][0] |= {"image": trainer["image"], "resources": trainer["resourcesPerNode"]}
    plane.apply(namespace, core("Pod", "node", spec=pod))
    placed = wait_until(
        lambda: plane.get("pod", "node", "-n", namespace)["spec"].get("nodeName"), "a node"
    )
    assert (placed, trainer["numProcPerNode"]) == ("gpu-node", 2)


def test_an_old_trainer_is_refused_and_doctor_finds_each_gap(
    cluster, job, plane, namespace, public, tmp_path
):
    job.write(TABLE, cluster={"nodes": 2, "service_account": "userfold"}).run(until="compute-stats")
    settings = load_spec(job.spec_file).cluster
    api = config.new_client_from_config(str(plane.kubeconfig))

    def install(definition):
        (file := tmp_path / "crd.yaml").write_text(json.dumps(definition))
        plane.install(file)

    definition = yaml.safe_load((public / "contracts/trainjobs.crd.yaml").read_text())
    old = copy.deepcopy(definition)
    fields = old["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
    del fields["properties"]["runtimePatches"]
    fields.pop("x-kubernetes-validations", None)
    install(old)
    assert "Trainer 2.2 or newer" in check_trainer(api, settings, namespace).text
    assert (cluster.start_step().wait(60), cluster.jobs()) == (2, [])
    assert "Upgrade to Trainer 2.2 or newer" in cluster.step_log()

    install(definition)
    assert "no ClusterTrainingRuntime" in check_trainer(api, settings, namespace).text
    kind, group = "ClusterTrainingRuntime", definition["spec"]["group"]
    old["metadata"] = {"name": f"clustertrainingruntimes.{group}"}
    old["spec"] |= {"scope": "Cluster", "names": {"kind": kind, "plural": f"{kind.lower()}s"}}
    install(old)
    runtime = core(kind, "torch-distributed") | {"apiVersion": f"{group}/v1alpha1"}
    plane.kubectl("apply", "-f-", objects=[runtime])
    assert check_trainer(api, settings, namespace).state == "ok"
    plane.kubectl("delete", "rolebinding", "userfold-trainer", "-n", namespace)
    wait_until(lambda: "may not create" in check_trainer(api, settings, namespace).text, "RBAC")


def test_a_job_that_no_controller_picks_up_is_given_up_on(cluster, job, monkeypatch):
    monkeypatch.setattr(cluster_job, "POLL_SECONDS", 0.1)
    monkeypatch.setattr(cluster_job, "_CONTROLLER_WAIT_SECONDS", 1)
    job.write(TABLE).run(until="compute-stats")
    with pytest.raises(Failure, match="No controller has picked up"):
        job.call("train", nodes=2, image="i")
    assert cluster.jobs() == []
