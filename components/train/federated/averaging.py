"""The built-in aggregation."""

from .client import Weights


class FedAvg:
    """FedAvg. With momentum, the averaged change is a gradient for Nesterov's method."""

    def __init__(self, momentum: float) -> None:
        self._momentum = momentum
        self._velocity: Weights = {}

    def __call__(self, current: Weights, updates: list[Weights], shares: list[float]) -> Weights:
        pairs, moved = list(zip(updates, shares, strict=True)), {}
        for name, value in current.items():
            # Of the changes, so that what no client changed stays exactly as it is.
            change = sum(((of[name] - value) * share for of, share in pairs), value * 0)
            # A running variance that overshoots could turn negative.
            if self._momentum and "running_" not in name:
                self._velocity[name] = self._momentum * self._velocity.get(name, 0) + change
                change = change + self._momentum * self._velocity[name]
            moved[name] = value + change
        return moved

    def state_dict(self) -> Weights:
        return self._velocity

    def load_state_dict(self, state: Weights) -> None:
        self._velocity = state
