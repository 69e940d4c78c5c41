"""Tests `submit --wait` and `verify` on Kubeflow's recorded replies and on executed runs."""

import copy
import itertools
import json
import re
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import pytest
from support.data import for_task
from support.servers import wait_until
from support.workflows import Execution, Replay

from userfold.core.runs.steps import STEPS
from userfold.core.store import open_store
from userfold.pipelines.kubeflow import following

EXPORT_ATTEMPT, SNAPSHOT_ATTEMPT = "churn-wn6zw-155222973", "bad-9g92k-303319486"


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(following, "_LONGEST_PAUSE_SECONDS", 0.25)
    monkeypatch.setattr(following, "_CPU_SHARE", 1)
    monkeypatch.setattr(following, "_LOG_PAUSE_SECONDS", 0)


@pytest.fixture
def recorded(public):
    def read(name):
        text = (public / "contracts/recorded" / name).read_text()
        return json.loads(text) if name.endswith(".json") else text

    return read


@pytest.fixture
def replay(backend, command, cluster_spec):
    def submit(*replies, logs=None, flags=("--wait",), status=0):
        backend.start = lambda run, pipeline: Replay(*replies, logs=logs)
        return command("submit", cluster_spec, *flags, status=status)

    return submit


def test_a_recorded_success_shows_each_step_and_the_verdict(replay, recorded):
    # The recorded image did not log the result yet.
    result = {"run": "r", "outcome": "promoted", "version": 1, "reason": "It is better."}
    log = recorded("log-export.txt").replace("\ndone: ", f"\nresult: {json.dumps(result)}\ndone: ")
    logs = {EXPORT_ATTEMPT: log}
    printed = replay("PENDING", 503, recorded("run-succeeded.json"), logs=logs)
    times = re.findall(r"(?m)^(\S+) +done in (.*)", printed)
    assert times == list(
        zip(STEPS, ["16 s", "18 s", "18 s", "2 minutes", "29 s", "29 s"], strict=True)
    )
    assert "Promoted Churn_v2@1. It is better." in printed
    assert "launcher" not in printed and "driver" not in printed


@pytest.mark.parametrize("through_the_ui", [False, True])
def test_a_recorded_failure_gives_the_steps_own_message(replay, recorded, backend, through_the_ui):
    backend.is_behind_the_ui = through_the_ui
    logs = {SNAPSHOT_ATTEMPT: recorded("log-failed-snapshot.txt")}
    flags = ["--wait", "--set=cluster.pod_labels.team=crm"]  # which changes the pods' names
    printed = replay(recorded("run-failed.json"), logs=logs, flags=flags, status=1)
    assert "Error: snapshot failed: data.user: there is no column 'custmer'" in printed
    assert f"'customer'?\nSee {'http' if through_the_ui else 'the run with the id'}" in printed
    assert "split-by-user" not in printed


def test_a_recorded_retry_and_a_termination_are_named(replay, recorded):
    retrying = recorded("run-retrying.json")
    ends = [retrying | {"state": state} for state in ("CANCELING", "FAILED")]
    printed = replay(retrying, *ends, status=1)
    assert re.search(r"(?m)^train +running \(attempt 2\)$", printed)
    assert "The run was terminated during train" in printed


def test_a_pod_that_stays_pending_gets_a_hint_and_waiting_has_an_end(replay, recorded, monkeypatch):
    monkeypatch.setattr(following, "_PENDING_HINT_SECONDS", 0.3)
    run = recorded("run-retrying.json")
    for node in run["run_details"]["task_details"]:
        if node["display_name"] == "executor(1)":
            node["state"] = "PENDING"
    printed = replay(run, flags=["--wait", "--timeout=0.04"], status=1)
    assert "waiting for its pod (attempt 2)\n" in printed and "userfold doctor" in printed
    assert "has not ended after 2 s" in printed


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ("", "ran out of memory: raise cluster.step_memory"),
        ("{F} failed to execute component: exit status 137\n", "out of memory: raise cluster.step"),
        ("{F} failed to execute component: signal: killed\n", "out of memory: raise cluster.step"),
        ("{F} failed to execute component: exit status 139\n", "without a message (failed to"),
        ("done: snapshot\n{F} failed to upload: connection refused\n", "refused. If the store"),
        ("error: It is not valid:\n  one\n  two\n{F} exit status 2\n", "valid:\n  one\n  two\nSee"),
        (
            "Traceback (most recent call last):\n  x\nKeyError: 1\n{F} exit status 1\n",
            "KeyError: 1\nSee",
        ),
    ],
)
def test_each_way_to_fail_is_told_apart(replay, recorded, ending, expected):
    start = recorded("log-failed-snapshot.txt").partition("error: data.user")[0]
    log = start + ending.format(F="F1226 08:13:42.056352      15 main.go:59]")
    assert expected in replay(recorded("run-failed.json"), logs={SNAPSHOT_ATTEMPT: log}, status=1)


def test_without_logs_it_says_so_and_gives_the_link(replay, recorded, backend):
    backend.is_behind_the_ui = True
    for name, status in (("run-succeeded.json", 0), ("run-failed.json", 1)):
        after = replay(recorded(name), status=status).partition("gave no log")[2]
        assert "/#/runs/details/" in after


def test_waiting_keeps_to_its_share_of_a_core(replay, recorded, monkeypatch):
    monkeypatch.setattr(following, "_CPU_SHARE", 0.05)
    clock = SimpleNamespace(pauses=[], monotonic=time.monotonic)
    clock.sleep = clock.pauses.append
    clock.thread_time = partial(next, itertools.count(step=0.5))  # each poll takes this long
    monkeypatch.setattr(following, "time", clock)
    replay("RUNNING", "RUNNING", "SUCCEEDED")
    assert clock.pauses == [0.25, 10, 10]


def test_a_failed_driver_is_named(replay, recorded):
    run = recorded("run-failed.json")
    nodes = [n for n in run["run_details"]["task_details"] if "driver" in n["display_name"]]
    [driver] = [node for node in nodes if node["display_name"] == "snapshot-driver"]
    driver["state"] = "FAILED"
    run["run_details"]["task_details"] = [*nodes, driver | {"display_name": "conclude"}]
    logs = {driver["child_tasks"][0]["pod_name"]: "F1226 08:13:42.05  15 main.go:1] bad cpu\n"}
    assert "running snapshot-driver: bad cpu" in replay(run, logs=logs, status=1)


def test_logs_are_found_where_argo_has_no_retry_nodes(replay, recorded):
    run = copy.deepcopy(recorded("run-failed.json"))
    nodes = [n for n in run["run_details"]["task_details"] if "(" not in n["display_name"]]
    run["run_details"]["task_details"] = nodes
    [step] = [node for node in nodes if node["display_name"] == "snapshot"]
    logs = {step["child_tasks"][0]["pod_name"]: recorded("log-failed-snapshot.txt")}
    assert "no column 'custmer'" in replay(run, logs=logs, status=1)


def test_a_server_that_stays_away_is_given_up_on(replay, monkeypatch):
    monkeypatch.setattr(following, "_SERVER_WAIT_SECONDS", 1)
    assert "The run itself is not affected" in replay("RUNNING", 503, status=1)


@pytest.fixture
def cluster(backend, bucket, minio, tmp_path):
    """Makes the stand-in really run steps. Returns a function that gives the last run."""
    backend.start = lambda run, pipeline: Execution(
        run, pipeline, tmp_path / "pods", minio, artifacts=f"{bucket}/.kubeflow"
    )
    return lambda: list(backend.workflows.values())[-1] if backend.workflows else None


@pytest.fixture
def submit(cluster, job, bucket, command, monkeypatch, capsys):
    open_store(bucket).write("data.csv", for_task("binary").to_csv(index=False).encode())
    job.store = f"{bucket}/store"
    job.write(
        None, "binary", data={"path": f"{bucket}/data.csv"}, cluster={"image": "i", "gpus": 0}
    )

    def run(*flags, status=0):
        return command("submit", job.spec_file, "--store", job.store, *flags, status=status)

    return run


def json_in(printed):
    return json.JSONDecoder().raw_decode(printed)[0]


def test_an_executed_run_prints_what_a_local_run_does(submit, cluster, job, command, recorded):
    printed = submit("--json")
    assert "train: 4" in printed  # a note from split-by-user's log
    result = json_in(printed)
    run = cluster()
    assert (result["outcome"], result["version"], result["run"]) == ("promoted", 1, run.run_id)
    stored = command("runs", "show", run.run_id, "--store", job.store, "--json")
    assert result == json.loads(stored) and tuple(result["steps"]) == STEPS

    def node_names(reply):
        names = [node["display_name"] for node in reply["run_details"]["task_details"]]
        return Counter(name for name in names if name.startswith((*STEPS, "executor")))

    of_exit_task = Counter(["executor", "executor(0)"])  # the recorded run had none
    assert node_names(run.status()) == node_names(recorded("run-succeeded.json")) + of_exit_task

    def first_page(step, output):  # as the UI sorts and pages metrics
        metadata = run.outputs[step]["artifacts"][output]["artifacts"][0]["metadata"]
        return sorted(metadata.items())[:10]

    roc_auc = result["metrics"]["y"]["roc_auc"]["value"]
    outcome, reason, main, *_ = first_page("export", "outcome")
    assert outcome == ("01. outcome", "promoted as version 1")
    assert (reason, main) == (("02. reason", result["reason"]), ("03. y roc_auc", roc_auc))
    metrics = first_page("evaluate", "metrics")
    assert (metrics[0], metrics[2]) == (("01. verdict", "passed the gate"), main)
    assert "<polyline" in run.artifact_path("train", "loss_curves").read_text()

    assert first_page("conclude", "verdict")[:3] == [("01. outcome", "promoted"), reason, main]
    assert "ROC AUC" in run.artifact_path("conclude", "run_report").read_text()

    again = submit("--wait")
    assert "Unchanged job@1" in again and "roc_auc" in again
    assert re.findall(r"(?m)^(\S+) +done in", again) == ["snapshot", "conclude"]
    assert list(cluster().outputs) == ["snapshot", "conclude"]
    assert "<html" in cluster().artifact_path("snapshot", "snapshot_report").read_text()


def test_a_deleted_pod_is_retried_and_a_rejection_is_told(submit, cluster):
    def delete_the_train_pod():
        wait_until(lambda: cluster() and cluster().running_step == "train", "training", 120)
        cluster().delete_pod()

    with ThreadPoolExecutor(1) as pool:
        deleting = pool.submit(delete_the_train_pod)
        printed = submit("--wait", "--set=gate.floors.roc_auc=1")
    deleting.result()
    assert "(attempt 2)" in printed and "Rejected. The candidate's roc_auc on y is" in printed


def test_an_executed_failure_needs_no_store_and_leaves_a_record(submit, job, command, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delenv("AWS_SECRET_ACCESS_KEY")
        printed = submit("--json", "--set=data.user=usr", status=1)
    assert re.search(r"snapshot failed: data\.user.*'usr'", json_in(printed)["error"])
    assert "failed   snapshot: data.user" in command("runs", "list", "job", "--store", job.store)


def test_a_retried_run_ends_like_any_other(submit, cluster, bucket, minio, webhook, monkeypatch):
    monkeypatch.setitem(minio, "USERFOLD_NOTIFY_URL", webhook.address)  # the pods' secret
    open_store(bucket).remove(["data.csv"])
    assert "snapshot failed" in submit("--wait", status=1)
    open_store(bucket).write("data.csv", for_task("binary").to_csv(index=False).encode())
    cluster().retry()
    cluster().thread.join(120)
    assert cluster().state == "SUCCEEDED"
    titles = [message["title"] for message in webhook.messages]
    assert titles == ["job: retraining failed", "job: version 1 is live"]
    [verdict] = cluster().outputs["conclude"]["artifacts"]["verdict"]["artifacts"]
    assert verdict["metadata"]["01. outcome"] == "promoted"


def everything(backend, bucket):
    return copy.deepcopy(backend.objects), open_store(bucket).list("")


@pytest.fixture
def shared_cluster(cluster, backend, bucket, command, cluster_spec):
    """Adds someone else's pipeline, run and files, and checks that only those remain."""
    start, backend.start = backend.start, lambda run, pipeline: Replay("RUNNING")
    command("upload", cluster_spec)
    command("submit", cluster_spec)
    backend.start = start
    for path in ("store/verify-0000000000/live.json", "store/churn/x", ".kubeflow/churn/1/x"):
        open_store(bucket).write(path, b"theirs")
    before = everything(backend, bucket)
    yield lambda *flags, status=0: command(
        "verify", "--image=i", "--store", f"{bucket}/store", *flags, status=status
    )
    assert everything(backend, bucket) == before


def test_verify_proves_an_installation_and_removes_only_its_own(shared_cluster, cluster):
    printed = shared_cluster()
    assert re.search(r"The installation works. .* ROC AUC of 0\.[78]", printed)
    assert tuple(cluster().outputs) == (*STEPS, "conclude") and "cannot be removed" not in printed


def test_verify_names_a_fault_of_the_installation_and_cleans_up(
    shared_cluster, backend, minio, tmp_path
):
    secret = minio | {"AWS_SECRET_ACCESS_KEY": "mistyped"}
    backend.start = lambda run, pipeline: Execution(run, pipeline, tmp_path, secret)
    printed = shared_cluster(status=1)
    assert "snapshot failed" in printed and "Check AWS_ACCESS_KEY_ID" in printed


def test_verify_terminates_a_run_that_takes_too_long(shared_cluster, cluster):
    assert "has not ended after" in shared_cluster("--timeout=0.03", status=1)
    assert [entry["state"] for entry in cluster().history][-2:] == ["CANCELING", "FAILED"]


def test_verify_removes_the_artifacts_of_a_step_that_ends_after_the_timeout(
    shared_cluster, cluster, backend
):
    def terminate_after_snapshot(terminate):
        wait_until(lambda: cluster().logs, "the end of snapshot", 120)
        return terminate()

    backend.faults["POST {run_id}:terminate"] = terminate_after_snapshot
    printed = shared_cluster("--timeout=0.001", status=1)
    assert "has not ended after" in printed and "cannot be removed" not in printed


def test_verify_does_not_take_success_on_trust(shared_cluster, backend):
    backend.start = lambda run, pipeline: Replay("SUCCEEDED")
    assert "left no result in" in shared_cluster(status=1)
