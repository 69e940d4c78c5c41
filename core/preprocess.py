"""From raw numbers to a network's inputs. Defined once: training calls it and export traces it."""

import torch
from torch import Tensor, nn

from .features import Layout

_LARGEST = 1e4  # in standard deviations; keeps an absurd value from overflowing float32


class Preprocess(nn.Module):
    center: Tensor
    scale: Tensor
    flagged: Tensor

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        numbers = layout.numbers
        flagged = [i for i, feature in enumerate(numbers) if feature.flag_missing]
        self.register_buffer("center", _doubles([feature.center for feature in numbers]))
        self.register_buffer("scale", _doubles([feature.scale for feature in numbers]))
        self.register_buffer("flagged", torch.tensor(flagged, dtype=torch.int64))
        self.width = len(numbers) + len(flagged)
        self._has_flags = bool(flagged)

    def forward(self, raw: Tensor) -> Tensor:
        present = raw.abs() < torch.inf  # false for NaN too
        # In float64, because a timestamp near 1.4e9 has no seconds left in float32.
        scaled = (torch.where(present, raw, self.center) - self.center) * self.scale
        values = scaled.float().clamp(-_LARGEST, _LARGEST)
        if not self._has_flags:
            return values
        return torch.cat([values, 1 - present.float().index_select(-1, self.flagged)], -1)


def _doubles(values: list[float]) -> Tensor:
    return torch.tensor(values, dtype=torch.float64)
