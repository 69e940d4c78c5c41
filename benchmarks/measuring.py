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
    seconds: float
    gibibytes: float  # the peak of the summed resident sets, sampled every 50 ms
    output: str


def measure(*command: object) -> Measurement:
    os.sync()  # so that nobody pays for the writes of the command before
    peak, started = 0, time.perf_counter()
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        process = psutil.Popen(list(map(str, command)), stdout=output, stderr=errors)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            time.sleep(0.05)
        seconds = time.perf_counter() - started
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            print(errors.read(), file=sys.stderr)
            raise subprocess.CalledProcessError(process.returncode, process.args)
        return Measurement(seconds, peak / 2**30, output.read())
