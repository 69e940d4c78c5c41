"""Writes runs and registered models to an MLflow server. The store stays the source of truth."""

import re
import tempfile
import time
from datetime import datetime
from importlib.metadata import version as installed_version
from pathlib import Path
from typing import Any

import yaml
from mlflow import MlflowClient
from mlflow.entities import Metric, Param

from ..registry.records import Version
from ..registry.versions import Registry
from ..runs.job_key import flatten_settings
from ..runs.run import Run
from ..spec.operations import Mlflow

_RUN_TAG = "userfold_run"
_MAX_PARAMETER_LENGTH = 500


class MlflowMirror:
    def __init__(self, uri: str, settings: Mlflow, registry: Registry) -> None:
        self._client = MlflowClient(uri, uri)
        self._settings = settings
        self._registry = registry
        name = settings.experiment or registry.name
        experiment = self._client.get_experiment_by_name(name)
        self._experiment = (
            experiment.experiment_id if experiment else self._client.create_experiment(name)
        )

    def log_run(self, run: Run, outcome: str, reason: str) -> None:
        """Logs the settings, metrics and report. A run that is retried keeps its MLflow run."""
        client, mlflow_id = self._client, self._find_or_create_run(run.id, run.started)
        settings = flatten_settings(run.snapshot.spec.without_ids().model_dump(exclude_none=True))
        parameters = [
            Param(_as_key(key), str(value)[:_MAX_PARAMETER_LENGTH])
            for key, value in settings.items()
        ]
        evaluation, now = run.evaluation(), int(time.time() * 1000)
        metrics = [
            Metric(_as_key(f"{column}/{name}"), estimate.value, now, step=0)
            for column, target in (evaluation.targets if evaluation else {}).items()
            for name, estimate in target.metrics.items()
        ]
        client.log_batch(mlflow_id, metrics, parameters)
        client.set_tag(mlflow_id, "outcome", outcome)
        client.set_tag(mlflow_id, "mlflow.note.content", reason)
        for path in (run.report_path, run.evaluation_path):
            if content := run.store.read(path):
                client.log_text(mlflow_id, content.decode(), Path(path).name)
        client.set_terminated(mlflow_id, "FAILED" if outcome == "failed" else "FINISHED")

    def follow_live_version(self) -> None:
        """Registers the live version unless that is done, and points the alias at it."""
        client, name, live = self._client, self._registry.name, self._registry.live()
        if live is None:
            return
        if not client.search_registered_models(f"name = '{name}'"):
            client.create_registered_model(name)
        known = client.search_model_versions(f"name = '{name}' and tags.{_RUN_TAG} = '{live.run}'")
        mlflow_version = known[0].version if known else self._register(live)
        client.set_registered_model_alias(name, self._settings.alias, mlflow_version)

    def _register(self, version: Version) -> str:
        client, mlflow_id = self._client, self._find_or_create_run(version.run, version.created)
        with tempfile.TemporaryDirectory(prefix="userfold-") as folder:
            self._write_model(version, Path(folder))
            client.log_artifacts(mlflow_id, folder, "model")
        client.set_terminated(mlflow_id)
        source = f"{client.get_run(mlflow_id).info.artifact_uri}/model"
        tags = {_RUN_TAG: version.run, "userfold_version": str(version.number)}
        return client.create_model_version(self._registry.name, source, mlflow_id, tags).version

    def _write_model(self, version: Version, folder: Path) -> None:
        """Writes the bundle as a `pyfunc` model, which names its loader and pickles nothing."""
        store = self._registry.store
        (folder / "bundle").mkdir()
        for entry in store.list(version.bundle):
            (folder / "bundle" / Path(entry.path).name).write_bytes(store.require(entry.path))
        flavor: dict[str, Any] = {"loader_module": f"{__package__}.pyfunc", "data": "bundle"}
        (folder / "MLmodel").write_text(yaml.safe_dump({"flavors": {"python_function": flavor}}))
        (folder / "requirements.txt").write_text(f"userfold>={installed_version('userfold')}\n")

    def _find_or_create_run(self, run_id: str, started: str) -> str:
        known = self._client.search_runs([self._experiment], f"tags.{_RUN_TAG} = '{run_id}'")
        if known:
            return known[0].info.run_id
        start_time = int(datetime.fromisoformat(started).timestamp() * 1000)
        run = self._client.create_run(self._experiment, start_time, {_RUN_TAG: run_id}, run_id)
        return run.info.run_id


def _as_key(name: str) -> str:
    """MLflow takes only some characters in a key, and reads it as a path."""
    parts = re.sub(r"[^\w./ -]", "_", name).split("/")
    return "/".join(part.strip(".") or "_" for part in parts)[:250]
