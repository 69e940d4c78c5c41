"""The learning rate warms up linearly, and then stays constant or decays."""

import math

from ...core.spec.train import Train

_DEFAULT_WARMUP_STEPS = 20
_MAX_DEFAULT_WARMUP_EPOCHS = 5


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
