"""Reuses trained weights if they are stored, and else trains here, in processes or on nodes.

Torch is imported only once training is needed, because the import alone takes seconds.
"""

import json
from typing import Any, NamedTuple

from ...core.features.folds import FOLDS_FILE, Fold, FoldRule
from ...core.features.schema import SCHEMA_FILE
from ...core.progress import emit
from ...core.report import render_loss_curves
from ...core.runs.outputs.model import FOLD_RECORDS, ModelOutput, TrainingSummary
from ...core.runs.outputs.splits import SplitsOutput
from ...core.runs.outputs.stats import StatsOutput
from ...core.runs.outputs.step_output import OutputWriter, PendingOutput
from ...core.runs.step_context import StepContext, running_step
from ...core.runs.steps import Artifact, write_artifact
from ...core.spec import Spec
from ...core.spec.feasibility import require_gpus_are_used
from .live_parent import choose_parent
from .request import TrainRequest, collect_result


class _Resources(NamedTuple):
    gpus: int  # on each node
    nodes: int
    image: str  # of the other nodes' pods


def spec_settings(spec: Spec) -> list[Any]:
    """Returns the parts of the spec that belong in the step's cache key."""
    training = spec.train.model_dump(exclude={"checkpoint_seconds", "warm_start", "processes"})
    newest_cutoffs = spec.cutoffs.newest if spec.cutoffs else None
    return [spec.window, spec.model, spec.targets, training, newest_cutoffs]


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
        resources = _Resources(int(gpus), int(nodes), image)
        models = [
            _reuse_or_train_fold(step, splits_output, stats_output, fold, resources)
            for fold in splits_output.summary.folds or [None]
        ]
        rule = splits_output.summary.fold_rule
        output = join_folds(step, rule, stats_output, models) if rule else models[0]
        logs = step.store.uri(f"{output.summary.checkpoints}/tensorboard")
        viewer = {"outputs": [{"type": "tensorboard", "source": logs}]}
        if tensorboard is not None:
            write_artifact(tensorboard, json.dumps(viewer).encode())
        if loss_curves is not None:
            write_artifact(loss_curves, render_loss_curves(step.spec.name, output.summary).encode())
        step.finish(output, model)
    return viewer


def run_folds(
    inputs: Artifact,
    splits: Artifact,
    stats: Artifact,
    share: int,
    shares: int,
    gpus: str = "0",
    nodes: int = 1,
    image: str = "",
) -> None:
    """Trains one pod's share of the folds, for `run` to join.

    The run form's overrides can change the number of folds, or remove them, after compiling.
    """
    with running_step(ModelOutput.STEP, inputs) as step:
        splits_output = step.receive(splits, SplitsOutput)
        stats_output = step.receive(stats, StatsOutput)
        resources = _Resources(int(gpus), int(nodes), image)
        folds = splits_output.summary.folds or [None]
        for fold in folds[int(share) :: int(shares)]:
            output = _reuse_or_train_fold(step, splits_output, stats_output, fold, resources)
            if fold is None:
                step.record(output, under=FOLD_RECORDS)


def _reuse_or_train_fold(
    step: StepContext,
    splits: SplitsOutput,
    stats: StatsOutput,
    fold: Fold | None,
    resources: _Resources,
) -> ModelOutput:
    """Without a fold, this is the run's only model."""
    if fold:
        splits, stats = splits.for_fold(fold), stats.for_fold(fold)
    # Even a forced run takes what its own pods have trained.
    records = step.run.task_records(FOLD_RECORDS)
    if records:
        key_folder = step.lease_key_folder(_cache_key(step, stats))
        for record in records:
            if record.output and record.output.key_folder == key_folder:
                return record.output

    def write(pending: PendingOutput) -> TrainingSummary:
        require_gpus_are_used(step.spec.train, resources.gpus)
        request = TrainRequest(
            inputs=step.reference(),
            splits=splits,
            stats=stats,
            key=pending.key,
            gpus=resources.gpus,
        )
        return _train(step, request, pending, resources.nodes, resources.image)

    if fold:
        emit("note", f"fold {fold.number} of {fold.rule.count}")
    output = reuse_or_train(step, stats, write)
    if fold:
        step.record(output, under=FOLD_RECORDS)
    return output


def _cache_key(step: StepContext, stats: StatsOutput) -> list[Any]:
    snapshot = step.snapshot
    parent = choose_parent(step, stats)
    # The setting decides how much better a cold start must be to replace the warm one.
    start = [parent, step.spec.train.warm_start] if parent else None
    return [stats.digest, snapshot.plugins, snapshot.resume, start, spec_settings(step.spec)]


def reuse_or_train(step: StepContext, stats: StatsOutput, write: OutputWriter) -> ModelOutput:
    output = step.reuse_or_make(ModelOutput, _cache_key(step, stats), write)
    summary = output.summary
    best = f"{summary.unit} {summary.best_epoch} of {summary.epochs}"
    emit("note", f"{summary.model.name} on {summary.device}: kept {best}")
    if summary.warm_started:
        parent = None if step.snapshot.resume else step.snapshot.warm_start_version
        emit("note", f"warm-started from version {parent}" if parent else "warm-started")
    return output


def _train(
    step: StepContext, request: TrainRequest, pending: PendingOutput, nodes: int, image: str
) -> TrainingSummary:
    if nodes > 1:
        from .train_job import train_on_nodes

        train_on_nodes(step, request, nodes, image)
        return collect_result(step, request, pending)

    from ...core.training.devices import count_processes
    from .processes import NodePlacement, train_in_processes
    from .training import train_model

    processes = count_processes(step.spec.train, request.gpus)
    if processes == 1:
        return train_model(step, request, pending)
    train_in_processes(request, NodePlacement(processes))
    return collect_result(step, request, pending)


def join_folds(
    step: StepContext, rule: FoldRule, stats: StatsOutput, models: list[ModelOutput]
) -> ModelOutput:
    def write(pending: PendingOutput) -> TrainingSummary:
        for fold, model in zip(rule.folds, models, strict=True):
            model.copy_files(step.store, pending.path(fold.folder))
        pending.write(SCHEMA_FILE, stats.load_schema(step.store).to_bytes())
        pending.write(FOLDS_FILE, rule.to_bytes())
        pending.warnings = models[0].warnings  # the other folds' would say much the same
        summaries = [model.summary for model in models]
        warm_started = any(summary.warm_started for summary in summaries)
        return summaries[0].model_copy(update={"folds": summaries, "warm_started": warm_started})

    return step.reuse_or_make(ModelOutput, [model.digest for model in models], write)
