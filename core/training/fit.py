"""`fit` trains members on a dataset. It knows nothing of stores, runs or steps.

A warm start that may be worse than a cold one is trained both ways, and the better is kept.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from statistics import fmean
from typing import NamedTuple

import torch

from ..errors import Failure
from ..features.schema import FeatureSchema
from ..features.split_rows import SplitRows
from ..nn.defaults import unused_model_settings, with_defaults
from ..nn.examples import Examples
from ..nn.loss import Loss
from ..nn.predictor import Predictor
from ..plugins import instantiate
from ..progress import emit
from ..spec import Spec
from ..spec.section import parse_size
from ..spec.train import Train
from .cuda_graph import uses_cuda_graph
from .dataset import Dataset
from .devices import SINGLE_PROCESS, Ranks, allow_tf32, prepare_process
from .federated.rounds import Clients, FederatedTrainer
from .federated.simulation import SimulatedClients
from .gpu_usage import meter_for, seconds_per_cpu_step
from .history import SHORT_TRAINING_SECONDS, Throughput, TrainingHistory
from .item_weights import weigh_item_terms
from .loop import Trainer
from .member import Member
from .session import TrainingSession
from .turns import Turns, run_alone, run_in_turns
from .validation import calibrate_intervals

_SMALL_DATA_ROWS = 10_000  # below this, a warm start may overfit, and training twice is cheap
_NO_GAIN = 0.005  # if training lowers the loss by less, the live model's weights may hold it back
_DRIFTED_GAIN = 0.1  # if training lowers the loss by more, the live model no longer fitted
_MARGIN = 0.01
_MARGIN_IF_REQUESTED = 0.05  # for `warm_start: true`
_ROWS_TRIED = 8
_MOST_AT_ONCE = 8  # CUDA has this many hardware queues for a process


class Fitted(NamedTuple):
    """What became of one member."""

    predictor: Predictor  # with the best epoch's weights
    history: TrainingHistory
    is_warm_started: bool
    throughput: Throughput
    warnings: list[str]


def fit(
    dataset: Dataset,
    members: Sequence[Member],
    device: torch.device,
    ranks: Ranks = SINGLE_PROCESS,
    remote_clients: Callable[[Predictor], Clients] | None = None,
) -> list[Fitted]:
    """Trains the members. Each one's result is the same as if it were alone.

    Members whose steps are CUDA graphs share the GPU. Others train one after another: stacking
    them saves little on a CPU, and a GPU's eager steps wait for Python.

    With several processes, each calls this with its own `ranks`. A federation's clients are
    simulated from the dataset, unless `remote_clients` reaches real ones.
    """
    prepare_process()
    fitter = _Fitter(dataset, device, ranks, remote_clients)
    try:
        groups = fitter.groups(members)
        return [fitted for group in groups for fitted in fitter.fit_group(group)]
    except torch.OutOfMemoryError as error:
        cause = str(error).partition("\n")[0][:300]
        raise Failure(
            "The GPU ran out of memory. Lower train.batch_size or the model's size. "
            f"Torch said: {cause}"
        ) from None


class _Fitter(NamedTuple):
    dataset: Dataset
    device: torch.device
    ranks: Ranks
    remote_clients: Callable[[Predictor], Clients] | None

    def groups(self, members: Sequence[Member]) -> list[Sequence[Member]]:
        """Returns the sets of members that train at once."""
        size = 1
        if len(members) > 1 and all(map(self._is_captured, members)) and self._all_fit(members):
            size = _MOST_AT_ONCE
        return [members[start : start + size] for start in range(0, len(members), size)]

    def _is_captured(self, member: Member) -> bool:
        return uses_cuda_graph(member.spec, self.device, self.ranks.size)

    def _all_fit(self, members: Sequence[Member]) -> bool:
        loaders = (self.dataset.loader(each.fold, each.schema, each.spec) for each in members)
        total_bytes = sum(loader.training_bytes for loader in loaders)
        return total_bytes <= parse_size(members[0].spec.train.memory)

    def fit_group(self, members: Sequence[Member]) -> list[Fitted]:
        meter = meter_for(self.device)
        with meter or nullcontext():
            if self._is_captured(members[0]):  # even alone, a capture needs a stream of its own
                results = run_in_turns([self._fit(member) for member in members], self.device)
            else:
                results = [run_alone(self._fit(member)) for member in members]
        if meter and self.ranks.is_main:
            for member, fitted in zip(members, results, strict=True):
                throughput = fitted.throughput
                throughput.gpu_seconds = meter.seconds * self.ranks.size / len(members)
                throughput.gpu_busy_share = meter.busy_share
                if meter.seconds < SHORT_TRAINING_SECONDS:
                    throughput.cpu_seconds = self._estimate_cpu_seconds(member, fitted)
        return results

    def _estimate_cpu_seconds(self, member: Member, fitted: Fitted) -> float | None:
        spec, batch_size = member.spec, fitted.throughput.batch_size
        if not batch_size or spec.classes():  # a user's own code may not run on a CPU
            return None
        loader = self.dataset.loader(member.fold, fitted.predictor.schema, spec)
        seconds = seconds_per_cpu_step(fitted.predictor, loader, spec, batch_size)
        return seconds and seconds * fitted.history.step

    def _fit(self, member: Member) -> Turns[Fitted]:
        settings = member.spec.train
        session, throughput = yield from self._train(member, cold=False)
        if needs_cold_start_too(settings, session):
            emit("note", "training from a cold start too, to compare")
            self.dataset.release()  # a warm start's preprocessing is its own
            cold_session, cold_throughput = yield from self._train(member, cold=True)
            keeps_cold = _prefers_cold_start(settings, session, cold_session)
            member.checkpoints.keep(keeps_cold)
            if keeps_cold:
                session, throughput = cold_session, cold_throughput

        predictor = session.best_predictor()
        if self.ranks.is_main:
            predictor = _without_useless_events(predictor, member)
        if predictor.rankers and self.ranks.is_main:
            weigh_item_terms(predictor, self.dataset, member)
        if predictor.schema.interval_targets and self.ranks.is_main:
            splits = self.dataset.splits(member.fold)
            allow_tf32(False)  # the exported model computes without it
            calibrate_intervals(predictor.eval(), splits, member.spec)
        warnings = session.warnings
        for target in member.spec.tasks:
            if missing := member.stats.columns[target].missing:
                warnings.append(f"{target}: {missing:,} train rows have no label.")
        warnings += unused_model_settings(member.spec.model, predictor.schema)
        return Fitted(predictor, session.history, session.is_warm_started, throughput, warnings)

    def _train(self, member: Member, cold: bool) -> Turns[tuple[TrainingSession, Throughput]]:
        spec, splits = member.spec, self.dataset.splits(member.fold)
        session = TrainingSession(member, splits.digest, self.device, self.ranks, cold)
        throughput = Throughput()
        if spec.train.trains_centrally:
            throughput = yield from Trainer(session, self.dataset).fit()
        elif spec.train.epochs != 0:  # with 0, a checkpoint is only exported
            if self.remote_clients:
                clients = self.remote_clients(session.predictor)
            else:
                clients = SimulatedClients(splits, session.predictor, spec, self.device)
            FederatedTrainer(session, clients, spec.train).fit()
        member.checkpoints.close(session.history)
        return session, throughput


def _without_useless_events(predictor: Predictor, member: Member) -> Predictor:
    """Folds keep their events, because they share the inputs of one graph."""
    encoder, events = predictor.causal_encoder, predictor.schema.events
    if not (encoder and events and events.passes):
        return predictor
    share = encoder.share.item()
    if not share and events.passes.is_optional and not member.fold:
        emit("note", "the events do not help on the validation users, so the model leaves them out")
        return predictor.without_events()
    emit("note", f"the events have a share of {share:.0%} in the prediction")
    return predictor


def _prefers_cold_start(settings: Train, warm: TrainingSession, cold: TrainingSession) -> bool:
    """Compares the two starts, and reports how they differ."""
    gain = gain_of_cold_start(warm, cold)
    change = f"{abs(gain):.1%} {'better' if gain > 0 else 'worse'}"
    comparison = f"on the validation users, the cold start is {change} than the warm start"
    emit("note", comparison)
    is_kept = is_cold_start_kept(settings, warm, gain)
    if is_kept and settings.warm_start is True:
        cold.warnings.append(
            f"train.warm_start is true, but the cold start was kept, because {comparison}."
        )
    return is_kept


def needs_cold_start_too(settings: Train, session: TrainingSession) -> bool:
    """Says whether a finished warm start may be worse than a cold one."""
    if settings.resume or session.history.initial_loss is None:
        return False
    is_small = session.predictor.schema.rows < _SMALL_DATA_ROWS
    return is_small or not _NO_GAIN <= _gain_of_warm_start(session) <= _DRIFTED_GAIN


def gain_of_cold_start(warm: TrainingSession, cold: TrainingSession) -> float:
    """Returns the share by which the cold start is better on the validation users."""
    warm_metrics, cold_metrics = (session.history.best_validation() for session in (warm, cold))
    targets, cold_targets = (session.predictor.schema.targets for session in (warm, cold))
    monitor = warm.early_stopping.monitor
    if len(targets) == 1 and monitor == f"{targets[0].name}/{targets[0].MONITOR}":
        # This task's loss says little about which model is better.
        return _gain(*(run.history.best_epochs(1)[0].monitor_value for run in (warm, cold)))
    if [target.std for target in targets] == [target.std for target in cold_targets]:
        return _gain(warm_metrics["loss"], cold_metrics["loss"])
    # A warm start keeps its parent's scale of the labels, so the two losses have different units.
    names = [f"{target.name}/{target.GATE_LOSS.metric}" for target in targets]
    return fmean(
        _gain(warm_metrics[name], cold_metrics[name]) for name in names if name in warm_metrics
    )


def is_cold_start_kept(settings: Train, warm: TrainingSession, gain: float) -> bool:
    """A warm start gets a margin, because the gate passes a model near the live one more easily."""
    if settings.warm_start is True:
        return gain > _MARGIN_IF_REQUESTED
    return gain > (_MARGIN if _gain_of_warm_start(warm) >= _NO_GAIN else 0)


def _gain_of_warm_start(session: TrainingSession) -> float:
    history = session.history
    assert history.initial_loss is not None
    return _gain(history.initial_loss, history.best_validation()["loss"])


def _gain(loss_before: float, loss: float) -> float:
    return (loss_before - loss) / max(abs(loss_before), 1e-12)  # a user's own loss may be negative


@torch.no_grad()
def try_own_classes(spec: Spec, schema: FeatureSchema, splits: SplitRows) -> None:
    """Tries the user's own classes on a few rows, so that they fail before a GPU is requested."""
    predictor = Predictor(with_defaults(spec.model, schema), schema).eval()
    rows = next(splits.tables("train", schema.columns))[:_ROWS_TRIED]
    examples = Examples.encode(rows, schema, predictor.preprocess)
    batch = next(examples.batches(_ROWS_TRIED, examples.indices))
    scores = predictor.scores(batch.inputs)
    if spec.cluster.cpu_image:
        return  # the other classes may need packages that only the train step's image has
    Loss(spec, schema)(scores, batch)
    if federated := spec.train.federated:
        if federated.update:
            instantiate(federated.update, **federated.update_options)
        if federated.aggregation:
            instantiate(federated.aggregation, **federated.aggregation_options)
