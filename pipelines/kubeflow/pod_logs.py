"""Fetches a pod's log, and separates the step's own lines from those of KFP's launcher."""

import json
import re
from dataclasses import dataclass
from typing import NamedTuple

from ...core.runs.result import RunResult, ScoringResult
from ...core.runs.steps import memory_setting
from .client import Kubeflow

_EVENT = re.compile(r"(start|hint|progress|note|warning|waiting|outcome|result|done|error): (.*)")
_LAUNCHER = re.compile(r"([IWEF])\d{4} [\d:.]+ +\d+ \S+:\d+\] (.*)")
_OTHER_PROGRAMS = ("[KFP Executor ", "time=")
_TRACEBACK = "Traceback (most recent call last):"
_TRACEBACK_LINES_SHOWN = 30


def fetch_log(
    kubeflow: Kubeflow,
    run_id: str,
    step: str,
    node_id: str,
    pod_metadata: dict[str, dict[str, str]],
) -> "PodLog | None":
    """Returns the log of an attempt that has ended, or None if the server does not give it."""
    requests = [(f"/apis/v1alpha1/runs/{run_id}/nodes/{node_id}/log", {})]
    # The UI's server does not pass that request on. Its own route takes the pod's name, which
    # holds the name of an Argo template that differs between Kubeflow's versions. On 2.17 it
    # counts the pod's annotations and labels.
    workflow, _, number = node_id.rpartition("-")
    annotations, labels = (len(pod_metadata.get(key, {})) for key in ("annotations", "labels"))
    for prefix in (f"metadata-{annotations}-{labels}-retry-", "retry-", "", f"comp-{step}-"):
        pod = f"{workflow}-{prefix}system-container-impl-{number}"
        query = {"podname": pod, "runid": run_id, "podnamespace": kubeflow.namespace or ""}
        requests.append(("/k8s/pod/logs", query))
    for path, query in requests:
        text = kubeflow.read_text(path, query)
        # Both servers answer some errors with status 200, as JSON or as the UI's page.
        if text and not text.lstrip().startswith(('{"error', "<")):
            return PodLog(text)
    return None


class LogEvent(NamedTuple):
    """A line that a step printed as `kind: text`."""

    kind: str
    text: str


@dataclass
class PodLog:
    """The log of one attempt of a step."""

    text: str

    def events(self, *kinds: str) -> list[LogEvent]:
        """Returns the events of these kinds, in order."""
        matches = filter(None, map(_EVENT.fullmatch, self.text.splitlines()))
        return [LogEvent(match[1], match[2]) for match in matches if match[1] in kinds]

    def result(self) -> RunResult | ScoringResult | None:
        """Returns the run's result, if it ended in this step."""
        results = self.events("result")
        if not results:
            return None
        fields = json.loads(results[-1].text)
        result_type = ScoringResult if fields.get("pipeline") == "score" else RunResult
        return result_type.model_validate(fields)

    def explain_failure(self, step: str) -> str:
        """Returns the step's own error if it left one, or else the most likely cause."""
        if error := self._last_block("error: "):
            return f"{step} failed: " + "\n".join(error).removeprefix("error: ")
        if traceback := self._last_block(_TRACEBACK):
            return f"{step} crashed.\n" + "\n".join(traceback[-_TRACEBACK_LINES_SHOWN:])
        launcher_error = self._last_launcher_error()
        more_memory = f"raise {memory_setting(step)} in the spec"
        if re.search(r"exit status 137|signal: killed", launcher_error):
            return f"{step} was killed, most likely because it ran out of memory: {more_memory}."
        if (
            launcher_error
            and "exit status" not in launcher_error
            and "signal:" not in launcher_error
        ):
            return (
                f"Kubeflow failed before or after running {step}: {launcher_error}. If the store "
                "was unreachable, choose Retry in the UI. Finished work is kept."
            )
        if launcher_error:
            return f"{step} ended without a message ({launcher_error})."
        return (
            f"{step} stopped without a message. Unless the run was terminated or its pod was "
            f"deleted, it ran out of memory: {more_memory}."
        )

    def _last_block(self, prefix: str) -> list[str]:
        """Returns the last line with this prefix, and the lines that continue it."""
        lines = self.text.splitlines()
        starts = [number for number, line in enumerate(lines) if line.startswith(prefix)]
        if not starts:
            return []
        block = [lines[starts[-1]]]
        for line in lines[starts[-1] + 1 :]:
            if _EVENT.match(line) or _LAUNCHER.match(line) or line.startswith(_OTHER_PROGRAMS):
                break
            block.append(line)
        return block

    def _last_launcher_error(self) -> str:
        matches = filter(None, map(_LAUNCHER.match, self.text.splitlines()))
        errors = [match[2] for match in matches if match[1] in "EF"]
        return errors[-1].rstrip(". ") if errors else ""
