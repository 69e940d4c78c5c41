"""Starting runs, and waiting for them."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from .connection import Kubeflow, Refused
from .uploading import Uploaded

# The client's own waiting never ends for a cancelled run.
_ENDED = ("SUCCEEDED", "SKIPPED", "FAILED", "CANCELED")
_LONGEST_PAUSE = 10.0
_MOST_LAPSES = 20


def run_settings(kubeflow: Kubeflow, uploaded: Uploaded, account: str | None) -> dict[str, Any]:
    """What a run and a schedule share. Caching is not mentioned, so the tasks' opt-out holds."""

    def find() -> Any:
        experiments = kubeflow.every("experiments", namespace=kubeflow.namespace)
        return next((found for found in experiments if found.display_name == uploaded.name), None)

    def create() -> Any:
        with kubeflow.calling("create an experiment") as client:
            return client.create_experiment(uploaded.name, namespace=kubeflow.namespace)

    return {
        "experiment_id": kubeflow.find_or_create(find, create)[0].experiment_id,
        "pipeline_id": uploaded.pipeline_id,
        # Pinned: following the newest version can defeat a schedule's one run at a time.
        "version_id": uploaded.version_id,
        "service_account": account,
    }


def start_run(kubeflow: Kubeflow, uploaded: Uploaded, account: str | None, force: bool) -> str:
    settings = run_settings(kubeflow, uploaded, account)
    name = f"{uploaded.name} {datetime.now(UTC):%Y-%m-%d %H:%M:%S}"
    with kubeflow.calling("start the run") as client:
        return client.run_pipeline(job_name=name, params={"force": force}, **settings).run_id


def follow_run(kubeflow: Kubeflow, run_id: str) -> Iterator[str]:
    """Each new state, until the run ends. A server that is away for a while is waited out."""
    state, pause, lapses = None, 0.25, 0
    while state not in _ENDED:
        time.sleep(pause)
        pause = min(1.5 * pause, _LONGEST_PAUSE)
        try:
            with kubeflow.calling("show the run") as client:
                latest, lapses = client.get_run(run_id).state or "PENDING", 0
        except Refused as refusal:
            lapses += 1
            if 0 < refusal.status < 500 or lapses > _MOST_LAPSES:
                raise
            continue
        if latest != state:
            yield (state := latest)
