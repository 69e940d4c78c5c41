"""This process among those that train one model together."""

import json
from typing import Any, NamedTuple

import torch
from torch import Tensor, distributed


class Ranks(NamedTuple):
    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        """Only the leader validates, writes and speaks."""
        return self.rank == 0

    def mean(self, value: Tensor) -> float:
        if self.size > 1:
            distributed.all_reduce(value := value.clone())
        return value.item() / self.size

    def from_leader(self, value: Any, device: torch.device) -> Any:
        """As JSON, because torch would unpickle an object from the network."""
        if self.size == 1:
            return value
        text = torch.tensor(list(json.dumps(value).encode()), device=device)
        distributed.broadcast(length := torch.tensor(len(text), device=device), 0)
        distributed.broadcast(text := text if self.is_main else text.new_empty(int(length)), 0)
        return json.loads(bytes(text.tolist()))


SINGLE_PROCESS = Ranks()
