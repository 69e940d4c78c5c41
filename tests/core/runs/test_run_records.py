"""Each run has a record, however early and however silently it ends."""

import json
from datetime import UTC, datetime, timedelta

import pytest
import torch
from support.data import for_task
from support.servers import wait_until

from userfold.core import InputError
from userfold.core.errors import Failure
from userfold.core.runs import task
from userfold.core.runs.records import Heartbeat
from userfold.core.runs.run import Run
from userfold.core.runs.run_form import model_name
from userfold.core.store import open_store

TABLE = for_task("regression")


@pytest.fixture
def listed(job, command):
    return lambda: json.loads(command("runs", "list", "job", "--store", job.store, "--json"))


def test_a_first_run_that_fails_in_snapshot_is_listed_and_shown(job, listed, command):
    with pytest.raises(InputError):
        job.write(TABLE).run("data.user=usr")
    with pytest.raises(InputError):  # a slip in the run form, before there is a valid spec
        job.call("snapshot", run_id="form", overrides="train.epoks=3")
    first, second = listed()
    assert (first["outcome"], second["outcome"]) == ("failed", "failed")
    assert "snapshot: data.user" in first["reason"] and "epoks" in second["reason"]
    assert "Failed. snapshot:" in command("runs", "show", "form", "--store", job.store)
    command("gc", "--store", job.store)
    assert job.run().outcome == "promoted" and len(listed()) == 3


@pytest.mark.parametrize("spec", ["name: [\n", "name: ../x\n", "/no/such/spec.yaml", "- a\n"])
def test_a_run_without_a_readable_name_is_recorded_too(spec):
    assert model_name(spec) == "unnamed"


def test_a_crash_is_recorded(job, listed, monkeypatch):
    monkeypatch.setattr("userfold.components.compute_stats.executor.fit_features", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        job.write(TABLE).run()
    assert "compute-stats: It crashed with ZeroDivisionError" in listed()[0]["reason"]


@pytest.mark.parametrize(
    ("is_working", "silence", "state", "words"),
    [
        (True, timedelta(minutes=14), "unfinished", "dead after 15 minutes"),
        (True, timedelta(minutes=16), "dead", "running train, and has been silent for 16 minutes"),
        (False, timedelta(hours=11), "unfinished", "the step after train"),
        (False, timedelta(hours=13), "dead", "the limit is 12 hours"),
    ],
)
def test_a_silent_run_is_called_dead(job, listed, is_working, silence, state, words):
    run = Run(open_store(job.store), "job", job.write(TABLE).run(until="snapshot").run)
    beat = Heartbeat(
        step="train", at=(datetime.now(UTC) - silence).isoformat(), is_working=is_working
    )
    run.write_heartbeat(beat)
    assert listed()[0]["outcome"] == state and words in listed()[0]["reason"]


def test_a_slow_step_keeps_beating(job, monkeypatch):
    monkeypatch.setattr(task, "_SECONDS_BETWEEN_BEATS", 0.05)
    run = Run(open_store(job.store), "job", "slow")
    (writer := task.HeartbeatWriter(run, "train")).start()
    first = run.heartbeat()
    wait_until(lambda: run.heartbeat().at > first.at, "another beat", 5)
    writer.stop()
    assert first.is_working and not run.heartbeat().is_working


@pytest.mark.parametrize(
    ("error", "setting"),
    [(MemoryError(), "cluster.memory"), (torch.OutOfMemoryError("CUDA"), "train.batch_size")],
)
def test_running_out_of_memory_names_the_setting(job, listed, monkeypatch, error, setting):
    def step(*_):
        raise error

    monkeypatch.setattr("userfold.core.training.learner.Learner.step", step)
    with pytest.raises((MemoryError, Failure)):
        job.write(TABLE).run()
    assert setting in listed()[0]["reason"]
