"""Times a command, and watches the memory of all its processes together."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil

USERFOLD = Path(sys.executable).with_name("userfold")


class Measurement(NamedTuple):
    """A command's wall time, peak memory and standard output."""

    seconds: float
    gibibytes: float  # the peak of the summed resident sets, sampled every 50 ms
    output: str
    cpu_seconds: float  # of the command, and of the processes that it has waited for


def measure(*command: object) -> Measurement:
    os.sync()  # so that the previous command's writes do not slow this one
    peak_bytes, cpu_before = 0, _cpu_seconds_of_children()
    started = time.perf_counter()
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        process = psutil.Popen(list(map(str, command)), stdout=output, stderr=errors)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                processes = [process, *process.children(recursive=True)]
                peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in processes))
            time.sleep(0.05)
        seconds = time.perf_counter() - started
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            print(errors.read(), file=sys.stderr)
            raise subprocess.CalledProcessError(process.returncode, process.args)
        cpu_seconds = _cpu_seconds_of_children() - cpu_before
        return Measurement(seconds, peak_bytes / 2**30, output.read(), cpu_seconds)


def _cpu_seconds_of_children() -> float:
    times = os.times()
    return times.children_user + times.children_system
