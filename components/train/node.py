"""The entry point of each pod of a TrainJob. Kubeflow Trainer sets the PET_ variables it reads."""

import os
import sys

from ...core.runs.cluster_job import REQUEST_FILE, ClusterJob
from ...core.runs.step_context import StepContext, run_named_by
from ...core.runs.task import RunningTask, exiting_on_failure
from ...core.store import open_store
from ...core.store.outages import waiting_for_store
from .processes import NodePlacement, train_in_processes
from .request import TrainRequest
from .train_job import TRAIN_JOB


def main(location: str, folder: str) -> None:
    """Trains as one node, on the request in the job's folder of the store at `location`."""
    task = RunningTask("train")
    with exiting_on_failure(task), waiting_for_store():
        store = open_store(location)
        request = store.load(f"{folder}/{REQUEST_FILE}", TrainRequest)
        placement = _read_placement()
        job = ClusterJob(TRAIN_JOB, run_named_by(request.inputs), request.key)
        with job.reporting_failure("train"):
            StepContext.open(task, request.inputs)  # it checks this image's code
            if placement.node_rank == 0:
                job.end_if_orphaned()
            train_in_processes(request, placement)


def _read_placement() -> NodePlacement:
    address = f"tcp://{os.environ['PET_MASTER_ADDR']}:{os.environ['PET_MASTER_PORT']}"
    return NodePlacement(
        processes_per_node=int(os.environ["PET_NPROC_PER_NODE"]),
        node_rank=int(os.environ["PET_NODE_RANK"]),
        nodes=int(os.environ["PET_NNODES"]),
        rendezvous=os.environ.get("USERFOLD_RENDEZVOUS", address),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
