"""What each pod of a TrainJob runs. Kubeflow Trainer says where it stands, in PET_ variables."""

import os
import signal
import sys
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime

from ....core.errors import Failure
from ....core.kubernetes_api import CustomObjects
from ....core.progress import emit
from ....core.runs.records import FailureRecord
from ....core.runs.step_context import StepContext, explaining_failure
from ....core.store.outages import waiting_for_store, without_waiting
from ..request import REQUEST_FILE, TrainRequest
from .processes import NodePlacement, train_in_processes
from .train_job import FAULT, TRAIN_JOBS, WATCHED, job_name


def main(store: str, run_folder: str) -> None:
    step, given = StepContext("train"), os.environ
    with explaining_failure(step), waiting_for_store():
        step.enter(store, run_folder)
        address = f"tcp://{given['PET_MASTER_ADDR']}:{given['PET_MASTER_PORT']}"
        place = NodePlacement(
            processes=int(given["PET_NPROC_PER_NODE"]),
            node=int(given["PET_NODE_RANK"]),
            nodes=int(given["PET_NNODES"]),
            rendezvous=given.get("USERFOLD_RENDEZVOUS", address),
        )
        if place.node == 0:
            patience = float(given.get("USERFOLD_ORPHAN_SECONDS", 600))
            threading.Thread(target=_end_if_orphaned, args=(step, patience), daemon=True).start()
        try:
            train_in_processes(
                step, step.store.load(step.run.path(REQUEST_FILE), TrainRequest), place
            )
        except Failure as error:
            fault = FailureRecord(step="train", message=str(error), status=error.exit_status)
            step.store.swap(step.run.path(FAULT), None, fault.to_bytes())
            raise


def _end_if_orphaned(step: StepContext, patience: float) -> None:
    """Kubeflow kills a cancelled step without warning, so it cannot delete this job."""
    last_outage = datetime.min.replace(tzinfo=UTC)
    while True:
        try:
            with without_waiting():
                watched = step.store.require(step.run.path(WATCHED)).decode()
        except Failure:
            last_outage = datetime.now(UTC)  # the step could not write meanwhile either
        else:
            last_heard = max(datetime.fromisoformat(watched), last_outage)
            if (datetime.now(UTC) - last_heard).total_seconds() > patience:
                break
        time.sleep(patience / 20)
    emit("note", "The train step is gone, so this job ends itself.")
    with suppress(Failure):
        CustomObjects(TRAIN_JOBS).delete(job_name(step))
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    main(*sys.argv[1:])
