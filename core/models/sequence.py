"""Networks for windows. All are causal: a step's output depends on no later step."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from .embedding import Embed
from .interface import Inputs, Shape


class SequenceModel(nn.Module):
    """An encoder of the steps, with each input's level and trend beside it, under a small head.

    Levels and trends average noise away, which an encoder learns only from many users.
    """

    spreads: Tensor

    def __init__(
        self, shape: Shape, kind: str, hidden: list[int], dropout: float, jitter: float
    ) -> None:
        super().__init__()
        self.embed = Embed(shape)
        self._jitter, spreads = jitter, torch.zeros(shape.numbers)
        for index, values in enumerate(shape.percentiles):
            spreads[index] = float(np.std(values[1:-1] or [0]))
        self.register_buffer("spreads", spreads)
        self.length, self.every_step = shape.length or 1, shape.every_step
        if kind == "tcn":
            self.encoder = Convolutions(self.embed.width, hidden, self.length)
        else:
            self.encoder = Recurrent(self.embed.width, hidden, nn.GRU if kind == "gru" else nn.LSTM)
        width = 2 * hidden[-1]
        self.dropout = nn.Dropout(dropout)
        self.mix = nn.Linear(hidden[-1] + 2 * self.embed.width + 1, width)
        self.head = nn.Sequential(
            nn.SiLU(), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, shape.outputs)
        )

    def forward(self, inputs: Inputs) -> Tensor:
        assert inputs.mask is not None
        mask = inputs.mask[..., None]
        if self.training and self._jitter:
            shift = torch.randn_like(inputs.numbers[:, :1]) * self.spreads
            inputs = inputs._replace(numbers=inputs.numbers + self._jitter * shift)
        steps = self.embed(inputs) * mask
        encoded = self.encoder(steps, mask)
        encoded = encoded if self.every_step else encoded[:, -1]
        return self.head(
            self.mix(torch.cat([self.dropout(encoded), self._summary(steps, mask)], -1))
        )

    def _summary(self, steps: Tensor, mask: Tensor) -> Tensor:
        count = mask.cumsum(1)
        total, moment = steps, steps * count
        if self.every_step:
            total, moment = total.cumsum(1), moment.cumsum(1)
        else:
            total, moment, count = total.sum(1), moment.sum(1), count[:, -1]
        seen = count.clamp(min=1)
        # The least-squares slope, times about the steps seen.
        trend = (moment - total * (count + 1) / 2) * 12 / (seen * (seen + 1))
        return torch.cat([total / seen, trend, count / self.length], -1)


class Recurrent(nn.Module):
    def __init__(self, width: int, hidden: list[int], cell: type[nn.GRU | nn.LSTM]) -> None:
        super().__init__()
        sizes = zip([width, *hidden], hidden, strict=False)
        self.layers = nn.ModuleList(
            cell(before, after, batch_first=True) for before, after in sizes
        )

    def forward(self, steps: Tensor, mask: Tensor) -> Tensor:
        # With the padding moved behind the real steps, it cannot touch their state.
        padding = (1 - mask).sum(1, keepdim=True).long()
        steps = _rotate(steps, padding)
        for layer in self.layers:
            steps, _ = layer(steps)
        return _rotate(steps, mask.shape[1] - padding) * mask


def _rotate(steps: Tensor, by: Tensor) -> Tensor:
    length = steps.shape[1]
    sources = (torch.arange(length, device=steps.device)[:, None] + by) % length
    return steps.gather(1, sources.expand_as(steps))


class Convolutions(nn.Module):
    """Residual convolutions, dilated until they reach across the window."""

    _KERNEL = 3

    def __init__(self, width: int, hidden: list[int], length: int) -> None:
        super().__init__()
        depth = len(hidden)
        while self._KERNEL**depth < length * 0.8:
            depth += 1
        self.first = nn.Linear(width, hidden[-1])
        self.layers = nn.ModuleList(
            nn.Conv1d(hidden[-1], hidden[-1], self._KERNEL, dilation=self._KERNEL**level)
            for level in range(depth)
        )

    def forward(self, steps: Tensor, mask: Tensor) -> Tensor:
        state, mask = (self.first(steps) * mask).transpose(1, 2), mask.transpose(1, 2)
        for level, layer in enumerate(self.layers):
            past = functional.pad(state, ((self._KERNEL - 1) * self._KERNEL**level, 0))
            state = (state + functional.silu(layer(past))) * mask
        return state.transpose(1, 2)
