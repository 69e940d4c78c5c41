"""Federated averaging (FedAvg) is the server's built-in way to aggregate client updates."""

from .client import Weights


class FedAvg:
    """Moves the server's weights by the weighted mean of the clients' changes.

    With momentum, that mean change takes the place of the gradient in Nesterov's method.
    """

    def __init__(self, momentum: float) -> None:
        self._momentum = momentum
        self._velocity: Weights = {}

    def __call__(self, current: Weights, updates: list[Weights], shares: list[float]) -> Weights:
        new_weights = {}
        for name, value in current.items():
            # Averaging changes rather than weights leaves untouched values exactly as they are.
            change = value * 0
            for update, share in zip(updates, shares, strict=True):
                change = change + (update[name] - value) * share
            # Running statistics get no momentum: a variance that overshoots could turn negative.
            if self._momentum and "running_" not in name:
                self._velocity[name] = self._momentum * self._velocity.get(name, 0) + change
                change = change + self._momentum * self._velocity[name]
            new_weights[name] = value + change
        return new_weights

    def state_dict(self) -> Weights:
        return self._velocity

    def load_state_dict(self, state: Weights) -> None:
        self._velocity = state
