"""These networks read windows. All are causal: a step's output depends on no later step."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from .embedding import FeatureEmbedding
from .interface import Inputs, Shape


class Encoder(nn.Module):
    """Returns a state for each step of a window."""

    def last_step(self, steps: Tensor, mask: Tensor) -> Tensor:
        return self(steps, mask)[:, -1]


#: An encoder is built from its input width, its hidden widths and the window's length.
EncoderClass = Callable[[int, list[int], int], Encoder]


class SequenceModel(nn.Module):
    """Feeds a small head with the encoded steps, and with each input's level and trend.

    Levels and trends average noise away, which an encoder learns to do only from many users.
    """

    spreads: Tensor  # the standard deviation of each numeric feature, which scales the jitter

    def __init__(
        self,
        shape: Shape,
        encoder_class: EncoderClass,
        hidden: list[int],
        dropout: float = 0.0,
        jitter: float = 0.0,
    ) -> None:
        super().__init__()
        self.length = shape.length or 1
        self.every_step = shape.every_step
        self._jitter = jitter
        self.embed = FeatureEmbedding(shape)
        spreads = torch.zeros(shape.numbers)
        for index, percentiles in enumerate(shape.percentiles):
            spreads[index] = float(np.std(percentiles[1:-1] or [0]))
        self.register_buffer("spreads", spreads)
        self.encoder = encoder_class(self.embed.width, hidden, self.length)
        self.dropout = nn.Dropout(dropout)
        summary_width = 2 * self.embed.width + 1
        head_width = 2 * hidden[-1]
        self.mix = nn.Linear(hidden[-1] + summary_width, head_width)
        self.head = nn.Sequential(
            nn.SiLU(),
            nn.Linear(head_width, head_width),
            nn.SiLU(),
            nn.Linear(head_width, shape.outputs),
        )

    def forward(self, inputs: Inputs) -> Tensor:
        assert inputs.mask is not None
        mask = inputs.mask[..., None]
        if self.training and self._jitter:
            shift = torch.randn_like(inputs.numbers[:, :1]) * self.spreads
            inputs = inputs._replace(numbers=inputs.numbers + self._jitter * shift)
        steps = self.embed(inputs) * mask
        encode = self.encoder if self.every_step else self.encoder.last_step
        encoded = encode(steps, mask)
        features = torch.cat([self.dropout(encoded), self._summarise(steps, mask)], -1)
        return self.head(self.mix(features))

    def _summarise(self, steps: Tensor, mask: Tensor) -> Tensor:
        """Returns each input's mean and trend so far, and the share of the window seen so far."""
        count = mask.cumsum(1)
        weighted_steps = steps * count
        if self.every_step:
            total = steps.cumsum(1)
            weighted_total = weighted_steps.cumsum(1)
        else:
            total = steps.sum(1)
            weighted_total = weighted_steps.sum(1)
            count = count[:, -1]
        divisor = count.clamp(min=1)
        # This is the least-squares slope, multiplied by about the number of steps seen.
        trend = (weighted_total - total * (count + 1) / 2) * 12 / (divisor * (divisor + 1))
        return torch.cat([total / divisor, trend, count / self.length], -1)


class _RecurrentEncoder(Encoder):
    """Runs a stack of recurrent layers over the real steps of a window."""

    layer_class: type[nn.GRU | nn.LSTM]

    def __init__(self, width: int, hidden: list[int], length: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            self.layer_class(input_size, hidden_size, batch_first=True)
            for input_size, hidden_size in pairwise([width, *hidden])
        )

    def forward(self, steps: Tensor, mask: Tensor) -> Tensor:
        # The padding is moved behind the real steps, where it cannot affect their state.
        padding = (1 - mask).sum(1, keepdim=True).long()
        steps = _rotate_left(steps, padding)
        for layer in self.layers:
            steps, _ = layer(steps)
        return _rotate_left(steps, mask.shape[1] - padding) * mask


class GruEncoder(_RecurrentEncoder):
    """Encodes a window with GRU layers."""

    layer_class = nn.GRU


class LstmEncoder(_RecurrentEncoder):
    """Encodes a window with LSTM layers."""

    layer_class = nn.LSTM


def _rotate_left(steps: Tensor, shifts: Tensor) -> Tensor:
    """Rotates each window along its steps by its own shift."""
    length = steps.shape[1]
    sources = (torch.arange(length, device=steps.device)[:, None] + shifts) % length
    return steps.gather(1, sources.expand_as(steps))


class TcnEncoder(Encoder):
    """Applies residual convolutions, dilated until they reach across most of the window."""

    _KERNEL = 3

    def __init__(self, width: int, hidden: list[int], length: int) -> None:
        super().__init__()
        depth = len(hidden)
        while self._KERNEL**depth < length * 0.8:
            depth += 1
        self._steps_reached = min(length, self._KERNEL**depth)
        self.first = nn.Linear(width, hidden[-1])
        self.layers = nn.ModuleList(
            nn.Conv1d(hidden[-1], hidden[-1], self._KERNEL, dilation=self._KERNEL**level)
            for level in range(depth)
        )

    def forward(self, steps: Tensor, mask: Tensor) -> Tensor:
        state = (self.first(steps) * mask).transpose(1, 2)
        mask = mask.transpose(1, 2)
        for level, layer in enumerate(self.layers):
            # Padding on the left alone makes the convolution causal.
            padded = functional.pad(state, ((self._KERNEL - 1) * self._KERNEL**level, 0))
            state = (state + functional.silu(layer(padded))) * mask
        return state.transpose(1, 2)

    def last_step(self, steps: Tensor, mask: Tensor) -> Tensor:
        """Computes only the states that the last one depends on: a third as many in each layer."""
        kernel, count = self._KERNEL, self._steps_reached
        mask = mask[:, -count:]
        state = self.first(steps[:, -count:]) * mask
        for layer in self.layers:
            if padding := -count % kernel:
                state = functional.pad(state, (0, 0, padding, 0))
                mask = functional.pad(mask, (0, 0, padding, 0))
            count = (count + padding) // kernel
            weight = layer.get_parameter("weight").transpose(1, 2).flatten(1)
            groups = state.reshape(-1, count, weight.shape[1])
            change = functional.silu(functional.linear(groups, weight, layer.get_parameter("bias")))
            mask = mask[:, kernel - 1 :: kernel]
            state = (state[:, kernel - 1 :: kernel] + change) * mask
        return state[:, 0]
