"""A partition assigns examples to synthetic clients, for experiments."""

import numpy as np

from ....core.spec.federated import Partition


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
