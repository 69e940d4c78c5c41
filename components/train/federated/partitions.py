"""Deals examples to made-up clients, for experiments."""

import numpy as np

from ....core.errors import InputError
from ....core.spec.federated import Partition


def partition_examples(classes: np.ndarray, partition: Partition, seed: int) -> np.ndarray:
    """A client's number for each example. `classes` are small whole numbers."""
    random, clients = np.random.default_rng(seed), partition.clients
    groups = np.unique(classes, return_inverse=True)[1]
    if partition.by in ("iid", "sizes"):
        groups = np.zeros(len(classes), np.int64)
    count = groups.max() + 1
    if partition.by == "iid":
        shares = np.ones((1, clients))
    elif partition.by == "classes":
        if clients * partition.classes < count:
            raise InputError(
                f"{clients} clients with {partition.classes} classes each cannot hold all {count}. "
                "Raise train.federated.partition.classes."
            )
        shares, turns = np.zeros((count, clients)), np.arange(clients * partition.classes)
        shares[random.permutation(count)[turns % count], turns // partition.classes] = 1
    else:
        shares = random.dirichlet([partition.alpha] * clients, count)
    owners = np.empty(len(classes), np.int64)
    for group, of_clients in enumerate(shares):
        members = random.permutation(np.flatnonzero(groups == group))
        places = (np.arange(len(members)) + 0.5) / len(members)
        owners[members] = np.searchsorted(of_clients.cumsum() / of_clients.sum(), places)
    return owners
