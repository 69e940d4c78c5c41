"""Runs a pipeline on this machine, and follows its steps.

`kfp.local` replaces `print` and reconfigures logging, so it gets a process of its own.
"""

import json
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from ...core.signals import on_stop_signals
from ...core.spec import Spec, dump_spec
from ...core.spec.loading import with_absolute_paths
from .step_log import Listener, StepLog


def new_run_id() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:6]}"


@contextmanager
def spec_in_file(spec: Spec) -> Iterator[str]:
    """Yields the path of a temporary copy, because a long spec would not fit a command line."""
    with tempfile.TemporaryDirectory(prefix="userfold-") as scratch:
        spec_file = Path(scratch, "spec.yaml")
        spec_file.write_text(dump_spec(with_absolute_paths(spec, ".")), encoding="utf-8")
        yield str(spec_file)


def run_locally(pipeline_function: str, arguments: dict[str, Any], listener: Listener) -> None:
    """Raises a Failure if a step fails. `pipeline_function` is named as `module:function`."""
    log = StepLog(listener)
    with tempfile.TemporaryDirectory(prefix="userfold-") as scratch:
        # -P keeps a numpy.py or a userfold/ in the working directory from shadowing the real one.
        command = [sys.executable, "-P", "-u", "-X", "utf8", "-m", f"{__package__}.kfp_process"]
        with (
            on_stop_signals(log.stop),
            subprocess.Popen(
                [*command, pipeline_function, json.dumps(arguments), scratch],
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
            ) as process,
        ):
            assert process.stdout
            try:
                for line in process.stdout:
                    log.write(line)
            except BaseException:
                log.stop()
                process.kill()
                raise
    if process.returncode:
        failure = log.failure()
        failure.run = arguments.get("run_id")
        raise failure
