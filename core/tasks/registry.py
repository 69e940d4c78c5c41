"""Lists the kinds of task, and looks up a task or a metric by its name."""

from collections.abc import Collection, Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, SerializeAsAny

from ..errors import did_you_mean
from ..io.stats import ColumnStats
from ..metrics.metric import Metric
from ..spec.columns import Link, Target
from .amount import Amount, is_amount
from .base import Task
from .binary import Binary
from .items import Items
from .multiclass import Multiclass
from .regression import Regression
from .time_to_event import TimeToEvent

TASKS: dict[str, type[Task]] = {
    task.NAME: task for task in (Regression, Binary, Multiclass, TimeToEvent, Items)
}


def task_named(name: str, link: str | None = None) -> type[Task]:
    if (name, link) == (Amount.NAME, Amount.LINK):
        return Amount
    if name not in TASKS:
        raise ValueError(f"there is no task {name!r}. {did_you_mean(name, TASKS)}")
    return TASKS[name]


def choose_link(target: Target, stats: ColumnStats, live_link: Link | None = None) -> Link:
    """Returns the link that the spec gives a target, or else the one that suits its column."""
    if target.link:
        return target.link
    if target.task != Amount.NAME:
        return "identity"
    was_amount = live_link == Amount.LINK if live_link else None
    return "log" if is_amount(stats, was_amount) else "identity"


def _as_its_own_kind(fields: Any) -> Any:
    if isinstance(fields, dict):
        return task_named(str(fields.get("task")), fields.get("link")).model_validate(fields)
    return fields


#: A stored target is read as the class that its `task` names, and written with all its fields.
FittedTarget = Annotated[SerializeAsAny[Task], BeforeValidator(_as_its_own_kind)]


def all_metrics() -> dict[str, Metric]:
    """Returns the metrics of all tasks. A name means the same in every task that has it."""
    return {name: metric for task in TASKS.values() for name, metric in task.METRICS.items()}


def metric_titles() -> dict[str, str]:
    return {name: metric.title for name, metric in all_metrics().items()}


def headline_metrics(names: Collection[str]) -> list[str]:
    """Picks the few that a short summary shows from the names of one target's metrics."""
    for task in TASKS.values():
        if task.HEADLINE_METRICS[0] in names:
            shown = (*task.HEADLINE_METRICS, "deviance", "total_ratio", "coverage")
            return [name for name in shown if name in names]
    return list(names)[:2]


def pool_metric(name: str, values: Sequence[float], sizes: Sequence[float]) -> float:
    """Combines a metric's values on several groups of rows into one value.

    The result is exact for a mean over rows, or a power of one. For other metrics, such as ROC
    AUC, it is the weighted mean of the groups' values.
    """
    power = all_metrics()[name].power if name != "loss" else 1
    return float(np.average(np.power(values, 1 / power), weights=sizes) ** power)
