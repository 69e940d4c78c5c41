"""A federated client trains or validates the server's weights on its own examples."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ...documents import seed_from
from ...nn.examples import Batch, Examples
from ...nn.loss import Loss
from ...nn.predictor import Predictor
from ...plugins import instantiate
from ...spec import Spec
from ..devices import allow_tf32, trains_with_tf32
from ..optimizers import make_optimizer, optimizer_step, set_learning_rate
from ..schedule import default_batch_size
from ..validation import validate

Weights = dict[str, Tensor]


class Update(NamedTuple):
    """Holds a client's weights after a round, its number of examples and its mean loss."""

    weights: Weights
    examples: int
    loss: float


def get_weights(predictor: Predictor) -> Weights:
    """Copies the tensors that are exchanged. Preprocessing is fixed before the first round."""
    state = predictor.network.state_dict(prefix="network.") | {"prior": predictor.prior}
    if predictor.linear_path:
        state |= predictor.linear_path.state_dict(prefix="linear_path.")
    return {name: value.clone() for name, value in state.items() if value.is_floating_point()}


def set_weights(predictor: Predictor, weights: Weights) -> None:
    predictor.load_state_dict(weights, strict=False)


class LocalSteps:
    """Takes one optimizer step for each batch, which is FedAvg's client update.

    With `proximal` above 0 it is FedProx's, which pulls the weights back towards the server's.
    """

    def __init__(self, proximal: float, clip_norm: float | None) -> None:
        self._proximal = proximal
        self._clip_norm = clip_norm

    def __call__(
        self,
        network: nn.Module,
        batches: Iterable[Batch],
        loss_of: Callable[[Batch], Tensor],
        optimizer: torch.optim.Optimizer,
    ) -> None:
        adjust = None
        if self._proximal:
            parameters = optimizer.param_groups[0]["params"]
            server_values = [parameter.detach().clone() for parameter in parameters]
            adjust = partial(self._add_proximal_gradients, parameters, server_values)
        for batch in batches:
            optimizer_step(optimizer, loss_of(batch), self._clip_norm, adjust_gradients=adjust)

    def _add_proximal_gradients(
        self, parameters: list[nn.Parameter], server_values: list[Tensor]
    ) -> None:
        for parameter, server_value in zip(parameters, server_values, strict=True):
            if parameter.grad is not None:
                parameter.grad.add_(parameter.detach() - server_value, alpha=self._proximal)


class Client:
    """A client keeps nothing between calls, so one can simulate many, and a site may restart."""

    def __init__(self, predictor: Predictor, spec: Spec) -> None:
        federated = spec.train.federated
        assert federated
        self._predictor = predictor
        self._settings = spec.train
        self._local_epochs = federated.local_epochs
        self._loss = Loss(spec, predictor.schema).to(predictor.prior.device)
        if federated.update:
            self._local_update = instantiate(federated.update, **federated.update_options)
        else:
            self._local_update = LocalSteps(federated.proximal, spec.train.clip_norm)

    def fit(
        self,
        name: str,
        examples: Examples,
        weights: Weights,
        round_number: int,
        learning_rate: float,
    ) -> Update:
        """Trains for one round, starting from the server's weights."""
        predictor = self._predictor.train()
        settings = self._settings
        set_weights(predictor, weights)
        allow_tf32(trains_with_tf32(settings.precision, predictor.prior.device))
        seed = seed_from(settings.seed, name, round_number)
        torch.manual_seed(seed)
        losses = []

        def loss_of(batch: Batch) -> Tensor:
            loss = self._loss(predictor.scores(batch.inputs), batch)
            losses.append(loss.detach())
            return loss

        optimizer = make_optimizer(list(predictor.parameters()), settings, predictor.schema)
        set_learning_rate(optimizer, learning_rate)
        self._local_update(predictor.network, self._batches(examples, seed), loss_of, optimizer)
        mean_loss = torch.stack(losses).mean().item() if losses else 0.0
        return Update(get_weights(predictor), examples.count, mean_loss)

    def _batches(self, examples: Examples, seed: int) -> Iterator[Batch]:
        # The default is that of centralised training, unless a small client would get few steps.
        schema = self._predictor.schema
        central_size = default_batch_size(schema.rows, schema.view.is_sequence)
        batch_size = self._settings.batch_size or min(central_size, max(examples.count // 8, 16))
        rng = np.random.default_rng(seed)
        for _ in range(self._local_epochs):
            order = torch.from_numpy(rng.permutation(examples.count)).to(examples.indices.device)
            yield from examples.batches(batch_size, examples.indices[order])

    def test(self, examples: Examples, weights: Weights) -> dict[str, float]:
        """Returns the loss and metrics of the server's weights on validation examples."""
        set_weights(self._predictor, weights)
        return validate(self._predictor.eval(), self._loss, examples, self._settings.val_seed)
