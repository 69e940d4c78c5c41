"""The server's loop: choose clients, average what they send, and test now and then."""

import threading
import time
from typing import Any, Protocol

import numpy as np
from torch import Tensor

from ....core.errors import InputError
from ....core.evaluation.metrics import pool_metric
from ....core.outputs.model import RoundRecord
from ....core.plugins import instantiate
from ....core.progress import ProgressBar
from ....core.signals import on_stop_signals
from ....core.spec.section import parse_size
from ....core.spec.train import Train
from ..learner import learning_rate_at, with_prefix
from ..session import TrainingSession
from .averaging import FedAvg
from .client import Update, Weights, set_weights, weights_of

_MOST_EMPTY_ROUNDS = 20


class Clients(Protocol):
    names: list[str]

    def fit(
        self, chosen: list[str], weights: Weights, number: int, rate: float
    ) -> tuple[list[Update], float]:
        """The updates that came in time, and the seconds that the round took."""
        ...

    def test(self, weights: Weights) -> list[tuple[int, dict[str, float]]]:
        """Counts of validation examples, with the loss and metrics on them."""
        ...


class FederatedTrainer:
    def __init__(self, training: TrainingSession, clients: Clients, settings: Train) -> None:
        assert settings.federated
        self._training, self._clients = training, clients
        self._federated = federated = settings.federated
        self._settings = settings.model_copy(update={"epochs": federated.rounds, "warmup_steps": 0})
        own = federated.aggregation and instantiate(
            federated.aggregation, **federated.aggregation_options
        )
        self._aggregate: Any = own or FedAvg(federated.momentum)
        if start := training.start:
            set_weights(training.predictor, with_prefix(start.tensors, "model"))
            if kept := with_prefix(start.tensors, "aggregation"):
                # Not `training.device`: a server of real sites leaves its weights on the CPU.
                device = training.predictor.prior.device
                self._aggregate.load_state_dict({k: v.to(device) for k, v in kept.items()})
        self._weights = weights_of(training.predictor)
        self._size = sum(value.nbytes for value in self._weights.values())
        if (count := len(self._choose(1))) * self._size > parse_size(settings.memory):
            raise InputError(
                f"The updates of {count:,} clients take {count * self._size / 2**30:.2f} GiB. Set "
                "train.federated.clients_per_round, or raise train.memory."
            )

    def fit(self) -> None:
        training, progress, federated = self._training, self._training.progress, self._federated
        bar, stopping = (
            ProgressBar(federated.rounds, f"round {progress.step + 1}"),
            threading.Event(),
        )
        bar.advance(progress.step)
        with on_stop_signals(stopping.set):
            while progress.step < federated.rounds and not training.should_stop_early():
                rate = learning_rate_at(progress.step, self._settings, 1)
                progress.step = number = progress.step + 1
                progress.rounds.append(done := self._play(number, rate))
                if number % federated.test_every == 0 or number == federated.rounds:
                    measured = _pooled(self._clients.test(self._weights))
                    set_weights(training.predictor, self._weights)
                    loss = measured["loss"] if done.loss is None else done.loss
                    training.record(number, rate, loss, measured, training.predictor, self._state())
                else:
                    training.save(self._state())
                bar.text = f"round {number + 1}"
                bar.advance()
                if stopping.is_set():
                    training.stop()

    def _play(self, number: int, rate: float) -> RoundRecord:
        chosen = self._choose(number)
        updates, seconds = self._clients.fit(chosen, self._weights, number, rate)
        loss = None
        if updates:
            examples = np.array([update.examples for update in updates], np.float64)
            loss = float(np.average([update.loss for update in updates], weights=examples))
            self._training.require_finite(loss)
            counts = examples if self._federated.weighting == "size" else np.ones(len(updates))
            sent = [update.weights for update in updates]
            self._weights = self._aggregate(self._weights, sent, (counts / counts.sum()).tolist())
        else:
            earlier = self._training.progress.rounds[-_MOST_EMPTY_ROUNDS:]
            hopeless = len(earlier) >= min(_MOST_EMPTY_ROUNDS, self._federated.rounds - 1)
            if hopeless and not any(past.reported for past in earlier):
                raise InputError(
                    f"No client has reported in {len(earlier) + 1} rounds. Lengthen "
                    "train.federated.deadline, or choose more clients a round."
                )
        return RoundRecord(
            number=number,
            chosen=len(chosen),
            reported=len(updates),
            loss=loss,
            seconds=seconds,
            bytes=self._size * (len(chosen) + len(updates)),
            ended=time.time(),
        )

    def _choose(self, number: int) -> list[str]:
        names = self._clients.names
        count = min(self._federated.clients_per_round or len(names), len(names))
        if self._federated.selection == "first":
            return names[:count]
        random = np.random.default_rng([self._settings.seed, number])
        return [names[index] for index in np.sort(random.choice(len(names), count, replace=False))]

    def _state(self) -> dict[str, Tensor]:
        kept = getattr(self._aggregate, "state_dict", dict)()
        state = {f"aggregation/{name}": value for name, value in kept.items()}
        return state | {f"model/{name}": value for name, value in self._weights.items()}


def _pooled(tests: list[tuple[int, dict[str, float]]]) -> dict[str, float]:
    """Each value's mean over the clients where it is defined, by their examples."""
    pooled = {}
    for name in {name: None for _, found in tests for name in found}:
        counts, values = zip(*((count, of[name]) for count, of in tests if name in of), strict=True)
        pooled[name] = pool_metric(name.rpartition("/")[2], values, counts)
    return pooled
