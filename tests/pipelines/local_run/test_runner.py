"""A local run calls the steps in its caller's process, and is a good guest there."""

import builtins
import json
import logging
import os
import signal
import subprocess
import sys
import threading
import warnings
from importlib import import_module
from pathlib import Path

import pytest
import torch
from support.data import for_task

from userfold.cli.main import app
from userfold.core import load_spec
from userfold.core.errors import Failure
from userfold.core.runs.run import Run, run_state
from userfold.core.store import open_store
from userfold.pipelines import run_pipeline
from userfold.pipelines.local_run.pipelines import run_with_listener

LOSS = """
import torch
from own_helper import FACTOR

class Loss(torch.nn.Module):
    def forward(self, scores, labels):
        {statement}
        return FACTOR * (scores - labels) ** 2
"""


def small_spec(job, *overrides):
    job.write(for_task("regression"), train={"epochs": 2})
    return load_spec(job.spec_file, overrides)


def spec_with_own_loss(job, statement="pass", factor=1):
    (job.folder / "own_loss.py").write_text(LOSS.format(statement=statement))
    (job.folder / "own_helper.py").write_text(f"FACTOR = {factor}")
    return small_spec(job, "targets.0.loss=own_loss:Loss")


def last_state(job):
    return run_state(Run.all_of(open_store(job.store), "job")[-1])


def process_state():
    root = logging.getLogger()
    tiny = torch.full([100_000], 1e-30) * 1e-10
    return {
        "output": (builtins.print, sys.stdout, sys.stderr, list(warnings.filters)),
        "logging": (root.level, list(root.handlers), root.manager.disable),
        "imports": (list(sys.path), sys.modules["__main__"].__spec__, "own_loss" in sys.modules),
        "variables": dict(os.environ),
        "signals": (signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)),
        "random": torch.get_rng_state().tolist(),
        "torch": (torch.get_default_dtype(), torch.is_grad_enabled(), torch.get_num_threads()),
        "tf32": (torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32),
        "denormals": tiny.float().view(torch.int32).count_nonzero().item(),
    }


def test_the_run_and_its_caller_do_not_change_each_other(job, request):
    spec = spec_with_own_loss(job)
    plain = run_pipeline(spec, job.store + "-plain", until="train", progress=False)
    request.addfinalizer(lambda: torch.set_default_dtype(torch.float32))
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    torch.set_default_dtype(torch.float64)
    torch.set_float32_matmul_precision("medium")
    torch.set_flush_denormal(False)
    with torch.no_grad():
        before = process_state()
        result = run_pipeline(spec, job.store, progress=False)
        assert process_state() == before
    assert (result.outcome, result.validation) == ("promoted", plain.validation)


def test_an_edited_module_is_imported_again_and_the_callers_copy_is_kept(job, monkeypatch):
    def validation_loss(factor):
        spec = spec_with_own_loss(job, factor=factor)
        overrides = {"train": spec.train.model_copy(update={"epochs": 1, "learning_rate": 1e-9})}
        result = run_pipeline(spec.model_copy(update=overrides), job.store, until="train")
        return result.validation["loss"]

    first = validation_loss(1)
    monkeypatch.syspath_prepend(job.folder)
    callers_copy = import_module("own_helper")
    try:
        assert validation_loss(100) == pytest.approx(100 * first, rel=1e-3)
    finally:
        assert sys.modules.pop("own_helper") is callers_copy


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(
    ("kind", "step", "message"),
    [
        ("note", "split-by-user", "Stopped during split-by-user"),
        ("progress", "train", "checkpoint is saved"),
    ],
)
def test_a_signal_stops_the_run_and_is_announced(job, webhook, number, kind, step, message):
    started = []

    def listener(event):
        if event["kind"] == "start":
            started.append(event["text"])
        is_first_epoch = event.get("share") == 0  # which is reported before the loop begins
        if event["kind"] == kind and started[-1] == step and not is_first_epoch:
            signal.raise_signal(number)

    spec = small_spec(job, "train.epochs=1000", "train.patience=1000")
    with pytest.raises(Failure, match=message) as failure:
        run_with_listener(spec, job.store, None, False, listener)
    assert failure.value.run and started[-1] == step
    assert last_state(job).outcome == "failed"
    assert len(webhook.messages) == 1 and step in str(webhook.messages[0])


def test_a_signal_that_comes_too_late_for_training_still_stops_the_run(job):
    in_validation = "if torch.is_grad_enabled(): self.trained = True\n        "
    in_validation += "elif hasattr(self, 'trained'): __import__('signal').raise_signal(15)"
    spec_with_own_loss(job, in_validation)
    spec = load_spec(job.spec_file, ["targets.0.loss=own_loss:Loss", "train.epochs=1"])
    with pytest.raises(Failure, match="Stopped during evaluate"):
        run_pipeline(spec, job.store, progress=False)
    assert job.registry().live() is None and last_state(job).outcome == "failed"


def test_a_crash_is_a_failure_with_its_traceback(job):
    spec = spec_with_own_loss(job, "assert len(labels) < 60, 'own words'")
    with pytest.raises(Failure, match=r"(?s)own words") as failure:
        run_pipeline(spec, job.store, progress=False)
    assert "own_loss.py" in str(failure.value) and last_state(job).outcome == "failed"


def test_runs_in_two_threads_give_the_same_result(job):
    spec, results = small_spec(job), {}

    def run(name):
        results[name] = run_pipeline(spec, job.store + name, until="train", progress=False)

    threads = [threading.Thread(target=run, args=[name]) for name in "ab"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results["a"].validation == results["b"].validation


def test_what_a_users_class_prints_stays_out_of_the_json(job, capfd):
    spec_with_own_loss(job, "print('chatter'); __import__('os').write(1, b'chatter')")
    own_loss = "--set=targets.0.loss=own_loss:Loss"
    app(
        ["run", str(job.spec_file), "--store", job.store, own_loss, "--json"], standalone_mode=False
    )
    printed = capfd.readouterr()
    assert json.loads(printed.out)["outcome"] == "promoted" and "chatter" in printed.err


def test_a_killed_run_is_announced_and_listed_as_failed(job, webhook):
    (job.folder / "deadly.py").write_text("import os\nos.kill(os.getpid(), 9)")
    small_spec(job)
    command = [Path(sys.executable).with_name("userfold"), "run", job.spec_file, "--store"]
    command += [job.store, "--set=targets.0.loss=deadly:Loss"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == -signal.SIGKILL and "out of memory" in done.stderr
    state = last_state(job)
    assert state.outcome == "failed" and "compute-stats" in state.reason
    assert len(webhook.messages) == 1 and "killed" in str(webhook.messages[0])


@pytest.mark.slow
def test_a_plain_script_trains_in_two_processes_and_never_imports_kfp(job):
    small_spec(job)
    (job.folder / "script.py").write_text("""
import sys
from userfold.core import load_spec
from userfold.pipelines.local_run.pipelines import run_with_listener

print("started")
spec, events = load_spec("spec.yaml", ["train.processes=2"]), []
result = run_with_listener(spec, "store", None, False, events.append)
print(result.outcome, "kfp" in sys.modules, any("epoch" in e.get("label", "") for e in events))
""")
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=job.folder, capture_output=True, text=True, timeout=300
    )
    assert done.stdout == "started\npromoted False True\n", done.stderr
