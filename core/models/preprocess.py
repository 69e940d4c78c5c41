"""From raw numbers to a network's inputs. Defined once: training calls it and export traces it."""

from collections import defaultdict

import torch
from torch import Tensor, nn

from ..features.calendar import CALENDAR_PARTS, calendar_parts
from ..features.schema import NumberFeature
from ..features.transforms import apply_transform

_LARGEST = 1e30  # so that narrowing leaves nothing infinite
_LARGEST_SCALED = 1e4  # so that an absurd value cannot overflow inside the network


class Preprocess(nn.Module):
    """Gives each feature's value, then flags for missing values, then calendar parts."""

    fill: Tensor
    bound: Tensor
    flagged: Tensor
    dated: Tensor
    order: Tensor

    def __init__(self, features: list[NumberFeature]) -> None:
        super().__init__()
        alike: dict[tuple, list[int]] = defaultdict(list)
        for index, feature in enumerate(features):
            alike[tuple((step.kind, len(step.values)) for step in feature.chain)].append(index)
        self.chains = nn.ModuleList(_Chain(features, columns) for columns in alike.values())
        scaled = [any(step.kind == "affine" for step in feature.chain) for feature in features]
        buffers = {
            "fill": torch.tensor([feature.fill for feature in features], dtype=torch.float64),
            "bound": torch.tensor([_LARGEST_SCALED if s else _LARGEST for s in scaled]),
            "flagged": _indices([i for i, feature in enumerate(features) if feature.flag_missing]),
            "dated": _indices([i for i, feature in enumerate(features) if feature.calendar]),
            "order": _indices([index for columns in alike.values() for index in columns]).argsort(),
        }
        for name, tensor in buffers.items():
            self.register_buffer(name, tensor)
        self._flags, self._dates = len(self.flagged), len(self.dated)
        self.width = len(features) + self._flags + CALENDAR_PARTS * self._dates

    def forward(self, raw: Tensor) -> Tensor:
        if not self.width:
            return raw.float()
        # Most blocks of training data have nothing to fill, and looking is cheaper than filling.
        tracing = torch.jit.is_tracing()  # pyright: ignore[reportPrivateImportUsage]
        complete = not tracing and bool(raw.sum().isfinite())
        filled = raw if complete else torch.where(is_present(raw), raw, self.fill)
        # In float64, because a timestamp near 1.4e9 has no seconds left in float32.
        if len(self.chains) == 1:
            values = self.chains[0](filled)
        else:
            pieces = [
                chain(filled.index_select(-1, chain.get_buffer("columns"))) for chain in self.chains
            ]
            values = torch.cat(pieces, -1).index_select(-1, self.order)
        parts = [torch.minimum(torch.maximum(values.float(), -self.bound), self.bound)]
        if self._flags:
            parts.append(1 - is_present(raw.index_select(-1, self.flagged)).float())
        if self._dates:
            known = is_present(raw.index_select(-1, self.dated)).float()
            dates = calendar_parts(filled.index_select(-1, self.dated))
            parts.append(dates * torch.cat([known] * CALENDAR_PARTS, -1))
        return torch.cat(parts, -1) if len(parts) > 1 else parts[0]


def is_present(raw: Tensor) -> Tensor:
    return raw.abs() < torch.inf  # false for NaN too


class _Chain(nn.Module):
    """Transforms at once all the features whose chains have the same steps."""

    def __init__(self, features: list[NumberFeature], columns: list[int]) -> None:
        super().__init__()
        self.register_buffer("columns", _indices(columns))
        self._kinds = [step.kind for step in features[columns[0]].chain]
        for position in range(len(self._kinds)):
            values = [features[column].chain[position].values for column in columns]
            self.register_buffer(f"step{position}", torch.tensor(values, dtype=torch.float64))

    def forward(self, x: Tensor) -> Tensor:
        for position, kind in enumerate(self._kinds):
            x = apply_transform(kind, self.get_buffer(f"step{position}"), x, torch)
        return x


def _indices(values: list[int]) -> Tensor:
    return torch.tensor(values, dtype=torch.int64)
