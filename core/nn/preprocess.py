"""Preprocessing turns raw numbers into a network's inputs. Training calls it; export traces it."""

from collections import defaultdict

import torch
from torch import Tensor, nn

from ..features.calendar import CALENDAR_PARTS, calendar_parts
from ..features.schema import EventSchema, NumberFeature
from ..features.transforms import apply_transform
from .networks.interface import MISSING_SLOT, EventInputs, EventShape

_MAX_UNSCALED = 1e30  # so that no value is infinite after the cast to float32
_MAX_SCALED = 1e4  # so that an absurd value cannot overflow inside the network


class Preprocess(nn.Module):
    """Returns each feature's transformed value, then missing-value flags, then calendar parts."""

    fill: Tensor  # the replacement for each feature's missing values
    bound: Tensor  # the largest magnitude that each feature may have after its transforms
    flagged: Tensor  # the indices of the features that get a missing-value flag
    dated: Tensor  # the indices of the features that get calendar parts
    order: Tensor  # puts the chains' outputs back in the order of the features

    def __init__(self, features: list[NumberFeature]) -> None:
        super().__init__()
        groups = _group_by_chain(features)
        self.chains = nn.ModuleList(_TransformChain(features, columns) for columns in groups)
        fills = [feature.fill for feature in features]
        flagged = [index for index, feature in enumerate(features) if feature.flag_missing]
        dated = [index for index, feature in enumerate(features) if feature.calendar]
        grouped_order = [column for columns in groups for column in columns]
        self.register_buffer("fill", torch.tensor(fills, dtype=torch.float64))
        self.register_buffer("bound", torch.tensor([_bound(feature) for feature in features]))
        self.register_buffer("flagged", _index_tensor(flagged))
        self.register_buffer("dated", _index_tensor(dated))
        self.register_buffer("order", _index_tensor(grouped_order).argsort())
        self._has_flags = bool(flagged)
        self._has_dates = bool(dated)
        self.width = len(features) + len(flagged) + CALENDAR_PARTS * len(dated)

    def forward(self, raw: Tensor) -> Tensor:
        if not self.width:
            return raw.float()
        filled = self._fill_missing(raw)
        # The transforms run in float64, because float32 loses the seconds of a time near 1.4e9.
        values = self._transform(filled).float()
        parts = [torch.minimum(torch.maximum(values, -self.bound), self.bound)]
        if self._has_flags:
            parts.append(1 - is_present(raw.index_select(-1, self.flagged)).float())
        if self._has_dates:
            has_date = is_present(raw.index_select(-1, self.dated)).float()
            calendar = calendar_parts(filled.index_select(-1, self.dated))
            parts.append(calendar * torch.cat([has_date] * CALENDAR_PARTS, -1))
        return torch.cat(parts, -1) if len(parts) > 1 else parts[0]

    def _fill_missing(self, raw: Tensor) -> Tensor:
        # Most blocks of training data have nothing to fill, and checking is cheaper than filling.
        is_tracing = torch.jit.is_tracing()  # pyright: ignore[reportPrivateImportUsage]
        if not is_tracing and raw.sum().isfinite():
            return raw
        return torch.where(is_present(raw), raw, self.fill)

    def _transform(self, filled: Tensor) -> Tensor:
        if len(self.chains) == 1:
            return self.chains[0](filled)
        outputs = [
            chain(filled.index_select(-1, chain.get_buffer("columns"))) for chain in self.chains
        ]
        return torch.cat(outputs, -1).index_select(-1, self.order)


class PreprocessEvents(nn.Module):
    """Scales the numbers of padded events. The padding is blanked, whatever it held."""

    def __init__(self, schema: EventSchema) -> None:
        super().__init__()
        self.numbers = Preprocess(schema.numeric)
        self.shape = EventShape(
            length=schema.length,
            numbers=self.numbers.width,
            categories=[feature.slots for feature in schema.categorical],
            columns=[feature.column for feature in schema.categorical],
        )

    def forward(self, raw_numbers: Tensor, categories: Tensor) -> EventInputs:
        raw_ages = raw_numbers[..., 0]
        is_real = is_present(raw_ages)
        mask = is_real.float()
        if self.shape.categories:
            categories = torch.where(is_real[..., None], categories, MISSING_SLOT)
        ages = torch.where(is_real, raw_ages.float(), 0.0)
        return EventInputs(self.numbers(raw_numbers) * mask[..., None], categories, ages, mask)


def is_present(raw: Tensor) -> Tensor:
    """Says for each value whether it is finite. NaN and infinity both count as missing."""
    return raw.abs() < torch.inf


class _TransformChain(nn.Module):
    """Transforms a group of features at once. They have the same steps, with their own values."""

    def __init__(self, features: list[NumberFeature], columns: list[int]) -> None:
        super().__init__()
        self.register_buffer("columns", _index_tensor(columns))
        self._kinds = [step.kind for step in features[columns[0]].chain]
        for position in range(len(self._kinds)):
            values = [features[column].chain[position].values for column in columns]
            self.register_buffer(f"step{position}", torch.tensor(values, dtype=torch.float64))

    def forward(self, x: Tensor) -> Tensor:
        for position, kind in enumerate(self._kinds):
            x = apply_transform(kind, self.get_buffer(f"step{position}"), x, torch)
        return x


def _group_by_chain(features: list[NumberFeature]) -> list[list[int]]:
    """Groups the indices of features whose transform steps have the same kinds and sizes."""
    groups: dict[tuple, list[int]] = defaultdict(list)
    for index, feature in enumerate(features):
        steps = tuple((step.kind, len(step.values)) for step in feature.chain)
        groups[steps].append(index)
    return list(groups.values())


def _bound(feature: NumberFeature) -> float:
    is_scaled = any(step.kind == "affine" for step in feature.chain)
    return _MAX_SCALED if is_scaled else _MAX_UNSCALED


def _index_tensor(indices: list[int]) -> Tensor:
    return torch.tensor(indices, dtype=torch.int64)
