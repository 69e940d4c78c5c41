"""Retraining, scoring and notifications together: on this machine, on Kubeflow and on Argo."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.metadata import version

import pandas as pd
import pytest
import yaml
from support.argo import on_this_machine, run_workflow
from support.data import for_task
from support.job import ROOT, shared_between_tests
from support.servers import wait_until
from support.webhook import SECRET
from support.workflows import Execution

from userfold.core import InputError, load_spec
from userfold.core.store import open_store
from userfold.pipelines import compile_pipeline, run_pipeline
from userfold.pipelines.kubeflow import following

TABLE = for_task("binary", users=200)
FOLLOWED = ["scoring.after_retraining=true", "fail_on=unchanged"]


@pytest.fixture
@shared_between_tests
def trained(job):
    job.write(TABLE, "binary", cluster={"image": "i", "gpus": 0}).run()
    return job


def test_score_as_a_user_types_it(trained, webhook, command, monkeypatch):
    store = ["--store", trained.store]
    result = command.json("score", trained.spec_file, *store)
    assert len(pd.read_parquet(result["artifacts"]["scores"])) == len(TABLE)
    assert webhook.messages == []
    assert result["run"] in command("runs", "list", "--pipeline=score", *store)
    assert "Scored. job@1 scored 1,800 rows" in command("runs", "show", result["run"], *store)

    TABLE.assign(x=None).to_csv(trained.folder / "broken.csv", index=False)
    flags = ["--data=broken.csv", "--fail-on=stopped"]
    monkeypatch.chdir(trained.folder)
    printed = command.streams("score", trained.spec_file, *store, *flags, status=3)
    assert printed.out.startswith("Scoring stopped") and "'x'" in printed.out
    assert [message["title"] for message in webhook.messages] == ["job: scoring stopped"]


def test_a_run_scores_whatever_its_outcome_and_can_turn_red(trained, command):
    flags = ["--set=scoring.after_retraining=true", "--fail-on=rejected,unchanged", "--json"]
    printed = command.streams("run", trained.spec_file, "--store", trained.store, *flags, status=3)
    result = json.loads(printed.out)
    assert (result["outcome"], result["scoring"]["outcome"]) == ("unchanged", "scored")
    assert {"report", "scores"} <= result["artifacts"].keys()
    assert "fail_on" in printed.err


def test_a_local_failure_is_told(job, webhook, command):
    job.write(TABLE, "binary", data={"user": "usr"})
    printed = command("run", job.spec_file, "--store", job.store, status=2)
    [message] = webhook.messages
    assert "'usr'" in message["message"] and SECRET not in printed


def test_no_promote_changes_nothing_live_and_the_screen_is_narrow(job, webhook, command):
    job.write(TABLE, "binary").run("features.exclude=x")

    def live_files():
        folders = ("job/versions", "job/serving", "job/rejected")
        store = open_store(job.store)
        return store.read("job/live.json"), [store.list(folder) for folder in folders]

    before = live_files()
    flags = ["--store", job.store, "--no-promote", "--fail-on=stopped"]
    lines = command.streams("run", job.spec_file, *flags).out.splitlines()
    assert lines[0].startswith("Stopped") and "passed the gate" in lines[0]
    assert all(len(line) <= 80 or job.store in line for line in lines) and len(lines) < 20
    assert live_files() == before and webhook.messages == []
    result = job.run()
    assert (result.outcome, result.version, result.steps["train"].cached) == ("promoted", 2, True)
    assert command("--version") == f"userfold {version('userfold')}\n"


def test_run_pipeline_takes_a_dataframe(tmp_path, capsys):
    spec = {"name": "job", "data": {"user": "user"}, "train": {"epochs": 3}}
    spec["targets"] = [{"column": "y", "task": "binary"}]
    result = run_pipeline(spec, tmp_path, data=TABLE.set_index("user"))
    assert re.fullmatch(
        r"RunResult\(run='.*', outcome='promoted', version=1, y_roc_auc=0\.\d+\)", repr(result)
    )
    printed = capsys.readouterr()
    assert "split-by-user" in printed.err and not printed.out
    again = run_pipeline(spec, tmp_path, data=TABLE.set_index("user"), progress=False)
    assert again.outcome == "unchanged" and not capsys.readouterr().err
    with pytest.raises(InputError, match="give a DataFrame as `data=`"):
        run_pipeline(spec | {"data": {"user": "user", "path": TABLE}}, tmp_path)


@pytest.fixture
def submit(trained, backend, minio, webhook, command, monkeypatch):
    """Submits to the stand-in, whose pods have the address only in their secret."""
    monkeypatch.delenv("USERFOLD_NOTIFY_URL")
    monkeypatch.setattr(following, "_LONGEST_PAUSE_SECONDS", 0.25)
    secret = minio | {"USERFOLD_NOTIFY_URL": webhook.address}
    backend.start = lambda run, pipeline: Execution(run, pipeline, trained.folder / "pods", secret)
    return partial(command, "submit", trained.spec_file, "--store", trained.store, "--wait")


def last_run(backend):
    return next(reversed(backend.workflows.values()), None)


def test_on_kubeflow_an_unchanged_run_scores_and_turns_red(submit, backend):
    printed = submit(*(f"--set={text}" for text in FOLLOWED), status=3)
    assert "Unchanged job@1" in printed and "Scored. job@1 scored 1,800 rows" in printed
    run = last_run(backend)
    assert run.state == "FAILED" and list(run.outputs) == ["snapshot", "score", "conclude"]
    assert "Unchanged" in run.artifact_path("conclude", "run_report").read_text()


def test_on_kubeflow_a_killed_step_is_told(submit, backend, webhook, trained, command):
    def kill_training():
        def is_training():
            run = last_run(backend)
            beats = (
                (trained.folder / "store/job/runs").glob(f"{run.run_id}/heartbeat.json")
                if run
                else []
            )
            return any('"train"' in beat.read_text() for beat in beats)

        wait_until(is_training, "training", 300)
        last_run(backend).kill_pod()

    with ThreadPoolExecutor(1) as pool:
        killing = pool.submit(kill_training)
        submit("--set=train.seed=9", status=1)
    killing.result()
    [message] = webhook.messages
    assert (
        "train failed: It was killed" in message["message"]
        and "cluster.memory" in message["message"]
    )
    assert not any(SECRET in log for log in last_run(backend).logs.values())
    assert "failed" in command("runs", "list", "--store", trained.store)


def test_scoring_is_submitted_uploaded_and_scheduled_beside_retraining(submit, trained, command):
    assert "Scored. job@1 scored 1,800 rows" in submit("--pipeline=score")
    assert "Uploaded job-score" in command("upload", trained.spec_file, "--pipeline=score")
    for pipeline in ("retrain", "score"):
        command("schedule", "create", trained.spec_file, "--cron=0 2 * * 1", "--pipeline", pipeline)
    assert {line.split()[0] for line in command("schedule", "list").splitlines()} == {
        "job",
        "job-score",
    }


def test_the_ready_yaml_scores_and_retrains(trained, minio):
    for name, tasks in (("userfold-score", []), ("userfold", ["snapshot"])):
        pipeline = tuple(yaml.safe_load_all((ROOT / f"pipelines/{name}.yaml").read_text()))
        form = {"spec": str(trained.spec_file), "store": trained.store, "gpus": "0"}
        run = {"run_id": name, "runtime_config": {"parameters": form}}
        execution = Execution(run, pipeline, trained.folder, minio)
        execution.thread.join(300)
        assert execution.state == "SUCCEEDED", execution.logs
        assert list(execution.outputs) == [*tasks, "score", "check-outcome", "conclude"]
    assert open_store(trained.store).folders("job/scores") == ["userfold-score"]


@pytest.mark.slow
def test_on_argo_both_pipelines_score(trained):
    spec = load_spec(trained.spec_file, ["scoring.after_retraining=true"])
    file, run_container = (
        trained.folder / "argo.yaml",
        partial(on_this_machine, folder=trained.folder),
    )
    for pipeline, tasks in (("retrain", ["snapshot"]), ("score", [])):
        compile_pipeline(spec, file, store=trained.store, target="argo", pipeline=pipeline)
        done = run_workflow(yaml.safe_load(file.read_text()), pipeline, run_container)
        assert done == [*tasks, "score", "conclude"]
        latest = json.loads(open_store(trained.store).read("job/scores/latest.json"))
        assert latest["id"] == pipeline
