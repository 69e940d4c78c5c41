"""Reuses trained weights if they are stored, and else trains here, in processes or on nodes.

Torch is imported only once training is needed, because the import alone takes seconds.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from ...core.examples.kinds import example_kind
from ...core.features.folds import FOLDS_FILE, Fold, FoldRule
from ...core.features.schema import SCHEMA_FILE
from ...core.progress import emit
from ...core.report import render_loss_curves
from ...core.runs.outputs.model import FOLD_RECORDS, ModelOutput, TrainingSummary
from ...core.runs.outputs.splits import SplitsOutput
from ...core.runs.outputs.stats import StatsOutput
from ...core.runs.outputs.step_output import PendingOutput
from ...core.runs.step_context import StepContext, running_step
from ...core.runs.steps import Artifact, write_artifact
from ...core.spec import Spec
from ...core.spec.feasibility import require_gpus_are_used
from ...core.training.pruning import Pruner
from .request import TrainRequest, choose_parent, collect_result

if TYPE_CHECKING:
    from ...core.nn.predictor import Predictor
    from ...core.training.dataset import Dataset
    from ...core.training.federated.rounds import Clients
    from .training import TrainedModel


def spec_settings(spec: Spec) -> list[Any]:
    """Returns the parts of the spec that belong in the step's cache key."""
    training = spec.train.model_dump(exclude={"checkpoint_seconds", "warm_start", "processes"})
    newest_cutoffs = example_kind(spec).judged_times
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
    """Trains or reuses the model, and returns the settings of Kubeflow's TensorBoard viewer."""
    with running_step(ModelOutput.STEP, inputs) as step:
        trainer = TrainStep(step, int(gpus), int(nodes), image)
        output = trainer.run(step.receive(splits, SplitsOutput), step.receive(stats, StatsOutput))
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
        trainer = TrainStep(step, int(gpus), int(nodes), image)
        folds = splits_output.summary.folds or [None]
        own_folds = folds[int(share) :: int(shares)]
        outputs = trainer.reuse_or_train(splits_output, stats_output, own_folds)
        if own_folds == [None]:
            step.record(outputs[0], under=FOLD_RECORDS)


class _Job(NamedTuple):
    """One model's place in the cache, and what to train if it is not there."""

    cache_key: list[Any]
    key_folder: str
    request: TrainRequest


@dataclass(frozen=True)
class TrainStep:
    """The step's work, with the resources to do it on. `tune` and a federation's server use it."""

    step: StepContext
    gpus: int = 0  # on each node
    nodes: int = 1
    image: str = ""  # of the other nodes' pods
    dataset: "Dataset | None" = None  # if the caller has loaded the splits already
    remote_clients: "Callable[[Predictor], Clients] | None" = None
    #: It ends a hopeless trial of `tune`, if that trains in one process.
    pruner: Pruner | None = None

    def run(self, splits: SplitsOutput, stats: StatsOutput) -> ModelOutput:
        rule = splits.summary.fold_rule
        if rule is None:
            [output] = self.reuse_or_train(splits, stats, [None])
        else:
            models = self.reuse_or_train(splits, stats, rule.folds)
            output = _join_folds(self.step, rule, stats, models)
        if usage := output.summary.describe_gpu_usage():
            emit("note", usage)
        if advice := output.summary.cpu_advice():
            if self.gpus:
                self.step.warn(f"{advice} To request no GPU, set cluster.gpus: 0.")
            else:
                emit("note", advice)
        return output

    def reuse_or_train(
        self, splits: SplitsOutput, stats: StatsOutput, folds: Sequence[Fold | None]
    ) -> list[ModelOutput]:
        """Returns each fold's model or, without a fold, the run's only model."""
        jobs = [self._job(splits, stats.for_fold(fold) if fold else stats) for fold in folds]
        trained = self._train_side_by_side(jobs)
        return [self._reuse_or_make(job, trained.get(job.key_folder)) for job in jobs]

    def _job(self, splits: SplitsOutput, stats: StatsOutput) -> _Job:
        step, snapshot = self.step, self.step.snapshot
        parent = choose_parent(step, stats)
        # The setting decides how much better a cold start must be to replace the warm one.
        start = [parent, step.spec.train.warm_start] if parent else None
        key = [stats.digest, snapshot.plugins, snapshot.resume, start, spec_settings(step.spec)]
        key_folder = step.lease_key_folder(key)
        request = TrainRequest(
            inputs=step.reference(),
            splits=splits,
            stats=stats,
            key=key_folder.rpartition("/")[2],
            parent_version=parent,
            gpus=self.gpus,
        )
        return _Job(key, key_folder, request)

    def _made_by_this_run(self, job: _Job) -> ModelOutput | None:
        """Even a forced run takes what its own pods have trained."""
        for record in self.step.run.task_records(FOLD_RECORDS):
            if record.output and record.output.key_folder == job.key_folder:
                return record.output
        return None

    def _train_side_by_side(self, jobs: list[_Job]) -> dict[str, "TrainedModel"]:
        """Trains the missing folds at once if they can share a GPU, and returns them by folder.

        Otherwise it trains none, so that each fold is stored as soon as it is done.
        """
        step = self.step
        if not step.spec.train.cuda_graph or self.nodes > 1 or self.pruner:
            return {}
        missing = [
            job
            for job in jobs
            if not (self._made_by_this_run(job) or step.find_reusable(job.key_folder, ModelOutput))
        ]
        if len(missing) < 2 or self._count_processes() > 1:
            return {}
        from .training import train_models

        models = train_models(step, [job.request for job in missing], dataset=self.dataset)
        return {job.key_folder: model for job, model in zip(missing, models, strict=True)}

    def _reuse_or_make(self, job: _Job, trained: "TrainedModel | None") -> ModelOutput:
        if output := self._made_by_this_run(job):
            return output
        step, fold, parent = self.step, job.request.stats.fold, job.request.parent_version
        if fold:
            emit("note", f"fold {fold.number} of {fold.rule.count}")
        write = trained.write if trained else partial(self._train, job.request)
        output = step.reuse_or_make(ModelOutput, job.cache_key, write)
        summary = output.summary
        if self.pruner:
            self.pruner.finish_fold(summary.history)
        best = f"{summary.unit} {summary.best_epoch} of {summary.epochs}"
        emit("note", f"{summary.model.name} on {summary.device}: kept {best}")
        if summary.warm_started:
            emit("note", f"warm-started from version {parent}" if parent else "warm-started")
        if fold:
            step.record(output, under=FOLD_RECORDS)
        return output

    def _count_processes(self) -> int:
        from ...core.training.devices import count_processes

        require_gpus_are_used(self.step.spec.train, self.gpus)
        return count_processes(self.step.spec.train, self.gpus)

    def _train(self, request: TrainRequest, pending: PendingOutput) -> TrainingSummary:
        step = self.step
        if self.nodes > 1:
            from .train_job import train_on_nodes

            require_gpus_are_used(step.spec.train, self.gpus)
            train_on_nodes(step, request, self.nodes, self.image)
            return collect_result(step, request, pending)

        from .processes import NodePlacement, train_in_processes
        from .training import train_models

        processes = self._count_processes()
        if processes > 1:
            train_in_processes(request, NodePlacement(processes))
            return collect_result(step, request, pending)
        [model] = train_models(
            step,
            [request],
            dataset=self.dataset,
            remote_clients=self.remote_clients,
            pruner=self.pruner,
        )
        return model.write(pending)


def _join_folds(
    step: StepContext, rule: FoldRule, stats: StatsOutput, models: list[ModelOutput]
) -> ModelOutput:
    """Returns the output that is evaluated and exported, which holds all the folds' models."""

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
