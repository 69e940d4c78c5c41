"""Starts a process for each GPU of this node, and ends them all if one fails."""

import json
import os
import signal
import sys
import tempfile
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import distributed
from torch.multiprocessing.spawn import ProcessException, start_processes

from ....core.errors import Failure, InputError
from ....core.outputs.model import ModelOutput
from ....core.outputs.step_output import PendingOutput, make_output
from ....core.parallel import available_cores
from ....core.progress import silence
from ....core.runs.step_context import StepContext
from ....core.runs.task import RunningTask
from ....core.signals import on_stop_signals
from ....core.store.outages import waiting_for_store
from ..device import choose_device, count_processes
from ..request import TrainRequest, result_folder
from ..session import TrainingSession
from ..training import fit, train_model
from .ranks import Ranks

#: How long a rank waits for the others, at the rendezvous and in each collective. NCCL's own 10
#: minutes are too few for a node that starts late, a long validation, or an outage of the store.
GROUP_TIMEOUT = timedelta(hours=2)


class NodePlacement(NamedTuple):
    """Of this node in the job."""

    processes: int  # on each node
    node: int = 0
    nodes: int = 1
    rendezvous: str | None = None


def train_in_processes(request: TrainRequest, place: NodePlacement) -> None:
    with tempfile.TemporaryDirectory(prefix="userfold-") as scratch:
        place = place._replace(rendezvous=place.rendezvous or f"file://{scratch}/rendezvous")
        arguments = (request.to_bytes(), place, scratch)
        group: Any = start_processes(_work, arguments, place.processes, join=False)

        def pass_on() -> None:
            with suppress(ProcessLookupError):
                os.kill(group.pids()[0], signal.SIGTERM)

        try:
            with on_stop_signals(pass_on):
                while not group.join(grace_period=2):
                    pass
        except ProcessException as error:
            # The first to fail knows why. The others only lost their peer.
            for file in sorted(Path(scratch).glob("fault-*"), key=lambda f: f.stat().st_mtime_ns):
                text, status = json.loads(file.read_text())
                raise (InputError if status == InputError.exit_status else Failure)(text) from None
            advice = "Run again to resume."
            if getattr(error, "signal_name", None) == "SIGKILL":
                advice += " If it ran out of memory, raise cluster.memory or lower train.memory."
            raise Failure(f"A training process died. {advice} {error}") from None


def join_group(backend: str, place: NodePlacement, ranks: Ranks) -> None:
    if place.nodes == 1:  # nothing need listen beyond this machine
        for library in ("GLOO", "NCCL"):
            os.environ.setdefault(
                f"{library}_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo"
            )
    try:
        distributed.init_process_group(
            backend, place.rendezvous, timeout=GROUP_TIMEOUT, rank=ranks.rank, world_size=ranks.size
        )
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        raise Failure(
            f"The {ranks.size} training processes did not meet at {place.rendezvous}. Check that "
            f"every node starts within {GROUP_TIMEOUT / timedelta(hours=1):g} hours and can reach "
            f"that address, then run again. Torch said: {cause}"
        ) from None


@waiting_for_store()
def _work(local: int, given: bytes, place: NodePlacement, scratch: str) -> None:
    ranks = Ranks(place.node * place.processes + local, place.nodes * place.processes)
    request = TrainRequest.from_bytes(given, "The training request")
    torch.set_num_threads(max(available_cores() // place.processes, 1))
    if not ranks.is_main:
        silence()
    try:
        step = StepContext.open(RunningTask("train"), request.inputs)
        count_processes(step.spec.train, request.gpus)  # a TrainJob's node may have too few GPUs
        on_gpu = choose_device(step.spec.train.device, request.gpus).type == "cuda"
        if on_gpu:
            torch.cuda.set_device(local)
        join_group("nccl" if on_gpu else "gloo", place, ranks)
        home = result_folder(step, request)
        if ranks.is_main:
            make_output(
                step.store,
                home,
                ModelOutput,
                lambda pending: train_model(step, request, pending, ranks),
            )
        else:
            fit(
                step,
                request,
                TrainingSession(step, request, PendingOutput(step.store, home), ranks),
            )
        distributed.destroy_process_group()
    except (Failure, OSError) as error:
        status = getattr(error, "exit_status", 1)
        Path(scratch, f"fault-{local}").write_text(json.dumps([str(error), status]))
        sys.exit(status)
