# KFP ships the function's text, so its body imports absolutely, which pyright cannot follow.
# pyright: reportMissingImports=false
from kfp import dsl
from kfp.dsl import HTML, Artifact, Dataset, Input, Model, Output

from ...core.images import COMPONENT_OPTIONS


@dsl.component(**COMPONENT_OPTIONS)
def train(
    inputs: Input[Artifact],
    splits: Input[Dataset],
    stats: Input[Artifact],
    model: Output[Model],
    loss_curves: Output[HTML],
    mlpipeline_ui_metadata: Output[Artifact],
    gpus: str = "0",
    nodes: int = 1,
    image: str = "",
) -> None:
    """Trains on training users, and stops when validation users stop improving."""
    import json

    from userfold.components.train.executor import train, viewer
    from userfold.core.report import render_loss_curves
    from userfold.core.runs.step_context import running, write_artifact

    with running("train", inputs, model) as step:
        output = train(step, *map(step.receive, (splits, stats)), int(gpus), int(nodes), image)
        write_artifact(loss_curves, render_loss_curves(step.spec.name, output.summary).encode())
        write_artifact(mlpipeline_ui_metadata, json.dumps(viewer(step, output)).encode())
