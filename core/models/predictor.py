"""The whole model: preprocessing, a network, and each target's way to read its scores."""

import torch
from torch import Tensor, nn

from ..errors import InputError
from ..features.schema import MISSING_SLOT, SCHEMA_FILE, FeatureSchema, FittedTarget
from ..spec.model import Model
from ..store import Store
from . import Inputs, Shape, build_network
from .preprocess import Preprocess, is_present
from .tensor_files import read_tensors, write_tensors

WEIGHTS_FILE = "weights.safetensors"


class Predictor(nn.Module):
    prior: Tensor
    has_prior: bool

    def __init__(self, model: Model, schema: FeatureSchema) -> None:
        super().__init__()
        self.model, self.schema = model, schema
        self.preprocess = Preprocess(schema.numbers)
        # Scores are offsets from the constant predictor's, so training starts from its loss.
        self.register_buffer("prior", torch.cat([_prior(schema, t) for t in schema.targets]))
        _note_prior(self)
        self.register_load_state_dict_post_hook(_note_prior)
        self._widths = [target.width for target in schema.targets]
        windows = schema.windows
        self.shape = Shape(
            numbers=self.preprocess.width,
            categories=[feature.slots for feature in schema.categorical],
            outputs=len(self.prior),
            length=windows and windows.length,
            every_step=bool(windows and windows.every_step),
            sample=tuple(schema.samples.shape) if schema.samples else None,
            percentiles=[feature.percentiles for feature in schema.numeric],
        )
        self.network = build_network(model, self.shape)
        self._axes = 3 if self.shape.every_step else 2

    def scores(self, inputs: Inputs) -> list[Tensor]:
        """For each target: its standardised value, or its logits. An ensemble's come first."""
        scores = self.network(inputs)
        if scores.dim() - self._axes not in (0, 1) or scores.shape[-1] != self.shape.outputs:
            steps = "length, " * self.shape.every_step
            raise InputError(
                f"{self.model.name} returned the shape {list(scores.shape)}. It must return "
                f"[batch, {steps}{self.shape.outputs}]."
            )
        scores = scores + self.prior if self.has_prior else scores
        return [scores] if len(self._widths) == 1 else list(scores.split(self._widths, -1))

    def merged(self, values: Tensor) -> Tensor:
        """The mean over an ensemble's members."""
        return values.mean(0) if values.dim() > self._axes else values

    def read(self, scores: list[Tensor]) -> list[Tensor]:
        """For each target its value or its probabilities, then the weighted score if any."""
        outputs: dict[str, Tensor] = {}
        for target, score in zip(self.schema.targets, scores, strict=True):
            if target.task == "regression":
                outputs[target.column] = _unscaled(target, self.merged(score))
            else:
                chances = self.merged(
                    score.sigmoid() if target.task == "binary" else score.softmax(-1)
                )
                outputs[target.column] = (
                    chances * outputs[target.given] if target.given else chances
                )
        terms = [
            outputs[name].double() * scores[0].new_tensor([weight], dtype=torch.float64)
            for name, weight in self.schema.score.items()
        ]
        return [*outputs.values(), *([sum(terms[1:], terms[0])] if terms else [])]

    def forward(
        self, raw_numbers: Tensor, categories: Tensor, samples: Tensor | None = None
    ) -> list[Tensor]:
        inputs = Inputs(self.preprocess(raw_numbers), categories, samples=samples)
        if self.schema.windows:
            # There is no input for a mask: padding is the steps in front that have no value.
            real = rows_present(raw_numbers, categories).float().cumsum(1) > 0
            inputs = mask_padding(inputs.numbers, categories, real)
        return self.read(self.scores(inputs))

    def to_bytes(self) -> bytes:
        return write_tensors(self.state_dict(), {"model": self.model.model_dump()})

    @classmethod
    def load(cls, store: Store, folder: str) -> "Predictor":
        """From train's output, or from a bundle."""
        schema, path = (
            store.load(f"{folder}/{SCHEMA_FILE}", FeatureSchema),
            f"{folder}/{WEIGHTS_FILE}",
        )
        tensors, header = read_tensors(store.require(path), store.uri(path))
        predictor = cls(Model.model_validate(header["model"]), schema)
        predictor.load_state_dict(tensors)
        return predictor.eval()


def _note_prior(predictor: Predictor, _keys: object = None) -> None:
    """Adding zeros would cost a small model a few percent of its step."""
    predictor.has_prior = predictor.prior.is_meta or bool(predictor.prior.any())


def rows_present(raw_numbers: Tensor, categories: Tensor) -> Tensor:
    found = [is_present(raw_numbers), categories != MISSING_SLOT]
    return torch.cat([flags for flags in found if flags.shape[-1]], -1).any(-1)


def mask_padding(numbers: Tensor, categories: Tensor, real: Tensor) -> Inputs:
    """Blanks the padding, so that no network can see what lay there."""
    mask = real.to(numbers.dtype)
    if categories.shape[-1]:
        categories = torch.where(real[..., None], categories, MISSING_SLOT)
    return Inputs(numbers * mask[..., None] if numbers.shape[-1] else numbers, categories, mask)


def _prior(schema: FeatureSchema, target: FittedTarget) -> Tensor:
    if target.task == "regression":
        return torch.zeros(1)
    shares = torch.tensor(target.constant)
    if target.given:
        shares /= schema.targets[schema.position(target.given)].constant[0]
    return shares.logit(1e-6) if target.task == "binary" else shares.clamp(min=1e-9).log()


def _unscaled(target: FittedTarget, scores: Tensor) -> Tensor:
    # As tensors, or export would round them to float32.
    mean, std = (
        scores.new_tensor([x], dtype=torch.float64) for x in (*target.constant, target.std)
    )
    return scores.double() * std + mean
