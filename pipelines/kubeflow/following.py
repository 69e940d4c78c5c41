"""Follows a run through Kubeflow's API, and reports its progress and its result."""

import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from ...core.errors import Failure
from ...core.formatting import format_duration
from ...core.runs.result import RunResult, ScoringResult
from ...core.runs.steps import memory_setting
from ..compiler.kubeflow import CompiledPipeline
from .client import Kubeflow, KubeflowError
from .pod_logs import PodLog, fetch_log
from .step_states import StepState, failed_driver, step_states

# kfp's wait_for_run_completion lacks CANCELED, so it would wait forever for a cancelled run.
ENDED_STATES = ("SUCCEEDED", "SKIPPED", "FAILED", "CANCELED")
_FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 5.0
#: A reply is parsed slowly, and grows with the run. Pauses keep polling to this share of a core.
_CPU_SHARE = 0.01
_LONGEST_SAVING_PAUSE_SECONDS = 60.0
_SERVER_WAIT_SECONDS = 600
_PENDING_HINT_SECONDS = 300
_LOG_TRIES = 3
_LOG_PAUSE_SECONDS = 1.0
_STATE_TEXTS = {
    "PENDING": "waiting for its pod",
    "RUNNING": "running",
    "RETRYING": "an attempt failed; waiting to retry",
}


class RunFollower:
    """Polls one run, and passes each change of a step's state to `log_message`."""

    def __init__(
        self,
        kubeflow: Kubeflow,
        run_id: str,
        compiled: CompiledPipeline,
        log_message: Callable[[str], None],
    ) -> None:
        self._kubeflow = kubeflow
        self._run_id = run_id
        self._compiled = compiled
        self._step_names = compiled.tasks.keys()
        self._log_message = log_message
        link = kubeflow.link(f"runs/details/{run_id}")
        #: Names the run in messages, by its link if there is one.
        self.reference = link or f"the run with the id {run_id}"
        self.logs: dict[str, PodLog] = {}  # by Argo node id
        self._last_status: dict[tuple[str, int], str] = {}  # by step name and pod number
        self._pending_since: dict[str, float] = {}
        self._was_terminated = False

    def wait(self, timeout_seconds: float) -> RunResult | ScoringResult | None:
        """Returns the run's result, or None if it succeeds but the server gives no log.

        Raises Failure if the run is terminated, outlasts the timeout, or fails for any reason but
        the spec's `fail_on`.
        """
        deadline = time.monotonic() + timeout_seconds
        pause = _FIRST_PAUSE_SECONDS
        while (seconds_left := deadline - time.monotonic()) > 0:
            time.sleep(min(pause, seconds_left))
            cpu_before = time.thread_time()
            run = self._fetch_run()
            steps = step_states(run, self._step_names)
            saving_pause = (time.thread_time() - cpu_before) / _CPU_SHARE
            pause = max(
                min(1.5 * pause, _LONGEST_PAUSE_SECONDS),
                min(saving_pause, _LONGEST_SAVING_PAUSE_SECONDS),
            )
            self._show_changes(steps)
            states = [run.state, *(entry.state for entry in run.state_history or [])]
            # A terminated run passes through CANCELING and ends as FAILED.
            self._was_terminated |= "CANCELING" in states or "CANCELED" in states
            if run.state in ("FAILED", "CANCELED"):
                if unwanted_result := self._unwanted_result(steps):
                    return unwanted_result
                raise Failure(f"{self._explain_failure(run, steps)}\nSee {self.reference}")
            if run.state in ENDED_STATES:
                return self._result(steps)
        raise Failure(
            f"The run has not ended after {format_duration(timeout_seconds)}. See {self.reference}"
        )

    def fetch_remaining_logs(self) -> None:
        """Adds to `logs` the steps that have succeeded since the last poll."""
        with self._kubeflow.request("show the run") as client:
            run = client.get_run(self._run_id)
        for step in step_states(run, self._step_names):
            if step.state == "SUCCEEDED":
                self._fetch_log(step, max_tries=1)

    def _fetch_run(self) -> Any:
        """Fetches the run, and retries while the server is unavailable."""
        deadline = time.monotonic() + _SERVER_WAIT_SECONDS
        pause = _FIRST_PAUSE_SECONDS
        has_warned = False
        while True:
            try:
                with self._kubeflow.request("show the run") as client:
                    return client.get_run(self._run_id)
            except KubeflowError as error:
                if 0 < error.status < 500 or time.monotonic() > deadline:
                    error.args = (f"{error} The run itself is not affected. See {self.reference}",)
                    raise
                if not has_warned:
                    has_warned = True
                    self._log_message(
                        f"{error} Trying again for {format_duration(_SERVER_WAIT_SECONDS)}."
                    )
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    def _show_changes(self, steps: list[StepState]) -> None:
        pod_counts = Counter[str]()
        for step in steps:
            pod_counts[step.name] += 1
            pod = (step.name, pod_counts[step.name])
            status = self._describe(step)
            if self._last_status.get(pod) == status:
                continue
            self._last_status[pod] = status
            self._log_message(f"{step.name:<15} {status}")
            if step.state == "SUCCEEDED":
                self._show_notes(step)

    def _show_notes(self, step: StepState) -> None:
        log = self._fetch_log(step, max_tries=1)
        if log is None:
            return
        for event in log.events("note", "warning", "waiting"):
            prefix = "warning: " if event.kind == "warning" else ""
            self._log_message(f"  {prefix}{event.text}")

    def _describe(self, step: StepState) -> str:
        if step.state == "SUCCEEDED":
            return f"done in {format_duration(step.seconds)}"
        if step.state == "FAILED":
            return f"failed after {format_duration(step.seconds)}"
        text = _STATE_TEXTS.get(step.state, step.state.lower())
        if len(step.attempt_ids) > 1 and step.state != "RETRYING":
            text += f" (attempt {len(step.attempt_ids)})"
        if step.state == "PENDING":
            since = self._pending_since.setdefault(f"{step.name} {text}", time.monotonic())
            if time.monotonic() - since > _PENDING_HINT_SECONDS:
                text += (
                    f" for over {format_duration(_PENDING_HINT_SECONDS)}. Perhaps no node has "
                    "room, or its image or secret is missing. Try `userfold doctor`."
                )
        return text

    def _fetch_log(self, step: StepState, max_tries: int = _LOG_TRIES) -> PodLog | None:
        """Returns the log of the step's last attempt. Archiving it can take a few tries."""
        if not step.attempt_ids:
            return None
        node_id = step.attempt_ids[-1]
        metadata = next(iter(self._compiled.pods.values()), {}).get("podMetadata", {})  # of all
        for try_number in range(max_tries):
            if node_id in self.logs:
                break
            if try_number > 0:
                time.sleep(_LOG_PAUSE_SECONDS)
            if log := fetch_log(self._kubeflow, self._run_id, step.name, node_id, metadata):
                self.logs[node_id] = log
        return self.logs.get(node_id)

    def _result(self, steps: list[StepState]) -> RunResult | ScoringResult | None:
        """Reads the result from the exit task's log or, failing that, from the last step's."""
        result = None
        for step in reversed(steps[-2:]):
            log = None if result else self._fetch_log(step)
            if log:
                result = log.result()
        return result

    def _unwanted_result(self, steps: list[StepState]) -> RunResult | ScoringResult | None:
        """Returns the result of a run that has failed only because `fail_on` lists its outcome."""
        failed = [step for step in steps if step.state == "FAILED"]
        if self._was_terminated or [step.name for step in failed] != ["check-outcome"]:
            return None
        log = self._fetch_log(failed[0])
        return log.result() if log else None

    def _explain_failure(self, run: Any, steps: list[StepState]) -> str:
        if self._was_terminated:
            during = f" during {steps[-1].name}" if steps else ""
            return f"The run was terminated{during}. Finished work is kept for the next run."
        failed_steps = [step for step in steps if step.state == "FAILED"]
        causes = [step for step in failed_steps if step.name != "conclude"]  # it fails with any
        failed = next(filter(None, [*causes, failed_driver(run), *failed_steps]), None)
        if failed is None:
            cause = run.error.message if run.error else "Kubeflow did not say which step or why."
            return f"The run failed. {cause}"
        if log := self._fetch_log(failed):
            return log.explain_failure(failed.name)
        text = f"{failed.name} failed, and the server gave no log for it."
        if failed.name in self._step_names:
            text += f" If the UI says OOMKilled, raise {memory_setting(failed.name)}."
        return text
