"""Declares the evaluate step to KFP."""

from kfp import dsl
from kfp.dsl import Artifact, ClassificationMetrics, Dataset, Input, Metrics, Model, Output

from ...core.images import COMPONENT_OPTIONS, checking_release


@checking_release
@dsl.component(**COMPONENT_OPTIONS)
def evaluate(
    inputs: Input[Artifact],
    splits: Input[Dataset],
    model: Input[Model],
    evaluation: Output[Artifact],
    metrics: Output[Metrics],
    curves: Output[ClassificationMetrics],
) -> None:
    """Scores test users with the candidate, a constant predictor and the live model."""
    from userfold.components import run_step  # pyright: ignore[reportMissingImports]

    run_step(
        "evaluate",
        inputs=inputs,
        splits=splits,
        model=model,
        evaluation=evaluation,
        metrics=metrics,
        curves=curves,
    )
