"""Processes that train one model together are told apart by their ranks."""

import json
from typing import Any, NamedTuple

import torch
from torch import Tensor, distributed


class Ranks(NamedTuple):
    """Holds this process's rank and the world size, and communicates with the other ranks."""

    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        """Only the main process validates, writes to the store and prints."""
        return self.rank == 0

    def local_batch_size(self, global_batch_size: int) -> int:
        """Returns how many of a batch's examples this rank takes."""
        return len(range(self.rank, global_batch_size, self.size))

    def mean(self, value: Tensor) -> float:
        """Returns the mean of a scalar over all ranks."""
        if self.size == 1:
            return value.item()
        total = value.clone()
        distributed.all_reduce(total)
        return total.item() / self.size

    def broadcast(self, value: Any, device: torch.device) -> Any:
        """Returns the main process's value in every process."""
        if self.size == 1:
            return value
        # It travels as JSON, because `broadcast_object_list` would unpickle data from the network.
        payload = torch.tensor(list(json.dumps(value).encode()), device=device)
        length = torch.tensor(len(payload), device=device)
        distributed.broadcast(length, src=0)
        if not self.is_main:
            payload = payload.new_empty(int(length))
        distributed.broadcast(payload, src=0)
        return json.loads(bytes(payload.tolist()))


SINGLE_PROCESS = Ranks()
