"""Derives the state of each step from the Argo nodes that Kubeflow lists for a run.

The list is unordered and its entries have no ids. Beside each step it has the step's driver, an
`executor` that starts with the step, and, where Argo may retry, attempts named like `executor(0)`.
Nodes that only group steps, such as the conditions `something-new` and `worth-training`, are
ignored unless their driver fails.
"""

import re
from collections.abc import Collection
from typing import Any, NamedTuple

_ENDED_STATES = ("SUCCEEDED", "FAILED")


class StepState(NamedTuple):
    """The state of a step, or of one of its pods if it runs in a loop."""

    name: str
    #: PENDING (no pod yet), RUNNING, RETRYING (between attempts), SUCCEEDED or FAILED.
    state: str
    seconds: float  # 0 until it has ended
    #: The Argo node id of each attempt, by which its log is fetched.
    attempt_ids: list[str]


def step_states(run: Any, step_names: Collection[str]) -> list[StepState]:
    """Returns the steps that have started, in order. A step in a loop appears once per pod."""
    nodes = _started_nodes(run)
    executors = [node for node in nodes if node.display_name == "executor"]
    states = []
    steps = [node for node in nodes if node.display_name in step_names]
    for step in steps:
        executor = _take_executor(step, executors)
        has_attempts = executor is not None and _first_attempt(executor, nodes) is not None
        if has_attempts:
            attempt_ids = _child_ids(executor)
        else:  # the executor is the pod itself, and the step's first child
            attempt_ids = _child_ids(_first_attempt(step, nodes) or step)[:1]
        if step.state in _ENDED_STATES:
            states.append(StepState(step.display_name, step.state, _seconds(step), attempt_ids))
        else:
            state = _pod_state(executor, nodes) if has_attempts else (executor or step).state
            states.append(StepState(step.display_name, state, 0, attempt_ids))
    return states


def failed_driver(run: Any) -> StepState | None:
    """Returns the first driver that failed. A driver is the pod that prepares a step or group."""
    nodes = _started_nodes(run)
    for node in nodes:
        if node.display_name.endswith("-driver") and node.state == "FAILED":
            attempt_ids = _child_ids(node) if _first_attempt(node, nodes) else []
            return StepState(node.display_name, node.state, _seconds(node), attempt_ids)
    return None


def _started_nodes(run: Any) -> list[Any]:
    if not run.run_details:
        return []
    nodes = run.run_details.task_details or []
    started = [node for node in nodes if node.start_time and node.state not in (None, "SKIPPED")]
    return sorted(started, key=lambda node: (node.start_time, node.task_id))


def _take_executor(step: Any, executors: list[Any]) -> Any:
    """Removes the step's executor from the list and returns it. They match by start time."""
    candidates = [node for node in executors if node.start_time >= step.start_time]
    if not candidates:
        return None
    executor = min(candidates, key=lambda node: (node.start_time, node.state != step.state))
    executors.remove(executor)
    return executor


def _first_attempt(parent: Any, nodes: list[Any]) -> Any:
    name = f"{parent.display_name}(0)"
    attempts = (node for node in nodes if node.display_name == name)
    return next((node for node in attempts if node.start_time >= parent.start_time), None)


def _pod_state(executor: Any, nodes: list[Any]) -> str:
    """Returns the state of an unfinished step, from the states of its attempts."""
    attempts = [
        node
        for node in nodes
        if re.fullmatch(r"executor\(\d+\)", node.display_name)
        and node.start_time >= executor.start_time
    ]
    unfinished = [node.state for node in attempts if node.state not in _ENDED_STATES]
    if unfinished:
        return "RUNNING" if "RUNNING" in unfinished else "PENDING"
    return "RETRYING" if attempts[-1].state == "FAILED" else "RUNNING"


def _child_ids(node: Any) -> list[str]:
    return [child.pod_name for child in node.child_tasks or []]


def _seconds(node: Any) -> float:
    return max((node.end_time - node.start_time).total_seconds(), 0) if node.end_time else 0
