"""The SeaweedFS overlay: its objects on a real API server, and its commands on a real `weed`."""

import io
import json
import os
import re
import secrets
import subprocess
import time
import urllib.request
from contextlib import contextmanager

import grpc
import psutil
import pytest
import yaml
from minio.error import S3Error
from support.job import ROOT
from support.seaweedfs import free_ports, s3_client, weed
from support.servers import program, wait_until

# Stands in for 0.0.0.0, to tell the ports that other pods could reach from those on 127.0.0.1.
POD_ADDRESS = "127.0.0.2"
KEYS = {"AWS_ACCESS_KEY_ID": "userfold", "AWS_SECRET_ACCESS_KEY": secrets.token_hex(20)}


@pytest.fixture(scope="module")
def objects(plane):
    """By kind, without the base's network policy."""
    rendered = plane.rendered("overlays/seaweedfs")
    return {item["kind"]: item for item in rendered if item["metadata"]["name"] != "userfold-steps"}


def container_of(workload):
    [container] = workload["spec"]["template"]["spec"]["containers"]
    return container


class Pod:
    """The overlay's own commands, with other addresses, ports and folders."""

    def __init__(self, objects, folder):
        program("weed")
        self.server, self.job = container_of(objects["Deployment"]), container_of(objects["Job"])
        self.folder, self.ports = folder, free_ports()
        self.address = f"{POD_ADDRESS}:{self.ports['-s3.port']}"
        self.client = s3_client(self.address, *KEYS.values())
        (folder / "data").mkdir()

    @contextmanager
    def started(self, secret=KEYS):
        arguments = [
            word.replace("0.0.0.0", POD_ADDRESS).replace("=/data", f"={self.folder}/data")
            for word in self.server["args"]
        ]
        environment = {
            item["name"]: item.get("value") or secret[item["valueFrom"]["secretKeyRef"]["key"]]
            for item in self.server["env"]
        }
        command = self.server["command"] + arguments
        with weed(command, self.ports, self.folder / "log", environment) as process:
            yield process

    @contextmanager
    def ready(self, to_write=False):
        """Only writes need the probe's initial delay, so other tests skip it."""
        probe = self.server["readinessProbe"]
        url = f"http://{self.address}{probe['httpGet']['path']}"
        with self.started() as process:
            if to_write:
                time.sleep(probe["initialDelaySeconds"])
            wait_until(lambda: urllib.request.urlopen(url, timeout=2).status == 200, "SeaweedFS")
            yield process

    def make_bucket(self, secret=KEYS):
        program("curl")
        environment = os.environ | secret | {"AWS_ENDPOINT_URL": f"http://{self.address}"}
        return subprocess.run(self.job["command"], env=environment, timeout=130).returncode


@pytest.fixture
def pod(objects, tmp_path):
    return Pod(objects, tmp_path)


def test_it_applies_under_restricted_pod_security(plane, namespace, objects):
    plane.apply(namespace, *plane.rendered("overlays/seaweedfs"))
    assert "Secret" not in objects
    for kind in ("Deployment", "Job"):
        container = container_of(objects[kind])
        assert container["image"] == "chrislusf/seaweedfs:4.18"
        assert container["securityContext"]["readOnlyRootFilesystem"]
        assert int(container["resources"]["requests"]["cpu"].removesuffix("m")) <= 100
    assert "-master.telemetry=false" in container_of(objects["Deployment"])["args"]


def test_the_launcher_service_and_policy_lead_to_the_s3_port_alone(objects):
    server, service = container_of(objects["Deployment"]), objects["Service"]
    [port], [exposed] = server["ports"], service["spec"]["ports"]
    assert f"-s3.port={port['containerPort']}" in server["args"]
    assert exposed["targetPort"] == port["name"]
    store = yaml.safe_load(objects["ConfigMap"]["data"]["providers"])["minio"]["default"]
    assert store["endpoint"] == f"{service['metadata']['name']}:{exposed['port']}"
    policy = objects["NetworkPolicy"]["spec"]
    assert [rule["ports"] for rule in policy["ingress"]] == [[{"port": port["containerPort"]}]]
    labels = objects["Deployment"]["spec"]["template"]["metadata"]["labels"]
    for selector in (service["spec"]["selector"], policy["podSelector"]["matchLabels"]):
        assert selector.items() <= labels.items()


def test_the_job_makes_the_bucket_and_data_survives_restarts(pod):
    content = os.urandom(11 * 2**20)  # in three parts
    with pod.ready(to_write=True) as process:
        assert pod.make_bucket() == 0
        pod.client.put_object("userfold", "stopped", io.BytesIO(content), len(content))
        process.terminate()
        process.wait(30)  # a pod's grace period
    with pod.ready(to_write=True):
        assert pod.make_bucket() == 0
        pod.client.put_object("userfold", "killed", io.BytesIO(content), len(content))
    with pod.ready():
        for name in ("stopped", "killed"):
            assert pod.client.get_object("userfold", name).read() == content


def test_only_the_secrets_keys_are_accepted(pod):
    with pod.ready(to_write=True):
        assert pod.make_bucket(KEYS | {"AWS_SECRET_ACCESS_KEY": "wrong"}) != 0
        assert pod.client.list_buckets() == []
        assert pod.make_bucket() == 0
        pod.client.put_object("userfold", "a", io.BytesIO(b"a"), 1)
        for keys, code in (
            ((), "AccessDenied"),
            (("userfold", "wrong"), "SignatureDoesNotMatch"),
            (("other", KEYS["AWS_SECRET_ACCESS_KEY"]), "InvalidAccessKeyId"),
        ):
            client = s3_client(pod.address, *keys)
            with pytest.raises(S3Error, match=code):
                client.get_object("userfold", "a")
            with pytest.raises(S3Error, match=code):
                client.put_object("userfold", "b", io.BytesIO(b"b"), 1)
            with pytest.raises(S3Error, match=code):
                list(client.list_objects("userfold"))


@pytest.mark.parametrize("key", KEYS)
def test_it_does_not_start_with_an_empty_key(pod, key):
    with pod.started(KEYS | {key: ""}) as process:
        assert process.wait(10) != 0
    assert f"{key}: is empty" in (pod.folder / "log").read_text()


def speaks_grpc(address):
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        try:
            grpc.channel_ready_future(channel).result(timeout=3)
        except grpc.FutureTimeoutError:
            return False
    return True


def test_other_pods_can_use_nothing_but_s3(pod):
    with pod.ready() as process:
        sockets = psutil.Process(process.pid).net_connections()
        listening = {item.laddr for item in sockets if item.status == "LISTEN"}
        outside = {port for address, port in listening if address != "127.0.0.1"}
        assert outside == {pod.ports["-s3.port"], pod.ports["-s3.port.grpc"]}
        assert {item.raddr.ip for item in sockets if item.raddr} <= {"127.0.0.1", POD_ADDRESS}
        assert speaks_grpc(f"127.0.0.1:{pod.ports['-filer.port.grpc']}")
        assert not speaks_grpc(f"{POD_ADDRESS}:{pod.ports['-s3.port.grpc']}")


def test_the_disk_fills_before_the_volume_slots_run_out(pod, objects):
    def slots():
        status = urllib.request.urlopen(f"http://127.0.0.1:{pod.ports['-master.port']}/dir/status")
        return json.load(status)["Topology"]["Max"]

    flags = dict(word.split("=") for word in pod.server["args"] if "=" in word)
    disk = objects["PersistentVolumeClaim"]["spec"]["resources"]["requests"]["storage"]
    with pod.ready():
        megabytes = wait_until(slots, "the volume server") * int(flags["-master.volumeSizeLimitMB"])
    assert megabytes >= 2 * 1024 * int(disk.removesuffix("Gi"))


def test_minio_comes_from_quay_with_one_tag(plane):
    text = yaml.safe_dump(plane.rendered("overlays/minio"))
    text += (ROOT / "docker/compose.yaml").read_text()
    [image] = set(re.findall(r"image: (\S+)", text))
    assert image.startswith("quay.io/minio/minio:RELEASE.")
