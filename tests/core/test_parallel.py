"""Threads follow the container's CPU limit."""

import os

import pytest

from userfold.core import parallel

V1_PERIOD = {"cpu/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("files", "cores", "threads"),
    [
        ({"cpu.max": "250000 100000\n"}, 3, "3"),
        ({"cpu.max": "max 100000\n"}, 64, None),
        ({"cpu/cpu.cfs_quota_us": "50000\n"} | V1_PERIOD, 1, "1"),
        ({"cpu/cpu.cfs_quota_us": "-1\n"} | V1_PERIOD, 64, None),
        ({}, 64, None),
    ],
)
def test_thread_pools_follow_the_quota(tmp_path, monkeypatch, files, cores, threads):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(parallel, "_CGROUP", tmp_path)
    monkeypatch.setattr(parallel, "_visible_cores", lambda: 64)
    monkeypatch.delenv("OMP_NUM_THREADS")
    parallel.limit_thread_pools()
    assert (parallel.available_cores(), os.environ.get("OMP_NUM_THREADS")) == (cores, threads)
