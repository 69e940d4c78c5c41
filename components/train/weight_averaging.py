"""A moving average of the weights is what training validates and exports by default."""

import copy

from torch import nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from ...core.nn.predictor import Predictor

_STEPS_BETWEEN_UPDATES = 4  # in long epochs, where updating at each step would only cost time
_SHORT_EPOCH_STEPS = 32
_DECAY_OFFSET = 8  # the average reaches back over about the last eighth of the steps


class WeightAverage:
    """Keeps an exponential moving average (EMA) of the weights, whose decay grows with the step.

    It uses torch's EMA update but not `AveragedModel`, which regroups the parameters and copies
    every buffer on each update. That would noticeably slow the small built-in models.
    """

    def __init__(self, predictor: Predictor, steps_per_epoch: int) -> None:
        self._interval = 1 if steps_per_epoch < _SHORT_EPOCH_STEPS else _STEPS_BETWEEN_UPDATES
        self._source = predictor
        # `to` packs a copied recurrent layer's weights into the one block that cuDNN wants.
        self.predictor = copy.deepcopy(predictor).to(predictor.prior.device)
        self._current = tuple(trainable_parameters(predictor))
        self._averages = tuple(trainable_parameters(self.predictor))

    def update(self, step: int) -> None:
        if step % self._interval == 0:
            updates = step // self._interval
            update_ema = get_ema_multi_avg_fn(decay=updates / (updates + _DECAY_OFFSET))
            update_ema(self._averages, self._current, updates)

    def copy_buffers(self) -> None:
        """Takes over the trained model's buffers, such as batch norm's running statistics."""
        for buffer, source in zip(self.predictor.buffers(), self._source.buffers(), strict=True):
            buffer.copy_(source)


def trainable_parameters(module: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in module.parameters() if parameter.requires_grad]
