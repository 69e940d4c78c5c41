"""The loss over all targets. Missing labels have no weight, so nothing waits for the GPU."""

from torch import Tensor, nn
from torch.nn import functional

from ...core.errors import InputError
from ...core.models.examples import Batch
from ...core.plugins import instantiate
from ...core.spec.columns import Target


class Loss(nn.Module):
    def __init__(self, targets: list[Target]) -> None:
        super().__init__()
        self._targets = targets
        self._own = nn.ModuleDict(
            {str(i): instantiate(t.loss, **t.loss_options) for i, t in enumerate(targets) if t.loss}
        )

    def forward(self, scores: list[Tensor], batch: Batch) -> Tensor:
        """The mean over examples, and over an ensemble's members."""
        labels, weights, terms = [batch.labels.nan_to_num()], [batch.weights], []
        if len(scores) > 1:
            labels, weights = labels[0].split(1, -1), batch.weights.split(1, -1)
        for index, target in enumerate(self._targets):
            term = (self._each(index, scores[index].float(), labels[index]) * weights[index]).mean()
            terms.append(term if target.weight == 1 else term * target.weight)
        return sum(terms[1:], terms[0])

    def _each(self, index: int, score: Tensor, label: Tensor) -> Tensor:
        target = self._targets[index]
        if score.dim() > label.dim():
            label = label.expand(*score.shape[:-1], 1)
        if target.loss:
            return self._by_own_class(index, score, label)
        if target.task == "regression":
            return functional.mse_loss(score, label, reduction="none")
        if target.task == "binary":
            return functional.binary_cross_entropy_with_logits(score, label, reduction="none")
        return -score.log_softmax(-1).gather(-1, label.long())

    def _by_own_class(self, index: int, score: Tensor, label: Tensor) -> Tensor:
        target = self._targets[index]
        if target.task == "multiclass":
            losses = self._own[str(index)](score.flatten(0, -2), label.flatten().long())
        else:
            losses = self._own[str(index)](score.flatten(), label.flatten())
        if losses.numel() != label.numel():
            raise InputError(
                f"The loss {target.loss} must give a value for each example, so that missing "
                "labels can be masked. For torch's own, set loss_options: {reduction: none}."
            )
        return losses.view(label.shape)
