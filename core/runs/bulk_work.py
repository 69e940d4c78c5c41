"""Marks the point at which a step has nothing to reuse, and so needs `cluster.data_pods`."""

import os

from ..spec import Spec
from ..spec.pods import RAY_JOB_VARIABLE
from .run import Run


class NeedsRayJob(BaseException):
    """Leaves the step, for `run_step` to repeat it in a RayJob. It is no failure to record."""

    def __init__(self, run: Run, spec: Spec) -> None:
        self.run = run
        self.spec = spec


def begin_bulk_work(run: Run, spec: Spec) -> None:
    """All that a step does before this call must be safe to repeat."""
    if RAY_JOB_VARIABLE in os.environ:
        raise NeedsRayJob(run, spec)
