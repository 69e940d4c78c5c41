"""The retraining pipeline on a cluster. `local_run/pipelines.py` runs its steps on one machine."""

from typing import Any

from ..components.compute_stats.component import compute_stats
from ..components.conclude.component import conclude
from ..components.evaluate.component import evaluate
from ..components.export.component import export
from ..components.score.component import score
from ..components.snapshot.component import snapshot
from ..components.split_by_user.component import split_by_user
from ..components.train.component import train, train_fold
from ..core.images import kubernetes_name
from ..core.runs.run_form import AUTO, path_default, store_default
from ..core.spec import Spec
from ..core.spec.feasibility import require_runnable_on_cluster
from ..core.spec.overrides import AS_IN_SPEC, NO_OVERRIDES
from .graph import FormField, Graph, Task, cluster_of
from .score import add_outcome_check, run_arguments

_DESCRIPTION = "Retrains a model on per-user data, and makes it live if it passes the gate."


def retraining_graph(spec: Spec | None, store: str) -> Graph:
    """Without a spec to bake in, the run form asks where one is."""
    if spec:
        require_runnable_on_cluster(spec)
    name = kubernetes_name(spec.name) if spec else "userfold"
    graph = Graph(name, _DESCRIPTION, _run_form(spec, store_default(store)), spec)
    run = run_arguments(spec)
    graph.on_exit(conclude, **run, pipeline="retrain")

    scores_afterwards = spec is None or spec.scoring.after_retraining
    checks_outcome = spec is None or bool(spec.fail_on)
    if not scores_afterwards and not checks_outcome:
        add_steps(graph, run)
        return graph
    with graph.group("retrain") as last:
        add_steps(graph, run)
    if scores_afterwards:
        last = graph.add(score, after=[last], **run, data_path="", as_of="", after_retraining=True)
        graph.give_databases(last)
    if checks_outcome:
        add_outcome_check(graph, run, "retrain", after=last)
    return graph


def add_steps(graph: Graph, run: dict[str, Any]) -> None:
    """Adds the steps from snapshot to export."""
    gpus = FormField("gpus") if graph.cluster.gpus else "0"
    snapshot_task = graph.add(
        snapshot,
        pod="light",
        **run,
        data_path=FormField("data_path"),
        epochs=FormField("epochs"),
        learning_rate=FormField("learning_rate"),
        gpus=gpus,
        force=FormField("force"),
        end_if_unchanged=True,
    )
    graph.give_databases(snapshot_task)
    inputs = snapshot_task.output("inputs")

    # An unchanged run ends here, before anything is split.
    with graph.only_if(snapshot_task, "something-new"):
        splits = graph.add(split_by_user, inputs=inputs).output("splits")
        stats_task = graph.add(compute_stats, inputs=inputs, splits=splits)
        stats = stats_task.output("stats")

        # A run that a data check stops ends here, before any pod asks for a GPU.
        with graph.only_if(stats_task, "worth-training"):
            data: dict[str, Any] = {"inputs": inputs, "splits": splits, "stats": stats}
            model = _add_training(graph, data, gpus, snapshot_task).output("model")
            evaluate_task = graph.add(evaluate, inputs=inputs, splits=splits, model=model)
            graph.add(export, **data, model=model, evaluation=evaluate_task.output("evaluation"))


def _add_training(
    graph: Graph, data: dict[str, Any], gpus: FormField | str, snapshot_task: Task
) -> Task:
    """Adds the train task and, if folds train in parallel, a task for each fold before it."""
    nodes = graph.cluster.nodes
    # With several nodes, the task only watches a TrainJob, whose pods take the GPUs and the image.
    pod, image = ("light", FormField("image")) if nodes > 1 else ("train", "")

    def add_on_gpus(component: Any, **arguments: Any) -> Task:
        task = graph.add(
            component, pod=pod, **data, gpus=gpus, nodes=nodes, image=image, **arguments
        )
        task.placed_by = snapshot_task
        return task

    folds = graph.spec.split.folds if graph.spec else None
    if not folds or not graph.cluster.parallel_folds:
        return add_on_gpus(train)
    fold_tasks = [add_on_gpus(train_fold, share=fold, shares=folds) for fold in range(folds)]
    return graph.add(train, after=[*fold_tasks], **data)  # it only joins their models


def _run_form(spec: Spec | None, store: str) -> dict[str, Any]:
    """Returns the fields and their defaults. Numbers are text, so that a default can be a word."""
    cluster = cluster_of(spec)
    form: dict[str, Any] = {} if spec else {"spec": f"{store}/spec.yaml"}
    form["data_path"] = path_default(spec.data.path if spec else None)
    form["store"] = store
    form["epochs"] = form["learning_rate"] = AS_IN_SPEC
    if spec:
        form["epochs"] = AUTO if spec.train.epochs is None else str(spec.train.epochs)
        form["learning_rate"] = str(spec.train.learning_rate)
    if cluster.gpus:
        form["gpus"] = str(cluster.gpus)  # Kubeflow's driver ignores an int
    form["image"] = cluster.image
    if cluster.cpu_image:
        form["cpu_image"] = cluster.cpu_image
    form["force"] = False
    form["overrides"] = NO_OVERRIDES
    return form
