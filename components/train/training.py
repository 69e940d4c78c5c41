"""Turns requests into members, fits them in this process, and stores the best weights."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...core.documents import STORED, checksum
from ...core.features.schema import SCHEMA_FILE
from ...core.nn.predictor import WEIGHTS_FILE, Predictor
from ...core.registry.versions import Registry
from ...core.runs.outputs.model import TrainingSummary
from ...core.runs.outputs.split_reader import Splits
from ...core.runs.outputs.step_output import PendingOutput
from ...core.runs.step_context import StepContext
from ...core.spec.model import Model
from ...core.training.dataset import Dataset
from ...core.training.devices import SINGLE_PROCESS, Ranks, choose_device
from ...core.training.federated.rounds import Clients
from ...core.training.fit import Fitted, fit
from ...core.training.member import Member, Parent
from ...core.training.pruning import Pruner
from .checkpoints import StoredCheckpoints
from .request import TrainRequest


class TrainedModel(NamedTuple):
    """A fitted member that is not stored yet."""

    fitted: Fitted
    device: str
    processes: int
    checkpoints: str  # a folder of the store

    def write(self, pending: PendingOutput) -> TrainingSummary:
        fitted = self.fitted
        weights, history = fitted.predictor.to_bytes(), fitted.history
        pending.content_hash = checksum(weights)
        pending.warnings += fitted.warnings
        pending.write(WEIGHTS_FILE, weights)
        pending.write(SCHEMA_FILE, fitted.predictor.schema.to_bytes())
        return TrainingSummary(
            model=fitted.predictor.model,
            weights_hash=pending.content_hash,
            device=self.device,
            processes=self.processes,
            warm_started=fitted.is_warm_started,
            unit="round" if history.rounds else "epoch",
            epochs=(history.rounds or history.epochs)[-1].number,
            best_epoch=history.best_epochs(1)[0].number,
            history=history.epochs,
            rounds=history.rounds,
            checkpoints=self.checkpoints,
            **dict(fitted.throughput),
        )


def train_models(
    step: StepContext,
    requests: Sequence[TrainRequest],
    ranks: Ranks = SINGLE_PROCESS,
    dataset: Dataset | None = None,
    remote_clients: Callable[[Predictor], Clients] | None = None,
    pruner: Pruner | None = None,
) -> list[TrainedModel]:
    """The requests are for folds of the same splits. With several processes, each calls this."""
    members, all_checkpoints = [], []
    for request in requests:
        schema = request.stats.load_schema(step.store)
        checkpoints = StoredCheckpoints(step, request.key, schema, is_writer=ranks.is_main)
        member = Member(
            spec=step.spec,
            schema=schema,
            stats=request.stats.load_stats(step.store),
            fold=request.stats.fold,
            parent=_parent(step, request),
            checkpoints=checkpoints,
            pruner=pruner,
        )
        members.append(member)
        all_checkpoints.append(checkpoints)
    dataset = dataset or Dataset(Splits(step.store, requests[0].splits))
    device = choose_device(step.spec.train.device, requests[0].gpus)
    results = fit(dataset, members, device, ranks, remote_clients)
    return [
        TrainedModel(fitted, device.type, ranks.size, checkpoints.folder)
        for fitted, checkpoints in zip(results, all_checkpoints, strict=True)
    ]


def _parent(step: StepContext, request: TrainRequest) -> Parent | None:
    """With folds, the parent is the version's model of the same fold."""
    if request.parent_version is None:
        return None
    registry = Registry(step.store, step.spec.name)
    version, fold = registry.version(request.parent_version), request.stats.fold
    bundle = registry.bundle(version.number)  # this verifies the weights
    folder = f"{bundle.folder}/{fold.folder}" if fold else bundle.folder
    return Parent(
        name=f"version {version.number}",
        settings=Model.model_validate(version.spec["model"], context=STORED),
        load=lambda: Predictor.load(step.store, folder),
    )
