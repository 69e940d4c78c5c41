"""The training loop of centralised training."""

import time
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, closing, nullcontext
from itertools import islice
from typing import Any

import torch

from ..documents import seed_from
from ..nn.loss import Loss
from ..progress import ProgressBar
from ..signals import on_stop_signals, stop_requested
from ..spec.feasibility import require_compilers
from ..spec.train import Train
from .batches import BatchStream
from .cuda_graph import CapturedStep, reason_not_to_capture
from .dataset import Dataset
from .devices import useful_threads
from .history import StreamPosition, Throughput
from .learner import Learner
from .schedule import count_warmup_steps, learning_rate_at
from .session import TrainingSession
from .turns import Turns
from .validation import choose_event_share, score_events, validate

_STEPS_PER_TURN = 32  # few enough that a GPU's queue takes them all without blocking


class Trainer:
    """Trains and validates epoch by epoch, from wherever the session's history left off."""

    def __init__(self, session: TrainingSession, dataset: Dataset) -> None:
        spec, device, ranks = session.member.spec, session.device, session.ranks
        if spec.train.compile:
            require_compilers(on_gpu=device.type == "cuda")
        loader = dataset.loader(session.member.fold, session.predictor.schema, spec)
        self._session = session
        self._stream = stream = BatchStream(loader, spec, device, ranks)
        length = {"epochs": stream.epochs, "steps_per_epoch": stream.steps_per_epoch}
        self._settings = settings = spec.train.model_copy(update=length)
        session.warnings += _warmup_warnings(settings, stream)
        loss = Loss(spec, session.predictor.schema).to(device)
        predictor = session.predictor.to(device)
        self._learner = Learner(predictor, loss, settings, stream.batch_size, ranks)
        if checkpoint := session.resumed_from:
            same_optimizer = checkpoint.state.optimizer == settings.optimizer
            self._learner.load_state_dict(checkpoint.tensors, load_optimizer=same_optimizer)
        if not ranks.is_main:  # otherwise every rank would draw the same dropout masks
            torch.manual_seed(seed_from(settings.seed, ranks.rank, session.history.step))
        self._validation = stream.validation_examples() if ranks.is_main else None
        self._step: Callable[[Any, int, float], None] = self._learner.step
        self._batches: Callable[[StreamPosition], Generator[Any, None, None]] = stream.batches
        self._is_captured = settings.cuda_graph and self._use_cuda_graph()

    def _use_cuda_graph(self) -> bool:
        """A captured step gathers its own batch, so the stream gives it only the rows."""
        session, stream = self._session, self._stream
        spec, examples = session.member.spec, stream.resident_examples
        reason = reason_not_to_capture(spec, session.device, session.ranks.size, stream.is_streamed)
        if reason:
            session.warnings.append(f"train.cuda_graph has no effect, because {reason}.")
            return False
        assert examples
        self._step = CapturedStep(self._learner, examples, stream.batch_size).step
        self._batches = stream.batch_rows
        return True

    def fit(self) -> Turns[Throughput]:
        session, learner, stream = self._session, self._learner, self._stream
        history = session.history
        if session.is_warm_started and history.step == 0:
            history.initial_loss = self._validate()["loss"]
        first_step, train_seconds = history.step, 0.0
        bar = ProgressBar(
            stream.epochs * stream.steps_per_epoch, f"epoch {len(history.epochs) + 1}"
        )
        bar.advance(history.step)
        with (
            on_stop_signals(lambda: None),  # the loop looks at `stop_requested` after each step
            closing(self._batches(history.position)) as batches,
            self._threads(),
        ):
            while len(history.epochs) < stream.epochs and not session.should_stop_early():
                learner.predictor.train()
                started = time.perf_counter()
                remaining_steps = max(stream.steps_per_epoch - history.step_in_epoch, 0)
                for batch in islice(batches, remaining_steps):
                    self._step(batch, history.step, self._learning_rate(history.step))
                    history.step += 1
                    history.step_in_epoch += 1
                    bar.advance()
                    self._checkpoint_if_needed()
                    if history.step_in_epoch % _STEPS_PER_TURN == 0:
                        yield
                yield  # before reading the loss, which waits for the GPU
                train_loss = session.ranks.mean(learner.loss_sum) / history.step_in_epoch
                train_seconds += time.perf_counter() - started
                session.require_finite(train_loss)

                metrics = self._validate()
                self._record_epoch(train_loss, metrics)
                monitor, epoch = session.early_stopping.monitor, len(history.epochs) + 1
                bar.text = f"epoch {epoch}, validation {monitor} {metrics[monitor]:.4g}"

        examples = (history.step - first_step) * stream.batch_size
        return Throughput(
            precision=str(learner.precision).removeprefix("torch."),
            streamed=stream.is_streamed,
            cuda_graph=self._is_captured,
            batch_size=stream.batch_size,
            examples_per_second=round(examples / train_seconds) if examples else 0,
        )

    def _threads(self) -> AbstractContextManager[None]:
        """A ranker's steps are always large, and those of an event encoder's GRU always small."""
        predictor = self._learner.predictor
        if self._learner.device.type != "cpu" or predictor.rankers:
            return nullcontext()
        return useful_threads(predictor.model, predictor.shape, self._stream.batch_size)

    def _validate(self) -> dict[str, float]:
        """Validates in the main process, and shares the metrics so that all stop together."""
        learner = self._learner
        candidate = learner.candidate()
        metrics = None
        if (examples := self._validation) is not None:
            if event_scores := score_events(candidate, examples):
                share = choose_event_share(candidate, learner.loss, examples, event_scores)
                candidate = learner.candidate(event_share=share)
            seed = self._settings.val_seed
            metrics = validate(candidate, learner.loss, examples, seed, event_scores)
        return self._session.ranks.broadcast(metrics, learner.device)

    def _record_epoch(self, train_loss: float, metrics: dict[str, float]) -> None:
        history, learner = self._session.history, self._learner
        history.step_in_epoch = 0
        learner.loss_sum.zero_()
        number, learning_rate = len(history.epochs) + 1, self._learning_rate(history.step - 1)
        self._session.record_epoch(
            number, learning_rate, train_loss, metrics, learner.candidate(), learner.state_dict()
        )

    def _checkpoint_if_needed(self) -> None:
        """Saves a checkpoint when one is due. After a stop signal, saves one and ends training."""
        session = self._session
        must_stop = session.ranks.is_main and stop_requested.is_set()
        if must_stop or session.member.checkpoints.is_due():
            session.require_finite(self._learner.loss_sum.item())
            session.save_checkpoint(self._learner.state_dict())
        if must_stop:
            session.stop()

    def _learning_rate(self, step: int) -> float:
        return learning_rate_at(step, self._settings, self._stream.steps_per_epoch)


def _warmup_warnings(settings: Train, stream: BatchStream) -> list[str]:
    warnings = []
    total_steps = stream.epochs * stream.steps_per_epoch
    if (settings.warmup_steps or 0) > total_steps:
        warnings.append(
            f"Training has at most {total_steps:,} steps, so it ends within the warm-up and never "
            "reaches train.learning_rate. Lower train.warmup_steps."
        )
    warmup_steps = count_warmup_steps(settings, stream.steps_per_epoch)
    if settings.schedule != "constant" and warmup_steps >= total_steps:
        warnings.append("train.schedule has no effect, because training ends within the warm-up.")
    return warnings
