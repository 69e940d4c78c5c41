"""With folds, the exported model is the average of the folds' models."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ..features.folds import FOLDS_FILE, FoldRule
from ..features.schema import SCHEMA_FILE, CategoryFeature, FeatureSchema
from ..store import Store
from .networks.interface import FIRST_SLOT, MISSING_SLOT, UNKNOWN_SLOT
from .predictor import Predictor, RawEvents, choose_outputs


class FoldEnsemble(nn.Module):
    """Takes inputs as the schema of all users encodes them. Each member does its own scaling."""

    def __init__(self, schema: FeatureSchema, members: list[Predictor]) -> None:
        super().__init__()
        self.schema = schema
        self.members = members
        self._adapted = nn.ModuleList(_WithSharedSlots(schema, member) for member in members)

    def forward(
        self,
        raw_numbers: Tensor,
        categories: Tensor,
        samples: Tensor | None = None,
        raw_events: RawEvents | None = None,
    ) -> list[Tensor]:
        by_member = [
            member(raw_numbers, categories, samples, raw_events) for member in self._adapted
        ]
        return average_outputs(self.schema, by_member)


def average_outputs(schema: FeatureSchema, by_member: Sequence[list[Tensor]]) -> list[Tensor]:
    """Takes each member's outputs before they are final, and returns the ensemble's."""
    means = [torch.stack(outputs).mean(0) for outputs in zip(*by_member, strict=True)]
    return choose_outputs(schema, means)


def load_trained(store: Store, folder: str) -> Predictor | FoldEnsemble:
    """Loads the model in the train step's output or in a bundle."""
    rule = store.find(f"{folder}/{FOLDS_FILE}", FoldRule)
    if rule is None:
        return Predictor.load(store, folder)
    members = [Predictor.load(store, f"{folder}/{fold.folder}") for fold in rule.folds]
    return FoldEnsemble(store.load(f"{folder}/{SCHEMA_FILE}", FeatureSchema), members).eval()


class _WithSharedSlots(nn.Module):
    """Gives a member its inputs with the slots of its own vocabularies."""

    def __init__(self, schema: FeatureSchema, member: Predictor) -> None:
        super().__init__()
        self.member = member
        shared, own = schema.with_leads(), member.schema.with_leads()
        self.own_slots = _OwnSlots(shared.categorical, own.categorical)
        if shared.events and own.events:
            self.own_event_slots = _OwnSlots(shared.events.categorical, own.events.categorical)

    def forward(
        self,
        raw_numbers: Tensor,
        categories: Tensor,
        samples: Tensor | None,
        raw_events: RawEvents | None,
    ) -> list[Tensor]:
        if raw_events:
            raw_events = (raw_events[0], self.own_event_slots(raw_events[1]))
        return self.member(
            raw_numbers, self.own_slots(categories), samples, raw_events, is_final=False
        )


class _OwnSlots(nn.Module):
    """Translates each category's slot in the shared vocabulary to its slot in a member's own."""

    slots: Tensor  # for all features, one after another
    offsets: Tensor  # where each feature starts in `slots`

    def __init__(self, shared: list[CategoryFeature], own: list[CategoryFeature]) -> None:
        super().__init__()
        slots, offsets = [], []
        for shared_feature, own_feature in zip(shared, own, strict=True):
            offsets.append(len(slots))
            slots += _translate_slots(shared_feature, own_feature)
        self.register_buffer("slots", torch.tensor(slots, dtype=torch.int64))
        self.register_buffer("offsets", torch.tensor(offsets, dtype=torch.int64))
        self._has_categories = bool(shared)

    def forward(self, categories: Tensor) -> Tensor:
        return self.slots[categories + self.offsets] if self._has_categories else categories


def _translate_slots(shared: CategoryFeature, own: CategoryFeature) -> list[int]:
    slot_by_label = {label: FIRST_SLOT + index for index, label in enumerate(own.vocabulary)}
    slots = [slot_by_label.get(label, UNKNOWN_SLOT) for label in shared.vocabulary]
    return [UNKNOWN_SLOT, MISSING_SLOT, *slots]
