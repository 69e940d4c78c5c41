"""Manifests, scheduling and `doctor`, on a real API server and scheduler."""

import json
import os
import socket
import subprocess

import pytest
import typer
import yaml
from support.databases import postgresql_server
from support.job import ROOT
from support.kubeflow import Backend, serving
from support.kubernetes import GPU, core
from support.servers import minio_server, program, self_signed_certificate, wait_until

from userfold.cli.main import app
from userfold.components.snapshot.component import snapshot
from userfold.core import load_spec
from userfold.core.images import DEFAULT_IMAGE
from userfold.core.runs.steps import STEPS
from userfold.core.store import open_store
from userfold.pipelines import compile_pipeline
from userfold.pipelines.compiler.targets import compile_for_kubeflow
from userfold.pipelines.demo import write_demo

STORE_KEYS = {
    "AWS_ENDPOINT_URL",
    "AWS_REGION",
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
}


def secret_keys_of(container):
    assert not any("secretRef" in source for source in container.get("envFrom", []))
    variables = [item for item in container["env"] if "valueFrom" in item]
    return {item["valueFrom"]["secretKeyRef"]["key"] for item in variables}


@pytest.mark.parametrize(
    "folder", ["base", "overlays/minio", "overlays/existing-store", "overlays/gpu"]
)
def test_manifests_apply_under_restricted_pod_security(plane, namespace, folder):
    objects = plane.rendered(folder)
    plane.apply(namespace, *objects)
    assert "Secret" not in {item["kind"] for item in objects}
    launcher = plane.get("configmap", "kfp-launcher", "-n", namespace)["data"]
    store = yaml.safe_load(launcher["providers"])["minio"]["default"]
    assert (store["endpoint"] == "userfold-minio:9000") == ("existing" not in folder)


@pytest.mark.parametrize("role", ["server", "client"])
def test_federation_manifests_apply_and_their_commands_parse(plane, namespace, role):
    plane.apply(namespace, *(objects := plane.rendered(f"federation/{role}")))
    [spec] = [item["spec"] for item in objects if item["kind"] != "Service"]
    [container] = spec.get("jobTemplate", {"spec": spec})["spec"]["template"]["spec"]["containers"]
    command = typer.main.get_command(app).commands["federate"].commands[role]
    flags = {flag for parameter in command.params for flag in parameter.opts}
    assert {word.split("=")[0] for word in container["command"][4:] + container["args"]} <= flags
    assert secret_keys_of(container) == STORE_KEYS | {"USERFOLD_FEDERATION_TOKEN"}


@pytest.mark.parametrize("kind", ["deployment", "kserve"])
def test_serving_manifests_apply_and_their_commands_parse(plane, namespace, public, kind):
    plane.install(public / "contracts/inferenceservices.crd.yaml")
    plane.apply(namespace, *(objects := plane.rendered(f"serve/{kind}")))
    [spec] = [item["spec"] for item in objects if item["kind"] != "Service"]
    [container] = (spec.get("predictor") or spec["template"]["spec"])["containers"]
    command = typer.main.get_command(app).commands["serve"]
    arguments = command.make_context("serve", container["command"][2:]).params
    assert arguments["port"] == container["ports"][0]["containerPort"]
    assert container["image"] == DEFAULT_IMAGE
    assert secret_keys_of(container) == STORE_KEYS


def test_the_pod_security_check_can_fail(plane, namespace):
    [job] = [item for item in plane.rendered("overlays/minio") if item["kind"] == "Job"]
    del job["spec"]["template"]["spec"]["securityContext"]
    assert "PodSecurity" in plane.apply(namespace, job, check=False).stderr


def test_the_bucket_job_makes_the_bucket(plane, tmp_path, monkeypatch):
    program("mc")
    [job] = [item for item in plane.rendered("overlays/minio") if item["kind"] == "Job"]
    command = job["spec"]["template"]["spec"]["containers"][0]["command"]
    # The shared server may have the bucket already, from the tutorial.
    with minio_server(tmp_path) as environment:
        for name, value in (environment | {"MC_CONFIG_DIR": str(tmp_path / "mc")}).items():
            monkeypatch.setenv(name, value)
        for _ in range(2):
            subprocess.run(command, check=True)
        store = open_store("s3://userfold")
        store.write("probe", b"")
        assert [entry.path for entry in store.list("")] == ["probe"]


def test_the_service_account_may_do_little(plane, namespace):
    plane.apply(namespace, *plane.rendered("base"))

    def may(action):
        who = f"--as=system:serviceaccount:{namespace}:userfold"
        answer = plane.kubectl("auth", "can-i", *action.split(), "-n", namespace, who, check=False)
        return answer.stdout.strip() == "yes"

    assert may("get secret/userfold-store") and may("get configmap/kfp-launcher")
    assert not any(map(may, ["get secret/other", "list secrets", "create pods", "list nodes"]))


def test_gitops_objects_fit_the_crds(plane, namespace, public, cluster_spec, tmp_path):
    for kind in ("pipelines", "pipelineversions"):
        plane.kubectl("apply", "--server-side", "-f", public / f"contracts/kfp-{kind}.crd.yaml")
    plane.kubectl("wait", "crd", "--all", "--for=condition=Established")
    compile_pipeline(load_spec(cluster_spec), tmp_path / "out.yaml", target="kubernetes")
    plane.apply(namespace, *yaml.safe_load_all((tmp_path / "out.yaml").read_text()))
    [version] = plane.get("pipelineversions", "-n", namespace)["items"]
    assert version["spec"]["platformSpec"]["platforms"]


def argo_pod(spec, folder, step="train"):
    compile_pipeline(spec, folder / "argo.yaml", target="argo")
    workflow = yaml.safe_load((folder / "argo.yaml").read_text())["spec"]
    [train] = [template for template in workflow["templates"] if template["name"] == step]
    fields = {key: train[key] for key in ("nodeSelector", "tolerations", "volumes") if key in train}
    container = train["container"] | {"name": "main", "image": "userfold"}
    return fields | {"containers": [container], "securityContext": workflow["securityContext"]}


@pytest.mark.parametrize(
    ("step", "files"),
    [("train", ["AWS_CA_BUNDLE"]), ("conclude", ["AWS_CA_BUNDLE", "USERFOLD_NOTIFY_URL"])],
)
def test_an_argo_pod_mounts_only_the_keys_that_it_reads(
    plane, namespace, cluster_spec, step, files
):
    spec = load_spec(cluster_spec, ["cluster.secret_keys=[AWS_REGION, AWS_CA_BUNDLE]"])
    plane.apply(namespace, core("Pod", step, spec=argo_pod(spec, cluster_spec.parent, step)))
    volumes = plane.get("pod", step, "-n", namespace)["spec"]["volumes"]
    [secret] = [volume["secret"] for volume in volumes if "secret" in volume]
    assert [item["key"] for item in secret["items"]] == files


def node_of(plane, namespace, pod):
    """None if the scheduler finds no node."""
    plane.apply(namespace, core("Pod", "train", spec=pod))

    def decided():
        found = plane.get("pod", "train", "-n", namespace)
        return found["status"].get("conditions") and found

    return wait_until(decided, "the scheduler")["spec"].get("nodeName")


@pytest.mark.parametrize(
    ("setting", "node"), [("gpus=2", "gpu-node"), ("gpus=0", "cpu-node"), ("tolerations=[]", None)]
)
def test_the_scheduler_places_the_argo_train_pod(plane, namespace, cluster_spec, setting, node):
    spec = load_spec(cluster_spec, ["cluster.node_selector.pool=gpu", f"cluster.{setting}"])
    assert node_of(plane, namespace, argo_pod(spec, cluster_spec.parent)) == node


@pytest.mark.parametrize(("gpus", "node"), [("2", "gpu-node"), ("0", "cpu-node")])
def test_the_run_form_decides_where_kubeflow_trains(plane, namespace, job, gpus, node):
    job.write("user,x,y\n1,2,3\n", cluster={"node_selector": {"pool": "gpu"}})
    spec = load_spec(job.spec_file)
    container, settings = compile_for_kubeflow("retrain", spec, job.store).executor("train")
    artifact = type("Artifact", (), {"path": str(job.folder / "inputs")})
    placement = snapshot.python_func(str(job.spec_file), job.store, "r", artifact, None, gpus=gpus)
    outputs = placement._asdict()

    # As Kubeflow's driver resolves them. Argo's pod supplies what its backend would add.
    def resolved(reference):
        return outputs[
            reference["componentInputParameter"].removeprefix("pipelinechannel--snapshot-")
        ]

    pod = argo_pod(spec, job.folder)
    pod["nodeSelector"] = resolved(settings["nodeSelector"]["nodeSelectorJson"])
    pod["tolerations"] = resolved(settings["tolerations"][0]["tolerationJson"])
    limits = pod["containers"][0]["resources"]["limits"]
    limits[container["resources"]["accelerator"]["resourceType"]] = gpus
    assert node_of(plane, namespace, pod) == node
    assert bool(pod["tolerations"]) == bool(pod["nodeSelector"]) == (gpus != "0")


@pytest.fixture
def doctor(plane, namespace, bucket, minio, command, cluster_spec, monkeypatch):
    """Examines a healthy namespace, and returns the line about each subject."""
    monkeypatch.setenv("KUBECONFIG", str(plane.kubeconfig))
    plane.apply(namespace, core("Secret", "userfold-store", stringData=minio))
    open_store(bucket).write("events/a.csv", b"x")

    def examine(*arguments, status=0):
        usual = ["-n", namespace, "--store", bucket, "--set", f"data.path={bucket}/events/*.csv"]
        printed = command("doctor", cluster_spec, *usual, *arguments, status=status)
        assert minio["AWS_SECRET_ACCESS_KEY"] not in printed
        return {line[9:21].strip(): line for line in printed.splitlines()}

    return examine


def test_doctor_passes_a_healthy_cluster(doctor, plane, namespace, bucket):
    plane.apply(namespace, *plane.rendered("overlays/gpu"))
    found = doctor()
    assert [name for name, line in found.items() if not line.startswith("ok")] == [
        "Kubeflow",
        "retries",
    ]
    assert "'gpu-node'" in found["train step"] and "'cpu-node'" in found["other steps"]
    assert len(open_store(bucket).list("")) == 1


@pytest.mark.parametrize(
    ("arguments", "subject", "message"),
    [
        ("-n nowhere", "namespace", "no namespace 'nowhere'"),
        ("--set cluster.secret=other", "secret", "kubectl create secret generic other"),
        ("--set cluster.service_account=other", "account", "no service account other"),
        ("--store s3://absent", "store", "no bucket 'absent'"),
        ("--set data.path=local.csv", "store", "Pods cannot see"),
        ("--set cluster.data_pods=2 --set cluster.service_account=other", "KubeRay", "Ray"),
        ("--gpus 8", "train step", f"gpu-node, which has 4 of {GPU} where 8 is needed"),
        ("--set cluster.tolerations=[]", "train step", f"taint {GPU}=present:NoSchedule"),
        ("--set cluster.node_selector.pool=a100", "train step", "lacks the label pool=a100"),
        ("--set cluster.step_memory=1Ti", "other steps", "has 64Gi of memory"),
    ],
)
def test_doctor_names_a_problem(doctor, arguments, subject, message):
    line = doctor(*arguments.split(), status=1)[subject]
    assert line.startswith("problem") and message in line


def test_doctor_tries_the_keys_of_the_secret(doctor, plane, namespace, minio):
    for wrong, subject, message in [
        ({"AWS_SECRET_ACCESS_KEY": "wrong-key"}, "store", "refused access"),
        ({"AWS_REGION": ""}, "secret", "lacks AWS_REGION"),
        ({"AWS_SESSION_TOKEN": "t"}, "secret", "AWS_REGION, AWS_SESSION_TOKEN]"),
        ({"AWS_CA_BUNDLE": "c"}, "secret", "AWS_CA_BUNDLE, which pods would not get"),
    ]:
        plane.apply(namespace, core("Secret", "userfold-store", stringData=minio | wrong))
        assert message in doctor(status=1)[subject]


def test_doctor_tries_the_table_of_scores(doctor, plane, namespace, minio):
    write = "--set=scoring.write={kind: sql, url_variable: CRM_URL, table: scores}"
    assert "lacks CRM_URL" in doctor(write, status=1)["delivery"]
    with postgresql_server() as address:
        secret = core("Secret", "userfold-store", stringData=minio | {"CRM_URL": address})
        plane.apply(namespace, secret)
        assert doctor(write)["delivery"].startswith("ok")


def test_doctor_finds_a_pull_secret_that_is_missing_or_of_another_type(doctor, plane, namespace):
    for name in ("hub", "userfold-store"):
        line = doctor(f"--set=cluster.image_pull_secrets={name}", status=1)["pull secrets"]
        assert line.startswith("problem") and name in line
    secret = core("Secret", "hub", type="kubernetes.io/dockerconfigjson")
    plane.apply(namespace, secret | {"stringData": {".dockerconfigjson": "{}"}})
    found = doctor("--set=cluster.image_pull_secrets=hub")
    assert found["pull secrets"].startswith("ok")


def test_doctor_reads_the_quota(doctor, plane, namespace):
    plane.apply(namespace, core("ResourceQuota", "tight", spec={"hard": {f"requests.{GPU}": "2"}}))
    used = json.dumps({"status": {"used": {f"requests.{GPU}": "2"}}})
    plane.kubectl("patch", "quota", "tight", "-n", namespace, "--subresource=status", "-p", used)
    assert "tight allows 2" in doctor(status=1)["quota"]
    assert doctor("--gpus", 0)["quota"].startswith("ok")


def test_doctor_says_what_it_may_not_see(doctor, plane):
    found = doctor("--context", "nobody", "--set", "cluster.service_account=a")
    assert all(line.startswith("unknown") for line in found.values())
    plane.kubectl("apply", "-f", ROOT / "manifests/doctor-role.yaml")
    binding = "create clusterrolebinding d --clusterrole=userfold-doctor --user=nobody"
    plane.kubectl(*binding.split())
    wait_until(lambda: doctor("--context", "nobody")["train step"].startswith("ok"), "the role")


@pytest.mark.parametrize(("version", "state"), [("2.4.1", "problem"), ("2.14.3", "ok")])
def test_doctor_asks_kubeflow_its_version(doctor, public, monkeypatch, version, state):
    backend = Backend(json.loads((public / "contracts/kfp-api.swagger.json").read_text()))
    backend.version = version
    monkeypatch.setenv("USERFOLD_TOKEN", "right")
    with serving(backend) as host:
        assert doctor("--host", host, status=int(state != "ok"))["Kubeflow"].startswith(state)


def test_doctor_tries_a_service_name_before_calling_it_internal(doctor, monkeypatch):
    resolve = socket.getaddrinfo

    def only_one_service(host, *rest):
        if host not in ("127.0.0.1", "userfold-minio"):
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return resolve("127.0.0.1", *rest)

    monkeypatch.setattr(socket, "getaddrinfo", only_one_service)
    port = os.environ["AWS_ENDPOINT_URL"].rpartition(":")[2]
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://userfold-minio:{port}")
    assert doctor()["store"].startswith("ok")
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://other-minio:{port}")
    assert "Forward its port" in doctor()["store"]
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    assert "Cannot reach the store" in doctor(status=1)["store"]


def test_doctor_knows_that_a_role_leaves_the_launcher_without_keys(doctor, plane, namespace, minio):
    plane.kubectl("delete", "secret", "userfold-store", "-n", namespace)
    address = {key: minio[key] for key in ("AWS_ENDPOINT_URL", "AWS_REGION")}
    plane.apply(namespace, core("Secret", "userfold-store", stringData=address))
    plane.apply(namespace, *plane.rendered("base"))
    found = doctor("--set=cluster.secret_keys=[AWS_ENDPOINT_URL,AWS_REGION]", status=1)
    assert "need a role" in found["secret"] and found["store"].startswith("ok")
    assert "kfp-launcher takes AWS_ACCESS_KEY_ID" in found["artifacts"]


@pytest.mark.parametrize(
    ("policy", "version", "setting", "state", "message"),
    [
        ("OnError", "2.17.0", "retries=2", "warning", "but not a step that exits with an error"),
        ("Always", "2.17.0", "retries=2", "ok", "Any failure is retried 2 times"),
        (None, "2.17.0", "retries=2", "warning", "a deleted pod fails the run"),
        ("Always", "2.17.0", "retries=0", "warning", "cluster.retries: 0"),
        ("Always", "2.5.0", "retries=2", "warning", "to any step."),
        ("Always", "2.17.0", "retry_policy=Always", "problem", "refuses a pipeline"),
    ],
)
def test_doctor_reports_what_is_retried(
    doctor, plane, namespace, backend, policy, version, setting, state, message
):
    defaults = {"spec": {"templateDefaults": {"retryStrategy": {"retryPolicy": policy}}}}
    data = {"workflowDefaults": yaml.safe_dump(defaults)} if policy else {}
    plane.apply(namespace, core("ConfigMap", "workflow-controller-configmap", data=data))
    backend.version = version
    line = doctor(f"--set=cluster.{setting}", status=int(state == "problem"))["retries"]
    assert line.startswith(state) and message in line


def test_doctor_gives_the_cause_of_a_certificate_error(plane, command, cluster_spec, monkeypatch):
    config = yaml.safe_load(plane.kubeconfig.read_text())
    other, _ = self_signed_certificate(cluster_spec.parent)
    config["clusters"][0]["cluster"]["certificate-authority"] = str(other)
    (file := cluster_spec.with_name("kubeconfig")).write_text(yaml.safe_dump(config))
    monkeypatch.setenv("KUBECONFIG", str(file))
    assert "certificate verify failed" in command("doctor", cluster_spec, status=1)


def test_a_token_and_a_private_ca_reach_the_pods(plane, namespace, cluster_spec):
    keys = "cluster.secret_keys=[AWS_ENDPOINT_URL,AWS_SESSION_TOKEN,AWS_CA_BUNDLE]"
    spec = load_spec(cluster_spec, [keys])
    pod = argo_pod(spec, cluster_spec.parent)
    plane.apply(namespace, core("Pod", "train", spec=pod))
    [container] = pod["containers"]
    variables = {variable["name"]: variable for variable in container["env"]}
    assert variables.keys() == {"AWS_ENDPOINT_URL", "AWS_SESSION_TOKEN", "AWS_CA_BUNDLE"}
    secret = pod["volumes"][-1]["secret"]
    assert secret["secretName"] == "userfold-store"
    assert [item["key"] for item in secret["items"]] == ["AWS_CA_BUNDLE"]
    folder = container["volumeMounts"][-1]["mountPath"]
    assert variables["AWS_CA_BUNDLE"]["value"] == f"{folder}/AWS_CA_BUNDLE"
    _, settings = compile_for_kubeflow("retrain", spec, "s3://store").executor("snapshot")
    assert "optional" not in settings["secretAsVolume"][0]


def test_the_demo_fits_a_two_core_node_beside_kubeflow(plane, namespace, tmp_path):
    # Kubernetes, Kubeflow and MinIO are taken to have reserved 1.4 of 2 cores, and 4 of 8 GiB.
    plane.add_node("small-node", {"pool": "small"}, [], cpu="600m", memory="4Gi")
    try:
        spec = load_spec(write_demo(tmp_path)[0])
        for step in STEPS:
            pod = argo_pod(spec, tmp_path, step) | {"nodeSelector": {"pool": "small"}}
            assert node_of(plane, namespace, pod) == "small-node", step
            plane.kubectl("delete", "pod", "train", "-n", namespace, "--force", "--grace-period=0")
    finally:
        plane.kubectl("delete", "node", "small-node")
