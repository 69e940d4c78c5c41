"""One optimisation step, and all the tensors that it depends on."""

import copy
import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ...core.features.schema import FeatureSchema
from ...core.models.examples import Batch
from ...core.models.predictor import Predictor
from ...core.networks.architecture import small_data_factor
from ...core.spec.train import Train
from .distributed.ranks import SINGLE_PROCESS, Ranks
from .loss import Loss
from .precision import allow_tf32, choose_precision, keep_recurrent_layers_in_fp32, trains_with_tf32

_STEPS_BETWEEN_AVERAGING = 4
_AVERAGING_SPEED = 8  # the average reaches back over about the last eighth of the steps


def learning_rate_at(step: int, settings: Train, steps_per_epoch: int) -> float:
    if step < settings.warmup_steps:
        return settings.learning_rate * (step + 1) / settings.warmup_steps
    since = step - settings.warmup_steps
    if settings.schedule == "exponential":
        return settings.learning_rate * settings.decay ** (since / steps_per_epoch)
    if settings.schedule == "cosine":
        span = max((settings.epochs or 0) * steps_per_epoch - settings.warmup_steps, 1)
        return settings.learning_rate * (1 + math.cos(math.pi * since / span)) / 2
    return settings.learning_rate


class _Objective(nn.Module):
    def __init__(self, predictor: Predictor, loss: Loss, precision: torch.dtype) -> None:
        super().__init__()
        self.predictor, self._precision, self.share = predictor, precision, 1.0
        self._loss = loss.forward  # not as a module: a loss's own parameters are not trained

    def forward(self, batch: Batch) -> Tensor:
        if self._precision == torch.float32:
            scores = self.predictor.scores(batch.inputs)
        else:
            with torch.autocast(batch.labels.device.type, self._precision):
                scores = self.predictor.scores(batch.inputs)
        loss = self._loss(scores, batch)
        return loss if self.share == 1 else loss * self.share


class Learner:
    def __init__(
        self,
        predictor: Predictor,
        loss: Loss,
        settings: Train,
        batch_size: int,
        ranks: Ranks = SINGLE_PROCESS,
    ) -> None:
        self.predictor, self.loss, self._settings = predictor, loss, settings
        self.device = predictor.prior.device
        self._weights = [weights for weights in predictor.parameters() if weights.requires_grad]
        # `to` packs a copied recurrent layer's weights into the one block that cuDNN wants.
        self._averaged = copy.deepcopy(predictor).to(self.device) if settings.average else predictor
        self._averages = [
            weights for weights in self._averaged.parameters() if weights.requires_grad
        ]
        self._optimizer = make_optimizer(self._weights, settings, predictor.schema)
        self.precision = choose_precision(
            settings.precision, self.device, predictor.model, batch_size
        )
        self._tf32 = trains_with_tf32(settings.precision, self.device)
        if self.precision != torch.float32:
            keep_recurrent_layers_in_fp32(predictor)
        self._scaler = torch.GradScaler(self.device.type, enabled=self.precision == torch.float16)
        objective: Any = _Objective(predictor, loss, self.precision)
        if ranks.size > 1:
            # DDP averages the ranks' gradients, and their parts of a batch may differ by one.
            objective.share = (
                len(range(ranks.rank, batch_size, ranks.size)) * ranks.size / batch_size
            )
            own = predictor.model.is_custom
            objective = DistributedDataParallel(
                objective, broadcast_buffers=own, find_unused_parameters=own
            )
        self._objective = torch.compile(objective) if settings.compile else objective
        #: Summed on the device, because reading a number from a GPU waits for all its work.
        self.loss_sum = torch.zeros((), device=self.device)

    def step(self, batch: Batch, number: int, rate: float) -> None:
        allow_tf32(self._tf32)  # validation turns it off
        self._optimizer.param_groups[0]["lr"] = rate
        loss = self._objective(batch)
        self._scaler.scale(loss).backward()
        if self._settings.clip_norm:
            self._scaler.unscale_(self._optimizer)
            torch.nn.utils.clip_grad_norm_(self._weights, self._settings.clip_norm)
        self._scaler.step(self._optimizer)
        self._scaler.update()
        for weights in self._weights:
            weights.grad = None
        self.loss_sum += loss.detach()
        if self._settings.average and number % _STEPS_BETWEEN_AVERAGING == 0:
            share = _AVERAGING_SPEED / (number // _STEPS_BETWEEN_AVERAGING + _AVERAGING_SPEED)
            with torch.no_grad():
                torch._foreach_lerp_(self._averages, self._weights, share)  # pyright: ignore

    def candidate(self) -> Predictor:
        """The model to validate and export."""
        if self._averaged is not self.predictor:
            for ours, theirs in zip(
                self._averaged.buffers(), self.predictor.buffers(), strict=True
            ):
                ours.copy_(theirs)
        return self._averaged.eval()

    def state(self) -> dict[str, Tensor]:
        moments = self._optimizer.state_dict()["state"]
        state = {f"optimizer/{i}/{name}": v for i, of in moments.items() for name, v in of.items()}
        state |= {f"model/{name}": value for name, value in self.predictor.state_dict().items()}
        state |= {f"average/{name}": value for name, value in self._averaged.state_dict().items()}
        state |= {
            f"scaler/{name}": torch.tensor(v) for name, v in self._scaler.state_dict().items()
        }
        state |= {"loss_sum": self.loss_sum, "random/cpu": torch.get_rng_state()}
        if self.device.type == "cuda":
            state["random/cuda"] = torch.cuda.get_rng_state()
        return state

    def restore(self, state: dict[str, Tensor], same_optimizer: bool) -> None:
        self._averaged.load_state_dict(with_prefix(state, "average"))
        self.predictor.load_state_dict(with_prefix(state, "model"))
        if same_optimizer:
            numbers = {int(name.partition("/")[0]) for name in with_prefix(state, "optimizer")}
            moments = {number: with_prefix(state, f"optimizer/{number}") for number in numbers}
            self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": moments})
        if scaler := with_prefix(state, "scaler"):
            self._scaler.load_state_dict({name: value.item() for name, value in scaler.items()})
        self.loss_sum.copy_(state["loss_sum"])
        torch.set_rng_state(state["random/cpu"])
        if self.device.type == "cuda" and "random/cuda" in state:
            torch.cuda.set_rng_state(state["random/cuda"])


def with_prefix(state: dict[str, Tensor], name: str) -> dict[str, Tensor]:
    prefix = f"{name}/"
    return {
        key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)
    }


def make_optimizer(
    weights: list[torch.nn.Parameter], settings: Train, schema: FeatureSchema
) -> torch.optim.Optimizer:
    usual = 0.1 * small_data_factor(schema.rows) if settings.optimizer == "adamw" else 0.0
    decay = usual if settings.weight_decay is None else settings.weight_decay
    shared: dict[str, Any] = {"lr": settings.learning_rate, "weight_decay": decay}
    if settings.optimizer == "sgd":
        # Not fused: if loss scaling skips the first step, fused SGD leaves its momentum unset.
        return torch.optim.SGD(weights, momentum=0.9, **shared)
    shared["fused"] = not weights[0].is_meta  # the tests' stand-in for a GPU has no fused kernels
    return (torch.optim.AdamW if settings.optimizer == "adamw" else torch.optim.Adam)(
        weights, **shared
    )
