"""A step hands work to other pods as a job, a TrainJob or a RayJob, and sees that none is left.

The step and its job exchange files in a folder of the store, so neither connects to the other.
"""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

from ..documents import fingerprint
from ..errors import Failure, InputError, StoreUnreachable, failure_with_status
from ..formatting import format_duration
from ..images import kubernetes_name
from ..kubernetes_api import CustomObjects, ResourceKind, UnknownField, pod_owner_references
from ..progress import emit
from ..signals import on_stop_signals
from ..spec.cluster import Cluster
from ..store.outages import without_waiting
from .records import FailureRecord, now
from .run import Run

POLL_SECONDS = 10.0
REQUEST_FILE = "request.json"
_HEARTBEAT_FILE = "watched"  # the step rewrites it at each poll, to show that it still waits
_FAILURE_FILE = "failure.json"  # the first pod that fails writes it
_KUBERNETES_WAIT_SECONDS = 600
_CONTROLLER_WAIT_SECONDS = 900  # until the job has any status
_START_WAIT_SECONDS = 12 * 3600  # a queue or an autoscaler may take long to provide nodes


class JobState(NamedTuple):
    """What a job's status says."""

    text: str
    is_running: bool
    is_complete: bool
    failure: str | None


class JobKind(NamedTuple):
    name: str
    resource: ResourceKind
    controller: str  # the product that runs such jobs
    too_old: str  # the message if the controller lacks a field
    read_state: Callable[[dict[str, Any]], JobState]


@dataclass(frozen=True)
class ClusterJob:
    """One task's job. It has the same name and folder when the task is retried."""

    kind: JobKind
    run: Run
    key: str  # tells the jobs of a run apart

    @property
    def folder(self) -> str:
        return self.run.path(f"jobs/{self.key}")

    def path(self, file: str) -> str:
        return f"{self.folder}/{file}"

    @property
    def name(self) -> str:
        """The name is short, because the host names of a TrainJob's pods contain it twice."""
        return f"uf-{kubernetes_name(self.run.name)[:8]}-{fingerprint(self.folder)[:10]}"

    def __str__(self) -> str:
        return f"{self.kind.name} {self.name}"

    def manifest(self, cluster: Cluster, spec: dict[str, Any]) -> dict[str, Any]:
        resource = self.kind.resource
        metadata = cluster.pod_metadata({"app.kubernetes.io/part-of": "userfold"})
        return {
            "apiVersion": f"{resource.group}/{resource.version}",
            "kind": self.kind.name,
            "metadata": {"name": self.name, **metadata},
            "spec": spec,
        }

    @contextmanager
    def completed(
        self, manifest: dict[str, Any], request: bytes, on_poll: Callable[[], None] = lambda: None
    ) -> Iterator[None]:
        """Submits the job or attaches to it, and waits. The block may then read the job's files.

        The job and its files are deleted however this ends.
        """
        jobs = CustomObjects(self.kind.resource)
        stop_requested = threading.Event()
        with on_stop_signals(stop_requested.set):
            try:
                self._start(jobs, manifest, request, stop_requested)
                self._wait(jobs, on_poll, stop_requested)
                yield
            finally:
                self.delete()

    def delete(self) -> None:
        """If this fails, the job ends itself, or a retry attaches to it."""
        with suppress(Failure), without_waiting():
            CustomObjects(self.kind.resource).delete(self.name)
            self.run.store.delete(self.folder)

    def _start(
        self,
        jobs: CustomObjects,
        manifest: dict[str, Any],
        request: bytes,
        stop_requested: threading.Event,
    ) -> None:
        store, started = self.run.store, time.monotonic()
        # An earlier attempt's job stays until its controller has finished deleting it.
        while (job := jobs.get(self.name)) and job["metadata"].get("deletionTimestamp"):
            self._require_start(False, time.monotonic() - started)
            if stop_requested.wait(POLL_SECONDS):
                return
        if not job:
            store.delete(self.folder)
        store.write(self.path(REQUEST_FILE), request)
        store.write(self.path(_HEARTBEAT_FILE), now().encode())
        if job:
            emit("note", f"attached to the {self}")
            return
        manifest["metadata"]["ownerReferences"] = pod_owner_references()  # goes with the workflow
        try:
            jobs.create(manifest)
        except UnknownField as error:
            raise InputError(f"{self.kind.too_old} Kubernetes said: {error}") from None
        emit("note", f"submitted the {self}")

    def _wait(
        self, jobs: CustomObjects, on_poll: Callable[[], None], stop_requested: threading.Event
    ) -> None:
        """Polls the job and prints its state until it completes. Raises if it ends otherwise."""
        last_message = ""
        last_seen = last_running = time.monotonic()
        while not stop_requested.wait(POLL_SECONDS if last_message else 0):
            try:
                job = jobs.get(self.name)
            except Failure as error:  # a brief outage of the API must not end healthy work
                if time.monotonic() - last_seen > _KUBERNETES_WAIT_SECONDS:
                    raise
                self._exchange_files(on_poll)
                last_message = str(error)
                emit("warning", last_message)
                continue
            if job is None:
                raise Failure(f"The {self} was deleted. Run again to resume.")
            failure = self._exchange_files(on_poll)
            last_seen = time.monotonic()
            status = job.get("status", {})
            state = self.kind.read_state(status)
            message = f"{self.kind.name}: {state.text or f'waiting for {self.kind.controller}'}"
            if message != last_message:
                emit("note", message)
                last_message = message
            if state.is_complete:
                return
            # A pod's own report comes first, because Trainer restarts a failed pod six times.
            if failure:
                raise failure_with_status(failure.status, f"The {self} failed: {failure.message}")
            if state.failure is not None:
                raise Failure(f"The {self} failed: {state.failure}")
            if state.is_running:
                last_running = last_seen
            self._require_start(bool(status), last_seen - last_running)
        raise Failure(f"The step was stopped, and the {self} is deleted. Run again to resume.")

    def _exchange_files(self, on_poll: Callable[[], None]) -> FailureRecord | None:
        """Sends the heartbeat, and returns the failure that a pod has reported."""
        try:
            with without_waiting():
                self.run.store.write(self.path(_HEARTBEAT_FILE), now().encode())
                failure = self.run.store.find(self.path(_FAILURE_FILE), FailureRecord)
                on_poll()
                return failure
        except StoreUnreachable:  # the job works on through an outage
            return None

    def _require_start(self, has_controller: bool, waited: float) -> None:
        """Fails if the job has gone too long without a controller, or without running pods."""
        if not has_controller and waited > _CONTROLLER_WAIT_SECONDS:
            raise Failure(
                f"No controller has picked up the {self} in {format_duration(waited)}. Check that "
                f"{self.kind.controller} is running, and try `userfold doctor`."
            )
        if waited > _START_WAIT_SECONDS:
            raise Failure(
                f"The pods of the {self} have not run for {format_duration(waited)}. "
                "Check that enough nodes fit them, with `userfold doctor`."
            )

    @contextmanager
    def reporting_failure(self, step: str) -> Iterator[None]:
        """In a pod of the job, tells the waiting step why the block has failed."""
        try:
            yield
        except Failure as error:
            failure = FailureRecord(step=step, message=str(error), status=error.exit_status)
            self.run.store.swap(self.path(_FAILURE_FILE), None, failure.to_bytes())
            raise

    def end_if_orphaned(self) -> None:
        """In a pod of the job, starts a thread that deletes the job once the heartbeat stops.

        Kubeflow kills a cancelled step without warning, so the step cannot do that itself.
        """
        threading.Thread(target=self._watch_heartbeat, daemon=True).start()

    def _watch_heartbeat(self) -> None:
        timeout = float(os.environ.get("USERFOLD_ORPHAN_SECONDS", 600))
        last_heard = datetime.now(UTC)
        last_outage = datetime.min.replace(tzinfo=UTC)
        while True:
            try:
                with without_waiting():
                    heartbeat = self.run.store.read(self.path(_HEARTBEAT_FILE))
            except Failure:
                last_outage = datetime.now(UTC)  # the step could not write meanwhile either
            else:
                if heartbeat:
                    last_heard = datetime.fromisoformat(heartbeat.decode())
                if (datetime.now(UTC) - max(last_heard, last_outage)).total_seconds() > timeout:
                    break
            time.sleep(timeout / 20)
        emit("note", f"Its step is no longer running, so the {self} deletes itself.")
        self.delete()
        os.kill(os.getpid(), signal.SIGTERM)
