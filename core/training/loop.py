"""This is the training loop of centralised training."""

import threading
import time
from collections.abc import Iterator
from contextlib import closing
from itertools import islice

from ..nn.examples import Batch, Examples
from ..progress import ProgressBar
from ..signals import on_stop_signals
from ..spec.train import Train
from .batches import BatchStream
from .learner import Learner
from .optimizer import learning_rate_at
from .session import TrainingSession
from .validation import validate


class Trainer:
    """Trains and validates epoch by epoch, from wherever the session's history left off."""

    def __init__(
        self, session: TrainingSession, learner: Learner, stream: BatchStream, settings: Train
    ) -> None:
        self._session = session
        self._history = session.history
        self._learner = learner
        self._stream = stream
        self._settings = settings
        self._stop_requested = threading.Event()
        #: This counts only the time that this attempt spent on training steps.
        self.train_seconds = 0.0

    def fit(self) -> None:
        session, history, stream = self._session, self._history, self._stream
        validation = stream.validation_examples() if session.ranks.is_main else None
        if session.is_warm_started and history.step == 0:
            history.initial_loss = self._validate(validation)["loss"]
        total_steps = stream.epochs * stream.steps_per_epoch
        bar = ProgressBar(total_steps, f"epoch {len(history.epochs) + 1}")
        bar.advance(history.step)
        with (
            on_stop_signals(self._stop_requested.set),
            closing(stream.batches(history.position)) as batches,
        ):
            while len(history.epochs) < stream.epochs and not session.should_stop_early():
                train_loss = self._train_epoch(batches, bar)
                self._end_epoch(train_loss, validation, bar)

    def _train_epoch(self, batches: Iterator[Batch], bar: ProgressBar) -> float:
        """Takes the epoch's remaining steps, and returns its mean training loss."""
        history, learner = self._history, self._learner
        learner.predictor.train()
        started = time.perf_counter()
        remaining_steps = max(self._stream.steps_per_epoch - history.step_in_epoch, 0)
        for batch in islice(batches, remaining_steps):
            learner.step(batch, history.step, self._learning_rate(history.step))
            history.step += 1
            history.step_in_epoch += 1
            bar.advance()
            self._checkpoint_if_needed()
        train_loss = self._session.ranks.mean(learner.loss_sum) / history.step_in_epoch
        self.train_seconds += time.perf_counter() - started
        self._session.require_finite(train_loss)
        return train_loss

    def _end_epoch(self, train_loss: float, validation: Examples | None, bar: ProgressBar) -> None:
        """Validates the model, and records the epoch in every process."""
        session, history, learner = self._session, self._history, self._learner
        metrics = self._validate(validation)
        history.step_in_epoch = 0
        learner.loss_sum.zero_()
        epoch = len(history.epochs) + 1
        learning_rate = self._learning_rate(history.step - 1)
        state = learner.state_dict()
        session.record_epoch(epoch, learning_rate, train_loss, metrics, learner.candidate(), state)
        monitor = session.early_stopping.monitor
        bar.text = f"epoch {epoch + 1}, validation {monitor} {metrics[monitor]:.4g}"

    def _validate(self, validation: Examples | None) -> dict[str, float]:
        """Validates in the main process, and shares the metrics so that all stop together."""
        learner = self._learner
        candidate = learner.candidate()
        metrics = None
        if validation is not None:
            metrics = validate(candidate, learner.loss, validation, self._settings.val_seed)
        return self._session.ranks.broadcast(metrics, learner.device)

    def _checkpoint_if_needed(self) -> None:
        """Saves a checkpoint when one is due. After a stop signal, saves one and ends the step."""
        session = self._session
        must_stop = session.ranks.is_main and self._stop_requested.is_set()
        if must_stop or session.checkpoints.is_due():
            session.require_finite(self._learner.loss_sum.item())
            session.save_checkpoint(self._learner.state_dict())
        if must_stop:
            session.stop()

    def _learning_rate(self, step: int) -> float:
        return learning_rate_at(step, self._settings, self._stream.steps_per_epoch)
