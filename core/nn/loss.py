"""The training loss is a weighted sum of one loss for each target."""

import torch
from torch import Tensor, nn

from ..errors import InputError
from ..features.schema import FeatureSchema
from ..plugins import instantiate
from ..spec import Spec
from .examples import Batch
from .passes import FreeLabelLoss
from .predictor import Predictor

_WEIGHT_OF_FREE_LABELS = 5


class Loss(nn.Module):
    """Computes the loss of a batch.

    A missing label gets zero weight instead of being filtered out, which would wait for the GPU.
    """

    def __init__(self, spec: Spec, schema: FeatureSchema) -> None:
        super().__init__()
        self._settings = list(spec.output_targets.values())
        self._targets = schema.targets
        self._label_positions = schema.label_positions()
        self._custom_losses = nn.ModuleDict()
        for index, target in enumerate(self._settings):
            if target.loss:
                self._custom_losses[str(index)] = instantiate(target.loss, **target.loss_options)
        passes = schema.events.passes if schema.events else None
        self._free_loss = None
        if passes and passes.free_labels:
            self._free_loss = FreeLabelLoss(passes.free_labels)

    def of_passes(self, predictor: Predictor, batch: Batch) -> Tensor:
        """Returns the causal encoder's own loss, on all examples of the batch's passes."""
        encoder, passes = predictor.causal_encoder, batch.passes
        assert encoder and passes
        states = encoder.states(passes.events)
        scores = encoder.head(encoder.read(states, passes.moments)).flatten(0, 1)
        labels, weights = passes.labels.flatten(0, 1), passes.weights.flatten(0, 1)
        weights = weights / weights.any(1).float().mean()  # unused places do not count
        loss = self(predictor.by_target(scores), batch._replace(labels=labels, weights=weights))
        if self._free_loss:
            loss = loss + _WEIGHT_OF_FREE_LABELS * self._free_loss(encoder, states, passes)
        return loss

    def forward(self, scores: list[Tensor], batch: Batch) -> Tensor:
        """Returns the mean over examples, and over an ensemble's members."""
        all_labels = batch.labels.nan_to_num()
        if len(self._targets) == 1:  # splitting would only add operations to each step
            labels, weights = [all_labels], [batch.weights]
        else:
            labels = [_columns(all_labels, positions) for positions in self._label_positions]
            weights = batch.weights.split(1, -1)
        terms = []
        interval_scores = iter(scores[len(self._targets) :])
        for index, target in enumerate(self._targets):
            score, weight = scores[index].float(), self._settings[index].weight
            losses = self._per_example(index, score, labels[index])
            if target.interval:
                bounds = next(interval_scores).float()
                losses = losses + target.interval_loss(score, bounds, labels[index])
            term = (losses * weights[index]).mean()
            terms.append(term if weight == 1 else term * weight)
        return sum(terms[1:], start=terms[0])

    def _per_example(self, index: int, score: Tensor, label: Tensor) -> Tensor:
        target, custom_loss = self._targets[index], self._settings[index].loss
        if score.dim() > label.dim():  # each member of an ensemble has its own score
            label = label.expand(*score.shape[:-1], -1)
        if not custom_loss:
            return target.loss(score, target.named(label))
        losses = self._custom_losses[str(index)](*target.custom_loss_arguments(score, label))
        if losses.numel() != label.shape[:-1].numel():
            raise InputError(
                f"The loss {custom_loss} must return one value for each example, so that missing "
                "labels can be masked. For a loss from torch, set loss_options: {reduction: none}."
            )
        return losses.view(*label.shape[:-1], 1)


def _columns(labels: Tensor, positions: list[int]) -> Tensor:
    """Takes slices, because indexing with a list would copy that list to the GPU in each step."""
    known = set(positions)
    starts = [position for position in positions if position - 1 not in known]
    stops = [position + 1 for position in positions if position + 1 not in known]
    columns = [labels[..., start:stop] for start, stop in zip(starts, stops, strict=True)]
    return columns[0] if len(columns) == 1 else torch.cat(columns, -1)
