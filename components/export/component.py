# KFP ships the function's text, so its body imports absolutely, which pyright cannot follow.
# pyright: reportMissingImports=false
from kfp import dsl
from kfp.dsl import Artifact, Dataset, Input, Model, Output

from ...core.images import COMPONENT_OPTIONS


@dsl.component(**COMPONENT_OPTIONS)
def export(
    inputs: Input[Artifact],
    splits: Input[Dataset],
    stats: Input[Artifact],
    model: Input[Model],
    evaluation: Input[Artifact],
    bundle: Output[Model],
) -> None:
    """Writes the ONNX bundle, checks it against torch, and makes it live if it passed the gate."""
    from userfold.components.export.step import export
    from userfold.core.runs import running

    with running("export", inputs, bundle) as step:
        export(step, *map(step.receive, (splits, stats, model, evaluation)))
        bundle.metadata.update({key: str(value) for key, value in step.result.items()})
