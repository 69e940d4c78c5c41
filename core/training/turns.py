"""Lets several members train on one GPU at once, each on a CUDA stream of its own.

One small model leaves most of a GPU idle. A member's turn queues some steps and ends without
waiting for them, so the GPU runs them while the other members queue theirs, or validate.
"""

from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import TypeVar

import torch

from ..errors import Failure
from ..signals import on_stop_signals, stop_requested

Result = TypeVar("Result")
#: Training yields wherever another member may take a turn, and returns its result in the end.
Turns = Generator[None, None, Result]


def run_alone(training: Turns[Result]) -> Result:
    while True:
        try:
            next(training)
        except StopIteration as end:
            return end.value


def run_in_turns(trainings: Sequence[Turns[Result]], device: torch.device) -> list[Result]:
    """Returns the results in order. Each is the same as if that training had run alone."""
    results: dict[int, Result] = {}
    stopped: Failure | None = None
    lanes = [_Lane(device) for _ in trainings]
    # The trainings remove their signal handlers in any order, so this one restores the caller's.
    with on_stop_signals(lambda: None), ExitStack() as cleanup:
        if device.type == "cuda":
            cleanup.callback(torch.cuda.synchronize)  # the caller goes on in another stream
        for training in trainings:
            cleanup.callback(training.close)
        running = dict(enumerate(trainings))
        while running:
            for index, training in list(running.items()):
                with lanes[index].entered():
                    try:
                        next(training)
                    except StopIteration as end:
                        results[index] = end.value
                        del running[index]
                    except Failure as failure:
                        if not stop_requested.is_set():
                            raise
                        stopped = failure  # the others get a turn, to save their checkpoints too
                        del running[index]
    if stopped:
        raise stopped
    return [results[index] for index in range(len(trainings))]


class _Lane:
    """Keeps one training's stream and random generators apart from those of the others."""

    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.Stream() if device.type == "cuda" else None
        self._generators = [torch.default_generator]
        if self._stream is not None:
            self._stream.wait_stream(torch.cuda.current_stream())
            self._generators.append(torch.cuda.default_generators[torch.cuda.current_device()])
        self._states = [generator.get_state() for generator in self._generators]

    @contextmanager
    def entered(self) -> Iterator[None]:
        for generator, state in zip(self._generators, self._states, strict=True):
            generator.set_state(state)
        with nullcontext() if self._stream is None else torch.cuda.stream(self._stream):
            yield
        self._states = [generator.get_state() for generator in self._generators]
