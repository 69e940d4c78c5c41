"""Writes runs and registered models to an MLflow server. The store stays the source of truth."""

import re
import time
from datetime import datetime
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Metric, Param
from mlflow.entities.model_registry import ModelVersion

from ..errors import Failure
from ..io.scratch import scratch_folder
from ..registry.records import Version
from ..registry.versions import Registry
from ..runs.records import flatten_settings
from ..runs.run import Run
from ..spec.operations import Mlflow
from .model_files import write_model

_RUN_TAG = "userfold_run"
_VERSION_TAG = "userfold_version"
_STORE_TAG = "userfold_store"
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
        # This comes first, so that no failure below leaves the run RUNNING.
        client.set_terminated(mlflow_id, "FAILED" if outcome == "failed" else "FINISHED")
        client.set_tag(mlflow_id, "outcome", outcome)
        client.set_tag(mlflow_id, "mlflow.note.content", reason)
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
        for path in (run.report_path, run.evaluation_path):
            if content := run.store.read(path):
                client.log_text(mlflow_id, content.decode(), Path(path).name)

    def follow_live_version(self) -> None:
        """Registers the live version unless that is done, and points the alias at it."""
        client, name, live = self._client, self._registry.name, self._registry.live()
        if live is None:
            return
        if not client.search_registered_models(f"name = '{name}'"):
            client.create_registered_model(name)
        alias = self._settings.alias
        aliased = client.get_registered_model(name).aliases.get(alias)
        # A trial in a scratch store has only had to beat a baseline, and must not reach production.
        if aliased and not self._is_from_this_store(client.get_model_version(name, aliased)):
            raise Failure(
                f"{name}@{alias} is a model from another store. For a trial, set mlflow.alias or "
                "mlflow.enabled: false. To switch to this store, delete that alias in MLflow."
            )
        known = client.search_model_versions(f"name = '{name}' and tags.{_RUN_TAG} = '{live.run}'")
        mlflow_version = known[0] if known else self._register(live)
        if _STORE_TAG not in mlflow_version.tags:  # release 0.2.0 wrote files that may not load
            self._upload(live, str(mlflow_version.run_id))
        root = self._registry.store.root
        client.set_model_version_tag(name, mlflow_version.version, _STORE_TAG, root)
        client.set_registered_model_alias(name, alias, mlflow_version.version)

    def _is_from_this_store(self, mlflow_version: ModelVersion) -> bool:
        """Two servers can both hold s3://userfold, so the run that made it must match too."""
        registry, tags = self._registry, mlflow_version.tags
        root = registry.store.root
        if _VERSION_TAG not in tags or tags.get(_STORE_TAG, root) != root:
            return False
        number = int(tags[_VERSION_TAG])
        version = registry.readable_version(number)
        if version is None:  # `gc` may have removed it, while MLflow was away
            return number < max(registry.numbers())
        return version.run == tags.get(_RUN_TAG)

    def _register(self, version: Version) -> ModelVersion:
        client, mlflow_id = self._client, self._find_or_create_run(version.run, version.created)
        if client.get_run(mlflow_id).info.status == "RUNNING":  # MLflow missed the run itself
            client.set_terminated(mlflow_id)
        self._upload(version, mlflow_id)
        source = f"{client.get_run(mlflow_id).info.artifact_uri}/model"
        tags = {
            _RUN_TAG: version.run,
            _VERSION_TAG: str(version.number),
            _STORE_TAG: self._registry.store.root,
        }
        return client.create_model_version(self._registry.name, source, mlflow_id, tags)

    def _upload(self, version: Version, mlflow_id: str) -> None:
        with scratch_folder() as folder:
            write_model(self._registry.store, version, Path(folder))
            self._client.log_artifacts(mlflow_id, folder, "model")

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
