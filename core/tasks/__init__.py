"""A task is a kind of target. Each kind is one file here, and no other code tells them apart."""

from .base import Task, float64_constant, has_label
from .registry import (
    TASKS,
    FittedTarget,
    all_metrics,
    choose_link,
    headline_metrics,
    metric_titles,
    pool_metric,
    task_named,
)

__all__ = [
    "TASKS",
    "FittedTarget",
    "Task",
    "all_metrics",
    "choose_link",
    "float64_constant",
    "has_label",
    "headline_metrics",
    "metric_titles",
    "pool_metric",
    "task_named",
]
