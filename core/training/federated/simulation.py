"""Simulated clients each hold a part of one table, and take time on a virtual clock."""

import copy
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from ...documents import seed_from
from ...errors import InputError
from ...features.split_rows import SplitRows
from ...io.column_types.cells import as_labels
from ...nn.examples import Examples
from ...nn.predictor import Predictor
from ...spec import Spec
from ...spec.federated import Partition
from ..dataset import ExampleLoader
from .client import Client, Update, Weights


def partition_examples(classes: np.ndarray, partition: Partition, seed: int) -> np.ndarray:
    """Returns a client's number for each example. `classes` holds each example's class."""
    rng = np.random.default_rng(seed)
    if partition.by in ("iid", "sizes"):  # these ignore the labels
        groups = np.zeros(len(classes), np.int64)
    else:
        _, groups = np.unique(classes, return_inverse=True)
    client_numbers = np.empty(len(classes), np.int64)
    for group, shares in enumerate(_client_shares(partition, groups.max() + 1, rng)):
        members = rng.permutation(np.flatnonzero(groups == group))
        quantiles = (np.arange(len(members)) + 0.5) / len(members)
        client_numbers[members] = np.searchsorted(shares.cumsum() / shares.sum(), quantiles)
    return client_numbers


def _client_shares(partition: Partition, group_count: int, rng: np.random.Generator) -> np.ndarray:
    """Returns each client's relative share of each group, with one group in each row."""
    clients = partition.clients
    if partition.by == "iid":
        return np.ones((1, clients))
    if partition.by != "classes":
        return rng.dirichlet([partition.alpha] * clients, group_count)
    partition.require_room_for(group_count)
    # Each client has `partition.classes` slots, and the shuffled classes fill them in turn.
    slots = np.arange(clients * partition.classes)
    slot_classes = rng.permutation(group_count)[slots % group_count]
    shares = np.zeros((group_count, clients))
    shares[slot_classes, slots // partition.classes] = 1
    return shares


class _Assignment(NamedTuple):
    """Holds the clients' names, and for each example the index of its client among them."""

    names: list[str]
    client_numbers: np.ndarray


class SimulatedClients:
    """Trains the chosen clients one after another, in this process."""

    def __init__(
        self, splits: SplitRows, predictor: Predictor, spec: Spec, device: torch.device
    ) -> None:
        assert spec.train.federated
        self._splits = splits
        self._spec = spec
        self._federated = spec.train.federated
        predictor.to(device)  # the server averages where its clients train
        # `to` packs a copied recurrent layer's weights into the one block that cuDNN wants.
        self._client = Client(copy.deepcopy(predictor).to(device), spec)
        loader = ExampleLoader(splits, predictor.schema, spec)
        self._train_sets = self._split_by_client("train", loader.load_split("train", device))
        self.names = list(self._train_sets)
        validation = loader.load_split("val", device)
        if self._federated.test_on == "clients":
            self._validation_sets = list(self._split_by_client("val", validation).values())
        else:
            self._validation_sets = [validation]

    def _split_by_client(self, split: str, examples: Examples) -> dict[str, Examples]:
        """Returns a view of the examples for each client that has any."""
        rows = examples.indices.cpu().numpy()
        if self._federated.partition:
            names, client_numbers = self._assign_by_partition(examples, self._federated.partition)
        else:
            names, client_numbers = self._assign_by_site(split, rows)
        sorted_rows = torch.from_numpy(rows[np.argsort(client_numbers, kind="stable")])
        sizes = np.bincount(client_numbers, minlength=len(names)).tolist()
        rows_by_client = sorted_rows.to(examples.indices.device).split(sizes)
        return {
            name: replace(examples, indices=client_rows)
            for name, client_rows in zip(names, rows_by_client, strict=True)
            if len(client_rows)
        }

    def _assign_by_partition(self, examples: Examples, partition: Partition) -> _Assignment:
        labels = np.nan_to_num(examples.labels[examples.indices, 0].cpu().numpy())
        labels = examples.schema.targets[0].strata(labels)
        names = [str(number) for number in range(partition.clients)]
        return _Assignment(names, partition_examples(labels, partition, self._spec.train.seed))

    def _assign_by_site(self, split: str, rows: np.ndarray) -> _Assignment:
        column = self._federated.site or self._spec.data.user
        sites = as_labels(pa.concat_tables(self._splits.tables(split, [column]))[column])
        if sites.null_count:
            raise InputError(f"Some rows have no site in column {column!r}. Fill them in.")
        names = sorted(pc.unique(sites).to_pylist())
        return _Assignment(names, pc.index_in(sites, pa.array(names)).to_numpy()[rows])

    def fit(
        self, chosen: list[str], weights: Weights, round_number: int, learning_rate: float
    ) -> tuple[list[Update], float]:
        """Returns the updates that arrive in time, and the round's length in virtual seconds."""
        deadline = self._federated.deadline or math.inf
        updates = []
        round_seconds = 0.0
        for name in chosen:
            seconds = self._training_seconds(name)
            if seconds > deadline or self._drops_out(name, round_number):
                continue
            examples = self._train_sets[name]
            updates.append(self._client.fit(name, examples, weights, round_number, learning_rate))
            round_seconds = max(round_seconds, seconds)
        if len(updates) < len(chosen) and math.isfinite(deadline):
            round_seconds = deadline  # the server waited for the missing clients
        return updates, round_seconds

    def _drops_out(self, name: str, round_number: int) -> bool:
        rng = np.random.default_rng(seed_from(self._spec.train.seed, "drop", name, round_number))
        return rng.random() < self._federated.clock.drop_rate

    def _training_seconds(self, name: str) -> float:
        """Returns how long a client takes for a round. Its speed is the same in every round."""
        clock = self._federated.clock
        rng = np.random.default_rng(seed_from(self._spec.train.seed, "speed", name))
        slowdown = rng.lognormal(0, clock.spread)
        rows = self._train_sets[name].count * self._federated.local_epochs
        return rows * slowdown / clock.rows_per_second

    def test(self, weights: Weights) -> list[tuple[int, dict[str, float]]]:
        """Returns the size of each validation set, with the loss and metrics on it."""
        return [
            (examples.count, self._client.test(examples, weights))
            for examples in self._validation_sets
        ]
