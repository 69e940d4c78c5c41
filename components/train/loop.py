"""The training loop."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice

from torch import Tensor

from ...core.errors import Failure, InputError
from ...core.progress import Bar
from ...core.signals import on_stop_signals
from ...core.spec.train import Train
from .checkpoints import Checkpoint, Checkpoints, Header
from .feed import Feed
from .learner import Learner, rate_at
from .progress import Epoch
from .validation import Monitor, validate


@dataclass
class Trainer:
    learner: Learner
    feed: Feed
    monitor: Monitor
    checkpoints: Checkpoints
    settings: Train
    header: Header
    after_epoch: Callable[[list[Epoch]], None]
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    #: Spent on steps alone, by this attempt.
    seconds: float = 0.0

    def fit(self) -> None:
        progress, settings, steps = self.header.progress, self.settings, self.feed.steps_per_epoch
        validation = self.feed.validation()
        bar = Bar(self.feed.epochs * steps, f"epoch {len(progress.epochs) + 1}")
        bar.advance(progress.step)
        stopping = threading.Event()
        with (
            on_stop_signals(stopping.set),
            closing(self.feed.batches(progress.position)) as batches,
        ):
            while not self._is_finished():
                self.learner.predictor.train()
                started = time.perf_counter()
                for batch in islice(batches, max(steps - progress.step_in_epoch, 0)):
                    self.learner.step(batch, progress.step, rate_at(progress.step, settings, steps))
                    progress.step += 1
                    progress.step_in_epoch += 1
                    bar.advance()
                    if stopping.is_set() or self.checkpoints.is_due():
                        self._save("latest")
                    if stopping.is_set():
                        raise Failure("Training was stopped. Its checkpoint is saved: run again.")
                train_loss = self._finite(self.learner.loss_sum.item()) / progress.step_in_epoch
                self.seconds += time.perf_counter() - started

                candidate = self.learner.candidate()
                measured = validate(candidate, self.learner.loss, validation, settings.val_seed)
                self._finite(measured["loss"])
                self._end_epoch(train_loss, measured)
                name = self.monitor.name
                bar.text = (
                    f"epoch {len(progress.epochs) + 1}, validation {name} {measured[name]:.4g}"
                )

    def _is_finished(self) -> bool:
        progress, settings = self.header.progress, self.settings
        stalled = progress.epochs_without_progress(settings.tolerance) >= settings.patience
        return stalled or len(progress.epochs) >= self.feed.epochs

    def _end_epoch(self, train_loss: float, measured: dict[str, float]) -> None:
        progress = self.header.progress
        epoch = Epoch(
            number=len(progress.epochs) + 1,
            step=progress.step,
            rate=rate_at(progress.step - 1, self.settings, self.feed.steps_per_epoch),
            train_loss=train_loss,
            validation=measured,
            badness=self.monitor.badness(measured),
            ended=time.time(),
        )
        progress.epochs.append(epoch)
        progress.step_in_epoch = 0
        self.learner.loss_sum.zero_()
        best = progress.best(self.settings.keep_best)
        if epoch is best[0]:
            weights = self.learner.candidate().state_dict()
            self.best_weights = {
                name: value.to("cpu", copy=True) for name, value in weights.items()
            }
        self.after_epoch(progress.epochs)
        # `latest` comes last: if it is written, so is all that it counts on.
        self._save(*[f"epoch-{epoch.number}"] * (epoch in best), "latest")
        self.checkpoints.keep_only([f"epoch-{kept.number}" for kept in best])

    def _save(self, *names: str) -> None:
        self._finite(self.learner.loss_sum.item())  # a diverged state is not worth resuming
        best = {f"best/{name}": value for name, value in self.best_weights.items()}
        self.checkpoints.save(Checkpoint(self.header, self.learner.state() | best), *names)

    def _finite(self, loss: float) -> float:
        if not math.isfinite(loss):
            raise InputError(
                f"The loss diverged by step {self.header.progress.step:,}. Lower "
                f"train.learning_rate, now {self.settings.learning_rate:g}, or set train.clip_norm."
            )
        return loss
