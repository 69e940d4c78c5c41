"""Against a real MLflow server on loopback."""

import json
import os
import re
import shutil
import subprocess
import sys
import urllib.request
from importlib.metadata import packages_distributions, requires
from pathlib import Path

import mlflow
import pytest
import yaml
from support.data import for_task
from support.job import ROOT
from support.servers import background, free_port, unavailable, wait_until

from userfold.components.conclude.conclusion import read_conclusion
from userfold.components.conclude.notifications import announce
from userfold.core import InputError, load_spec
from userfold.core.store import open_store
from userfold.core.tracking.mirror import mirror_live_version

TABLE = for_task("binary", users=200)


@pytest.fixture(scope="module")
def mlflow_server(tmp_path_factory):
    tmp_path = tmp_path_factory.mktemp("mlflow")
    program, port = ROOT / ".services/mlflow/bin/mlflow", free_port()
    if not program.exists():
        unavailable("`make services` has not installed MLflow's server")
    uri = f"http://127.0.0.1:{port}"
    command = [program, "server", "--host=127.0.0.1", f"--port={port}", "--workers=1"]
    command += [f"--backend-store-uri=sqlite:///{tmp_path}/mlflow.db"]
    command += [f"--artifacts-destination={tmp_path}/artifacts"]
    variables = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
    variables["PYTHONPATH"] = ""  # it has a Python of its own
    with background(command, tmp_path / "mlflow.log", variables):
        wait_until(lambda: urllib.request.urlopen(f"{uri}/health", None, 2), "MLflow", 300)
        yield uri


@pytest.fixture
def client(mlflow_server, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_server)
    client = mlflow.MlflowClient(mlflow_server, mlflow_server)
    yield client
    for model in client.search_registered_models():
        client.delete_registered_model(model.name)


def run_and_announce(job, *overrides):
    result = job.run(*overrides)
    conclusion = read_conclusion(open_store(job.store), "job", result.run, "retrain")
    return announce(conclusion.spec, conclusion)


def test_runs_are_logged_and_the_alias_follows_the_live_version(job, client, command):
    def aliased_version():
        return int(client.get_model_version_by_alias("job", "live").tags["userfold_version"])

    assert run_and_announce(job.write(TABLE, "binary"), "features.exclude=x") == []
    [run] = client.search_runs([client.get_experiment_by_name("job").experiment_id])
    assert run.data.params["train.epochs"] == "6" and run.data.tags["outcome"] == "promoted"
    assert run.data.metrics["y/roc_auc"] == job.result.metrics["y"]["roc_auc"].value
    assert "report.html" in {file.path for file in client.list_artifacts(run.info.run_id)}

    with pytest.MonkeyPatch.context() as outage:
        outage.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{free_port()}")
        [warning] = run_and_announce(job)
    assert "MLflow was not updated" in warning and (job.live(), aliased_version()) == (2, 1)
    assert run_and_announce(job) == [] and aliased_version() == 2
    loaded = mlflow.pyfunc.load_model("models:/job@live")
    assert loaded.predict(TABLE).y_pred.tolist() == job.predict(TABLE).y_pred.tolist()

    run_and_announce(job, "gate.floors.roc_auc=1", "train.seed=3")
    assert job.result.outcome == "rejected" and aliased_version() == 2
    assert "Warning" not in command("models", "rollback", "job", "--store", job.store)
    assert aliased_version() == 1 and len(client.search_model_versions("name = 'job'")) == 2


#: Scores as a machine would that has MLflow, the model's requirements, and nothing of userfold.
SCORE_ELSEWHERE = """
import json, sys
folder, rows, absent = sys.argv[1:]
sys.modules.update(dict.fromkeys(json.loads(absent)))
import mlflow, pandas
model = mlflow.pyfunc.load_model(folder)
print(json.dumps(model.predict(pandas.read_csv(rows), {"as_of": ""}).y_pred.tolist()))
assert "userfold.zip" in sys.modules["userfold.core"].__file__
"""


def package_name(requirement):
    return re.match(r"[\w-]+", requirement)[0].lower().replace("_", "-")


def test_a_folds_model_loads_from_a_bucket_without_userfold(job, client, mlflow_server, bucket):
    experiment = client.create_experiment("in-a-bucket", f"{bucket}-later/mlflow")
    settings = {"uri": mlflow_server, "experiment": "in-a-bucket"}
    job.write(TABLE, "binary", split={"folds": 2}, train={"epochs": 3}, mlflow=settings)
    [warning] = run_and_announce(job)
    assert "MLflow was not updated" in warning
    assert [run.info.status for run in client.search_runs([experiment])] == ["FINISHED"]
    open_store(f"{bucket}-later").prepare()
    assert run_and_announce(job) == []

    folder = Path(
        mlflow.artifacts.download_artifacts("models:/job@live", dst_path=job.folder / "m")
    )
    flavor = yaml.safe_load((folder / "MLmodel").read_text())["flavors"]["python_function"]
    assert all((folder / name).exists() for name in flavor["env"].values())
    asked = set(map(package_name, (folder / "requirements.txt").read_text().split()))
    assert not asked & {"userfold", "torch"}
    ours = {package_name(line) for line in requires("userfold") if "extra" not in line}
    lacking = ours - asked - {"pydantic-core", "starlette", "uvicorn"}  # MLflow requires these
    absent = [
        module
        for module, packages in packages_distributions().items()
        if set(map(package_name, packages)) <= lacking
    ]
    # With -S, no .pth file is read, and the editable userfold is not found.
    packages = [Path(module.__file__).parents[1] for module in (mlflow, pytest)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, packages))}
    command = [sys.executable, "-S", "-c", SCORE_ELSEWHERE, folder, job.folder / "data.csv"]
    done = subprocess.run(
        [*command, json.dumps(absent)], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == job.predict(TABLE).y_pred.tolist()


def test_the_alias_belongs_to_one_store(job, client, mlflow_server, monkeypatch):
    job.write(TABLE, "binary", mlflow={"uri": mlflow_server, "experiment": "stores"})
    with monkeypatch.context() as patch:
        patch.delenv("MLFLOW_TRACKING_URI")  # the spec's is enough
        assert run_and_announce(job) == []
    production = client.get_model_version_by_alias("job", "live")

    # One that release 0.2.0 registered has no such tag, and its files are written again.
    client.delete_model_version_tag("job", production.version, "userfold_store")
    client.log_text(production.run_id, "userfold>=0.2.0", "model/requirements.txt")
    assert run_and_announce(job) == []
    assert "userfold" not in mlflow.artifacts.load_text(f"{production.source}/requirements.txt")

    job.store = str(shutil.copytree(job.store, job.folder / "copy"))
    assert "is a model from another store" in mirror_live_version(job.registry())[0]
    shutil.rmtree(job.folder / "store")
    job.store = str(job.folder / "store")  # the same address, as on another server
    assert "is a model from another store" in run_and_announce(job)[0]
    assert client.get_model_version_by_alias("job", "live").version == production.version
    client.delete_registered_model_alias("job", "live")
    assert run_and_announce(job) == []
    assert client.get_model_version_by_alias("job", "live").version != production.version


def test_a_password_is_refused_in_a_spec(job):
    with pytest.raises(InputError, match="MLFLOW_TRACKING_PASSWORD") as refusal:
        load_spec(job.write(TABLE).spec_file, ["mlflow.uri=http://me:hunter2@127.0.0.1:1"])
    assert "hunter2" not in str(refusal.value)
