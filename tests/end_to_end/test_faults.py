"""Faults on real MinIO. Each ends in recovery or in a message, and the live model outlasts all."""

import json
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest
import safetensors.torch
import torch
from support.data import for_task
from support.job import Job, cli
from support.killing import killed
from support.proxy import proxy_to
from support.servers import minio_server, unavailable

from userfold.core import InputError, load_model
from userfold.core.errors import Failure
from userfold.core.runs.steps import STEPS
from userfold.core.serving.deployment import deployed_version
from userfold.core.store import open_store, outages, s3_connection

TABLE = for_task("regression")


def week_two(job, store):
    """Version 1 is live, and there is better data to train on."""
    job.store = store
    job.write(TABLE[:900].drop(columns="flag"), train={"epochs": 2}).run()
    return job.write(TABLE, train={"epochs": 2})


@pytest.fixture
def retraining(job, bucket, capfd):
    secret = os.environ["AWS_SECRET_ACCESS_KEY"]
    yield week_two(job, bucket)
    assert_serves(job)
    stored = (job.registry().store.read(e.path) for e in job.registry().store.list("") if e.size)
    assert secret not in "".join(capfd.readouterr()) and secret.encode() not in b"".join(stored)


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(s3_connection, "_READ_SECONDS", 1)
    brief_pauses = SimpleNamespace(monotonic=time.monotonic, sleep=lambda s: time.sleep(s / 25))
    monkeypatch.setattr(outages, "time", brief_pauses)


def assert_serves(job):
    assert load_model("job", job.store).predict(TABLE).y_pred.corr(TABLE.y) > 0.5


@pytest.fixture(scope="module")
def undisturbed_weights(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    other = week_two(Job(folder), str(folder / "store"))
    other.run()
    return other.weights()


def test_each_step_is_killed_after_each_write_and_run_again(retraining, undisturbed_weights):
    job, kills = retraining, {}
    for step in STEPS:
        stride = 3 if step == "train" else 1
        for kills[step] in count():
            if not killed(job, step, 1 + kills[step] * stride):
                break
            assert_serves(job)
    assert min(kills.values()) >= 3 and kills["export"] >= 10
    assert job.run().outcome == "unchanged"
    live = job.registry().live()
    assert (live.parent, deployed_version(job.registry())) == (1, live.number)
    weights = job.registry().bundle(live.number).read("weights.safetensors")
    torch.testing.assert_close(safetensors.torch.load(weights), undisturbed_weights, rtol=0, atol=0)


@pytest.mark.parametrize(("fault", "every"), [("503", 7), ("reset", 7), ("stall", 60)])
def test_a_flaky_network_is_ridden_out(
    retraining, undisturbed_weights, quick, monkeypatch, fault, every
):
    with proxy_to(os.environ["AWS_ENDPOINT_URL"]) as (proxy, url), monkeypatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", url)
        proxy.fault, proxy.every = fault, every
        assert (retraining.run().outcome, proxy.struck >= 3) == ("promoted", True)
    torch.testing.assert_close(retraining.weights(), undisturbed_weights, rtol=0, atol=0)


@pytest.mark.parametrize("fault", ["503", "reset", "stall"])
@pytest.mark.parametrize("method", ["read", "open"])
def test_a_request_gives_up_after_three_attempts_at_least(
    bucket, quick, monkeypatch, fault, method
):
    monkeypatch.setattr(outages, "_policy", outages._Policy(seconds=0))
    open_store(bucket).write("file", b"content")
    with proxy_to(os.environ["AWS_ENDPOINT_URL"]) as (proxy, url):
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        proxy.fault, store, started = fault, open_store(bucket), time.monotonic()
        with pytest.raises(Failure, match="Cannot reach the store at") as failure:
            getattr(store, method)("file")
    assert (len(proxy.requests), time.monotonic() - started < 30) == (3, True)
    assert os.environ["AWS_SECRET_ACCESS_KEY"] not in str(failure.value)


@pytest.mark.parametrize("kind", ["folder", "minio"])
def test_a_full_disk_is_named_and_a_run_goes_on_once_there_is_room(
    job, tmp_path, monkeypatch, kind
):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=64m", "none", disk], capture_output=True
    ).returncode:
        unavailable("a small disk cannot be mounted without root")
    with ExitStack() as stack:
        stack.callback(subprocess.run, ["umount", "-l", disk])
        if kind == "minio":
            for name, value in stack.enter_context(minio_server(tmp_path, data=disk)).items():
                monkeypatch.setenv(name, value)
        week_two(job, str(disk) if kind == "folder" else "s3://small")

        def fill():
            with pytest.raises(OSError), (disk / ".filler").open("wb") as filler:
                filler.write(bytes(65 << 20))

        for step in ("split-by-user", "train", "export"):
            with pytest.raises((Failure, OSError), match=r"No space left|is full"):
                job.run(before={step: fill})
            assert_serves(job)
            (disk / ".filler").unlink()
        assert job.run().version == 2


def test_credentials_that_stop_working_are_named(retraining, monkeypatch, capfd):
    with monkeypatch.context() as patch, pytest.raises(InputError, match="AWS_SECRET_ACCESS_KEY"):
        retraining.run(
            before={"train": lambda: patch.setenv("AWS_SECRET_ACCESS_KEY", "rotated-key")}
        )
    assert "rotated-key" not in "".join(capfd.readouterr())
    assert retraining.run().version == 2


@pytest.mark.parametrize("harm", ["cut", "delete"])
@pytest.mark.parametrize(
    ("pattern", "reader"),
    [
        ("/train/part-", "train"),
        ("/test/part-", "evaluate"),
        ("weights.safetensors", "export"),
        ("features.json", "train"),
    ],
)
def test_a_harmed_output_is_named_and_then_made_again(retraining, harm, pattern, reader):
    store = retraining.registry().store

    def spoil():
        for path in (entry.path for entry in store.list("job/steps") if pattern in entry.path):
            store.write(path, store.read(path)[:200]) if harm == "cut" else store.remove([path])

    with pytest.raises(Failure, match=f"{pattern}.*(missing|cut short|damaged)"):
        retraining.run(before={reader: spoil})
    assert (retraining.live(), retraining.run().version) == (1, 2)


def test_a_cut_checkpoint_starts_training_afresh(retraining, capfd):
    job, store = retraining, retraining.registry().store
    job.run(until="train")
    whole, latest = (
        job.weights(),
        f"{job.summary('train')['checkpoints']}/latest/checkpoint.safetensors",
    )
    store.write(latest, store.read(latest)[:-100])
    store.delete("job/steps/train")
    job.run()
    assert "cut short" in capfd.readouterr().out
    torch.testing.assert_close(job.weights(), whole, rtol=0, atol=0)


@pytest.mark.parametrize("content", [TABLE[::-1].to_csv(index=False), "other,columns\n1,2\n", None])
def test_an_input_replaced_after_the_snapshot_is_not_trained_on(retraining, content):
    store, data = retraining.registry().store, f"data.path={retraining.store}/data.csv"
    store.write("data.csv", TABLE.to_csv(index=False).encode())

    def replace():
        store.write("data.csv", content.encode()) if content else store.remove(["data.csv"])

    with pytest.raises(InputError, match="changed while the run was reading it"):
        retraining.run(data, before={"split-by-user": replace})
    assert retraining.live() == 1


def test_two_runs_at_once_share_the_store_and_each_version_beat_its_parent(retraining):
    job = retraining

    def run(seed):
        done = cli(
            "run",
            job.spec_file,
            "--store",
            job.store,
            "--json",
            f"--set=train.seed={seed}",
            cwd=job.folder,
        )
        return json.loads(done.stdout)

    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(run, (1, 2)))
    assert sorted(result["outcome"] for result in results) == ["promoted", "rejected"]
    assert job.registry().live().parent == 1 and len(job.registry().numbers()) == 2
    assert all(Path(result["artifacts"]["local_report"]).exists() for result in results)
