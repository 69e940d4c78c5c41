"""Turns a request into a member, fits it in this process, and stores the best weights."""

import hashlib
from collections.abc import Callable

from ...core.documents import STORED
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
from ...core.training.fit import fit
from ...core.training.member import Member, Parent
from .checkpoints import StoredCheckpoints
from .request import TrainRequest


def train_model(
    step: StepContext,
    request: TrainRequest,
    pending: PendingOutput,
    ranks: Ranks = SINGLE_PROCESS,
    dataset: Dataset | None = None,
    remote_clients: Callable[[Predictor], Clients] | None = None,
) -> TrainingSummary:
    """With several processes, each calls this, and the main one writes to `pending`."""
    schema = request.stats.load_schema(step.store)
    checkpoints = StoredCheckpoints(step, request.key, schema, is_writer=ranks.is_main)
    member = Member(
        spec=step.spec,
        schema=schema,
        stats=request.stats.load_stats(step.store),
        fold=request.stats.fold,
        parent=_parent(step, request),
        checkpoints=checkpoints,
    )
    dataset = dataset or Dataset(Splits(step.store, request.splits))
    device = choose_device(step.spec.train.device, request.gpus)
    [fitted] = fit(dataset, [member], device, ranks, remote_clients)

    weights, history = fitted.predictor.to_bytes(), fitted.history
    pending.content_hash = hashlib.sha256(weights).hexdigest()
    pending.warnings += fitted.warnings
    if ranks.is_main:
        pending.write(WEIGHTS_FILE, weights)
        pending.write(SCHEMA_FILE, fitted.predictor.schema.to_bytes())
    return TrainingSummary(
        model=fitted.predictor.model,
        weights_hash=pending.content_hash,
        device=device.type,
        processes=ranks.size,
        warm_started=fitted.is_warm_started,
        unit="round" if history.rounds else "epoch",
        epochs=(history.rounds or history.epochs)[-1].number,
        best_epoch=history.best_epochs(1)[0].number,
        history=history.epochs,
        rounds=history.rounds,
        checkpoints=checkpoints.folder,
        **dict(fitted.throughput),
    )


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
