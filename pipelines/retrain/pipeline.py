"""The one graph, which runs on a laptop and on a cluster."""

from collections.abc import Generator
from contextlib import closing
from typing import Any

from kfp import dsl

from ...components.compute_stats.component import compute_stats, summarise_share
from ...components.evaluate.component import evaluate
from ...components.export.component import export
from ...components.snapshot.component import snapshot
from ...components.split_by_user.component import plan_split, split_by_user, write_share
from ...components.train.component import train
from ...core.runs.step_names import STEPS


def add_steps(
    request: dict[str, Any], training: dict[str, Any], pods: int = 1, until: str = STEPS[-1]
) -> dict[str, dsl.PipelineTask]:
    """Adds the tasks, up to `until`, to the pipeline being defined."""
    tasks = {}
    with closing(_tasks(request, training, pods)) as coming:
        for task in coming:
            # KFP's cache looks at URIs, never contents, and would serve last week's data as new.
            tasks[task.name] = task.set_caching_options(False)
            if task.name == until:
                break
    return tasks


def _tasks(
    request: dict[str, Any], training: dict[str, Any], pods: int
) -> Generator[Any, None, None]:
    task: Any  # calling a component gives a task, whatever its function returns
    yield (task := snapshot(**request, gpus=training["gpus"]))
    known = {"inputs": task.outputs["inputs"]}

    helpers = yield from _fan_out(write_share, known, pods, first=plan_split)
    task = split_by_user(**known)
    yield task.after(*helpers)
    known["splits"] = task.outputs["splits"]

    helpers = yield from _fan_out(summarise_share, known, pods)
    task = compute_stats(**known)
    yield task.after(*helpers)
    stats = task.outputs["stats"]

    # An unchanged or stopped run ends here, before any pod asks for a GPU. kfp.local can
    # test only an output of this name.
    with dsl.If(task.outputs["Output"] == True, name="worth-training"):  # noqa: E712
        yield (task := train(**known, stats=stats, **training))
        known["model"] = task.outputs["model"]

        yield (task := evaluate(**known))

        yield export(**known, stats=stats, evaluation=task.outputs["evaluation"])


def _fan_out(
    helper: Any, known: dict[str, Any], pods: int, first: Any = None
) -> Generator[Any, None, list[Any]]:
    """Pods that each leave a share of a step's work in the store, for the step to merge."""
    if pods == 1:
        return []
    before = [first(**known)] if first else []
    yield from before
    with dsl.ParallelFor(list(range(pods))) as share:
        yield (task := helper(**known, share=share, shares=pods).after(*before))
    return [task]
