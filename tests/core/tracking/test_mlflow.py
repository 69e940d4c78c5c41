"""Against a real MLflow server on loopback."""

import urllib.request

import mlflow
import pytest
from support.data import for_task
from support.job import ROOT
from support.servers import background, free_port, unavailable, wait_until

from userfold.components.conclude.announcing import announce
from userfold.components.conclude.ending import read_ending
from userfold.core import InputError, load_spec
from userfold.core.store import open_store

TABLE = for_task("binary", users=200)


@pytest.fixture
def tracking_uri(tmp_path, monkeypatch):
    program, port = ROOT / ".services/mlflow/bin/mlflow", free_port()
    if not program.exists():
        unavailable("`make services` has not installed MLflow's server")
    uri = f"http://127.0.0.1:{port}"
    command = [program, "server", "--host=127.0.0.1", f"--port={port}", "--workers=1"]
    command += [f"--backend-store-uri=sqlite:///{tmp_path}/mlflow.db"]
    command += [f"--artifacts-destination={tmp_path}/artifacts"]
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    with background(
        command, tmp_path / "mlflow.log", {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    ):
        wait_until(lambda: urllib.request.urlopen(f"{uri}/health", None, 2), "MLflow", 300)
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        yield uri


def run_and_announce(job, *overrides):
    result = job.run(*overrides)
    ending = read_ending(open_store(job.store), "job", result.run, "retrain")
    return announce(ending.spec, ending)


def test_runs_are_logged_and_the_alias_follows_the_live_version(job, tracking_uri, command):
    client = mlflow.MlflowClient(tracking_uri, tracking_uri)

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


def test_a_password_is_refused_in_a_spec(job):
    with pytest.raises(InputError, match="MLFLOW_TRACKING_PASSWORD") as refusal:
        load_spec(job.write(TABLE).spec_file, ["mlflow.uri=http://me:hunter2@127.0.0.1:1"])
    assert "hunter2" not in str(refusal.value)
