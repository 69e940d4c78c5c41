"""The pipeline's steps, a folder each, and the one entry point that compiled pipelines call.

Nothing that a running task imports may import a `component.py`, because KFP's decorators do not
exist inside a task.
"""

from importlib import import_module
from typing import Any

#: For each component: its folder, and the function in that folder's `executor.py`.
EXECUTORS = {
    "snapshot": ("snapshot", "run"),
    "plan-split": ("split_by_user", "run_planning"),
    "write-share": ("split_by_user", "run_share"),
    "split-by-user": ("split_by_user", "run"),
    "summarise-share": ("compute_stats", "run_share"),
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

    Compiled YAML holds the text of this call, and users point old YAML at new images. So this
    function, the components' names and their arguments stay, and a new argument needs a default.
    """
    folder, function = EXECUTORS[component]
    executor = import_module(f"{__name__}.{folder}.executor")
    return getattr(executor, function)(**arguments)
