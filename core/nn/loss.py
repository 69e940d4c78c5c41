"""The training loss is a weighted sum of one loss for each target."""

from torch import Tensor, nn
from torch.nn import functional

from ..errors import InputError
from ..plugins import instantiate
from ..spec.columns import Target
from .examples import Batch
from .intervals import pinball_loss


class Loss(nn.Module):
    """Computes the loss of a batch.

    A missing label gets zero weight instead of being filtered out, which would wait for the GPU.
    """

    def __init__(self, targets: list[Target]) -> None:
        super().__init__()
        self._targets = targets
        self._custom_losses = nn.ModuleDict()
        for index, target in enumerate(targets):
            if target.loss:
                self._custom_losses[str(index)] = instantiate(target.loss, **target.loss_options)

    def forward(self, scores: list[Tensor], batch: Batch) -> Tensor:
        """Returns the mean over examples, and over an ensemble's members."""
        all_labels = batch.labels.nan_to_num()
        if len(scores) == 1:  # splitting would only add operations to each step
            labels, weights = [all_labels], [batch.weights]
        else:
            labels, weights = all_labels.split(1, -1), batch.weights.split(1, -1)
        terms = []
        interval_scores = iter(scores[len(self._targets) :])
        for index, target in enumerate(self._targets):
            losses = self._per_example(index, scores[index].float(), labels[index])
            if target.interval:  # the bounds follow the prediction, and must not pull it along
                errors = labels[index] - scores[index].detach().float()
                losses = losses + pinball_loss(
                    errors, next(interval_scores).float(), target.interval
                )
            term = (losses * weights[index]).mean()
            terms.append(term if target.weight == 1 else term * target.weight)
        return sum(terms[1:], start=terms[0])

    def _per_example(self, index: int, score: Tensor, label: Tensor) -> Tensor:
        target = self._targets[index]
        if score.dim() > label.dim():  # each member of an ensemble has its own score
            label = label.expand(*score.shape[:-1], 1)
        if target.loss:
            return self._custom_per_example(index, score, label)
        if target.task == "regression":
            return functional.mse_loss(score, label, reduction="none")
        if target.task == "binary":
            return functional.binary_cross_entropy_with_logits(score, label, reduction="none")
        return -score.log_softmax(-1).gather(-1, label.long())  # cross-entropy

    def _custom_per_example(self, index: int, score: Tensor, label: Tensor) -> Tensor:
        target = self._targets[index]
        custom_loss = self._custom_losses[str(index)]
        if target.task == "multiclass":
            losses = custom_loss(score.flatten(0, -2), label.flatten().long())
        else:
            losses = custom_loss(score.flatten(), label.flatten())
        if losses.numel() != label.numel():
            raise InputError(
                f"The loss {target.loss} must return one value for each example, so that missing "
                "labels can be masked. For a loss from torch, set loss_options: {reduction: none}."
            )
        return losses.view(label.shape)
