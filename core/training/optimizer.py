"""Centralised training and federated clients build and step their optimizers here."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.optim import SGD, Adam, AdamW, Optimizer

from ..features.schema import FeatureSchema
from ..nn.networks.architecture import small_data_factor
from ..spec.train import Train

_NO_LOSS_SCALING = torch.GradScaler("cpu", enabled=False)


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
