"""The learner takes training steps, and owns every tensor that a checkpoint must restore."""

# Torch documents its `_foreach` functions, in spite of their names.
# pyright: reportPrivateImportUsage=false

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ..nn.examples import Batch
from ..nn.loss import Loss
from ..nn.networks.embedding import PiecewiseLinearEmbedding
from ..nn.predictor import Predictor
from ..spec.train import LEARNING_RATE, Train
from .devices import (
    SINGLE_PROCESS,
    Ranks,
    allow_tf32,
    choose_precision,
    keep_recurrent_layers_in_fp32,
    trains_with_tf32,
)
from .member import add_prefix, select_prefix
from .optimizers import FusedAdam, make_optimizer, optimizer_step, set_learning_rate
from .schedule import is_short_and_wide

_STEPS_BETWEEN_UPDATES = 4  # in long epochs, where updating at each step would only cost time
_SHORT_EPOCH_STEPS = 32
_DECAY_OFFSET = 8  # the average reaches back over about the last eighth of the steps
_MAX_FACTOR = 4  # between the learning rates of two parts of a model
_BIN_RATE_IF_WIDE = 0.001


def trainable_parameters(module: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in module.parameters() if parameter.requires_grad]


def _learning_rate_factors(predictor: Predictor, settings: Train) -> dict[nn.Parameter, float]:
    factors: dict[nn.Parameter, float] = {}
    # The causal encoder has far fewer weights than the network, and needs no lowered rate.
    if predictor.causal_encoder:
        factor = min(max(LEARNING_RATE / settings.learning_rate, 1), _MAX_FACTOR)
        factors |= dict.fromkeys(predictor.causal_encoder.parameters(), factor)
    # Thousands of bins would fit the noise before the layers have learnt the trends.
    if is_short_and_wide(predictor.schema):
        factor = 1 / min(max(settings.learning_rate / _BIN_RATE_IF_WIDE, 1), _MAX_FACTOR)
        for module in predictor.network.modules():
            if isinstance(module, PiecewiseLinearEmbedding):
                factors[module.steps] = factor
    return factors


class WeightAverage:
    """Keeps an exponential moving average (EMA) of the weights, whose decay grows with the step.

    It does not use torch's `AveragedModel`, which regroups the parameters and copies every buffer
    on each update. That would noticeably slow the small built-in models.
    """

    def __init__(self, predictor: Predictor, steps_per_epoch: int) -> None:
        self._interval = 1 if steps_per_epoch < _SHORT_EPOCH_STEPS else _STEPS_BETWEEN_UPDATES
        self._source = predictor
        # `to` packs a copied recurrent layer's weights into the one block that cuDNN wants.
        self.predictor = copy.deepcopy(predictor).to(predictor.prior.device)
        self._current = tuple(trainable_parameters(predictor))
        self._averages = tuple(trainable_parameters(self.predictor))

    def share_at(self, step: int) -> float:
        """Returns the share that the weights after this step get in the average."""
        if step % self._interval:
            return 0.0
        updates = step // self._interval
        return 1 - updates / (updates + _DECAY_OFFSET)

    @torch.no_grad()
    def update(self, share: float | Tensor) -> None:
        if isinstance(share, Tensor):  # with a tensor, `lerp` takes a kernel for each parameter
            changes = torch._foreach_sub(self._current, self._averages)
            torch._foreach_mul_(changes, share)
            torch._foreach_add_(self._averages, changes)
        elif share:
            torch._foreach_lerp_(self._averages, self._current, share)

    def copy_buffers(self) -> None:
        """Takes over the trained model's buffers, such as batch norm's running statistics."""
        for buffer, source in zip(self.predictor.buffers(), self._source.buffers(), strict=True):
            buffer.copy_(source)


class _ModelWithLoss(nn.Module):
    """Computes a batch's loss in one module, so that DDP and torch.compile cover all of it."""

    def __init__(
        self, predictor: Predictor, loss: Loss, precision: torch.dtype, loss_weight: float
    ) -> None:
        super().__init__()
        self.predictor = predictor
        self._precision = precision
        self._loss_weight = loss_weight
        self._loss = loss.forward  # not as a module: a loss's own parameters are not trained
        self._loss_of_passes = loss.of_passes

    def forward(self, batch: Batch) -> Tensor:
        if self._precision == torch.float32:
            scores = self.predictor.scores(batch.inputs)
        else:
            with torch.autocast(batch.labels.device.type, self._precision):
                scores = self.predictor.scores(batch.inputs)
        loss = self._loss(scores, batch)
        if batch.passes:
            loss = loss + self._loss_of_passes(self.predictor, batch)
        return loss if self._loss_weight == 1 else loss * self._loss_weight


class Learner:
    """Holds the model with its optimizer, loss scaler and weight average."""

    def __init__(
        self,
        predictor: Predictor,
        loss: Loss,
        settings: Train,
        batch_size: int,
        ranks: Ranks = SINGLE_PROCESS,
    ) -> None:
        self.predictor = predictor
        self.loss = loss
        self.device = predictor.prior.device
        self._clip_norm = settings.clip_norm
        self._average = None
        if settings.average is not False:
            self._average = WeightAverage(predictor, settings.steps_per_epoch or 1)
        self._candidate = self._average.predictor if self._average else predictor
        parameters = trainable_parameters(predictor)
        if settings.optimizer == "sgd":
            self._optimizer = make_optimizer(parameters, settings, predictor.schema)
        else:
            factors = _learning_rate_factors(predictor, settings)
            self._optimizer = FusedAdam(parameters, settings, predictor.schema, factors)

        self.precision = choose_precision(
            settings.precision, self.device, predictor.model, batch_size
        )
        self._uses_tf32 = trains_with_tf32(settings.precision, self.device)
        if self.precision != torch.float32:
            keep_recurrent_layers_in_fp32(predictor)
        self._scaler = torch.GradScaler(self.device.type, enabled=self.precision == torch.float16)

        # DDP averages the ranks' gradients equally, but their batch sizes may differ by one.
        loss_weight = ranks.local_batch_size(batch_size) * ranks.size / batch_size
        model: Any = _ModelWithLoss(predictor, loss, self.precision, loss_weight)
        if ranks.size > 1:
            is_custom = predictor.model.is_custom
            model = DistributedDataParallel(
                model, forward_sync_buffers=is_custom, find_unused_parameters=is_custom
            )
        self._compute_loss = torch.compile(model) if settings.compile else model
        #: The sum stays on the device, because reading a number from a GPU waits for all its work.
        self.loss_sum = torch.zeros((), device=self.device)

    def step(self, batch: Batch, step_number: int, learning_rate: float) -> None:
        self.update(batch, learning_rate, self.average_share(step_number))

    def average_share(self, step_number: int) -> float:
        return self._average.share_at(step_number) if self._average else 0.0

    def update(
        self, batch: Batch, learning_rate: float | Tensor, average_share: float | Tensor
    ) -> None:
        """Updates the weights and their average in place, and reads nothing back.

        All that differs between steps is in the arguments, so a CUDA graph can capture this.
        """
        allow_tf32(self._uses_tf32)  # validation turns it off
        set_learning_rate(self._optimizer, learning_rate)
        loss = self._compute_loss(batch)
        optimizer_step(self._optimizer, loss, self._clip_norm, self._scaler)
        self.loss_sum += loss.detach()
        if self._average:
            self._average.update(average_share)

    def candidate(self, event_share: float | None = None) -> Predictor:
        """Returns the model to validate and export, in evaluation mode."""
        if event_share is not None and self.predictor.causal_encoder:
            self.predictor.causal_encoder.share.fill_(event_share)
        if self._average:
            self._average.copy_buffers()
        return self._candidate.eval()

    def state_dict(self) -> dict[str, Tensor]:
        """Returns the tensors of a checkpoint. Their keys are part of the stored format."""
        state = {}
        for index, parameter_state in self._optimizer.state_dict()["state"].items():
            state |= add_prefix(parameter_state, f"optimizer/{index}")
        state |= add_prefix(self.predictor.state_dict(), "model")
        state |= add_prefix(self._candidate.state_dict(), "average")
        for name, value in self._scaler.state_dict().items():
            state[f"scaler/{name}"] = torch.tensor(value)
        state["loss_sum"] = self.loss_sum
        state["random/cpu"] = torch.get_rng_state()
        if self.device.type == "cuda":
            state["random/cuda"] = torch.cuda.get_rng_state()
        return state

    def load_state_dict(self, state: dict[str, Tensor], load_optimizer: bool) -> None:
        # The model comes second: without averaging, it is the same object as the candidate.
        self._candidate.load_state_dict(select_prefix(state, "average"))
        self.predictor.load_state_dict(select_prefix(state, "model"))
        if load_optimizer:
            self._load_optimizer(select_prefix(state, "optimizer"))
        if scaler := select_prefix(state, "scaler"):
            self._scaler.load_state_dict({name: value.item() for name, value in scaler.items()})
        self.loss_sum.copy_(state["loss_sum"])
        torch.set_rng_state(state["random/cpu"])
        if self.device.type == "cuda" and "random/cuda" in state:
            torch.cuda.set_rng_state(state["random/cuda"])

    def _load_optimizer(self, tensors: dict[str, Tensor]) -> None:
        """Restores the state of each parameter. The hyperparameters stay those of the spec."""
        indices = {key.partition("/")[0] for key in tensors}
        state = {int(index): select_prefix(tensors, index) for index in indices}
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": state})
