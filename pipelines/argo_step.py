"""Runs one component in an Argo pod. Compiled workflows import its `main`.

It does for Argo what Kubeflow's launcher does: it passes the small artifacts from task to task,
through the run's folder in the store. So Argo needs no artifact repository.
"""

import inspect
import json
import os
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from typing import Any

from kfp import dsl
from pydantic import TypeAdapter

from ..components import EXECUTORS
from ..core.images import COMPILED_BY, OLD_RELEASE
from ..core.runs.run import Run
from ..core.runs.steps import write_artifact
from ..core.runs.task import RunningTask, exiting_on_failure
from ..core.store import open_store
from ..core.store.outages import waiting_for_store

_PASSED_ON = (dsl.Artifact, dsl.Dataset, dsl.Model)


def component_function(component: str) -> Any:
    folder, _ = EXECUTORS[component]
    module = import_module(f"..components.{folder}.component", __package__)
    return getattr(module, component.replace("-", "_")).python_func


def artifact_path(run: Run, task: str, output: str) -> str:
    return run.path(f"artifacts/{task}/{output}.json")


def run_component(component: str, run: Run, values: dict[str, str], scratch: str) -> None:
    """`values` has each parameter as text, and each input artifact as `task/output`."""
    function = component_function(component)
    arguments: dict[str, Any] = {}
    outputs = {}
    for name, parameter in inspect.signature(function).parameters.items():
        artifact_type = getattr(parameter.annotation, "__origin__", None)
        if artifact_type is None:
            if name in values:
                arguments[name] = TypeAdapter(parameter.annotation).validate_python(values[name])
            continue
        arguments[name] = artifact_type(uri=f"{scratch}/{name}")
        if name in values:
            producer, _, output = values[name].partition("/")
            content = run.store.require(artifact_path(run, producer, output))
            write_artifact(arguments[name], content)
        elif artifact_type in _PASSED_ON:
            outputs[name] = arguments[name]
    returned = function(**arguments)
    task = values.get("--task", component)
    for name, artifact in outputs.items():
        run.store.write(artifact_path(run, task, name), Path(artifact.path).read_bytes())
    if "--decision" in values:
        Path(values["--decision"]).write_text(json.dumps(getattr(returned, "Output", returned)))


def main(component: str, model_name: str, *pairs: str) -> None:
    values = dict(pair.split("=", 1) for pair in pairs)
    with (
        exiting_on_failure(RunningTask(component)),
        waiting_for_store(),
        tempfile.TemporaryDirectory() as scratch,
    ):
        run = Run(open_store(values["store"]), model_name, values["run_id"])
        run_component(component, run, values, scratch)


if __name__ == "__main__":
    os.environ[COMPILED_BY] = OLD_RELEASE  # only their workflows run this module as a program
    main(*sys.argv[1:])
