"""Follows a run through Kubeflow's API alone, and says what it does and how it ends."""

import time
from collections import Counter
from collections.abc import Callable, Collection
from typing import Any

from ...core.errors import Failure
from ...core.formatting import format_duration
from ...core.runs.result import RunResult, StepResult
from ...core.runs.step_names import memory_setting
from .connection import Kubeflow, Refused
from .pod_logs import PodLog, fetch_log
from .step_states import StepState, failed_driver, step_states

# The client's own waiting never ends for a cancelled run.
ENDED_STATES = ("SUCCEEDED", "SKIPPED", "FAILED", "CANCELED")
_LONGEST_PAUSE_SECONDS = 5.0
_SERVER_WAIT_SECONDS = 600
_PENDING_HINT_SECONDS = 300
_LOG_ATTEMPTS = 3
_LOG_PAUSE_SECONDS = 1.0
_STATE_TEXTS = {
    "PENDING": "waiting for its pod",
    "RUNNING": "running",
    "RETRYING": "an attempt failed; waiting to retry",
}


class RunFollower:
    def __init__(
        self,
        kubeflow: Kubeflow,
        run_id: str,
        step_names: Collection[str],
        say: Callable[[str], None],
    ) -> None:
        self._kubeflow, self._run_id, self._step_names = kubeflow, run_id, step_names
        self._say = say
        self.link = kubeflow.link(f"runs/details/{run_id}")
        self.logs: dict[str, PodLog] = {}  # by Argo node id
        self._shown: dict[tuple[str, int], str] = {}
        self._pending_since: dict[str, float] = {}
        self._was_terminated = False

    def wait(self, timeout_seconds: float) -> RunResult | None:
        """Raises if the run fails. Returns None if it succeeds and the server gives no log."""
        deadline, pause = time.monotonic() + timeout_seconds, 0.25
        while time.monotonic() < deadline:
            time.sleep(pause)
            pause = min(1.5 * pause, _LONGEST_PAUSE_SECONDS)
            run = self._fetch_run()
            steps = step_states(run, self._step_names)
            self._show_changes(steps)
            states = [run.state, *(entry.state for entry in run.state_history or [])]
            # A terminated run passes through CANCELING and ends as FAILED.
            self._was_terminated |= "CANCELING" in states or "CANCELED" in states
            if run.state in ("FAILED", "CANCELED"):
                raise Failure(f"{self._explain_failure(run, steps)}\nThe run is at {self.link}")
            if run.state in ENDED_STATES:
                return self._result(steps)
        raise Failure(
            f"The run has not ended after {format_duration(timeout_seconds)}: {self.link}"
        )

    def _fetch_run(self) -> Any:
        deadline, pause = time.monotonic() + _SERVER_WAIT_SECONDS, 0.25
        while True:
            try:
                with self._kubeflow.calling("show the run") as client:
                    return client.get_run(self._run_id)
            except Refused as refusal:
                if 0 < refusal.status < 500 or time.monotonic() > deadline:
                    refusal.args = (f"{refusal} The run itself is not affected: {self.link}",)
                    raise
                if pause == 0.25:
                    self._say(
                        f"{refusal} Trying again for {format_duration(_SERVER_WAIT_SECONDS)}."
                    )
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    def _show_changes(self, steps: list[StepState]) -> None:
        pods = Counter[str]()
        for step in steps:
            pods[step.name] += 1
            text = self._describe(step)
            if self._shown.get((step.name, pods[step.name])) == text:
                continue
            self._shown[step.name, pods[step.name]] = text
            self._say(f"{step.name:<15} {text}")
            if step.state == "SUCCEEDED" and (log := self._log(step, attempts=1)):
                for kind, remark in log.events("note", "warning", "waiting"):
                    self._say(f"  warning: {remark}" if kind == "warning" else f"  {remark}")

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
                    f" for over {format_duration(_PENDING_HINT_SECONDS)}. Perhaps no node has room, or "
                    "its image or secret is missing: try `userfold doctor`"
                )
        return text

    def _log(self, step: StepState, attempts: int = _LOG_ATTEMPTS) -> PodLog | None:
        """The log of the step's last attempt, which may be archived a moment after it ends."""
        if not step.attempt_ids:
            return None
        node_id = step.attempt_ids[-1]
        for attempt in range(attempts):
            if node_id in self.logs:
                break
            time.sleep(_LOG_PAUSE_SECONDS if attempt else 0)
            if log := fetch_log(self._kubeflow, self._run_id, step.name, node_id):
                self.logs[node_id] = log
        return self.logs.get(node_id)

    def _result(self, steps: list[StepState]) -> RunResult | None:
        log = self._log(steps[-1]) if steps else None
        result = log.result(self._run_id) if log else None
        if result and not result.steps:  # an image of release 0.1.0 does not log them
            result.steps = {s.name: StepResult(seconds=s.seconds, cached=False) for s in steps}
        return result

    def _explain_failure(self, run: Any, steps: list[StepState]) -> str:
        if self._was_terminated:
            during = f" during {steps[-1].name}" if steps else ""
            return f"The run was terminated{during}. Finished work is kept for the next run."
        failed = next((step for step in steps if step.state == "FAILED"), failed_driver(run))
        if failed is None:
            cause = run.error.message if run.error else "Kubeflow names no step and no cause."
            return f"The run failed. {cause}"
        if log := self._log(failed):
            return log.explain_failure(failed.name)
        text = f"{failed.name} failed, and the server gave no log for it."
        if failed.name in self._step_names:
            text += f" If the UI says OOMKilled, raise {memory_setting(failed.name)}."
        return text
