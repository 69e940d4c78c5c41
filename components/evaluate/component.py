# KFP ships the function's text, so its body imports absolutely, which pyright cannot follow.
# pyright: reportMissingImports=false
from kfp import dsl
from kfp.dsl import Artifact, ClassificationMetrics, Dataset, Input, Metrics, Model, Output

from ...core.images import COMPONENT_OPTIONS


@dsl.component(**COMPONENT_OPTIONS)
def evaluate(
    inputs: Input[Artifact],
    splits: Input[Dataset],
    model: Input[Model],
    evaluation: Output[Artifact],
    metrics: Output[Metrics],
    baselines: Output[Metrics],
    curves: Output[ClassificationMetrics],
) -> None:
    """Scores test users, beside a constant predictor and the live model."""
    from userfold.components.evaluate.executor import evaluate
    from userfold.components.evaluate.ui_metrics import log_metrics
    from userfold.core.runs.step_context import running

    with running("evaluate", inputs, evaluation) as step:
        found = evaluate(step, step.receive(splits), step.receive(model))
        log_metrics(found, metrics, baselines, curves)
