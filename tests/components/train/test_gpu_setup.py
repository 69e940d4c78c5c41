"""What is decided or refused before a GPU computes, with stand-ins for the card and driver."""

import os
import re
import socket
import subprocess
import sys
import time
from datetime import timedelta
from types import SimpleNamespace

import pytest
import torch
from support.data import for_task
from support.job import ROOT

from userfold.components.train import processes
from userfold.core.errors import Failure, InputError
from userfold.core.spec.feasibility import require_compilers
from userfold.core.spec.model import SEQUENCE_MODELS, TABLE_MODELS, Model
from userfold.core.spec.train import Train
from userfold.core.training import devices, learner
from userfold.core.training.devices import Ranks, choose_device, choose_precision, count_processes

CUDA = torch.device("cuda")
CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]
CUDA_12_6 = ["sm_50", "sm_60", "sm_70", "sm_75", "sm_80", "sm_86", "sm_90a"]
AT_TORCHS_IMPORT = """
import os, sys
def report(event, arguments):
    if event == "import" and arguments[0] == "torch":
        print(os.environ.get("TORCH_DISABLE_NATIVE_JIT"), flush=True)
        os._exit(0)
sys.addaudithook(report)
"""


def native_jit_setting(statement, **variables):
    environment = {
        k: v for k, v in os.environ.items() if k != "TORCH_DISABLE_NATIVE_JIT"
    } | variables
    command = [sys.executable, "-c", AT_TORCHS_IMPORT + statement]
    return subprocess.check_output(command, env=environment, cwd=ROOT / "benchmarks", text=True)


@pytest.mark.parametrize(
    "module",
    [
        "userfold.components.train.executor",
        "userfold.components.train.node",
        "userfold.components.train.processes",
        "userfold.pipelines.federation.site",
        "userfold.pipelines.federation.server",
        "training",
    ],
)
def test_native_jit_is_off_before_torch_is_imported(module):
    assert native_jit_setting(f"import {module}, torch") == "1\n"


def test_the_users_own_native_jit_setting_wins():
    statement = "import userfold.components.train.executor, torch"
    assert native_jit_setting(statement, TORCH_DISABLE_NATIVE_JIT="0") == "0\n"


def test_torch_still_reads_that_variable():
    from torch._native.common_utils import check_native_jit_disabled

    assert check_native_jit_disabled() == (os.environ["TORCH_DISABLE_NATIVE_JIT"] == "1")


def test_compile_without_a_compiler_is_refused_before_any_step(job, monkeypatch):
    monkeypatch.setenv("CXX", "missing-c++")
    monkeypatch.delattr(learner.Learner, "step")
    with pytest.raises(InputError, match=r"missing-c\+\+ was not found.*train.compile: false"):
        job.write(for_task("regression"), train={"compile": True}).run()


def test_only_a_gpu_needs_a_c_compiler_too(monkeypatch):
    monkeypatch.setenv("CXX", sys.executable)
    monkeypatch.setenv("CC", "missing-cc")
    require_compilers(on_gpu=False)
    with pytest.raises(InputError, match=r"C compiler.*missing-cc"):
        require_compilers(on_gpu=True)


@pytest.mark.parametrize(
    ("built_for", "driver", "expected"),
    [
        ("13.0", 12040, "CUDA 13.0.*550.54.15.*CUDA 12.4.*Upgrade"),
        ("12.6", 12040, "CUDA 12.6.*550.54.15.*CUDA 12.4.*Check"),
        ("13.0", None, "CUDA 13.0.*no NVIDIA driver"),
        (None, 12040, "no CUDA.*550.54.15.*CUDA 12.4.*Use"),
    ],
)
def test_a_missing_gpu_is_explained_by_both_versions(
    monkeypatch, tmp_path, built_for, driver, expected
):
    def write_version(reference):
        reference._obj.value = driver
        return 0

    def load(name):
        if driver is None:
            raise OSError(name)
        return SimpleNamespace(cuDriverGetVersion=write_version)

    file = tmp_path / "version"
    file.write_text("NVRM version: NVIDIA UNIX x86_64 Kernel Module  550.54.15  Tue Mar  5 2024")
    monkeypatch.setattr(devices, "_DRIVER_VERSION_FILE", file)
    monkeypatch.setattr(devices.ctypes, "CDLL", load)
    monkeypatch.setattr(torch.version, "cuda", built_for)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(InputError, match=expected):
        choose_device("auto", 1)


def pretend_gpus(monkeypatch, capability=(8, 0), build=CUDA_13):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: build)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "Some Card")
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda emulated: capability >= (8, 0))


@pytest.mark.parametrize(
    ("capability", "build"),
    [
        ((7, 5), CUDA_13),
        ((8, 9), CUDA_13),
        ((13, 0), CUDA_13),
        ((7, 0), CUDA_12_6),
        ((9, 4), ["gfx942"]),
    ],
)
def test_a_card_that_the_build_supports_is_taken(monkeypatch, capability, build):
    pretend_gpus(monkeypatch, capability, build)
    assert choose_device("auto", 0) == CUDA


@pytest.mark.parametrize(
    ("capability", "build", "expected"),
    [
        ((7, 0), CUDA_13, "7.0, which is too old.*CUDA 12.6"),
        ((10, 0), CUDA_12_6, "10.0, which is too new"),
    ],
)
def test_a_card_without_kernels_is_refused(monkeypatch, capability, build, expected):
    pretend_gpus(monkeypatch, capability, build)
    with pytest.raises(InputError, match=f"Some Card has compute capability {expected}"):
        choose_device("auto", 0)
    assert choose_device("cpu", 0).type == "cpu"


def test_one_gpu_is_used_unless_more_are_requested(monkeypatch):
    pretend_gpus(monkeypatch)
    assert count_processes(Train(), gpus_requested=0) == 1
    assert count_processes(Train(), gpus_requested=2) == 2
    assert count_processes(Train(processes=3), gpus_requested=0) == 3
    with pytest.raises(InputError, match="sees 4, for 5"):
        count_processes(Train(processes=5), gpus_requested=0)


@pytest.mark.parametrize(
    ("capability", "custom_dtype"), [((8, 0), torch.bfloat16), ((7, 5), torch.float16)]
)
def test_auto_on_a_gpu_is_fp32_for_built_in_models(monkeypatch, capability, custom_dtype):
    pretend_gpus(monkeypatch, capability)
    for name in (*TABLE_MODELS, *SEQUENCE_MODELS):
        assert choose_precision("auto", CUDA, Model(name=name), 1024) == torch.float32
    assert choose_precision("auto", CUDA, Model(name="my:Network"), 1024) == custom_dtype


def test_the_process_group_outwaits_the_store_and_a_long_validation(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())
    placement = processes.NodePlacement(1, rendezvous=f"file://{tmp_path}/meeting")
    processes.join_process_group("gloo", placement, Ranks(0, 1))
    try:
        backend = torch.distributed.group.WORLD._get_backend(torch.device("cpu"))
        assert timedelta(hours=1) <= backend.options._timeout <= timedelta(hours=6)
    finally:
        torch.distributed.destroy_process_group()


def test_a_node_that_never_comes_ends_the_wait_with_a_message(monkeypatch):
    monkeypatch.setattr(processes, "GROUP_TIMEOUT", timedelta(seconds=1))
    with socket.socket() as silent:  # bound but not listening, as if node 0 had not started
        silent.bind(("127.0.0.1", 0))
        placement = processes.NodePlacement(1, 1, 2, f"tcp://127.0.0.1:{silent.getsockname()[1]}")
        started = time.monotonic()
        with pytest.raises(Failure, match=r"2 training processes.*tcp://"):
            processes.join_process_group("gloo", placement, Ranks(1, 2))
    assert 1 <= time.monotonic() - started < 60


@pytest.mark.parametrize(("build", "suffix"), [("", ""), ("cu126", "+cu126")])
def test_the_image_installs_the_cuda_build_that_is_asked_for(build, suffix):
    stage = (ROOT / "docker/Dockerfile").read_text().split("AS cuda-dependencies")[1]
    command = stage.split("\n\n")[0].partition("RUN pip install")[2]
    environment = os.environ | {"CUDA_BUILD": build}
    printed = subprocess.check_output(["sh", "-c", f"echo {command}"], cwd=ROOT, env=environment)
    assert re.fullmatch(r"torch==[\d.]+" + re.escape(suffix), printed.decode().split()[-1])


def test_the_gpu_tests_fail_rather_than_skip_without_a_gpu():
    command = [sys.executable, "-m", "pytest", "--require-gpu", "-m", "cuda"]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode != 0 and "These tests need a GPU, but" in done.stderr
