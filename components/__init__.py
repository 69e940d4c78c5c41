"""The pipeline's steps, a folder each, and the one entry point that compiled pipelines call.

Nothing that a running task imports may import a `component.py`, because KFP's decorators do not
exist inside a task.
"""

import sys
from importlib import import_module
from typing import Any

from ..core.images import release_mismatch
from ..core.parallel import limit_thread_pools
from ..core.signals import keep_freed_memory, limit_garbage_collection

#: For each component: its folder, and the function in that folder's `executor.py`.
EXECUTORS = {
    "snapshot": ("snapshot", "run"),
    "split-by-user": ("split_by_user", "run"),
    "compute-stats": ("compute_stats", "run"),
    "train-fold": ("train", "run_folds"),
    "train": ("train", "run"),
    "evaluate": ("evaluate", "run"),
    "export": ("export", "run"),
    "score": ("score", "run"),
    "check-outcome": ("conclude", "run_outcome_check"),
    "conclude": ("conclude", "run"),
}


def run_step(component: str, /, **arguments: Any) -> Any:
    """Runs a component's executor.

    Compiled YAML holds the text of this call. The name stays, so that the YAML of any release gets
    far enough to be told that the image is of another one.
    """
    if component != "conclude" and (mismatch := release_mismatch()):  # conclude notifies of it
        print(f"error: {mismatch}", flush=True)
        sys.exit(2)
    limit_garbage_collection()
    limit_thread_pools()
    keep_freed_memory()
    folder, function = EXECUTORS[component]
    executor = import_module(f"{__name__}.{folder}.executor")
    from ..core.runs.bulk_work import NeedsRayJob  # NumPy must come after its pools are limited

    try:
        return getattr(executor, function)(**arguments)
    except NeedsRayJob as need:
        run, spec = need.run, need.spec
    submitting = import_module(f"{__name__}.ray_job.submitting")
    return submitting.run_as_ray_job(component, arguments, run, spec)
