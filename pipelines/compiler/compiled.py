"""A compiled pipeline, as the plain documents that KFP's YAML holds."""

import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from kfp import compiler

from ...core.documents import fingerprint


class CompiledPipeline(NamedTuple):
    pipeline: dict[str, Any]
    platform: dict[str, Any]

    @classmethod
    def of(cls, definition: Any) -> "CompiledPipeline":
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "pipeline.yaml")
            compiler.Compiler().compile(definition, str(file))
            compiled = cls.from_yaml(file.read_text(encoding="utf-8"))
        for executor in compiled.pods.values():
            for secret in (*executor.get("secretAsEnv", []), *executor.get("secretAsVolume", [])):
                secret.pop("optional", None)  # backends before 2.15 refuse the field
        return compiled

    @classmethod
    def from_yaml(cls, text: str) -> "CompiledPipeline":
        pipeline, platform, *_ = *yaml.safe_load_all(text), {}
        return cls(pipeline, platform)

    def to_yaml(self) -> str:
        return yaml.safe_dump_all(filter(None, self))

    @property
    def name(self) -> str:
        return self.pipeline["pipelineInfo"]["name"]

    @property
    def digest(self) -> str:
        return fingerprint(*self)[:12]

    @property
    def defaults(self) -> dict[str, Any]:
        parameters = self.pipeline["root"].get("inputDefinitions", {}).get("parameters", {})
        return {name: parameter.get("defaultValue") for name, parameter in parameters.items()}

    @property
    def tasks(self) -> dict[str, Any]:
        """Those that run a container, at any depth."""
        parts = [self.pipeline["root"], *self.pipeline["components"].values()]
        return {
            name: task
            for part in parts
            for name, task in part.get("dag", {}).get("tasks", {}).items()
            if "executorLabel" in self.component(task)
        }

    def component(self, task: dict[str, Any]) -> dict[str, Any]:
        return self.pipeline["components"][task["componentRef"]["name"]]

    @property
    def pods(self) -> dict[str, Any]:
        """Each executor's Kubernetes settings."""
        if not self.platform:
            return {}
        return self.platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"]

    def executor(self, task: str) -> tuple[dict[str, Any], dict[str, Any]]:
        """A task's container and its Kubernetes settings."""
        label = self.component(self.tasks[task])["executorLabel"]
        return self.pipeline["deploymentSpec"]["executors"][label]["container"], self.pods[label]
