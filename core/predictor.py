"""The whole model: preprocessing, a network, and each target's way to read its scores."""

import safetensors.torch
import torch
from torch import Tensor, nn

from .features import MISSING_SLOT, FittedTarget, Layout
from .models import Inputs, Shape, build_network
from .preprocess import Preprocess, is_present
from .spec import Spec

WEIGHTS = "weights.safetensors"


class Predictor(nn.Module):
    prior: Tensor

    def __init__(self, spec: Spec, layout: Layout) -> None:
        super().__init__()
        self.layout = layout
        self.preprocess = Preprocess(layout.numbers)
        # Scores are offsets from the constant predictor's, so training starts from its loss.
        self.register_buffer("prior", torch.cat([_prior(target) for target in layout.targets]))
        slots = [feature.slots for feature in layout.categorical]
        shape = Shape(self.preprocess.width, slots, len(self.prior))
        if layout.windows:
            shape = shape._replace(
                length=layout.windows.length, every_step=layout.windows.every_step
            )
        self.network = build_network(spec.model, shape)

    def scores(self, inputs: Inputs) -> list[Tensor]:
        """For each target: its standardised value, or its logits."""
        scores = self.network(inputs) + self.prior
        widths = [target.width for target in self.layout.targets]
        return [scores] if len(widths) == 1 else list(scores.split(widths, -1))

    def predict(self, inputs: Inputs) -> list[Tensor]:
        """For each target: its value, or its probabilities."""
        return list(map(_read, self.layout.targets, self.scores(inputs)))

    def forward(self, raw_numbers: Tensor, categories: Tensor) -> list[Tensor]:
        numbers = self.preprocess(raw_numbers)
        if self.layout.windows is None:
            return self.predict(Inputs(numbers, categories))
        # There is no input for a mask: padding is the steps in front that have no value at all.
        real = rows_present(raw_numbers, categories).float().cumsum(1) > 0
        return self.predict(mask_padding(numbers, categories, real))

    def to_bytes(self) -> bytes:
        tensors = {name: value.cpu().contiguous() for name, value in self.state_dict().items()}
        return safetensors.torch.save(tensors, metadata={"userfold_format": "1"})

    @classmethod
    def from_bytes(cls, content: bytes, spec: Spec, layout: Layout) -> "Predictor":
        predictor = cls(spec, layout)
        predictor.load_state_dict(safetensors.torch.load(content))
        return predictor.eval()


def rows_present(raw_numbers: Tensor, categories: Tensor) -> Tensor:
    found = [is_present(raw_numbers), categories != MISSING_SLOT]
    return torch.cat([flags for flags in found if flags.shape[-1]], -1).any(-1)


def mask_padding(numbers: Tensor, categories: Tensor, real: Tensor) -> Inputs:
    """Blanks the padding, so that no network can see what lay there."""
    mask = real.to(numbers.dtype)
    if categories.shape[-1]:
        categories = torch.where(real[..., None], categories, MISSING_SLOT)
    return Inputs(numbers * mask[..., None] if numbers.shape[-1] else numbers, categories, mask)


def _prior(target: FittedTarget) -> Tensor:
    if target.task == "regression":
        return torch.zeros(1)
    shares = torch.tensor(target.constant)
    return shares.logit(1e-7) if target.task == "binary" else shares.log()


def _read(target: FittedTarget, scores: Tensor) -> Tensor:
    if target.task != "regression":
        return scores.sigmoid() if target.task == "binary" else scores.softmax(-1)
    # As tensors, or export would round them to float32.
    mean, std = (
        scores.new_tensor([x], dtype=torch.float64) for x in (*target.constant, target.std)
    )
    return scores.double() * std + mean
