"""Clients that are parts of one table, on a virtual clock."""

import copy
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from ....core.documents import seed_from
from ....core.errors import InputError
from ....core.models.examples import Examples
from ....core.models.predictor import Predictor
from ....core.outputs.split_reader import Splits
from ....core.spec import Spec
from ....core.tables.cells import as_labels
from ..loader import ExampleLoader
from .client import Client, Update, Weights
from .partitions import partition_examples

_REGRESSION_CLASSES = 10


class SimulatedClients:
    def __init__(
        self, splits: Splits, predictor: Predictor, spec: Spec, device: torch.device
    ) -> None:
        assert spec.train.federated
        self._splits, self._spec, self._federated = splits, spec, spec.train.federated
        predictor.to(device)  # the server averages where its clients train
        # Moved again, which packs a copied recurrent layer's weights as cuDNN wants them.
        self._client = Client(copy.deepcopy(predictor).to(device), spec)
        loader = ExampleLoader(splits, predictor.schema, spec)
        self._members = self._divide("train", loader.whole("train", device))
        self.names = list(self._members)
        self._testers = [validation := loader.whole("val", device)]
        if self._federated.test_on == "clients":
            self._testers = list(self._divide("val", validation).values())

    def _divide(self, split: str, examples: Examples) -> dict[str, Examples]:
        rows = examples.indices.cpu().numpy()
        if partition := self._federated.partition:
            labels = np.nan_to_num(examples.labels[examples.indices, 0].cpu().numpy())
            if self._spec.targets[0].task == "regression":
                levels = np.arange(1, _REGRESSION_CLASSES) / _REGRESSION_CLASSES
                labels = np.searchsorted(np.quantile(labels, levels), labels)
            owners = partition_examples(labels, partition, self._spec.train.seed)
            names = [str(number) for number in range(partition.clients)]
        else:
            names, owners = self._sites(split, self._federated.site or self._spec.data.user)
            owners = owners[rows]
        order = torch.from_numpy(rows[np.argsort(owners, kind="stable")]).to(
            examples.indices.device
        )
        parts = zip(
            names, order.split(np.bincount(owners, minlength=len(names)).tolist()), strict=True
        )
        return {name: replace(examples, indices=own) for name, own in parts if len(own)}

    def _sites(self, split: str, column: str) -> tuple[list[str], np.ndarray]:
        cells = as_labels(pa.concat_tables(self._splits.tables(split, [column]))[column])
        if cells.null_count:
            raise InputError(f"Some rows have no site in column {column!r}. Fill them in.")
        names = sorted(pc.unique(cells).to_pylist())
        return names, pc.index_in(cells, pa.array(names)).to_numpy()

    def fit(
        self, chosen: list[str], weights: Weights, number: int, rate: float
    ) -> tuple[list[Update], float]:
        deadline = self._federated.deadline or np.inf
        times = {name: self._seconds(name, number) for name in chosen}
        in_time = [name for name in chosen if np.isfinite(times[name]) and times[name] <= deadline]
        updates = [self._client.fit(n, self._members[n], weights, number, rate) for n in in_time]
        waited_in_vain = len(in_time) < len(chosen) and np.isfinite(deadline)
        return updates, deadline if waited_in_vain else max(
            map(times.__getitem__, in_time), default=0.0
        )

    def _seconds(self, name: str, number: int) -> float:
        """A client's speed is its own for good. Whether it drops out is drawn each round."""
        clock, seed = self._federated.clock, self._spec.train.seed
        if np.random.default_rng(seed_from(seed, "drop", name, number)).random() < clock.drop_rate:
            return np.inf
        slowness = np.random.default_rng(seed_from(seed, "speed", name)).lognormal(0, clock.spread)
        return (
            self._members[name].count
            * self._federated.local_epochs
            * slowness
            / clock.rows_per_second
        )

    def test(self, weights: Weights) -> list[tuple[int, dict[str, float]]]:
        return [(rows.count, self._client.test(rows, weights)) for rows in self._testers]
