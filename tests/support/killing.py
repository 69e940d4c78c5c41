"""Runs a job in a process that is killed just after one of its writes to the store."""

import multiprocessing
import os
import signal
from itertools import count

from userfold.core.store.s3 import S3Store

from .job import Job

_CONTEXT = multiprocessing.get_context("forkserver")  # imports torch once, for all attempts
_CONTEXT.set_forkserver_preload(
    [
        __name__,
        "torch._dynamo",
        "userfold.components.train.training",
        "userfold.components.export.bundling",
    ]
)


def _attempt(folder, store, environment, step, writes):
    os.environ.update(environment)
    done = count(1)

    def deadly(write):
        def wrapper(*arguments):
            result = write(*arguments)
            if next(done) == writes:
                os.kill(os.getpid(), signal.SIGKILL)
            return result

        return wrapper

    def arm():
        for name in ("write", "swap", "create", "remove"):
            setattr(S3Store, name, deadly(getattr(S3Store, name)))

    job = Job(folder)
    job.store = store
    job.run(until=step, before={step: arm})


def killed(job, step, writes):
    """False if the step ended before that write."""
    process = _CONTEXT.Process(
        target=_attempt, args=(job.folder, job.store, dict(os.environ), step, writes)
    )
    process.start()
    process.join(120)
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode != 0
