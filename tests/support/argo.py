"""Runs the commands of an Argo WorkflowTemplate in order, as Argo's controller would."""

import json
import re
import subprocess
from pathlib import Path


def on_this_machine(container, decision_file, folder):
    """Runs a container's command, and returns the content of its decision file."""
    own_file = Path(folder, "decision")
    command = [*container["command"], *container["args"]]
    if decision_file:
        command = [part.replace(decision_file, str(own_file)) for part in command]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return own_file.read_text() if decision_file else None


def run_workflow(template, uid, run_container, **parameters):
    """Returns the names of the tasks that ran."""
    workflow = template["spec"]
    defaults = {item["name"]: item["value"] for item in workflow["arguments"]["parameters"]}
    values = {f"workflow.parameters.{k}": v for k, v in (defaults | parameters).items()}
    values["workflow.uid"] = uid
    templates = {item["name"]: item for item in workflow["templates"]}
    states, succeeded = {}, []
    for task in templates[workflow["entrypoint"]]["dag"]["tasks"]:
        assert set(task.get("dependencies", [])) <= states.keys()
        if not _holds(task.get("depends", ""), states):
            states[task["name"]] = "Omitted"
            continue
        if "false ==" in _fill(task.get("when", ""), values):
            states[task["name"]] = "Skipped"
            continue
        step = templates[task["template"]]
        outputs = step.get("outputs", {}).get("parameters")
        decision_file = outputs[0]["valueFrom"]["path"] if outputs else None
        decision = run_container(_fill(step["container"], values), decision_file)
        if outputs:
            assert decision in ("true", "false")
            values[f"tasks.{task['name']}.outputs.parameters.Output"] = decision
        states[task["name"]] = "Succeeded"
        succeeded.append(task["name"])
    if "onExit" in workflow:
        run_container(_fill(templates[workflow["onExit"]]["container"], values), None)
        succeeded.append(workflow["onExit"])
    return succeeded


def _holds(depends, states):
    """Evaluates an expression such as `a.Succeeded && (b.Succeeded || b.Skipped)`."""
    return all(
        any(states[name] == state for name, state in re.findall(r"([\w-]+)\.(\w+)", term))
        for term in filter(None, depends.split(" && "))
    )


def _fill(document, values):
    """Fails on a variable that has no value, as Argo does."""
    text = json.dumps(document)
    return json.loads(re.sub(r"\{\{([\w.-]+)\}\}", lambda match: str(values[match[1]]), text))
