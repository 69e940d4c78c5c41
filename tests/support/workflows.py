"""Provides the stand-in server's runs, which replay recorded replies or really execute.

Both answer as Kubeflow Pipelines 2.17 with a stock Argo does. `test_kubeflow_runs.py` compares the
executed kind with the recorded replies.
"""

import json
import os
import random
import re
import signal
import subprocess
import threading
import uuid
from datetime import UTC, datetime
from pathlib import Path

from kfp import dsl

from support.flattening import flatten
from userfold.core.store import open_store
from userfold.pipelines.compiler.kubeflow import CompiledPipeline

NOT_ENDED = "0001-01-01T00:00:00Z"


class Replay:
    """Gives each reply once, and then repeats the last. A number is an HTTP error."""

    def __init__(self, *replies, logs=None):
        self.replies = list(replies)
        self.logs = logs or {}

    def status(self):
        reply = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
        if isinstance(reply, int):
            return reply
        if isinstance(reply, str):
            return {"state": reply}
        return {key: reply[key] for key in ("state", "run_details", "state_history")}

    def terminate(self):
        self.replies = ["CANCELING", "FAILED"]


def _now():
    return f"{datetime.now(UTC):%FT%TZ}"


def _launcher_line(level, text):
    return f"{level}{datetime.now(UTC):%m%d %H:%M:%S.%f}      15 launcher_v2.go:1] {text}\n"


def as_pod_argument(text, variables=None):
    """Kubernetes turns $$ into $, and $(NAME) into a variable's value."""
    return re.sub(
        r"\$\$|\$\((\w+)\)",
        lambda match: (variables or {}).get(match[1], match[0]) if match[1] else "$",
        text,
    )


def on_this_machine(image, command, environment, folder):
    return command


class Execution:
    """Runs a compiled pipeline's own commands, a process or container a step."""

    def __init__(self, run, pipeline, folder, secret, launch=on_this_machine, artifacts=None):
        """`secret` is the content of the store's secret, and `artifacts` the pipeline root."""
        self.run_id = run["run_id"]
        self.compiled = CompiledPipeline(*pipeline)
        self.parameters = self.compiled.defaults | run["runtime_config"].get("parameters", {})
        self.folder = Path(folder, self.run_id)
        self.secret = secret
        self.launch = launch
        self.artifacts = artifacts
        self.state = "PENDING"
        self.history = []
        self.nodes = []
        self.logs = {}
        self.outputs = {}
        self.process = None
        self.running_step = None
        self.log_file = None
        self._pod_was_deleted = False
        self._lock = threading.RLock()
        self._succeeded = set()
        self._start()

    def _start(self):
        self.thread = threading.Thread(target=self._execute, daemon=True)
        self.thread.start()

    def retry(self):
        """Like Retry in the UI, it keeps each task that has succeeded, even the exit task."""
        assert self.state == "FAILED"
        self._start()

    def status(self):
        with self._lock:
            nodes = [{k: v for k, v in node.items() if k != "id"} for node in self.nodes]
            status = {
                "state": self.state,
                "state_history": self.history,
                "run_details": {"task_details": sorted(nodes, key=lambda node: node["task_id"])},
            }
            return json.loads(json.dumps(status))

    def terminate(self):
        self._enter("CANCELING")
        self.kill_pod()

    def delete_pod(self):
        self._pod_was_deleted = True
        self.kill_pod()

    def kill_pod(self):
        """Kills the step, as the kernel kills a pod that exceeds its memory limit."""
        if self.process and self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)

    def _enter(self, state):
        with self._lock:
            self.state = state
            self.history.append({"update_time": _now(), "state": state})

    def _add_node(self, name, parent=None, started=None):
        started = started or _now()
        node = {
            "id": f"{self.compiled.name}-abcde-{random.getrandbits(32)}",
            "run_id": self.run_id,
            "task_id": str(uuid.uuid4()),
            "display_name": name,
            "create_time": started,
            "start_time": started,
            "end_time": NOT_ENDED,
            "state": "RUNNING",
        }
        with self._lock:
            self.nodes.append(node)
            if parent:
                parent.setdefault("child_tasks", []).append({"pod_name": node["id"]})
        return node

    def _end(self, nodes, succeeded):
        with self._lock:
            for node in nodes:
                node.update(state="SUCCEEDED" if succeeded else "FAILED", end_time=_now())

    def _execute(self):
        self._enter("RUNNING")
        succeeded = False
        try:
            tasks = flatten(self.compiled)
            succeeded = all(self._run_task(task) for task in tasks if not task.is_exit_task)
            if tasks[-1].is_exit_task and self.state == "RUNNING":  # not after Terminate
                succeeded &= self._run_task(tasks[-1])
        finally:
            self._enter("SUCCEEDED" if succeeded and self.state == "RUNNING" else "FAILED")

    def _run_task(self, task):
        conditions = ({"taskOutputParameter": output} for output in task.conditions)
        if not all(self._value(condition) for condition in conditions):
            return True
        return self._run_step(task)

    def _run_step(self, task):
        if task.name in self._succeeded:
            return True
        driver = self._add_node(f"{task.name}-driver")
        self._end([driver, self._add_node(f"{task.name}-driver(0)", driver)], True)
        with self._lock:
            step = self._add_node(task.name)
            inner = self._add_node(f"{task.name}(0)", step, step["start_time"])
            executor = self._add_node("executor", inner, step["start_time"])
            attempt = self._add_node("executor(0)", executor, step["start_time"])
        retries = self.compiled.tasks[task.name].get("retryPolicy", {}).get("maxRetryCount", 0)
        for number in range(1, retries + 2):
            self._pod_was_deleted = False
            succeeded = self.state == "RUNNING" and self._run_pod(task, attempt["id"])
            self._end([attempt], succeeded)
            # The stock policy is OnError, which retries a deleted pod and no exit status.
            if not self._pod_was_deleted or number > retries:
                break
            attempt = self._add_node(f"executor({number})", executor)
        self._end([step, inner, executor], succeeded)
        if succeeded:
            self._succeeded.add(task.name)
        return succeeded

    def _value(self, source):
        if name := source.get("componentInputParameter"):
            return self.parameters[name]
        if output := source.get("taskOutputParameter"):
            produced = self.outputs[output["producerTask"]]["parameterValues"]
            return produced[output["outputParameterKey"]]
        constant = source["runtimeValue"]["constant"]
        return self.run_id if constant == dsl.PIPELINE_JOB_ID_PLACEHOLDER else constant

    def artifact_path(self, step, name):
        return self.folder / step / name

    def _executor_input(self, task):
        component = self.compiled.component(self.compiled.tasks[task.name])
        input_definitions = component["inputDefinitions"]
        values, inputs = {}, {}
        for name, definition in input_definitions.get("parameters", {}).items():
            source = task.inputs.get(name)
            values[name] = self._value(source) if source else definition["defaultValue"]
        for name in input_definitions.get("artifacts", {}):
            source = task.inputs[name]["taskOutputArtifact"]
            uri = self.artifact_path(source["producerTask"], source["outputArtifactKey"])
            inputs[name] = {"artifacts": [{"name": name, "uri": str(uri)}]}
        output_definitions = component.get("outputDefinitions", {})
        outputs = {
            name: {
                "artifacts": [
                    {
                        "name": name,
                        "type": definition["artifactType"],
                        "uri": str(self.artifact_path(task.name, name)),
                    }
                ]
            }
            for name, definition in output_definitions.get("artifacts", {}).items()
        }
        return {
            "inputs": {"parameterValues": values, "artifacts": inputs},
            "outputs": {
                "artifacts": outputs,
                "parameters": {
                    name: {"outputFile": str(self.artifact_path(task.name, name))}
                    for name in output_definitions.get("parameters", {})
                },
                "outputFile": str(self.artifact_path(task.name, "output_metadata.json")),
            },
        }

    def _run_pod(self, task, node_id):
        container, pod = self.compiled.executor(task.name)
        folder = self.folder / task.name
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o777)  # for a container's user
        environment = {
            pair["envVar"]: self.secret[pair["secretKey"]]
            for secret in pod.get("secretAsEnv", [])
            for pair in secret["keyToEnv"]
        }
        # The parameters are arguments twice: of the driver's pod, and then of the step's.
        executor_input = as_pod_argument(json.dumps(self._executor_input(task)))
        command = [*container["command"], *container["args"]]
        command = [executor_input if part == "{{$}}" else part for part in command]
        command = [as_pod_argument(part, environment) for part in command]
        environment |= self._mount_secret(container, pod, self.folder / "secret")
        field = re.search(r"pipelinechannel--(\w+)", container["image"])
        image = self.parameters[field[1]] if field else container["image"]
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("AWS_", "KF_"))}
        log_file = self.folder / f"{node_id}.log"
        with log_file.open("w") as log:
            log.write(_launcher_line("I", "Setting log level to: '1'"))
            log.flush()
            self.process = subprocess.Popen(
                self.launch(image, command, environment, self.folder),
                stdout=log,
                stderr=log,
                env=inherited | environment,
                cwd=folder,  # podman leaves a file here when a container runs out of memory
                start_new_session=True,
            )
            self.running_step = task.name
            self.log_file = log_file
            status = self.process.wait()
            self.running_step = None
        if self._pod_was_deleted:
            return False
        text = log_file.read_text()
        if status == 0:
            text += self._publish_outputs(task.name)
        elif status > 0:  # or else the launcher was killed too
            text += _launcher_line("F", f"failed to execute component: exit status {status}")
        self.logs[node_id] = text
        return status == 0

    def _mount_secret(self, container, pod, folder):
        """Returns the container's own variables, with the mount's path replaced by `folder`."""
        variables = {item["name"]: item["value"] for item in container.get("env", [])}
        for volume in pod.get("secretAsVolume", []):
            folder.mkdir(exist_ok=True)
            for key, value in self.secret.items():
                (folder / key).write_text(value)
            for name, value in variables.items():
                variables[name] = value.replace(volume["mountPath"], str(folder))
        return variables

    def _publish_outputs(self, step):
        metadata = self.artifact_path(step, "output_metadata.json")
        self.outputs[step] = json.loads(metadata.read_text()) if metadata.exists() else {}
        if not self.artifacts:
            return ""
        root = f"{self.artifacts}/{self.compiled.name}/{self.run_id}/{step}"
        for file in (self.folder / step).iterdir():
            open_store(root).write(file.name, file.read_bytes())
        uri = json.dumps({"uri": root.replace("s3://", "minio://")})
        return _launcher_line("I", f"ExecutorOutput: {uri}")
