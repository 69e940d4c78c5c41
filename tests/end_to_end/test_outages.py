"""A real MinIO is killed and started again during each step."""

import os
import signal
import time
from itertools import count

import numpy as np
import pytest
import torch
from support.data import for_task
from support.databases import SqliteCrm
from support.job import Job, redone
from support.servers import RestartableMinio, free_port

from userfold.core import load_model
from userfold.core.errors import Failure, StoreUnreachable
from userfold.core.runs.steps import STEPS
from userfold.core.signals import on_stop_signals
from userfold.core.store import open_store, outages
from userfold.core.store.s3_connection import S3Connection
from userfold.core.store.s3_streams import PART_BYTES

pytestmark = pytest.mark.slow

TABLE = for_task("regression")


@pytest.fixture
def server(tmp_path, monkeypatch):
    # Only a step's own patience outlasts these outages.
    monkeypatch.setattr(outages, "_COMMAND_WAIT_SECONDS", 0.5)
    monkeypatch.setattr(outages, "_BRIEF_WAIT_SECONDS", 0.5)
    monkeypatch.setattr(outages, "_LONGEST_PAUSE_SECONDS", 0.25)
    monkeypatch.setenv(outages.WAIT_VARIABLE, "60")
    with RestartableMinio(tmp_path) as server:
        for name, value in server.variables.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def before_request(monkeypatch):
    """Arranges for an action just before one of the coming requests whose key has that part."""
    send, planned = S3Connection.send, []

    def watched(self, key, request):
        for part, seen, number, action in planned:
            if part in key and next(seen) == number:
                action()
        return send(self, key, request)

    monkeypatch.setattr(S3Connection, "send", watched)
    return lambda part, number, action: planned.append((part, count(1), number, action))


def undisturbed(job, table=TABLE, **sections):
    (folder := job.folder / "undisturbed").mkdir()
    other = Job(folder).write(table, **sections)
    other.run()
    return other


def assert_same_result(job, other):
    assert (job.result.outcome, job.result.version) == ("promoted", 1)
    assert job.result.metrics == other.result.metrics
    torch.testing.assert_close(job.weights(), other.weights(), rtol=0, atol=0)
    assert (
        load_model("job", job.store)
        .predict(TABLE)
        .equals(load_model("job", other.store).predict(TABLE))
    )


@pytest.mark.parametrize(
    "moments",
    [
        # As each step starts, and at a request that is typical of it.
        dict.fromkeys(STEPS, ("", 1)),
        {
            "snapshot": ("data.csv", 4),
            "split-by-user": ("assignments.parquet", 3),
            "compute-stats": ("/train/part-", 2),
            "train": ("weights.safetensors", 1),
            "evaluate": ("/test/part-", 3),
            "export": ("live.json", 4),
        },
    ],
    ids=["start", "middle"],
)
def test_an_outage_in_each_step_changes_nothing(job, server, before_request, capfd, moments):
    job.write(TABLE).store = "s3://outage/store"
    open_store("s3://outage").prepare()
    open_store("s3://outage").write("data.csv", (job.folder / "data.csv").read_bytes())
    arrangements = {
        step: lambda moment=moment: before_request(*moment, lambda: server.go_away_for(2))
        for step, moment in moments.items()
    }
    job.run("data.path=s3://outage/data.csv", before=arrangements)
    assert server.outages == len(STEPS)
    for log in capfd.readouterr().out.split("start: ")[1:]:
        assert "does not answer" in log and "Waiting for it for up to" in log
        assert "The store is back after" in log
    assert_same_result(job, undisturbed(job))


def test_training_goes_on_through_an_outage_and_saves_afterwards(
    job, server, before_request, capfd
):
    train = {"epochs": 40, "patience": 40, "keep_best": 2}
    job.write(TABLE, train=train).store = "s3://outage"
    before_request("/latest/", 3, lambda: server.go_away_for(6))
    job.run()
    assert "Training goes on" in (log := capfd.readouterr().out)
    assert "the checkpoint is saved" in log
    ends = [epoch["ended"] for epoch in job.summary("train")["history"]]
    assert sum(server.stopped_at < end < server.stopped_at + 6 for end in ends) >= 5
    other = undisturbed(job, train=train)
    assert_same_result(job, other)
    ours, theirs = (
        open_store(one.store).folders(one.summary("train")["checkpoints"]) for one in (job, other)
    )
    assert ours == theirs and len(ours) == 4


def test_streamed_training_waits_for_its_next_rows(job, server, before_request):
    train = {"memory": "20Ki", "epochs": 4}
    job.write(TABLE, train=train).store = "s3://outage"

    def interrupt_a_read():
        before_request("/train/part-", 12, lambda: server.go_away_for(2))

    job.run(before={"train": interrupt_a_read})
    assert job.summary("train")["streamed"] and server.outages == 1
    assert_same_result(job, undisturbed(job, train=train))


@pytest.mark.parametrize("request_number", [2, 3, 5], ids=["first part", "second", "completion"])
def test_a_large_upload_goes_on_where_it_was(server, before_request, request_number):
    content = np.random.default_rng(0).bytes(2 * PART_BYTES + 5)
    (store := open_store("s3://outage")).prepare()
    before_request("large", request_number, lambda: server.go_away_for(1))
    with outages.waiting_for_store(), store.create("large") as stream:
        stream.write(content)
    assert server.outages == 1 and store.read("large") == content


def test_a_step_gives_up_once_and_the_next_run_goes_on_from_there(job, server, monkeypatch):
    monkeypatch.setenv(outages.WAIT_VARIABLE, "3")
    job.write(TABLE).store = "s3://outage"
    with pytest.raises(StoreUnreachable, match=r"127\.0\.0\.1.*refused. Gave up after 3 s"):
        job.run(before={"evaluate": server.stop})
    assert 3 < time.time() - server.stopped_at < 6
    server.start()
    assert redone(job.run()) == ["evaluate", "export"]


def test_a_stop_signal_ends_the_wait(server, before_request):
    server.stop()
    before_request("", 1, lambda: os.kill(os.getpid(), signal.SIGTERM))
    with (
        outages.waiting_for_store(),
        on_stop_signals(lambda: None),
        pytest.raises(Failure, match=r"Gave up after [0-2] s"),
    ):
        open_store("s3://outage").read("file")


def test_from_a_terminal_a_wrong_address_or_key_fails_at_once(job, bucket, monkeypatch, command):
    job.write(TABLE)
    monkeypatch.setattr(outages, "_BRIEF_WAIT_SECONDS", 0.5)
    for name, value, status, message in [
        ("AWS_SECRET_ACCESS_KEY", "mistyped", 2, "refused access"),
        ("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}", 1, "Connection refused. Gave up"),
    ]:
        monkeypatch.setenv(name, value)
        printed = command("run", job.spec_file, "--store", bucket, status=status)
        assert message in printed and "Waiting" not in printed


def test_a_terminal_says_that_it_is_waiting(job, server, before_request, command, monkeypatch):
    monkeypatch.chdir(job.write(TABLE).folder)
    before_request("/train/part-", 1, lambda: server.go_away_for(2))
    printed = command("run", job.spec_file, "--store=s3://outage", "--until=split-by-user")
    assert "Waiting for it for up to" in printed


def test_scoring_and_delivery_wait_for_the_store(job, server, before_request):
    crm = SqliteCrm(job.folder / "crm.db")
    job.write(TABLE, scoring={"write": crm.write()}).store = "s3://outage"
    job.run()
    # The second outage strikes while the table's transaction is open.
    for part in ("scores.parquet", "deliveries/tables/userfold_"):
        before_request(part, 1, lambda: server.go_away_for(1))
    assert job.score().rows == len(crm.read()) == len(TABLE) and server.outages == 2
