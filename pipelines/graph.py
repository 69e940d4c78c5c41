"""Describes a pipeline once, as plain data. `compiler/` renders it for Kubeflow or for Argo."""

import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple, TypeVar

from ..core.spec import Spec
from ..core.spec.cluster import Cluster
from ..core.spec.pods import (
    RAY_JOB_VARIABLE,
    TIME_LIMIT_VARIABLE,
    PodKind,
    PodSettings,
    deadline_seconds,
    pod_settings,
)

_STEP_LABELS = {"app.kubernetes.io/name": "userfold-step"}  # network policies select by it
#: The pause before a task's first retry, and the factor by which it grows.
RETRY_PAUSE = "30s"
RETRY_FACTOR = 2
#: These belong to the installation, so a pipeline with a spec does not ask for them on each run.
_FIXED_FIELDS = ("store", "image", "cpu_image")
_STEPS_ON_RAY = ("split-by-user", "compute-stats", "score")


class FormField(NamedTuple):
    """An argument that comes from the run form, unless it is among the graph's `fixed` values."""

    name: str


class TaskOutput(NamedTuple):
    """An argument that is another task's artifact."""

    task: "Task"
    name: str


class Placeholder(Enum):
    """An argument that the cluster fills in."""

    RUN_ID = auto()


@dataclass(eq=False)
class Task:
    """One call of a component, in a pod of its own."""

    name: str
    component: Any  # from a step's `component.py`
    pod: PodKind
    arguments: dict[str, Any]
    after: list["Task | Group"]  # besides the tasks whose outputs it takes
    is_retried: bool = True
    #: The keys of the secret that hold databases' addresses, for a task that reads them.
    database_variables: list[str] = field(default_factory=list)
    #: The task whose `node_selector` and `tolerations` place this one, because the run form's
    #: `gpus` may turn out to be 0.
    placed_by: "Task | None" = None

    @property
    def step(self) -> str:
        """This is the step that the spec's settings know the task as."""
        return self.component.name.removesuffix("-fold")

    def output(self, name: str) -> TaskOutput:
        return TaskOutput(self, name)


@dataclass(eq=False)
class Condition:
    """Its nodes run only if the task returns true."""

    name: str
    task: Task
    nodes: list["Node"] = field(default_factory=list)


@dataclass(eq=False)
class Group:
    """A nested pipeline with the same run form.

    A task cannot come after one that is inside a condition, but it can come after a group.
    """

    name: str
    nodes: list["Node"] = field(default_factory=list)


Node = Task | Condition | Group
Block = TypeVar("Block", Condition, Group)


class Graph:
    """Collects a pipeline's tasks, in the order and the blocks in which they are added."""

    def __init__(
        self, name: str, description: str, form: dict[str, Any], spec: Spec | None
    ) -> None:
        """`form` has the run form's fields and their defaults, with a `store` and an `image`."""
        self.name = name
        self.description = description
        self.fixed = {name: form[name] for name in _FIXED_FIELDS if spec and name in form}
        self.form = {name: default for name, default in form.items() if name not in self.fixed}
        self.spec = spec  # None if the run form asks where the spec is
        self.cluster = cluster_of(spec)
        self.nodes: list[Node] = []
        self.exit_task: Task | None = None
        self._open_block = self.nodes
        self._call_counts: dict[str, int] = {}

    def add(
        self,
        component: Any,
        *,
        pod: PodKind = "step",
        after: "list[Task | Group] | None" = None,
        **arguments: Any,
    ) -> Task:
        task = self._new_task(component, pod, after or [], arguments)
        self._open_block.append(task)
        return task

    def on_exit(self, component: Any, **arguments: Any) -> None:
        """Sets the task that runs last, even if another has failed or was killed."""
        self.exit_task = self._new_task(component, "closing", [], arguments)

    def only_if(self, task: Task, name: str) -> AbstractContextManager[Condition]:
        return self._inside(Condition(name, task))

    def group(self, name: str) -> AbstractContextManager[Group]:
        return self._inside(Group(name))

    def give_databases(self, task: Task) -> None:
        """Gives a task the databases' addresses. Only the one that scores may write."""
        variables = (
            self.spec.url_variables(with_destination=task.name == "score") if self.spec else []
        )
        given_to_all = self.cluster.used_secret_keys()
        task.database_variables = [name for name in variables if name not in given_to_all]

    def image_of(self, task: Task) -> FormField:
        has_cpu_image = task.pod != "train" and "cpu_image" in self.fixed
        return FormField("cpu_image" if has_cpu_image else "image")

    def settings_of(self, task: Task) -> PodSettings:
        """Returns the settings of a task's pod, without its GPUs."""
        variables = {}
        if limit := self.cluster.time_limit_of(task.step):
            variables[TIME_LIMIT_VARIABLE] = limit
        if self.cluster.data_pods > 1 and task.step in _STEPS_ON_RAY:
            variables[RAY_JOB_VARIABLE] = json.dumps(task.database_variables)
        settings = pod_settings(self.cluster, task.pod).with_variables(variables)
        return settings.with_secret_keys(task.database_variables)

    def deadline_of(self, task: Task) -> int | None:
        return deadline_seconds(self.cluster, task.step)

    @property
    def pod_metadata(self) -> dict[str, dict[str, str]]:
        """All tasks have the same, because Kubeflow 2.5 gives them all those of the first."""
        return self.cluster.pod_metadata(_STEP_LABELS)

    def _new_task(
        self, component: Any, pod: PodKind, after: "list[Task | Group]", arguments: dict[str, Any]
    ) -> Task:
        # Further calls of a component are numbered from 2, as KFP numbers them.
        count = self._call_counts[component.name] = self._call_counts.get(component.name, 0) + 1
        name = component.name if count == 1 else f"{component.name}-{count}"
        return Task(name, component, pod, arguments, after)

    @contextmanager
    def _inside(self, block: Block) -> Iterator[Block]:
        outer_block = self._open_block
        outer_block.append(block)
        self._open_block = block.nodes
        yield block
        self._open_block = outer_block


def cluster_of(spec: Spec | None) -> Cluster:
    return spec.cluster if spec else Cluster.model_validate({})


def walk(
    nodes: list[Node], blocks: tuple[Node, ...] = ()
) -> Iterator[tuple[Task, tuple[Node, ...]]]:
    """Yields each task in order, with the blocks around it, the outermost first."""
    for node in nodes:
        if isinstance(node, Task):
            yield node, blocks
        else:
            yield from walk(node.nodes, (*blocks, node))
