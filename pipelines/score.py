"""The scoring pipeline on a cluster, and the parts of it that retraining has too."""

from typing import Any

from ..components.conclude.component import check_outcome, conclude
from ..components.score.component import score
from ..core.images import kubernetes_name
from ..core.runs.run_form import spec_argument, store_default
from ..core.spec import Spec
from ..core.spec.durations import NEWEST
from ..core.spec.overrides import AS_IN_SPEC, NO_OVERRIDES
from .graph import FormField, Graph, Group, Placeholder, Task, cluster_of

_DESCRIPTION = "Scores with the live model, and measures how well its earlier scores did."


def scoring_graph(spec: Spec | None, store: str) -> Graph:
    """Without a spec to bake in, the run form asks where one is."""
    name = f"{kubernetes_name(spec.name)[:46]}-score" if spec else "userfold-score"
    graph = Graph(name, _DESCRIPTION, _run_form(spec, store_default(store)), spec)
    run = run_arguments(spec)
    graph.on_exit(conclude, **run, pipeline="score")

    data_path, as_of = FormField("data_path"), FormField("as_of")
    score_task = graph.add(score, **run, data_path=data_path, as_of=as_of, after_retraining=False)
    graph.give_databases(score_task)
    if spec is None or "stopped" in spec.fail_on:
        add_outcome_check(graph, run, "score", after=score_task)
    return graph


def run_arguments(spec: Spec | None) -> dict[str, Any]:
    """Returns the arguments with which a task finds its run, if no artifact tells it."""
    return {
        "spec": spec_argument(spec) if spec else FormField("spec"),
        "store": FormField("store"),
        "run_id": Placeholder.RUN_ID,
        "overrides": FormField("overrides"),
    }


def add_outcome_check(
    graph: Graph, run: dict[str, Any], pipeline: str, after: Task | Group
) -> None:
    """Adds the task that turns a run red for `fail_on`."""
    task = graph.add(check_outcome, pod="light", after=[after], **run, pipeline=pipeline)
    task.is_retried = False  # trying again would change nothing


def _run_form(spec: Spec | None, store: str) -> dict[str, Any]:
    cluster = cluster_of(spec)
    form: dict[str, Any] = {} if spec else {"spec": f"{store}/spec.yaml"}
    form["data_path"] = AS_IN_SPEC  # a path here would undo one in `overrides`
    form["store"] = store
    form["as_of"] = NEWEST
    form["image"] = cluster.step_image
    form["overrides"] = NO_OVERRIDES
    return form
