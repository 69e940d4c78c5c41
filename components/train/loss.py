"""The loss over all targets. Missing labels are masked, without a wait for the GPU."""

import torch
from torch import Tensor
from torch.nn import functional

from ...core.features import FittedTarget


def loss_sums(targets: list[FittedTarget], scores: list[Tensor], labels: Tensor) -> Tensor:
    """[targets, 2]: the summed loss and the number of labels."""
    sums = []
    for index, (target, score) in enumerate(zip(targets, scores, strict=True)):
        known = labels[..., index].isfinite()
        label = labels[..., index].nan_to_num(0, 0, 0)
        if target.task == "regression":
            losses = (score[..., 0] - label).square()
        elif target.task == "binary":
            losses = functional.binary_cross_entropy_with_logits(
                score[..., 0], label, reduction="none"
            )
        else:
            losses = -score.log_softmax(-1).gather(-1, label.long()[..., None])[..., 0]
        sums.append(torch.stack([(losses * known).sum(), known.sum()]))
    return torch.stack(sums)


def mean_loss(sums: Tensor) -> Tensor:
    return (sums[:, 0] / sums[:, 1].clamp(min=1)).sum()
