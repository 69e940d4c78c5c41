"""What a client does with the server's weights."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ....core.documents import seed_from
from ....core.models.examples import Batch, Examples
from ....core.models.predictor import Predictor
from ....core.plugins import instantiate
from ....core.spec import Spec
from ..batches import default_batch_size
from ..learner import make_optimizer
from ..loss import Loss
from ..precision import allow_tf32, trains_with_tf32
from ..validation import validate

Weights = dict[str, Tensor]


class Update(NamedTuple):
    weights: Weights
    examples: int
    loss: float


def weights_of(predictor: Predictor) -> Weights:
    """All that is exchanged. Preprocessing is fixed before the first round."""
    state = predictor.network.state_dict(prefix="network.") | {"prior": predictor.prior}
    return {name: value.clone() for name, value in state.items() if value.is_floating_point()}


def set_weights(predictor: Predictor, weights: Weights) -> None:
    predictor.load_state_dict(weights, strict=False)


class LocalSteps:
    """FedAvg's update. With `proximal`, FedProx's: it is pulled back towards where it began."""

    def __init__(self, proximal: float, clip_norm: float | None) -> None:
        self._proximal, self._clip_norm = proximal, clip_norm

    def __call__(
        self,
        network: nn.Module,
        batches: Iterable[Batch],
        loss_of: Callable[[Batch], Tensor],
        optimizer: torch.optim.Optimizer,
    ) -> None:
        weights = list(network.parameters())
        origins = [values.detach().clone() for values in weights] if self._proximal else []
        for batch in batches:
            optimizer.zero_grad()
            loss_of(batch).backward()
            for values, origin in zip(weights, origins, strict=False):
                if values.grad is not None:
                    values.grad.add_(values.detach() - origin, alpha=self._proximal)
            if self._clip_norm:
                nn.utils.clip_grad_norm_(weights, self._clip_norm)
            optimizer.step()


class Client:
    """Keeps nothing between calls, so one can stand in for many, and a site may restart."""

    def __init__(self, predictor: Predictor, spec: Spec) -> None:
        assert spec.train.federated
        self._predictor, self._settings = predictor, spec.train
        self._federated = federated = spec.train.federated
        self._loss = Loss(spec.targets).to(predictor.prior.device)
        self._update = (
            instantiate(federated.update, **federated.update_options)
            if federated.update
            else LocalSteps(federated.proximal, spec.train.clip_norm)
        )

    def fit(
        self, name: str, examples: Examples, weights: Weights, number: int, rate: float
    ) -> Update:
        predictor, settings, losses = self._predictor.train(), self._settings, []
        set_weights(predictor, weights)
        allow_tf32(trains_with_tf32(settings.precision, predictor.prior.device))
        torch.manual_seed(seed := seed_from(settings.seed, name, number))
        random = np.random.default_rng(seed)
        # As in central training, unless that would leave a small client very few steps.
        usual = min(default_batch_size(predictor.schema.rows), max(examples.count // 8, 16))
        size = settings.batch_size or usual

        def batches() -> Iterator[Batch]:
            for _ in range(self._federated.local_epochs):
                order = torch.from_numpy(random.permutation(examples.count))
                yield from examples.batches(
                    size, examples.indices[order.to(examples.indices.device)]
                )

        def loss_of(batch: Batch) -> Tensor:
            loss = self._loss(predictor.scores(batch.inputs), batch)
            losses.append(loss.detach())
            return loss

        optimizer = make_optimizer(list(predictor.parameters()), settings, predictor.schema)
        optimizer.param_groups[0]["lr"] = rate
        self._update(predictor.network, batches(), loss_of, optimizer)
        loss = torch.stack(losses).mean().item() if losses else 0.0
        return Update(weights_of(predictor), examples.count, loss)

    def test(self, examples: Examples, weights: Weights) -> dict[str, float]:
        set_weights(self._predictor, weights)
        return validate(self._predictor.eval(), self._loss, examples, self._settings.val_seed)
