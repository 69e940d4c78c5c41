"""The entry point of each pod of a TrainJob. Kubeflow Trainer sets the PET_ variables it reads."""

import os
import signal
import sys
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime

from ...core.errors import Failure
from ...core.kubernetes_api import CustomObjects
from ...core.progress import emit
from ...core.runs.records import FailureRecord
from ...core.runs.step_context import StepContext
from ...core.runs.task import RunningTask, exiting_on_failure
from ...core.store import open_store
from ...core.store.outages import waiting_for_store, without_waiting
from .processes import NodePlacement, train_in_processes
from .request import TrainRequest
from .train_job import FAILURE_FILE, HEARTBEAT_FILE, REQUEST_FILE, TRAIN_JOBS, job_folder, job_name


def main(location: str, folder: str) -> None:
    """Trains as one node, on the request in the job's folder of the store at `location`."""
    task = RunningTask("train")
    with exiting_on_failure(task), waiting_for_store():
        store = open_store(location)
        request = store.load(f"{folder}/{REQUEST_FILE}", TrainRequest)
        placement = _read_placement()
        try:
            step = StepContext.open(task, request.inputs)
            if placement.node_rank == 0:
                threading.Thread(target=_end_if_orphaned, args=(step, request), daemon=True).start()
            train_in_processes(request, placement)
        except Failure as error:
            failure = FailureRecord(step="train", message=str(error), status=error.exit_status)
            store.swap(f"{folder}/{FAILURE_FILE}", None, failure.to_bytes())
            raise


def _read_placement() -> NodePlacement:
    address = f"tcp://{os.environ['PET_MASTER_ADDR']}:{os.environ['PET_MASTER_PORT']}"
    return NodePlacement(
        processes_per_node=int(os.environ["PET_NPROC_PER_NODE"]),
        node_rank=int(os.environ["PET_NODE_RANK"]),
        nodes=int(os.environ["PET_NNODES"]),
        rendezvous=os.environ.get("USERFOLD_RENDEZVOUS", address),
    )


def _end_if_orphaned(step: StepContext, request: TrainRequest) -> None:
    """Deletes the TrainJob once the train step's heartbeat stops.

    Kubeflow kills a cancelled step without warning, so the step cannot delete the job itself.
    """
    timeout = float(os.environ.get("USERFOLD_ORPHAN_SECONDS", 600))
    heartbeat_path = f"{job_folder(step, request)}/{HEARTBEAT_FILE}"
    last_outage = datetime.min.replace(tzinfo=UTC)
    while True:
        try:
            with without_waiting():
                heartbeat = step.store.require(heartbeat_path).decode()
        except Failure:
            last_outage = datetime.now(UTC)  # the step could not write meanwhile either
        else:
            last_heard = max(datetime.fromisoformat(heartbeat), last_outage)
            if (datetime.now(UTC) - last_heard).total_seconds() > timeout:
                break
        time.sleep(timeout / 20)
    emit("note", "The train step is no longer running, so this TrainJob deletes itself.")
    with suppress(Failure):
        CustomObjects(TRAIN_JOBS).delete(job_name(step, request))
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    main(*sys.argv[1:])
