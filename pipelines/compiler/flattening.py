"""The compiled graph without its nesting: what each container waits for, and is given."""

import json
from collections.abc import Iterator
from graphlib import TopologicalSorter
from typing import Any, NamedTuple

from .compiled import CompiledPipeline


class FlatTask(NamedTuple):
    name: str
    after: list[str]
    #: By input: its source at the top of the graph, in KFP's terms, or {"item": True} in a loop.
    inputs: dict[str, dict[str, Any]]
    condition: dict[str, str] | None  # a task's output that must be true
    items: list[Any] | None  # of the loop that it is in


def flatten(compiled: CompiledPipeline) -> list[FlatTask]:
    """Each task comes after those that it waits for."""
    tasks = {task.name: task for task in _walk(compiled, compiled.pipeline["root"], None)}
    graph = {name: task.after for name, task in tasks.items()}
    return [tasks[name] for name in TopologicalSorter(graph).static_order()]


def _walk(
    compiled: CompiledPipeline, component: dict[str, Any], outer: FlatTask | None
) -> Iterator[FlatTask]:
    siblings = component["dag"]["tasks"]

    def containers(name: str) -> list[str]:
        inner = compiled.component(siblings[name])
        return list(inner["dag"]["tasks"]) if "dag" in inner else [name]

    for name, written in siblings.items():
        given = written.get("inputs", {})
        inputs = given.get("parameters", {}) | given.get("artifacts", {})
        after = [leaf for other in written.get("dependentTasks", []) for leaf in containers(other)]
        task = FlatTask(name, after, inputs, None, None)
        if outer:
            inputs = {key: _traced(source, outer) for key, source in inputs.items()}
            task = outer._replace(name=name, after=[*outer.after, *after], inputs=inputs)
        if condition := written.get("triggerPolicy", {}).get("condition"):
            task = task._replace(condition=inputs[condition.split("'")[1]]["taskOutputParameter"])
        if loop := written.get("parameterIterator"):
            inputs = inputs | {loop["itemInput"]: {"item": True}}
            task = task._replace(inputs=inputs, items=json.loads(loop["items"]["raw"]))
        inner = compiled.component(written)
        yield from _walk(compiled, inner, task) if "dag" in inner else [task]


def _traced(source: dict[str, Any], outer: FlatTask) -> dict[str, Any]:
    passed_down = source.get("componentInputParameter") or source.get("componentInputArtifact")
    return outer.inputs[passed_down] if passed_down else source
