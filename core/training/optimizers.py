"""Builds and steps the optimizers, for centralised training and for federated clients."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import SGD, Adam, AdamW, Optimizer
from torch.optim.adam import adam

from ..features.schema import FeatureSchema
from ..nn.networks.architecture import small_data_factor
from ..spec.train import Train

_NO_LOSS_SCALING = torch.GradScaler("cpu", enabled=False)


class FusedAdam:
    """Takes the same steps as torch's fused `Adam` or `AdamW`, through their functional form.

    Building a `torch.optim.Optimizer` imports torch's compiler, which takes as long as a small
    model's whole training. The learning rate may be a tensor on the device, as a CUDA graph needs.
    """

    #: This has `GradScaler` set `grad_scale` and `found_inf` for the length of a step. The kernel
    #: then skips a step that overflowed, and nothing is read back.
    _step_supports_amp_scaling = True

    def __init__(
        self,
        parameters: list[nn.Parameter],
        settings: Train,
        schema: FeatureSchema,
        factors: Mapping[nn.Parameter, float] | None = None,
    ) -> None:
        """`factors` multiply the learning rate of some parameters."""
        self._indices_by_factor: dict[float, list[int]] = defaultdict(list)
        for index, parameter in enumerate(parameters):
            self._indices_by_factor[(factors or {}).get(parameter, 1)].append(index)
        self.param_groups: list[dict[str, Any]] = [
            {"params": parameters, "lr": settings.learning_rate}
        ]
        self._weight_decay = _weight_decay(settings, schema)
        self._is_adamw = settings.optimizer == "adamw"
        self._state: dict[int, dict[str, Tensor]] = {}  # by the parameter's index

    @torch.no_grad()
    def step(self) -> None:
        for factor, indices in self._indices_by_factor.items():
            self._step(indices, factor)

    def _step(self, indices: list[int], factor: float) -> None:
        [group] = self.param_groups
        parameters, states = [], []
        for index in indices:
            parameter = group["params"][index]
            if parameter.grad is None:  # a user's own model may not use all its parameters
                continue
            if index not in self._state:
                self._state[index] = _initial_state(parameter)
            parameters.append(parameter)
            states.append(self._state[index])
        adam(
            parameters,
            grads=[parameter.grad for parameter in parameters],
            exp_avgs=[state["exp_avg"] for state in states],
            exp_avg_sqs=[state["exp_avg_sq"] for state in states],
            max_exp_avg_sqs=[],
            state_steps=[state["step"] for state in states],
            fused=True,
            grad_scale=getattr(self, "grad_scale", None),
            found_inf=getattr(self, "found_inf", None),
            decoupled_weight_decay=self._is_adamw,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=group["lr"] if factor == 1 else group["lr"] * factor,
            weight_decay=self._weight_decay,
            eps=1e-8,
            maximize=False,
        )

    def state_dict(self) -> dict[str, Any]:
        return {"state": self._state}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for index, saved in state_dict["state"].items():
            # The kernel needs the state on the parameter's device, and in its memory layout.
            self._state[index] = _initial_state(self.param_groups[0]["params"][index])
            for name, tensor in self._state[index].items():
                tensor.copy_(saved[name])


def _initial_state(parameter: Tensor) -> dict[str, Tensor]:
    return {
        "step": parameter.new_zeros((), dtype=torch.float32),
        "exp_avg": torch.zeros_like(parameter),
        "exp_avg_sq": torch.zeros_like(parameter),
    }


def make_optimizer(
    parameters: list[nn.Parameter], settings: Train, schema: FeatureSchema
) -> Optimizer:
    """Returns one of torch's own optimizers, which a user's federated update is given."""
    weight_decay = _weight_decay(settings, schema)
    if settings.optimizer == "sgd":
        # Not fused: if loss scaling skips the first step, fused SGD leaves its momentum unset.
        return SGD(parameters, settings.learning_rate, momentum=0.9, weight_decay=weight_decay)
    adam_class = AdamW if settings.optimizer == "adamw" else Adam
    return adam_class(parameters, settings.learning_rate, weight_decay=weight_decay, fused=True)


def _weight_decay(settings: Train, schema: FeatureSchema) -> float:
    if settings.weight_decay is not None:
        return settings.weight_decay
    return 0.1 * small_data_factor(schema.rows) if settings.optimizer == "adamw" else 0.0


def set_learning_rate(optimizer: Optimizer | FusedAdam, learning_rate: float | Tensor) -> None:
    optimizer.param_groups[0]["lr"] = learning_rate


def optimizer_step(
    optimizer: Any,  # `GradScaler` is annotated to take only an `Optimizer`, and no `FusedAdam`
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
