"""Runs one component in an Argo pod.

An artifact only says where in the store to look, so it is written again here rather than
passed along, and Argo needs no artifact repository.
"""

import inspect
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from ..core.runs.records import run_folder
from ..core.runs.step_context import ArtifactRef
from .retrain import pipeline as graph


def run_component(step: str, model: str, given: dict[str, str], scratch: str) -> None:
    """`given` has each parameter as text, and for each input the step that made it."""
    function = getattr(graph, step.replace("-", "_")).python_func
    arguments: dict[str, Any] = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if artifact_type := getattr(parameter.annotation, "__origin__", None):
            arguments[name] = artifact_type(uri=f"{scratch}/{name}")
            if name in given:
                folder = run_folder(model, given["run_id"])
                ArtifactRef(store=given["store"], run_folder=folder, step=given[name]).put(
                    arguments[name]
                )
        elif name in given:
            arguments[name] = TypeAdapter(parameter.annotation).validate_python(given[name])
    returned = function(**arguments)
    if file := given.get("--decision"):
        Path(file).write_text(json.dumps(returned))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        pairs = dict(pair.split("=", 1) for pair in sys.argv[3:])
        run_component(sys.argv[1], sys.argv[2], pairs, temporary)
