"""Forwarding module: pipelines compiled by release 0.1.0 import this path."""

from typing import Any

from ...core.evaluation.results import Evaluation
from .ui_metrics import log_metrics


def log_evaluation(evaluation: Evaluation, metrics: Any, curves: Any) -> None:
    log_metrics(evaluation, metrics, baselines=metrics, curves=curves)
