"""Declares the export step to KFP."""

from kfp import dsl
from kfp.dsl import HTML, Artifact, Dataset, Input, Metrics, Model, Output

from ...core.images import COMPONENT_OPTIONS, checking_release


@checking_release
@dsl.component(**COMPONENT_OPTIONS)
def export(
    inputs: Input[Artifact],
    splits: Input[Dataset],
    stats: Input[Artifact],
    model: Input[Model],
    evaluation: Input[Artifact],
    bundle: Output[Model],
    report: Output[HTML],
    outcome: Output[Metrics],
) -> None:
    """Writes the ONNX bundle, and promotes and deploys it if it passed the gate."""
    from userfold.components import run_step  # pyright: ignore[reportMissingImports]

    run_step(
        "export",
        inputs=inputs,
        splits=splits,
        stats=stats,
        model=model,
        evaluation=evaluation,
        bundle=bundle,
        report=report,
        outcome=outcome,
    )
