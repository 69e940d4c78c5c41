"""`cluster.data_pods`: RayJobs on the real API server, with these tests as KubeRay's operator.

No package ships KubeRay's definition of a RayJob. Without the file from
`scripts/fetch_contracts.sh`, one that takes any field stands in, and its own test is skipped.
"""

import asyncio
import json
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import pytest
from kubernetes import client, config
from support.data import for_task
from support.kubernetes import core
from support.messages import assert_names
from support.servers import background, program, unavailable, wait_until

from userfold.components.ray_job import submitting
from userfold.components.ray_job.manifest import RAY_JOB, manifest
from userfold.core import InputError, load_spec
from userfold.core.errors import Failure
from userfold.core.runs import cluster_job
from userfold.core.runs.ray_cluster import NO_USAGE_REPORTS, quiet_home
from userfold.core.runs.run import Run
from userfold.core.spec.pods import RAY_JOB_VARIABLE, TIME_LIMIT_VARIABLE
from userfold.core.store import open_store
from userfold.pipelines.doctor.cluster import check_quotas
from userfold.pipelines.doctor.jobs import check_kuberay

DEFINITION = Path(os.environ.get("USERFOLD_TEST_DATA", ""), "contracts/rayjobs.crd.yaml")
OPEN = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
CLUSTER = {"data_pods": 2, "service_account": "userfold", "image": "team/i:1", "gpus": 0}


def stand_in_definition(cluster_fields):
    cluster = {"type": "object", "properties": cluster_fields}
    spec = OPEN | {"properties": {"rayClusterSpec": cluster}}
    schema = {"type": "object", "properties": {"spec": spec, "status": OPEN}}
    version = {"name": "v1", "served": True, "storage": True, "subresources": {"status": {}}}
    return core("CustomResourceDefinition", "rayjobs.ray.io") | {
        "apiVersion": "apiextensions.k8s.io/v1",
        "spec": {
            "group": "ray.io",
            "scope": "Namespaced",
            "names": {"kind": "RayJob", "plural": "rayjobs"},
            "versions": [version | {"schema": {"openAPIV3Schema": schema}}],
        },
    }


class Operator:
    """Has the API server's full rights, where the step has only those of manifests/."""

    def __init__(self, plane, namespace, folder):
        self.plane, self.namespace, self.folder = plane, namespace, folder
        self.api = config.new_client_from_config(str(plane.kubeconfig))
        self._objects = client.CustomObjectsApi(self.api)
        self._collection = ("ray.io", "v1", namespace, "rayjobs")

    def install(self, has_tokens=True):
        fields = {"rayVersion": {"type": "string"}, "headGroupSpec": OPEN}
        fields["workerGroupSpecs"] = {"type": "array", "items": OPEN}
        fields |= {"authOptions": OPEN} if has_tokens else {}
        (file := self.folder / "crd.json").write_text(json.dumps(stand_in_definition(fields)))
        self.plane.install(DEFINITION if has_tokens and DEFINITION.exists() else file)

    def jobs(self):
        return self._objects.list_namespaced_custom_object(*self._collection)["items"]

    def next_job(self):
        [job] = wait_until(self.jobs, "a RayJob")
        return job

    def change(self, job, **fields):
        objects, name = self._objects, job["metadata"]["name"]
        is_status = "status" in fields
        patch = objects.patch_namespaced_custom_object_status
        patch = patch if is_status else objects.patch_namespaced_custom_object
        patch(*self._collection, name, fields)

    @contextmanager
    def running_jobs(self, run_on_head):
        """Runs each job's entry point. Yields the list of the jobs so far."""
        seen, has_ended = [], threading.Event()

        def control():
            while not has_ended.wait(0.2):
                for job in self.jobs():
                    if "status" not in job:
                        seen.append(job)
                        self.change(job, status={"jobDeploymentStatus": "Running"})
                        phase = "Failed" if run_on_head(job["spec"]["entrypoint"]) else "Complete"
                        with suppress(client.ApiException):  # a step that failed has deleted it
                            self.change(job, status={"jobDeploymentStatus": phase})

        with ThreadPoolExecutor(1) as pool:
            controlling = pool.submit(control)
            try:
                yield seen
            finally:
                has_ended.set()
        controlling.result()


@pytest.fixture
def operator(plane, namespace, job, monkeypatch):
    operator = Operator(plane, namespace, job.folder)
    operator.install()
    monkeypatch.setenv("KUBECONFIG", str(plane.as_step(namespace, "components/ray")))
    monkeypatch.setattr(cluster_job, "POLL_SECONDS", 0.2)
    monkeypatch.setattr(submitting, "_NEEDED_MODULES", ["ray"])  # only the image has the job API
    job.write(for_task("binary"), "binary", cluster=CLUSTER)
    return operator


@pytest.fixture
def waiting_step(operator, job, monkeypatch):
    """Returns a function that runs split-by-user, while another thread acts on its RayJob."""
    job.run(until="snapshot")
    monkeypatch.setenv(RAY_JOB_VARIABLE, "[]")

    def fail(act=lambda: None, error_type=Failure):
        with ThreadPoolExecutor(1) as pool:
            acting = pool.submit(act)
            with pytest.raises(error_type) as failure:
                job.call("split-by-user")
        acting.result()
        assert operator.jobs() == [] and not list(Path(job.store).glob("job/runs/*/jobs/*/*"))
        return str(failure.value)

    return fail


@pytest.fixture
def run_on_head(tmp_path):
    """Starts a head and a worker as KubeRay would, with a token, where no network is."""
    if os.geteuid() != 0:
        unavailable("a network namespace needs root")
    with tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp") as folder:
        variables = {
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(),
            "RAY_ADDRESS": "127.0.0.1:6379",
            **NO_USAGE_REPORTS,
            "RAY_TMPDIR": folder,
            **quiet_home(Path(folder)),
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        }
        isolated = [program("unshare"), "--net", "--pid", "--mount-proc", "--kill-child", "sh"]
        log = tmp_path / "ray.log"
        with background(isolated, log, variables, stdin=subprocess.PIPE, text=True) as shell:

            def run(command):
                status = Path(folder, secrets.token_hex(4))
                print(f"{command} </dev/null; echo $? >{status}", file=shell.stdin, flush=True)
                return int(wait_until(status.read_text, command, 300))

            node = "ray start --node-ip-address=127.0.0.1 --object-store-memory=100000000"
            for command in (
                f"{program('ip')} link set lo up",
                f"{node} --head --num-cpus=0 --include-dashboard=false --disable-usage-stats",
                f"{node} --address=127.0.0.1:6379 --num-cpus=1",
            ):
                assert run(command) == 0, log.read_text()
            yield run


def test_jobs_give_one_machines_results_and_are_not_started_to_reuse(
    operator, run_on_head, job, monkeypatch, capsys
):
    def use_ray():
        monkeypatch.setenv(RAY_JOB_VARIABLE, "[]")

    def use_threads():
        monkeypatch.delenv(RAY_JOB_VARIABLE)

    local = job.run()
    job.store += " $(it's) on Ray"  # the entry point goes through a shell
    with operator.running_jobs(run_on_head) as jobs:
        result = job.run(before={"split-by-user": use_ray, "train": use_threads})
        assert (result.outcome, result.metrics, len(jobs)) == ("promoted", local.metrics, 2)
        assert job.artifacts["sizes"].metadata["train_rows"] > 0
        assert "<html" in Path(job.artifacts["data_report"].path).read_text()

        job.run("train.seed=5", until="compute-stats", before={"split-by-user": use_ray})
        assert job.result.steps["compute-stats"].cached and len(jobs) == 2

        capsys.readouterr()
        job.score()
        assert len(jobs) == 3 and '\nresult: {"' in capsys.readouterr().out
        assert open_store(job.store).read("job/scores/latest.json")

        with pytest.raises(InputError, match=r"RayJob uf-job-\w+ failed: .*missing\.csv"):
            job.score(data_path=str(job.folder / "missing.csv"))
    assert operator.jobs() == [] and not list(Path(job.store).glob("job/*/*/jobs/*/*"))


@pytest.mark.parametrize("phase", ["Failed", "ValidationFailed"])
def test_a_job_that_kuberay_fails_fails_the_step_and_the_run(operator, waiting_step, job, phase):
    status = {"jobDeploymentStatus": phase, "message": "by the test"}
    assert "by the test" in waiting_step(
        lambda: operator.change(operator.next_job(), status=status)
    )
    assert "by the test" in Run(open_store(job.store), "job", job.result.run).failure().message


def test_a_stopped_or_unattended_step_leaves_no_job(operator, waiting_step, monkeypatch):
    def cancel():
        operator.next_job()
        os.kill(os.getpid(), signal.SIGTERM)

    assert "was stopped" in waiting_step(cancel)
    with monkeypatch.context() as patch:
        patch.setattr(cluster_job, "_CONTROLLER_WAIT_SECONDS", 0.5)
        assert_names(waiting_step(), "No controller", "KubeRay")


def test_a_retry_attaches_or_waits_until_the_last_job_is_gone(operator, waiting_step, job, capsys):
    run = Run(open_store(job.store), "job", job.result.run)
    settings = load_spec(job.spec_file).cluster
    earlier = manifest(cluster_job.ClusterJob(RAY_JOB, run, "split-by-user"), settings, "2.61", [])
    operator.plane.apply(operator.namespace, earlier)
    failed = {"jobDeploymentStatus": "Failed", "message": "by the test"}
    operator.change(earlier, status=failed)
    assert "by the test" in waiting_step() and "attached to" in capsys.readouterr().out

    earlier["metadata"]["finalizers"] = ["ray.io/rayjob-finalizer"]
    operator.plane.apply(operator.namespace, earlier)
    operator.plane.kubectl("delete", "rayjobs", "--all", "--wait=false", "-n", operator.namespace)

    def finish_deleting():
        wait_until(lambda: run.heartbeat().is_working, "the step")
        threading.Event().wait(1)
        operator.change(earlier, metadata={"finalizers": None})
        operator.change(operator.next_job(), status=failed)

    assert "by the test" in waiting_step(finish_deleting)
    assert "submitted the RayJob" in capsys.readouterr().out


def test_an_image_without_the_job_api_is_named(waiting_step, monkeypatch):
    monkeypatch.setattr(submitting, "_NEEDED_MODULES", ["ray", "not_installed"])
    assert_names(waiting_step(error_type=InputError), "ray[default]", "kuberay")


@pytest.fixture
def fullest_job(job):
    labels = {"team": "crm", "app.kubernetes.io/created-by": "ada"}
    settings = {"pod_labels": labels, "pod_annotations": {"owner": "Ada L."}}
    settings |= {"image_pull_secrets": "hub", "time_limit": "1h", "cpu_image": "team/small:1"}
    settings["secret_keys"] = ["AWS_ENDPOINT_URL", "AWS_CA_BUNDLE"]
    spec = load_spec(job.write(None, "binary", cluster=CLUSTER | settings).spec_file)
    run = Run(open_store(job.store), "A_model.with-a-long-name", "run")
    return manifest(cluster_job.ClusterJob(RAY_JOB, run, "score"), spec.cluster, "2.61.0", ["DWH"])


@pytest.mark.skipif(not DEFINITION.exists(), reason="scripts/fetch_contracts.sh has not been run")
def test_kuberays_own_definition_takes_every_field(operator, fullest_job):
    operator.plane.apply(operator.namespace, fullest_job)
    fullest_job["spec"]["rayClusterSpec"]["headGroupSpec"]["misspelt"] = 1
    assert "misspelt" in operator.plane.apply(operator.namespace, fullest_job, check=False).stderr


def test_the_jobs_pods_pass_pod_security_and_are_shielded(plane, namespace, fullest_job):
    plane.as_step(namespace, "components/ray")
    policy = plane.get("networkpolicy", "userfold-ray", "-n", namespace)["spec"]
    cluster = fullest_job["spec"]["rayClusterSpec"]
    head, [workers] = cluster["headGroupSpec"], cluster["workerGroupSpecs"]
    assert (cluster["authOptions"], workers["replicas"]) == ({"mode": "token"}, 2)
    assert fullest_job["spec"]["activeDeadlineSeconds"] == 4200
    for name, group in {"head": head, "worker": workers}.items():
        pod = core("Pod", name, spec=group["template"]["spec"])
        pod["metadata"] |= group["template"]["metadata"]
        plane.apply(namespace, pod)
        labels, [container] = pod["metadata"]["labels"], pod["spec"]["containers"]
        assert policy["podSelector"]["matchLabels"].items() <= labels.items()
        assert (labels["team"], pod["metadata"]["annotations"]["owner"]) == ("crm", "Ada L.")
        assert labels["app.kubernetes.io/created-by"] == "kuberay-operator"  # for its service
        assert pod["spec"]["imagePullSecrets"] == [{"name": "hub"}]
        assert container["image"] == "team/small:1"
        variables = {variable["name"] for variable in container["env"]}
        assert ("DWH" in variables) == (name == "head")
        assert not variables & {RAY_JOB_VARIABLE, TIME_LIMIT_VARIABLE}


def test_the_head_asks_no_metadata_server_and_reports_to_nobody(fullest_job, tmp_path, monkeypatch):
    """Runs that part of Ray with the pod's files and variables, and with its requests cut off."""
    module = pytest.importorskip("ray.dashboard.modules.usage_stats.usage_stats_head")
    ask, send = mock.Mock(return_value="unknown"), mock.Mock(side_effect=OSError)
    monkeypatch.setattr(module.ray_usage_lib, "get_cloud_from_metadata_requests", ask)
    monkeypatch.setattr(module.ray_usage_lib, "is_ray_init_cluster", lambda _: False)
    monkeypatch.setattr("requests.Session.send", send)
    head = fullest_job["spec"]["rayClusterSpec"]["headGroupSpec"]["template"]
    [container] = head["spec"]["containers"]
    variables = {each["name"]: each["value"] for each in container["env"] if "value" in each}
    home = tmp_path / variables["HOME"].lstrip("/")
    home.mkdir()

    def start():
        config = mock.Mock(http_host="127.0.0.1", http_port=8265)
        with (
            mock.patch.dict(os.environ, variables | {"HOME": str(home)}),
            mock.patch.object(module.UsageStatsHead, "gcs_client"),
        ):
            asyncio.run(module.UsageStatsHead(config).run())

    start()
    assert ask.call_count == 1  # since nothing is mounted yet
    volumes = {volume["name"]: volume for volume in head["spec"]["volumes"]}
    [mount] = [mount for mount in container["volumeMounts"] if "subPath" in mount]
    [item] = volumes[mount["name"]]["downwardAPI"]["items"]
    assert item["path"] == mount["subPath"]
    content = head["metadata"]["annotations"][item["fieldRef"]["fieldPath"].split("'")[1]]
    (tmp_path / mount["mountPath"].lstrip("/")).write_text(content)
    start()
    assert ask.call_count == 1 and not send.called


def test_an_old_kuberay_is_refused_and_doctor_finds_each_gap(operator, waiting_step, job):
    plane, namespace, settings = (
        operator.plane,
        operator.namespace,
        load_spec(job.spec_file).cluster,
    )

    def finding():
        return check_kuberay(operator.api, settings, namespace)

    assert finding().state == "ok"
    plane.kubectl("delete", "crd", "rayjobs.ray.io")
    assert_names(finding().text, "cluster.data_pods", "Install")
    operator.install(has_tokens=False)
    assert finding().text == RAY_JOB.too_old
    assert RAY_JOB.too_old in waiting_step(error_type=InputError)
    operator.install()
    plane.kubectl("delete", "rolebinding", "userfold-ray", "-n", namespace)
    wait_until(lambda: "manifests/components/ray" in finding().text, "RBAC")
    assert "Apply manifests/components/ray" in waiting_step(error_type=InputError)


@pytest.mark.parametrize(
    ("hard", "needed"), [({"pods": "3"}, "4"), ({"requests.memory": "12Gi"}, "16384Mi")]
)
def test_a_quota_must_hold_the_whole_job(cluster_spec, hard, needed):
    quota = client.V1ResourceQuota(
        metadata=client.V1ObjectMeta(name="tight"), spec=client.V1ResourceQuotaSpec(hard=hard)
    )
    assert check_quotas([quota], load_spec(cluster_spec).cluster).state == "ok"
    finding = check_quotas([quota], load_spec(cluster_spec, ["cluster.data_pods=2"]).cluster)
    assert finding.state == "problem" and f"needs {needed}" in finding.text
