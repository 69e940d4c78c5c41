import gc
import json
import os
import sys
import uuid
from pathlib import Path
from types import SimpleNamespace

# Tests run side by side, where a second thread mostly spins. NumPy and torch read this on import.
os.environ["OMP_NUM_THREADS"] = "1"

import userfold.core.training  # noqa: F401 (it configures torch, so it must be imported first)

# isort: split
import pytest
import torch
from hypothesis import HealthCheck, settings
from kfp.dsl import pipeline_task
from support.job import ROOT, Job
from support.kubeflow import Backend, serving
from support.kubernetes import GPU, control_plane
from support.seaweedfs import seaweedfs_server
from support.servers import minio_server, unavailable
from support.webhook import webhook_server

from userfold.cli.main import main
from userfold.core.store import open_store
from userfold.core.training.devices import explain_missing_gpu

# Tests must never find a real store or cluster.
for name in list(os.environ):
    ours = name.startswith("USERFOLD_") and name not in (
        "USERFOLD_TEST_DATA",
        "USERFOLD_REQUIRE_SERVICES",
    )
    if ours or name.startswith(("AWS_", "KF_", "KUBE", "MLFLOW_")):
        del os.environ[name]
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["AWS_CONFIG_FILE"] = os.environ["AWS_SHARED_CREDENTIALS_FILE"] = os.devnull
os.environ["BOTO_CONFIG"] = os.devnull

# For each setting of a task, kfp inspects the whole stack to learn its caller's name. Under pytest,
# with torch imported, that makes compiling ten times slower.
pipeline_task.inspect = SimpleNamespace(
    stack=lambda: [None, (None, None, None, sys._getframe(2).f_code.co_name)]
)

# No test can cut the power, and a small run would wait for the disk a hundred times.
os.fsync = lambda descriptor: None

#: A test is `slow` if it uses one of these fixtures, or has a parameter that names one.
SERVER_FIXTURES = {
    *("minio", "bucket", "seaweedfs", "seaweed_bucket", "old_seaweedfs"),
    *("postgres", "mongo", "mlflow_server", "plane", "engine", "show"),
}

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail if no GPU is visible")


def pytest_configure(config):
    if config.getoption("--require-gpu") and not torch.cuda.is_available():
        raise pytest.UsageError(f"These tests need a GPU, but {explain_missing_gpu()}")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("no GPU is visible; `make test-gpu` runs this on a machine with one")


def needs_a_server(item):
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else []
    names = [*item.fixturenames, *(value for value in parameters if isinstance(value, str))]
    return not SERVER_FIXTURES.isdisjoint(names)


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in filter(needs_a_server, items):
        item.add_marker(pytest.mark.slow)
    # The longest files go first, so that no worker is left alone with one at the end.
    longest = (
        "test_image",
        "test_faults",
        "test_kubeflow_runs",
        "test_tutorial",
        "test_outages",
        "test_weekly_loop",
        "test_federation",
        "test_data_parallel",
        "test_report",
        "test_examples",
        "test_compiled_pipelines",
        "test_devices",
        "test_floors",
        "test_seaweedfs_overlay",
        "test_kubernetes",
        "test_mlflow",
        "test_databases",
        "test_faulty_logs",
        "test_every_setting",
        "test_gate",
        "test_new_rows",
    )
    places = {name: place for place, name in enumerate(longest)}
    items.sort(key=lambda item: places.get(item.path.stem, len(longest)))


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks through all that torch and the others imported


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with minio_server(tmp_path_factory.mktemp("minio")) as environment:
        yield environment


@pytest.fixture(scope="session")
def seaweedfs(tmp_path_factory):
    with seaweedfs_server(tmp_path_factory.mktemp("seaweedfs")) as environment:
        yield environment


@pytest.fixture(scope="session")
def old_seaweedfs(tmp_path_factory):
    """Version 4.09, whose conditional writes and multipart ETags are faulty."""
    weed = ROOT / ".services/old-seaweedfs/bin/weed"
    if not weed.exists():
        unavailable("`make services` has not installed SeaweedFS 4.09")
    with seaweedfs_server(tmp_path_factory.mktemp("old-seaweedfs"), weed) as environment:
        yield environment


@pytest.fixture
def bucket(minio, monkeypatch):
    """The URI of a new bucket, with its credentials in the environment."""
    return new_bucket(minio, monkeypatch)


@pytest.fixture
def seaweed_bucket(seaweedfs, monkeypatch):
    return new_bucket(seaweedfs, monkeypatch)


@pytest.fixture
def old_seaweed_bucket(old_seaweedfs, monkeypatch):
    return new_bucket(old_seaweedfs, monkeypatch)


def new_bucket(environment, monkeypatch):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    uri = f"s3://test-{uuid.uuid4().hex[:12]}"
    open_store(uri).prepare()
    return uri


@pytest.fixture(params=["folder", "minio"])
def location(request, tmp_path):
    """An empty place of each kind."""
    root = tmp_path if request.param == "folder" else request.getfixturevalue("bucket")
    return f"{root}/some place"


@pytest.fixture(scope="session")
def plane(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("kubernetes")) as plane:
        taint = {"key": GPU, "value": "present", "effect": "NoSchedule"}
        plane.add_node("cpu-node", {}, [])
        plane.add_node("gpu-node", {"pool": "gpu"}, [taint], **{GPU: "4"})
        yield plane


@pytest.fixture
def namespace(plane):
    name = plane.new_namespace()
    yield name
    plane.kubectl("delete", "pods", "--all", "-n", name, "--force", "--grace-period=0")


class Command:
    """Runs `userfold` in this process, which saves the seconds that `cli` spends on imports."""

    def __init__(self, monkeypatch, capsys):
        self._monkeypatch, self._capsys = monkeypatch, capsys

    def __call__(self, *arguments, status=0):
        """Returns all that the command printed."""
        return "".join(self.streams(*arguments, status=status))

    def json(self, *arguments, status=0):
        """Adds `--json`, and returns the object on standard output."""
        return json.loads(self.streams(*arguments, "--json", status=status).out)

    def streams(self, *arguments, status=0):
        """Returns what was printed as `out` and `err`."""
        self._capsys.readouterr()
        self._monkeypatch.setattr("sys.argv", ["userfold", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        printed = self._capsys.readouterr()
        assert stop.value.code == status, "".join(printed)
        return printed


@pytest.fixture
def command(monkeypatch, capsys):
    return Command(monkeypatch, capsys)


@pytest.fixture
def cluster_spec(tmp_path):
    file = tmp_path / "churn.yaml"
    file.write_text(
        "name: Churn_v2\ndata: {path: 's3://data/events', user: user}\n"
        "targets: [{column: y, task: binary}]\ncluster: {image: 'team/userfold:1'}\n"
    )
    return file


@pytest.fixture
def webhook(monkeypatch):
    """A receiver of notifications, with its address in the environment."""
    with webhook_server() as server:
        monkeypatch.setenv("USERFOLD_NOTIFY_URL", server.address)
        yield server


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)


class PublicData:
    """The folder in USERFOLD_TEST_DATA. `public / name` is a path that exists."""

    def __truediv__(self, name):
        folder = os.environ.get("USERFOLD_TEST_DATA")
        if not folder or not Path(folder, name).exists():
            unavailable(f"USERFOLD_TEST_DATA names no folder that holds {name}")
        return Path(folder, name)


@pytest.fixture(scope="session")
def public():
    return PublicData()


@pytest.fixture
def backend(public, monkeypatch):
    """The stand-in for Kubeflow, with the variables that sign in to it."""
    backend = Backend(json.loads((public / "contracts/kfp-api.swagger.json").read_text()))
    with serving(backend) as host:
        monkeypatch.setenv("KF_PIPELINES_ENDPOINT", host)
        monkeypatch.setenv("USERFOLD_TOKEN", "right")
        monkeypatch.setenv("USERFOLD_NAMESPACE", "team")
        yield backend
