"""The retraining pipeline's graph on a cluster. `local.py` runs the same steps on one machine."""

# KFP supplies the components' Output arguments, which a type checker would miss in each call.
# pyright: reportCallIssue=false

from typing import Any

from kfp import dsl

from ...components.compute_stats.component import compute_stats, summarise_share
from ...components.evaluate.component import evaluate
from ...components.export.component import export
from ...components.snapshot.component import snapshot
from ...components.split_by_user.component import plan_split, split_by_user, write_share
from ...components.train.component import train, train_fold
from ..compiler.pods import Pods


def retrain(
    pods: Pods,
    spec: str,
    store: str,
    run_id: str,
    data_path: str = "",
    epochs: int = 0,
    learning_rate: float = 0.0,
    overrides: str = "",
    force: bool = False,
    gpus: str = "0",
    nodes: int = 1,
    image: str = "",
    data_pods: int = 1,
    fold_pods: int = 1,
) -> None:
    """Adds the tasks to the pipeline being defined."""
    snapshot_task = pods.light(
        snapshot(
            spec=spec,
            store=store,
            run_id=run_id,
            data_path=data_path,
            epochs=epochs,
            learning_rate=learning_rate,
            overrides=overrides,
            gpus=gpus,
            force=force,
            end_if_unchanged=True,
        )
    )
    pods.with_databases(snapshot_task)
    inputs = snapshot_task.outputs["inputs"]

    # An unchanged run ends here, before anything is split.
    with _if_true(snapshot_task, "something-new"):
        split_shares = _share_splitting(pods, inputs, data_pods)
        split_task = pods.step(split_by_user(inputs=inputs)).after(*split_shares)
        splits = split_task.outputs["splits"]

        stats_shares = _share_summarising(pods, inputs, splits, data_pods)
        stats_task = pods.step(compute_stats(inputs=inputs, splits=splits)).after(*stats_shares)
        stats = stats_task.outputs["stats"]

        # A run that a data check stops ends here, before any pod asks for a GPU.
        with _if_true(stats_task, "worth-training"):
            data = {"inputs": inputs, "splits": splits, "stats": stats}
            resources = {"gpus": gpus, "nodes": nodes, "image": image}
            if fold_pods == 1:
                train_task = _on_gpus(pods, train(**data, **resources), gpus, snapshot_task)
            else:
                fold_tasks = []
                for share in range(fold_pods):
                    fold_task = train_fold(**data, **resources, share=share, shares=fold_pods)
                    fold_tasks.append(_on_gpus(pods, fold_task, gpus, snapshot_task))
                train_task = pods.step(train(**data)).after(*fold_tasks)  # it only joins them
            model = train_task.outputs["model"]

            evaluate_task = pods.step(evaluate(inputs=inputs, splits=splits, model=model))
            evaluation = evaluate_task.outputs["evaluation"]

            pods.step(
                export(
                    inputs=inputs, splits=splits, stats=stats, model=model, evaluation=evaluation
                )
            )


def _if_true(task: dsl.PipelineTask, name: str) -> dsl.If:
    return dsl.If(task.outputs["Output"] == True, name=name)  # noqa: E712


def _on_gpus(pods: Pods, task: Any, gpus: Any, snapshot_task: dsl.PipelineTask) -> dsl.PipelineTask:
    outputs = snapshot_task.outputs
    return pods.train(task, gpus, outputs["node_selector"], outputs["tolerations"])


def _share_splitting(pods: Pods, inputs: Any, data_pods: int) -> list[dsl.PipelineTask]:
    """Adds pods that each copy a share of the rows, for split-by-user to commit."""
    if data_pods == 1:
        return []
    plan_task = pods.step(plan_split(inputs=inputs))
    with dsl.ParallelFor(list(range(data_pods))) as share:
        share_task = pods.step(write_share(inputs=inputs, share=share, shares=data_pods))
    return [share_task.after(plan_task)]


def _share_summarising(
    pods: Pods, inputs: Any, splits: Any, data_pods: int
) -> list[dsl.PipelineTask]:
    """Adds pods that each summarise a share of the files, for compute-stats to merge."""
    if data_pods == 1:
        return []
    with dsl.ParallelFor(list(range(data_pods))) as share:
        share_task = summarise_share(inputs=inputs, splits=splits, share=share, shares=data_pods)
    return [pods.step(share_task)]
