"""Reuses trained weights if they are stored, and else trains here, in processes or on nodes.

Torch is imported only once training is needed, because the import alone takes seconds.
"""

import json
from typing import Any

from ...core.outputs.model import ModelOutput, TrainingSummary
from ...core.outputs.splits import SplitsOutput
from ...core.outputs.stats import StatsOutput
from ...core.outputs.step_output import OutputWriter, PendingOutput
from ...core.progress import emit
from ...core.report import render_loss_curves
from ...core.runs.artifacts import Artifact, write_artifact
from ...core.runs.step_context import StepContext, running_step
from ...core.spec import Spec
from ...core.spec.feasibility import require_gpus_are_used
from .request import TrainRequest, collect_result
from .warm_start.parent import choose_parent


def spec_settings(spec: Spec) -> list[Any]:
    """Returns the parts of the spec that belong in the step's cache key."""
    training = spec.train.model_dump(exclude={"checkpoint_seconds", "warm_start", "processes"})
    return [spec.window, spec.model, spec.targets, training]


def run(
    inputs: Artifact,
    splits: Artifact,
    stats: Artifact,
    model: Artifact,
    loss_curves: Artifact | None = None,
    tensorboard: Artifact | None = None,
    gpus: str = "0",
    nodes: int = 1,
    image: str = "",
) -> dict[str, Any]:
    """Returns the settings of the Kubeflow UI's TensorBoard viewer."""
    with running_step(ModelOutput.STEP, inputs) as step:
        splits_output = step.receive(splits, SplitsOutput)
        stats_output = step.receive(stats, StatsOutput)

        def write(pending: PendingOutput) -> TrainingSummary:
            require_gpus_are_used(step.spec.train, int(gpus))
            request = TrainRequest(
                inputs=step.reference(),
                splits=splits_output,
                stats=stats_output,
                key=pending.key,
                gpus=int(gpus),
            )
            return _train(step, request, pending, int(nodes), image)

        output = reuse_or_train(step, stats_output, write)
        logs = step.store.uri(f"{output.summary.checkpoints}/tensorboard")
        viewer = {"outputs": [{"type": "tensorboard", "source": logs}]}
        if tensorboard is not None:
            write_artifact(tensorboard, json.dumps(viewer).encode())
        if loss_curves is not None:
            write_artifact(loss_curves, render_loss_curves(step.spec.name, output.summary).encode())
        step.finish(output, model)
    return viewer


def reuse_or_train(step: StepContext, stats: StatsOutput, write: OutputWriter) -> ModelOutput:
    snapshot = step.snapshot
    parent = choose_parent(step, stats)
    # The setting decides how much better a cold start must be to replace the warm one.
    start = [parent, step.spec.train.warm_start] if parent else None
    cache_key = [stats.digest, snapshot.plugins, snapshot.resume, start, spec_settings(step.spec)]
    output = step.reuse_or_make(ModelOutput, cache_key, write)
    summary = output.summary
    best = f"{summary.unit} {summary.best_epoch} of {summary.epochs}"
    emit("note", f"{summary.model.name} on {summary.device}: kept {best}")
    if summary.warm_started:
        emit("note", f"warm-started from version {parent}" if parent else "warm-started")
    return output


def _train(
    step: StepContext, request: TrainRequest, pending: PendingOutput, nodes: int, image: str
) -> TrainingSummary:
    if nodes > 1:
        from .distributed.train_job import train_on_nodes

        train_on_nodes(step, request, nodes, image)
        return collect_result(step, request, pending)

    from .device import count_processes
    from .distributed.processes import NodePlacement, train_in_processes
    from .training import train_model

    processes = count_processes(step.spec.train, request.gpus)
    if processes == 1:
        return train_model(step, request, pending)
    train_in_processes(request, NodePlacement(processes))
    return collect_result(step, request, pending)
