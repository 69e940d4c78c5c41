"""With folds, the exported model is the average of the folds' models."""

import torch
from torch import Tensor, nn

from ..features.folds import FOLDS_FILE, FoldRule
from ..features.schema import SCHEMA_FILE, CategoryFeature, FeatureSchema
from ..store import Store
from .networks.interface import FIRST_SLOT, MISSING_SLOT, UNKNOWN_SLOT
from .predictor import Predictor


class FoldEnsemble(nn.Module):
    """Takes inputs as the schema of all users encodes them. Each member does its own scaling."""

    def __init__(self, schema: FeatureSchema, members: list[Predictor]) -> None:
        super().__init__()
        self.schema = schema
        self.members = members
        self._adapted = nn.ModuleList(_WithSharedSlots(schema, member) for member in members)

    def forward(
        self, raw_numbers: Tensor, categories: Tensor, samples: Tensor | None = None
    ) -> list[Tensor]:
        by_member = [member(raw_numbers, categories, samples) for member in self._adapted]
        return [torch.stack(outputs).mean(0) for outputs in zip(*by_member, strict=True)]


def load_trained(store: Store, folder: str) -> Predictor | FoldEnsemble:
    """Loads the model in the train step's output or in a bundle."""
    rule = store.find(f"{folder}/{FOLDS_FILE}", FoldRule)
    if rule is None:
        return Predictor.load(store, folder)
    members = [Predictor.load(store, f"{folder}/{fold.folder}") for fold in rule.folds]
    return FoldEnsemble(store.load(f"{folder}/{SCHEMA_FILE}", FeatureSchema), members).eval()


class _WithSharedSlots(nn.Module):
    """Translates each category's slot in the shared vocabulary to its slot in a member's own."""

    own_slots: Tensor  # for all features, one after another
    offsets: Tensor  # where each feature starts in `own_slots`

    def __init__(self, schema: FeatureSchema, member: Predictor) -> None:
        super().__init__()
        self.member = member
        own_slots, offsets = [], []
        features = schema.with_leads().categorical
        for shared, own in zip(features, member.schema.with_leads().categorical, strict=True):
            offsets.append(len(own_slots))
            own_slots += _translate_slots(shared, own)
        self.register_buffer("own_slots", torch.tensor(own_slots, dtype=torch.int64))
        self.register_buffer("offsets", torch.tensor(offsets, dtype=torch.int64))
        self._has_categories = bool(features)

    def forward(
        self, raw_numbers: Tensor, categories: Tensor, samples: Tensor | None
    ) -> list[Tensor]:
        if self._has_categories:
            categories = self.own_slots[categories + self.offsets]
        return self.member(raw_numbers, categories, samples)


def _translate_slots(shared: CategoryFeature, own: CategoryFeature) -> list[int]:
    slot_by_label = {label: FIRST_SLOT + index for index, label in enumerate(own.vocabulary)}
    slots = [slot_by_label.get(label, UNKNOWN_SLOT) for label in shared.vocabulary]
    return [UNKNOWN_SLOT, MISSING_SLOT, *slots]
