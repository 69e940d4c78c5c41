"""Captures the whole training step as a CUDA graph, for `train.cuda_graph`.

A built-in model's step is dozens of kernels, each of which takes longer to launch from Python than
to run. A graph launches them all in one call.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from ..nn.examples import Examples
from ..spec import Spec
from .learner import Learner

#: These create the optimizer's state and the libraries' workspaces, which a capture must not do.
_EAGER_STEPS = 3


def uses_cuda_graph(spec: Spec, device: torch.device, processes: int = 1) -> bool:
    """Says whether the step is captured, unless the data turns out to be streamed."""
    is_requested = spec.train.cuda_graph and spec.train.trains_centrally
    return is_requested and reason_not_to_capture(spec, device, processes) is None


def reason_not_to_capture(
    spec: Spec, device: torch.device, processes: int = 1, is_streamed: bool = False
) -> str | None:
    """Returns why this training's step cannot be captured, or None if it can."""
    obstacles = {
        "training does not run on a GPU": not supports_graphs(device),
        "training runs in several processes": processes > 1,
        "train.compile is set": spec.train.compile,
        "train.optimizer is sgd": spec.train.optimizer == "sgd",
        # A graph would silently repeat whatever their Python code did while it was captured.
        "the model is your own": spec.model.is_custom,
        "a target has a loss of your own": any(target.loss for target in spec.targets),
        "data.samples are loaded on the CPU": spec.data.samples,
        "the data is streamed": is_streamed,
    }
    return next((reason for reason, applies in obstacles.items() if applies), None)


def supports_graphs(device: torch.device) -> bool:
    return device.type == "cuda"


class CapturedStep:
    """Takes a learner's steps, from gathering the batch to the weight average, as one graph.

    The first steps run eagerly, and count as training. A replay runs the same kernels and draws
    the same random numbers as they do, so it does not matter at which step training resumes.
    """

    def __init__(self, learner: Learner, examples: Examples, batch_size: int) -> None:
        self._learner = learner
        self._examples = examples
        # A graph reads fixed addresses, so each step copies its arguments here.
        self._rows = examples.indices.new_zeros(batch_size)
        self._learning_rate = torch.zeros((), device=learner.device)
        self._average_share = torch.zeros((), device=learner.device)
        self._eager_steps_left = _EAGER_STEPS
        self._replay: Callable[[], None] | None = None

    def step(self, rows: Tensor, step_number: int, learning_rate: float) -> None:
        self._rows.copy_(rows)
        self._learning_rate.fill_(learning_rate)
        self._average_share.fill_(self._learner.average_share(step_number))
        if self._eager_steps_left:
            self._eager_steps_left -= 1
            self._whole_step()
            return
        if self._replay is None:
            self._replay = capture(self._whole_step)
        self._replay()

    def _whole_step(self) -> None:
        [batch] = self._examples.batches(len(self._rows), self._rows)
        self._learner.update(batch, self._learning_rate, self._average_share)


def capture(function: Callable[[], None]) -> Callable[[], None]:
    """Records the function's kernels without running them, and returns what runs them.

    The current stream must not be the default one. cuBLAS has a workspace for each stream, so
    graphs that are to run side by side must each be captured on their own.
    """
    graph = torch.cuda.CUDAGraph()
    stream = torch.cuda.current_stream()
    # Other threads, such as those of a program that calls userfold, may go on using the GPU.
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        function()
    return graph.replay
