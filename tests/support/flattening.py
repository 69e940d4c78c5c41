"""Flattens KFP's compiled YAML into its container tasks: what each waits for, and is given."""

import re
from collections.abc import Iterator
from graphlib import TopologicalSorter
from typing import Any, NamedTuple

from userfold.pipelines.compiler.kubeflow import CompiledPipeline

_IS_TRUE = re.compile(r"inputs\.parameter_values\['([^']+)'\] == true")
_KNOWN_FIELDS = {
    "cachingOptions",
    "componentRef",
    "dependentTasks",
    "inputs",
    "retryPolicy",
    "taskInfo",
    "triggerPolicy",
}


class FlatTask(NamedTuple):
    name: str
    after: list[str]
    #: Each input's source at the top of the graph, in KFP's terms.
    inputs: dict[str, dict[str, Any]]
    #: The outputs of other tasks that must all be true for this one to run, the outermost first.
    conditions: list[dict[str, str]]
    #: Those of `after` that may have been skipped, without this task being skipped too.
    optional_after: tuple[str, ...] = ()
    is_exit_task: bool = False  # it runs at the end, whether or not the others have succeeded


def flatten(compiled: CompiledPipeline) -> list[FlatTask]:
    """Returns the tasks in an order in which each comes after those that it waits for."""
    root = FlatTask("", after=[], inputs={}, conditions=[])
    tasks = {task.name: task for task in _walk(compiled, compiled.pipeline["root"], root)}
    order = TopologicalSorter({name: task.after for name, task in tasks.items()}).static_order()
    return sorted((tasks[name] for name in order), key=lambda task: task.is_exit_task)


def _walk(
    compiled: CompiledPipeline, component: dict[str, Any], group: FlatTask
) -> Iterator[FlatTask]:
    """Yields the container tasks in a group's component, at any depth."""
    siblings = component["dag"]["tasks"]
    for name, definition in siblings.items():
        assert definition.keys() <= _KNOWN_FIELDS
        inputs = _trace_inputs(definition, group)
        if not group.name and _is_exit_task(compiled, definition):
            yield group._replace(name=name, inputs=inputs, is_exit_task=True)
            continue
        may_be_skipped = {other: other in group.optional_after for other in group.after}
        for dependency in definition.get("dependentTasks", []):
            may_be_skipped |= _tasks_to_wait_for(compiled, dependency, siblings[dependency])
        conditions = group.conditions + _conditions(definition, inputs)
        optional_after = tuple(filter(may_be_skipped.get, may_be_skipped))
        task = FlatTask(name, list(may_be_skipped), inputs, conditions, optional_after)
        inner = compiled.component(definition)
        if "dag" not in inner:
            yield task
        else:
            yield from _walk(compiled, inner, task)


def _trace_inputs(definition: dict[str, Any], group: FlatTask) -> dict[str, dict[str, Any]]:
    """Replaces each input that the group passes down by the group's own source of it."""
    declared = definition.get("inputs", {})
    inputs = {}
    for name, source in (declared.get("parameters", {}) | declared.get("artifacts", {})).items():
        passed_down = source.get("componentInputParameter") or source.get("componentInputArtifact")
        inputs[name] = group.inputs[passed_down] if passed_down and group.name else source
    return inputs


def _is_exit_task(compiled: CompiledPipeline, definition: dict[str, Any]) -> bool:
    """Is true for a container that follows an exit handler's block of all other tasks."""
    top_level = compiled.pipeline["root"]["dag"]["tasks"]
    return (
        "strategy" in definition.get("triggerPolicy", {})
        and definition.get("dependentTasks") == ["exit-handler-1"]
        and len(top_level) == 2
        and "dag" not in compiled.component(definition)
    )


def _tasks_to_wait_for(
    compiled: CompiledPipeline, name: str, definition: dict[str, Any], is_conditional: bool = False
) -> dict[str, bool]:
    """Returns the container tasks in a task or group, and for each whether it may be skipped."""
    component = compiled.component(definition)
    is_conditional = is_conditional or "triggerPolicy" in definition
    if "dag" not in component:
        return {name: is_conditional}
    tasks = {}
    for inner_name, inner_definition in component["dag"]["tasks"].items():
        tasks |= _tasks_to_wait_for(compiled, inner_name, inner_definition, is_conditional)
    return tasks


def _conditions(
    definition: dict[str, Any], inputs: dict[str, dict[str, Any]]
) -> list[dict[str, str]]:
    policy = definition.get("triggerPolicy", {})
    if "condition" not in policy:
        return []
    return [inputs[_IS_TRUE.fullmatch(policy["condition"])[1]]["taskOutputParameter"]]
