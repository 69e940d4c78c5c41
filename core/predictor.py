"""The whole model: preprocessing, a network, and each target's way to read its scores."""

import safetensors.torch
import torch
from torch import Tensor, nn

from .features import FittedTarget, Layout
from .models import Inputs, Shape, build_network
from .preprocess import Preprocess
from .spec import Spec

WEIGHTS = "weights.safetensors"


class Predictor(nn.Module):
    prior: Tensor

    def __init__(self, spec: Spec, layout: Layout) -> None:
        super().__init__()
        self.layout = layout
        self.preprocess = Preprocess(layout)
        # Scores are offsets from the constant predictor's, so training starts from its loss.
        self.register_buffer("prior", torch.cat([_prior(target) for target in layout.targets]))
        slots = [feature.slots for feature in layout.categorical]
        self.network = build_network(
            spec.model, Shape(self.preprocess.width, slots, len(self.prior))
        )

    def scores(self, inputs: Inputs) -> list[Tensor]:
        """For each target: its standardised value, or its logits."""
        scores = self.network(inputs) + self.prior
        widths = [target.width for target in self.layout.targets]
        return [scores] if len(widths) == 1 else list(scores.split(widths, -1))

    def predict(self, inputs: Inputs) -> list[Tensor]:
        """For each target: its value, or its probabilities."""
        return list(map(_read, self.layout.targets, self.scores(inputs)))

    def forward(self, raw_numbers: Tensor, categories: Tensor) -> list[Tensor]:
        return self.predict(Inputs(self.preprocess(raw_numbers), categories))

    def to_bytes(self) -> bytes:
        tensors = {name: value.cpu().contiguous() for name, value in self.state_dict().items()}
        return safetensors.torch.save(tensors, metadata={"userfold_format": "1"})

    @classmethod
    def from_bytes(cls, content: bytes, spec: Spec, layout: Layout) -> "Predictor":
        predictor = cls(spec, layout)
        predictor.load_state_dict(safetensors.torch.load(content))
        return predictor.eval()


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
