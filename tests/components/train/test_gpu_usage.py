"""A run says what it used a GPU for, and `init` asks for none if a CPU will do."""

import ctypes
import html
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from support.data import for_task
from support.messages import assert_names

from userfold.core import load_spec
from userfold.core.training import fit, gpu_usage
from userfold.core.training.gpu_usage import GpuMeter

TABLE = for_task("regression")
CPU = torch.device("cpu")


@pytest.fixture
def driver(monkeypatch):
    """Stands in for NVML, with one card that is 40% busy."""

    def read_rates(card, percentages):
        percentages[0] = 40
        return 0

    nvml = SimpleNamespace(
        nvmlInit_v2=lambda: 0,
        nvmlDeviceGetHandleByUUID=lambda uuid, card: int(uuid != b"GPU-1"),
        nvmlDeviceGetUtilizationRates=read_rates,
    )
    load = ctypes.CDLL
    monkeypatch.setattr(ctypes, "CDLL", lambda name: nvml if "nvidia" in str(name) else load(name))
    monkeypatch.setattr(gpu_usage, "_SECONDS_BETWEEN_SAMPLES", 0.001)


def test_a_run_reports_the_seconds_of_all_folds_and_that_a_cpu_would_do(job, driver, monkeypatch):
    monkeypatch.setattr(fit, "meter_for", lambda device: GpuMeter("GPU-1"))
    monkeypatch.setattr(
        "userfold.components.train.executor.TrainStep._count_processes", lambda _: 1
    )
    monkeypatch.setattr("userfold.components.train.training.choose_device", lambda *_: CPU)
    result = job.write(TABLE, split={"folds": 2}, train={"epochs": 2}).run(gpus="1")
    folds = job.output("train").summary.folds
    assert result.gpu_seconds == pytest.approx(folds[0].gpu_seconds + folds[1].gpu_seconds)
    assert 0 < result.gpu_seconds < result.steps["train"].seconds
    assert result.gpu_busy == pytest.approx(0.4)
    [warning] = result.warnings
    assert_names(warning, "CPU", "cluster.gpus: 0")
    assert "40% busy" in html.unescape(Path(result.artifacts["report"]).read_text())
    assert job.run(until="train").gpu_seconds == 0, "a reused model takes none"

    monkeypatch.setattr(fit, "seconds_per_cpu_step", lambda *_: 60.0)
    assert job.run(until="train", gpus="1", force=True).warnings == []


def test_a_card_that_the_driver_does_not_know_still_has_its_seconds(driver):
    with GpuMeter("MIG-7") as meter:
        time.sleep(0.01)
    assert meter.seconds >= 0.01 and meter.busy_share is None


@pytest.mark.cuda
def test_a_real_card_is_measured_and_evaluates(job):
    train = {"device": "cuda", "epochs": 1, "steps_per_epoch": 2000}
    result = job.write(TABLE, train=train).run(gpus="1")
    assert result.outcome == "promoted" and result.importance["y"]["x"] > 0
    assert result.gpu_seconds > 0 and 0 < result.gpu_busy <= 1
    assert any("cluster.gpus: 0" in warning for warning in result.warnings)


@pytest.mark.parametrize(
    ("limit", "overrides", "gpus"),
    [
        (1800, [], 0),
        (1799, [], 1),
        (1800, ["--set=window.length=3"], 1),
        (1800, ["--set=train.device=cuda"], 1),
    ],
)
def test_init_requests_no_gpu_for_small_data(
    tmp_path, command, monkeypatch, limit, overrides, gpus
):
    monkeypatch.setattr("userfold.pipelines.spec_draft._MOST_EXAMPLES_FOR_CPU", limit)
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("data.csv", index=False)
    command("init", "data.csv", "--user=user", "--target=y", *overrides)
    assert load_spec("spec.yaml").cluster.gpus == gpus
