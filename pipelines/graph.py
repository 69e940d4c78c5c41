"""The one graph, which runs on a laptop and on a cluster."""

from collections.abc import Iterator
from typing import Any

from kfp import dsl

from ..components.compute_stats.component import compute_stats
from ..components.evaluate.component import evaluate
from ..components.export.component import export
from ..components.snapshot.component import snapshot
from ..components.split_by_user.component import split_by_user
from ..components.train.component import train

STEPS = ("snapshot", "split-by-user", "compute-stats", "train", "evaluate", "export")


def steps(gpus: Any, **request: Any) -> Iterator[tuple[str, dsl.PipelineTask]]:
    """Adds the steps to the pipeline being defined, for as long as it is iterated."""
    for name, task in zip(STEPS, _tasks(gpus, request), strict=True):
        # KFP's cache looks at URIs, never contents, and would serve last week's data as new.
        yield name, task.set_caching_options(False)


def _tasks(gpus: Any, request: dict[str, Any]) -> Iterator[dsl.PipelineTask]:
    task: Any  # calling a component gives a task, whatever its function returns
    yield (task := snapshot(**request, gpus=gpus))
    known = {"inputs": task.outputs["inputs"]}

    yield (task := split_by_user(**known))
    known["splits"] = task.outputs["splits"]

    yield (task := compute_stats(**known))
    known["stats"] = task.outputs["stats"]

    yield (task := train(**known, gpus=gpus))
    known["model"] = task.outputs["model"]

    yield (task := evaluate(**known))
    known["evaluation"] = task.outputs["evaluation"]

    yield export(**known)
