"""Runs a step in a process that is killed just after one of its writes to the store."""

import gc
import multiprocessing
import os
import signal
from contextlib import suppress
from itertools import count

from userfold.core.store.s3 import S3Store

from .job import ROOT

_CONTEXT = multiprocessing.get_context("forkserver")  # imports torch once, for all attempts
_STEP_MODULES = [
    ".".join(("userfold", *file.relative_to(ROOT).with_suffix("").parts))
    for folder in ("components/*", "core/training", "core/gate", "core/export")
    for file in sorted(ROOT.glob(f"{folder}/[!_]*.py"))
]
_LAZY_IMPORTS = ["torch._dynamo", "torch.onnx", "onnx", "onnxruntime", "pandas"]
# The server does not have the tests' folder on its path, so this lists what `support.job` imports.
_CONTEXT.set_forkserver_preload(
    ["pytest", "userfold.pipelines.retrain", *_STEP_MODULES, *_LAZY_IMPORTS]
)


class _Attempted(Exception):
    """Ends the parent's run, once a child has attempted the step."""


def _attempt(job, environment, step, writes):
    gc.disable()  # a collection would copy each page that is shared with the server
    os.environ.update(environment)
    done = count(1)

    def deadly(write):
        def wrapper(*arguments):
            result = write(*arguments)
            if next(done) == writes:
                os.kill(os.getpid(), signal.SIGKILL)
            return result

        return wrapper

    for name in ("write", "swap", "create", "remove"):
        setattr(S3Store, name, deadly(getattr(S3Store, name)))
    job.call(step)


def killed(job, step, writes):
    """Starts a new run, with `step` in a child. False if the step ended before that write."""
    process = _CONTEXT.Process(target=_attempt, args=(job, dict(os.environ), step, writes))

    def attempt():
        process.start()
        process.join(120)
        raise _Attempted

    with suppress(_Attempted):
        job.run(until=step, before={step: attempt})
    assert process.pid is None or process.exitcode in (0, -signal.SIGKILL)
    return bool(process.exitcode)  # an unchanged run never gets to the step
