"""A compiled pipeline, as the two plain documents that KFP's YAML holds."""

import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from kfp import compiler

from ...core.documents import fingerprint


class CompiledPipeline(NamedTuple):
    pipeline: dict[str, Any]
    platform: dict[str, Any]  # the Kubernetes settings; empty if there are none

    @classmethod
    def compile(cls, pipeline_or_component: Any) -> "CompiledPipeline":
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "pipeline.yaml")
            compiler.Compiler().compile(pipeline_or_component, str(file))
            compiled = cls.from_yaml(file.read_text(encoding="utf-8"))
        for pod in compiled.pods.values():
            # The SDK writes `optional` for each secret, and backends before 2.15 refuse that field.
            for secret in (*pod.get("secretAsEnv", []), *pod.get("secretAsVolume", [])):
                secret.pop("optional", None)
        return compiled

    @classmethod
    def from_yaml(cls, text: str) -> "CompiledPipeline":
        documents = list(yaml.safe_load_all(text))
        return cls(documents[0], documents[1] if len(documents) > 1 else {})

    def to_yaml(self) -> str:
        return yaml.safe_dump_all(document for document in self if document)

    @property
    def name(self) -> str:
        return self.pipeline["pipelineInfo"]["name"]

    @property
    def digest(self) -> str:
        return fingerprint(self.pipeline, self.platform)[:12]

    @property
    def defaults(self) -> dict[str, Any]:
        """These are the run form's fields, with their default values."""
        parameters = self.pipeline["root"].get("inputDefinitions", {}).get("parameters", {})
        return {name: parameter.get("defaultValue") for name, parameter in parameters.items()}

    @property
    def tasks(self) -> dict[str, Any]:
        """These are the tasks that run a container, at any depth of the graph."""
        tasks = {}
        for component in (self.pipeline["root"], *self.pipeline["components"].values()):
            for name, task in component.get("dag", {}).get("tasks", {}).items():
                if "executorLabel" in self.component(task):
                    tasks[name] = task
        return tasks

    def component(self, task: dict[str, Any]) -> dict[str, Any]:
        return self.pipeline["components"][task["componentRef"]["name"]]

    @property
    def pods(self) -> dict[str, Any]:
        """These are the Kubernetes settings, by executor."""
        if not self.platform:
            return {}
        return self.platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"]

    def executor(self, task_name: str) -> tuple[dict[str, Any], dict[str, Any]]:
        """Returns a task's container and its Kubernetes settings. An importer has neither."""
        label = self.component(self.tasks[task_name])["executorLabel"]
        executor = self.pipeline["deploymentSpec"]["executors"][label]
        return executor.get("container", {}), self.pods.get(label, {})
