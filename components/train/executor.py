"""Looks for trained weights before importing torch, which alone takes seconds."""

from collections.abc import Callable

from ...core.outputs.step_output import PendingOutput, StepOutput
from ...core.progress import emit
from ...core.runs.step_context import StepContext
from .request import TrainRequest, collect_result
from .warm_start.parent import choose_parent


def train(
    step: StepContext, splits: StepOutput, stats: StepOutput, gpus: int, nodes: int, image: str
) -> StepOutput:
    def make(pending: PendingOutput) -> None:
        order = TrainRequest(splits=splits, stats=stats, key=pending.key, gpus=gpus)
        if nodes > 1:
            from .distributed.train_job import train_on_nodes

            train_on_nodes(step, order, nodes, image)
            return collect_result(step, order, pending)
        from .device import count_processes
        from .distributed.processes import NodePlacement, train_in_processes
        from .training import train_model

        if (processes := count_processes(step.spec.train, gpus)) == 1:
            return train_model(step, order, pending)
        train_in_processes(step, order, NodePlacement(processes))
        collect_result(step, order, pending)

    return produce_model(step, stats, make)


def produce_model(
    step: StepContext, stats: StepOutput, make: Callable[[PendingOutput], None]
) -> StepOutput:
    spec, snapshot = step.spec, step.snapshot
    settings = spec.train.model_dump(exclude={"checkpoint_seconds", "warm_start", "processes"})
    parent = choose_parent(step, stats)
    depends_on = [stats.digest, spec.window, spec.model, spec.targets, snapshot.plugins]
    output = step.produce([*depends_on, snapshot.resume, parent, settings], make)
    summary = output.summary | {"name": output.summary["model"]["name"]}
    emit("note", "{name} on {device}: kept {unit} {best_epoch} of {epochs}".format_map(summary))
    if summary["warm_started"]:
        emit("note", f"warm-started from version {parent}" if parent else "warm-started")
    return output


def viewer(step: StepContext, output: StepOutput) -> dict[str, object]:
    """What makes the Kubeflow UI offer TensorBoard."""
    source = step.store.uri(f"{output.summary['checkpoints']}/tensorboard")
    return {"outputs": [{"type": "tensorboard", "source": source}]}
