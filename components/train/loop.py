"""The training loop."""

import threading
import time
from contextlib import closing
from dataclasses import dataclass
from itertools import islice

from ...core.models.examples import Examples
from ...core.progress import ProgressBar
from ...core.signals import on_stop_signals
from ...core.spec.train import Train
from .batches import BatchStream
from .learner import Learner, learning_rate_at
from .session import TrainingSession
from .validation import validate


@dataclass
class Trainer:
    training: TrainingSession
    learner: Learner
    feed: BatchStream
    settings: Train
    #: Spent on steps alone, by this attempt.
    seconds: float = 0.0

    def fit(self) -> None:
        training, learner, steps = self.training, self.learner, self.feed.steps_per_epoch
        progress, is_main = training.progress, training.ranks.is_main
        validation = self.feed.validation() if is_main else None
        bar = ProgressBar(self.feed.epochs * steps, f"epoch {len(progress.epochs) + 1}")
        bar.advance(progress.step)
        stopping = threading.Event()
        with (
            on_stop_signals(stopping.set),
            closing(self.feed.batches(progress.position)) as batches,
        ):
            while len(progress.epochs) < self.feed.epochs and not training.should_stop_early():
                learner.predictor.train()
                started = time.perf_counter()
                for batch in islice(batches, max(steps - progress.step_in_epoch, 0)):
                    learner.step(
                        batch, progress.step, learning_rate_at(progress.step, self.settings, steps)
                    )
                    progress.step += 1
                    progress.step_in_epoch += 1
                    bar.advance()
                    stop = is_main and stopping.is_set()
                    if stop or training.checkpoints.is_due():
                        training.require_finite(learner.loss_sum.item())
                        training.save(learner.state())
                    if stop:
                        training.stop()
                train_loss = training.ranks.mean(learner.loss_sum) / progress.step_in_epoch
                self.seconds += time.perf_counter() - started
                bar.text = self._end_epoch(training.require_finite(train_loss), validation)

    def _end_epoch(self, train_loss: float, validation: Examples | None) -> str:
        training, learner, progress = self.training, self.learner, self.training.progress
        candidate = learner.candidate()
        measured = validation and validate(
            candidate, learner.loss, validation, self.settings.val_seed
        )
        measured = training.ranks.from_leader(measured, learner.device)  # so that all stop together
        progress.step_in_epoch = 0
        learner.loss_sum.zero_()
        rate = learning_rate_at(progress.step - 1, self.settings, self.feed.steps_per_epoch)
        number, name = len(progress.epochs) + 1, training.monitor.name
        training.record(number, rate, train_loss, measured, candidate, learner.state())
        return f"epoch {number + 1}, validation {name} {measured[name]:.4g}"
