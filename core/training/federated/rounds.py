"""In each round the server chooses clients and aggregates their updates. Some rounds validate."""

import time
from typing import Any, Protocol

import numpy as np
from torch import Tensor

from ...errors import InputError
from ...plugins import instantiate
from ...progress import ProgressBar
from ...signals import on_stop_signals, stop_requested
from ...spec.section import parse_size
from ...spec.train import Train
from ...tasks import pool_metric
from ..history import RoundRecord
from ..member import add_prefix, select_prefix
from ..schedule import learning_rate_at
from ..session import TrainingSession
from .client import Update, Weights, get_weights, set_weights


class FedAvg:
    """Moves the server's weights by the weighted mean of the clients' changes.

    With momentum, that mean change takes the place of the gradient in Nesterov's method.
    """

    def __init__(self, momentum: float) -> None:
        self._momentum = momentum
        self._velocity: Weights = {}

    def __call__(self, current: Weights, updates: list[Weights], shares: list[float]) -> Weights:
        new_weights = {}
        for name, value in current.items():
            # Averaging changes rather than weights leaves untouched values exactly as they are.
            change = value * 0
            for update, share in zip(updates, shares, strict=True):
                change = change + (update[name] - value) * share
            # Running statistics get no momentum: a variance that overshoots could turn negative.
            if self._momentum and "running_" not in name:
                self._velocity[name] = self._momentum * self._velocity.get(name, 0) + change
                change = change + self._momentum * self._velocity[name]
            new_weights[name] = value + change
        return new_weights

    def state_dict(self) -> Weights:
        return self._velocity

    def load_state_dict(self, state: Weights) -> None:
        self._velocity = state


_MAX_EMPTY_ROUNDS = 20


class Clients(Protocol):
    """The server reaches both simulated clients and real sites through this interface."""

    names: list[str]

    def fit(
        self, chosen: list[str], weights: Weights, round_number: int, learning_rate: float, /
    ) -> tuple[list[Update], float]:
        """Returns the updates that arrived in time, and the seconds that the round took."""
        ...

    def test(self, weights: Weights, /) -> list[tuple[int, dict[str, float]]]:
        """Returns each client's number of validation examples, with its loss and metrics."""
        ...


class FederatedTrainer:
    """Runs the rounds, from wherever the session's history left off."""

    def __init__(self, session: TrainingSession, clients: Clients, settings: Train) -> None:
        federated = settings.federated
        assert federated
        self._session = session
        self._clients = clients
        self._federated = federated
        # The learning rate schedule treats each round as an epoch of one step.
        self._settings = settings.model_copy(update={"epochs": federated.rounds})
        self._aggregate: Any = FedAvg(federated.momentum)
        if federated.aggregation:
            self._aggregate = instantiate(federated.aggregation, **federated.aggregation_options)
        if session.resumed_from:
            self._load_state_dict(session.resumed_from.tensors)
        self._weights = get_weights(session.predictor)
        self._model_bytes = sum(value.nbytes for value in self._weights.values())
        client_count = len(clients.names)
        self._clients_per_round = min(federated.clients_per_round or client_count, client_count)
        update_bytes = self._clients_per_round * self._model_bytes
        if update_bytes > parse_size(settings.memory):
            raise InputError(
                f"The updates of {self._clients_per_round:,} clients take "
                f"{update_bytes / 2**30:.2f} GiB. Set train.federated.clients_per_round, or raise "
                "train.memory."
            )

    def fit(self) -> None:
        session, federated = self._session, self._federated
        history = session.history
        bar = ProgressBar(federated.rounds, f"round {history.step + 1}")
        bar.advance(history.step)
        with on_stop_signals(lambda: None):  # the loop looks at `stop_requested` after each round
            while history.step < federated.rounds and not session.should_stop_early():
                learning_rate = learning_rate_at(history.step, self._settings, steps_per_epoch=1)
                history.step += 1
                record = self._run_round(history.step, learning_rate)
                history.rounds.append(record)
                self._fail_if_no_client_reports()
                if self._is_validation_due(record):
                    self._validate(record, learning_rate)
                else:
                    session.save_checkpoint(self._state_dict())
                bar.text = f"round {record.number + 1}"
                bar.advance()
                if stop_requested.is_set():
                    session.stop()

    def _run_round(self, number: int, learning_rate: float) -> RoundRecord:
        chosen = self._choose_clients(number)
        updates, seconds = self._clients.fit(chosen, self._weights, number, learning_rate)
        loss = self._apply_updates(updates) if updates else None
        return RoundRecord(
            number=number,
            chosen=len(chosen),
            reported=len(updates),
            loss=loss,
            seconds=seconds,
            bytes=self._model_bytes * (len(chosen) + len(updates)),
            ended=time.time(),
        )

    def _choose_clients(self, round_number: int) -> list[str]:
        names = self._clients.names
        if self._federated.selection == "first":
            return names[: self._clients_per_round]
        rng = np.random.default_rng([self._settings.seed, round_number])
        indices = rng.choice(len(names), self._clients_per_round, replace=False)
        return [names[index] for index in np.sort(indices)]

    def _apply_updates(self, updates: list[Update]) -> float:
        """Aggregates the updates into the server's weights, and returns their mean loss."""
        example_counts = np.array([update.examples for update in updates], np.float64)
        loss = float(np.average([update.loss for update in updates], weights=example_counts))
        self._session.require_finite(loss)
        if self._federated.weighting == "size":
            shares = (example_counts / example_counts.sum()).tolist()
        else:
            shares = [1 / len(updates)] * len(updates)
        client_weights = [update.weights for update in updates]
        self._weights = self._aggregate(self._weights, client_weights, shares)
        return loss

    def _fail_if_no_client_reports(self) -> None:
        """Gives up after many empty rounds in a row, or when all rounds of a run are empty."""
        rounds = self._session.history.rounds
        recent_rounds = rounds[-_MAX_EMPTY_ROUNDS:]
        waited_enough = len(rounds) >= min(_MAX_EMPTY_ROUNDS, self._federated.rounds)
        if waited_enough and not any(record.reported for record in recent_rounds):
            raise InputError(
                f"No client has reported in {len(recent_rounds)} round(s). Lengthen "
                "train.federated.deadline, or raise train.federated.clients_per_round."
            )

    def _is_validation_due(self, record: RoundRecord) -> bool:
        """Weights that no client has changed are neither a candidate nor a test of patience."""
        history, federated = self._session.history, self._federated
        if record.number % federated.test_every and record.number != federated.rounds:
            return False
        last_validated = history.epochs[-1].number if history.epochs else 0
        return any(done.reported for done in history.rounds[last_validated:])

    def _validate(self, record: RoundRecord, learning_rate: float) -> None:
        session = self._session
        metrics = _pool_metrics(self._clients.test(self._weights))
        set_weights(session.predictor, self._weights)
        train_loss = metrics["loss"] if record.loss is None else record.loss
        session.record_epoch(
            record.number, learning_rate, train_loss, metrics, session.predictor, self._state_dict()
        )

    def _state_dict(self) -> dict[str, Tensor]:
        state = add_prefix(self._weights, "model")
        if hasattr(self._aggregate, "state_dict"):  # it is optional for a user's own class
            state |= add_prefix(self._aggregate.state_dict(), "aggregation")
        return state

    def _load_state_dict(self, state: dict[str, Tensor]) -> None:
        predictor = self._session.predictor
        set_weights(predictor, select_prefix(state, "model"))
        if aggregation := select_prefix(state, "aggregation"):
            # This is not `session.device`: a server of real sites leaves its weights on the CPU.
            device = predictor.prior.device
            on_device = {name: value.to(device) for name, value in aggregation.items()}
            self._aggregate.load_state_dict(on_device)


def _pool_metrics(results: list[tuple[int, dict[str, float]]]) -> dict[str, float]:
    """Averages each metric over the clients where it is defined, weighted by their examples."""
    values: dict[str, list[float]] = {}
    counts: dict[str, list[int]] = {}
    for example_count, metrics in results:
        for key, value in metrics.items():
            values.setdefault(key, []).append(value)
            counts.setdefault(key, []).append(example_count)
    return {key: pool_metric(key.rpartition("/")[2], values[key], counts[key]) for key in values}
