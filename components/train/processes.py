"""Starts a training process for each GPU of a node, and ends all if one fails.

It uses `torch.multiprocessing` rather than torchrun. Torchrun passes SIGTERM to all workers at
once, so the main one could lose its peers before it saves a checkpoint. It also reports every
failure with one exit status, and opens a TCP port even on a single machine.
"""

import multiprocessing
import os
import signal
import sys
import tempfile
from contextlib import nullcontext, suppress
from datetime import timedelta
from multiprocessing.queues import SimpleQueue
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import distributed
from torch.multiprocessing.spawn import ProcessException, start_processes

from ...core.errors import Failure, failure_with_status
from ...core.parallel import available_cores
from ...core.progress import emit, is_local_run, listening
from ...core.runs.outputs.model import ModelOutput
from ...core.runs.outputs.step_output import make_output
from ...core.runs.records import FailureRecord
from ...core.runs.step_context import StepContext
from ...core.runs.task import RunningTask
from ...core.signals import limit_garbage_collection, on_stop_signals
from ...core.store.outages import waiting_for_store
from ...core.training.devices import Ranks, choose_device, count_processes
from .request import TrainRequest, result_folder
from .training import train_models

#: A rank waits this long for the others, at the rendezvous and in each collective. NCCL's own 10
#: minutes are too few for a node that starts late, a long validation, or an outage of the store.
GROUP_TIMEOUT = timedelta(hours=2)


class NodePlacement(NamedTuple):
    """Says where this node stands in the job, and at which address the processes meet."""

    processes_per_node: int
    node_rank: int = 0
    nodes: int = 1
    rendezvous: str | None = None

    def ranks(self, local_rank: int) -> Ranks:
        rank = self.node_rank * self.processes_per_node + local_rank
        return Ranks(rank, size=self.nodes * self.processes_per_node)


def train_in_processes(request: TrainRequest, placement: NodePlacement) -> None:
    """Runs this node's workers until all have ended. The main one stores the result."""
    with tempfile.TemporaryDirectory(prefix="userfold-") as scratch:
        if not placement.rendezvous:
            placement = placement._replace(rendezvous=f"file://{scratch}/rendezvous")
        # In a pod, the main worker prints its events to the log itself.
        events = multiprocessing.get_context("spawn").SimpleQueue() if is_local_run() else None
        arguments = (request.to_bytes(), placement, scratch, events)
        workers: Any = start_processes(_worker, arguments, placement.processes_per_node, join=False)

        def stop_first_worker() -> None:
            with suppress(ProcessLookupError):
                os.kill(workers.pids()[0], signal.SIGTERM)

        def pass_events_on() -> None:
            while events and not events.empty():
                emit(**events.get())

        try:
            with on_stop_signals(stop_first_worker):
                while not workers.join(timeout=0.1, grace_period=2):
                    pass_events_on()
        except ProcessException as error:
            raise _explain_failure(error, scratch) from None
        finally:
            for process in workers.processes:  # this process may outlive the step
                process.kill()
            pass_events_on()


def _explain_failure(error: ProcessException, scratch: str) -> Failure:
    """Returns the error of the first worker that failed. The others only lost their peer."""
    files = list(Path(scratch).glob("failure-*"))
    if files:
        first_file = min(files, key=lambda file: file.stat().st_mtime_ns)
        failure = FailureRecord.from_bytes(first_file.read_bytes(), str(first_file))
        return failure_with_status(failure.status, failure.message)
    advice = "Run again to resume."
    if getattr(error, "signal_name", None) == "SIGKILL":
        advice += " If it ran out of memory, raise cluster.memory or lower train.memory."
    return Failure(f"A training process died. {advice} {error}")


def join_process_group(backend: str, placement: NodePlacement, ranks: Ranks) -> None:
    if placement.nodes == 1:  # nothing needs to listen beyond this machine
        loopback = "lo0" if sys.platform == "darwin" else "lo"
        os.environ.setdefault("GLOO_SOCKET_IFNAME", loopback)
        os.environ.setdefault("NCCL_SOCKET_IFNAME", loopback)
    address = placement.rendezvous
    try:
        distributed.init_process_group(
            backend, address, timeout=GROUP_TIMEOUT, rank=ranks.rank, world_size=ranks.size
        )
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        raise Failure(
            f"The {ranks.size} training processes did not meet at {address}. Check that "
            f"every node starts within {GROUP_TIMEOUT / timedelta(hours=1):g} hours and can reach "
            f"that address, then run again. Torch said: {cause}"
        ) from None


@waiting_for_store()
def _worker(
    local_rank: int,
    request_json: bytes,
    placement: NodePlacement,
    scratch: str,
    events: SimpleQueue | None,
) -> None:
    """Trains as one rank. If that fails, it leaves the reason in `scratch` for its parent."""
    limit_garbage_collection()
    request = TrainRequest.from_bytes(request_json, "The training request")
    torch.set_num_threads(max(available_cores() // placement.processes_per_node, 1))
    reporting = listening(events.put) if events else nullcontext()
    if not placement.ranks(local_rank).is_main:  # it would only repeat the main worker's events
        reporting = listening(lambda event: None)
    try:
        with reporting:
            _train_as_rank(local_rank, request, placement)
    except (Failure, OSError) as error:
        status = error.exit_status if isinstance(error, Failure) else 1
        failure = FailureRecord(step="train", message=str(error), status=status)
        Path(scratch, f"failure-{local_rank}").write_bytes(failure.to_bytes())
        sys.exit(status)


def _train_as_rank(local_rank: int, request: TrainRequest, placement: NodePlacement) -> None:
    ranks = placement.ranks(local_rank)
    step = StepContext.open(RunningTask("train"), request.inputs)
    count_processes(step.spec.train, request.gpus)  # fails if a TrainJob's node has too few GPUs
    on_gpu = choose_device(step.spec.train.device, request.gpus).type == "cuda"
    if on_gpu:
        torch.cuda.set_device(local_rank)
    join_process_group("nccl" if on_gpu else "gloo", placement, ranks)
    [model] = train_models(step, [request], ranks)
    if ranks.is_main:
        make_output(step.store, result_folder(step, request), ModelOutput, model.write)
    distributed.destroy_process_group()
