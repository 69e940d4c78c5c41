"""A real control plane: etcd, the API server and the scheduler. No kubelet runs the pods."""

import json
import secrets
import subprocess
import uuid
from contextlib import ExitStack, contextmanager

import yaml

from .job import ROOT
from .servers import background, free_port, program, wait_until

GPU = "nvidia.com/gpu"
RESTRICTED = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}


class ControlPlane:
    def __init__(self, folder):
        self.kubeconfig = folder / "kubeconfig"

    def kubectl(self, *arguments, objects=None, check=True):
        command = [program("kubectl"), "--kubeconfig", self.kubeconfig, *arguments]
        command.insert(1, f"--cache-dir={self.kubeconfig.with_name('cache')}")
        text = objects and yaml.safe_dump_all(objects)
        done = subprocess.run(command, input=text, capture_output=True, text=True, timeout=90)
        assert not check or done.returncode == 0, done.stderr
        return done

    def apply(self, namespace, *objects, **options):
        strict = ["--validate=strict", "--warnings-as-errors"]
        return self.kubectl("apply", "-n", namespace, *strict, "-f-", objects=objects, **options)

    def get(self, *what):
        return json.loads(self.kubectl("get", *what, "-o", "json").stdout)

    def rendered(self, folder):
        return list(
            yaml.safe_load_all(self.kubectl("kustomize", ROOT / "manifests" / folder).stdout)
        )

    def install(self, definition):
        self.kubectl("apply", "--server-side", "-f", definition)
        established = ["wait", "--for=condition=Established", "-f", definition]
        wait_until(lambda: self.kubectl(*established, check=False).returncode == 0, "the CRD")

    def as_step(self, namespace, *folders):
        """Applies manifests, and returns a kubeconfig with only the rights that they give."""
        for folder in ("base", *folders):
            self.apply(namespace, *self.rendered(folder))
        config = yaml.safe_load(self.kubeconfig.read_text())
        token = self.kubectl("create", "token", "userfold", "-n", namespace).stdout.strip()
        config["users"][0]["user"]["token"] = token
        config["contexts"][0]["context"]["namespace"] = namespace
        file = self.kubeconfig.with_name(f"{namespace}.yaml")
        file.write_text(yaml.safe_dump(config))
        return file

    def new_namespace(self):
        name = f"team-{uuid.uuid4().hex[:6]}"
        self.apply(name, core("Namespace", name, RESTRICTED), core("ServiceAccount", "default"))
        return name

    def add_node(self, name, labels, taints, **extra):
        room = {"cpu": "8", "memory": "64Gi", "pods": "50", **extra}
        ready = [{"type": "Ready", "status": "True"}]
        status = {"capacity": room, "allocatable": room, "conditions": ready}
        self.kubectl("create", "-f-", objects=[core("Node", name, labels, status=status)])
        # Replaces the not-ready taint that every new node is given.
        patch = json.dumps({"spec": {"taints": taints}})
        self.kubectl("patch", "node", name, "--type=merge", "-p", patch)


def core(kind, name, labels=None, **fields):
    metadata = {"name": name, "labels": labels or {}}
    return {"apiVersion": "v1", "kind": kind, "metadata": metadata, **fields}


@contextmanager
def control_plane(folder):
    """Its kubeconfig has the contexts `admin` and `nobody`."""
    plane = ControlPlane(folder)
    clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    port, key = free_port(), folder / "sa.key"
    server, tokens = (
        f"https://127.0.0.1:{port}",
        {n: secrets.token_hex() for n in ("admin", "nobody")},
    )
    subprocess.run([program("openssl"), "genrsa", "-out", key], check=True, capture_output=True)
    (folder / "tokens.csv").write_text(
        f"{tokens['admin']},admin,1,system:masters\n{tokens['nobody']},nobody,2\n"
    )
    cluster = {"server": server, "certificate-authority": str(folder / "certs/apiserver.crt")}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "admin",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": name, "user": {"token": token}} for name, token in tokens.items()],
        "contexts": [{"name": n, "context": {"cluster": "test", "user": n}} for n in tokens],
    }
    plane.kubeconfig.write_text(yaml.safe_dump(config))
    etcd = {
        "data-dir": folder / "etcd",
        "listen-client-urls": clients,
        "advertise-client-urls": clients,
        "listen-peer-urls": peers,
        "initial-advertise-peer-urls": peers,
        "initial-cluster": f"default={peers}",
    }
    api_server = {
        "etcd-servers": clients,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "endpoint-reconciler-type": "none",
        "secure-port": port,
        "cert-dir": folder / "certs",
        "token-auth-file": folder / "tokens.csv",
        "authorization-mode": "RBAC",
        "service-account-key-file": key,
        "service-account-signing-key-file": key,
        "service-account-issuer": server,
        "service-cluster-ip-range": "10.96.0.0/24",
    }
    with ExitStack() as running:

        def start(name, flags):
            command = [program(name), *(f"--{flag}={value}" for flag, value in flags.items())]
            running.enter_context(background(command, folder / f"{name}.log"))

        start("etcd", etcd)
        start("kube-apiserver", api_server)
        wait_until(
            lambda: plane.kubectl("get", "--raw=/readyz", check=False).stdout == "ok", "Kubernetes"
        )
        start(
            "kube-scheduler", {"kubeconfig": plane.kubeconfig, "leader-elect": 0, "secure-port": 0}
        )
        yield plane
