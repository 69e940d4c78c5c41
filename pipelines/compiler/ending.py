"""Adds the tasks that end each of our pipelines on a cluster."""

# KFP supplies the components' Output arguments, which a type checker would miss in each call.
# pyright: reportCallIssue=false

from typing import Any

from kfp import dsl

from ...components.conclude.component import check_outcome, conclude
from .pods import Pods


def concluding(pods: Pods, pipeline: str, run: dict[str, Any]) -> dsl.ExitHandler:
    """Returns a block whose tasks are followed by `conclude`, even if one of them is killed.

    `run` has the spec, store, run id and overrides. The exit task takes no PipelineTaskFinalStatus,
    which Kubeflow 2.5 refuses and 2.17 fills in wrongly.
    """
    return dsl.ExitHandler(pods.closing(conclude(**run, pipeline=pipeline)), name="steps")


def add_outcome_check(pods: Pods, pipeline: str, run: dict[str, Any]) -> dsl.PipelineTask:
    """Adds the task that turns a run red for `fail_on`. Trying it again would change nothing."""
    return pods.light(check_outcome(**run, pipeline=pipeline)).set_retry(0)
