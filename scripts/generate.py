"""Writes the files that follow from the code. With --check, lists the stale ones instead."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from userfold.components.compute_stats.component import standalone_component
from userfold.core import Spec
from userfold.core.locations import DEFAULT_CLUSTER_STORE
from userfold.core.runs.steps import STEPS
from userfold.pipelines import retrain
from userfold.pipelines.compiler.kubeflow import CompiledPipeline, compile_graph
from userfold.pipelines.score import scoring_graph

ROOT = Path(__file__).parents[1]
NOTICE = "Written by `make generated`; edit the code instead."
INTRODUCTION = f"""\
<!-- {NOTICE} -->
# The spec

Only `name`, `data.path` or `data.source`, `data.user` and `targets` are required. Any key can be
changed for one command with `--set`, as in `--set train.epochs=10`, `--set model.hidden=[64,64]`
or `--set targets.0.task=binary`. Each run saves its spec, with all defaults, in the store.
"""


def nested(annotation: Any) -> Iterator[Any]:
    yield annotation
    for argument in get_args(annotation):
        yield from nested(argument)


def section_of(field: FieldInfo) -> type[BaseModel] | None:
    classes = (kind for kind in nested(field.annotation) if isinstance(kind, type))
    return next((kind for kind in classes if issubclass(kind, BaseModel)), None)


def row(name: str, field: FieldInfo) -> str:
    literals = (kind for kind in nested(field.annotation) if get_origin(kind) is Literal)
    choices = ", ".join(f"`{choice}`" for kind in literals for choice in get_args(kind))
    if {int, bool} & {kind for kind in nested(field.annotation) if isinstance(kind, type)}:
        choices = ""  # they are not all that the key takes
    if field.is_required():
        default = "required"
    else:
        default = (
            ""
            if field.default_factory or field.default in (None, [], {}, "")
            else f"`{json.dumps(field.default)}`"
        )
    text = f"{field.description} One of {choices}." if choices else field.description or ""
    return (
        "| " + " | ".join([f"`{name}`", default.replace('"', ""), text.replace("|", "\\|")]) + " |"
    )


def reference(model: type[BaseModel], path: str = "") -> Iterator[str]:
    fields = model.model_fields
    yield f"\n## `{path}`\n" if path else ""
    yield "| Key | Default | Meaning |\n|---|---|---|"
    yield from (row(name, field) for name, field in fields.items() if path or not section_of(field))
    for name, field in fields.items():
        section = section_of(field)
        if section and (name != "source" or path == "data"):  # The other sources link to it.
            many = any(get_origin(kind) is list for kind in nested(field.annotation))
            yield from reference(section, f"{path}.{name}".lstrip(".") + "[]" * many)


def generated() -> dict[str, str]:
    store = DEFAULT_CLUSTER_STORE
    compiled = {
        "pipelines/userfold.yaml": compile_graph(retrain.retraining_graph(None, store)),
        "pipelines/userfold-score.yaml": compile_graph(scoring_graph(None, store)),
    }
    for step in (name.replace("-", "_") for name in STEPS):
        component = standalone_component() if step == "compute_stats" else getattr(retrain, step)
        compiled[f"components/{step}/component.yaml"] = CompiledPipeline.compile(component)
    files = {path: f"# {NOTICE}\n{content.to_yaml()}" for path, content in compiled.items()}
    return files | {"docs/spec.md": INTRODUCTION + "\n".join(reference(Spec)) + "\n"}


if __name__ == "__main__":
    files = {ROOT / path: text for path, text in generated().items()}
    stale = [file for file, text in files.items() if not file.exists() or file.read_text() != text]
    if "--check" in sys.argv:
        sys.exit("".join(f"{file} is stale: run `make generated`\n" for file in stale) or None)
    for file in stale:
        file.write_text(files[file])
