"""Centralised training and federated clients build and step their optimizers here."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.optim import SGD, Adam, AdamW, Optimizer

from ..features.schema import FeatureSchema
from ..nn.networks.architecture import small_data_factor
from ..spec.train import Train

_NO_LOSS_SCALING = torch.GradScaler("cpu", enabled=False)
_DEFAULT_WARMUP_STEPS = 20
_MAX_DEFAULT_WARMUP_EPOCHS = 5


def make_optimizer(
    parameters: list[nn.Parameter], settings: Train, schema: FeatureSchema
) -> Optimizer:
    weight_decay = settings.weight_decay
    if weight_decay is None:
        is_adamw = settings.optimizer == "adamw"
        weight_decay = 0.1 * small_data_factor(schema.rows) if is_adamw else 0.0
    if settings.optimizer == "sgd":
        # Not fused: if loss scaling skips the first step, fused SGD leaves its momentum unset.
        return SGD(parameters, settings.learning_rate, momentum=0.9, weight_decay=weight_decay)
    adam_class = AdamW if settings.optimizer == "adamw" else Adam
    fused = not parameters[0].is_meta  # the tests' stand-in for a GPU has no fused kernels
    return adam_class(parameters, settings.learning_rate, weight_decay=weight_decay, fused=fused)


def set_learning_rate(optimizer: Optimizer, learning_rate: float) -> None:
    optimizer.param_groups[0]["lr"] = learning_rate


def optimizer_step(
    optimizer: Optimizer,
    loss: Tensor,
    clip_norm: float | None,
    scaler: torch.GradScaler = _NO_LOSS_SCALING,
    adjust_gradients: Callable[[], None] | None = None,
) -> None:
    """Backpropagates the loss, clips the gradients, updates the weights and clears the gradients.

    `adjust_gradients` is called just before clipping, when the gradients are no longer scaled.
    """
    parameters = optimizer.param_groups[0]["params"]
    scaler.scale(loss).backward()
    if clip_norm or adjust_gradients:  # otherwise the step unscales them, which is cheaper
        scaler.unscale_(optimizer)
    if adjust_gradients:
        adjust_gradients()
    if clip_norm:
        nn.utils.clip_grad_norm_(parameters, clip_norm)
    scaler.step(optimizer)
    scaler.update()
    for parameter in parameters:  # this is `zero_grad`, without its overhead on each call
        parameter.grad = None


def count_warmup_steps(settings: Train, steps_per_epoch: int) -> int:
    if settings.federated:
        return 0
    if settings.warmup_steps is not None:
        return settings.warmup_steps
    return min(_DEFAULT_WARMUP_STEPS, _MAX_DEFAULT_WARMUP_EPOCHS * steps_per_epoch)


# Torch's schedulers keep state, which would tie a checkpoint to its learning rate and schedule,
# and federated clients get a new optimizer each round. A function of the step suits both.
def learning_rate_at(step: int, settings: Train, steps_per_epoch: int) -> float:
    warmup_steps = count_warmup_steps(settings, steps_per_epoch)
    if step < warmup_steps:
        return settings.learning_rate * (step + 1) / warmup_steps
    steps_since_warmup = step - warmup_steps
    if settings.schedule == "exponential":
        return settings.learning_rate * settings.decay ** (steps_since_warmup / steps_per_epoch)
    if settings.schedule == "cosine":
        total_steps = (settings.epochs or 0) * steps_per_epoch
        decay_steps = max(total_steps - warmup_steps, 1)
        angle = math.pi * steps_since_warmup / decay_steps
        return settings.learning_rate * (1 + math.cos(angle)) / 2
    return settings.learning_rate
