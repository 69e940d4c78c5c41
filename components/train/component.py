"""Declares the train step to KFP, with the task that trains a fold in a pod of its own."""

from kfp import dsl
from kfp.dsl import HTML, Artifact, Dataset, Input, Model, Output

from ...core.images import COMPONENT_OPTIONS, checking_release


@checking_release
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
    """Trains on training users, and stops early when validation users stop improving."""
    from userfold.components import run_step  # pyright: ignore[reportMissingImports]

    run_step(
        "train",
        inputs=inputs,
        splits=splits,
        stats=stats,
        model=model,
        loss_curves=loss_curves,
        tensorboard=mlpipeline_ui_metadata,
        gpus=gpus,
        nodes=nodes,
        image=image,
    )


@checking_release
@dsl.component(**COMPONENT_OPTIONS)
def train_fold(
    inputs: Input[Artifact],
    splits: Input[Dataset],
    stats: Input[Artifact],
    share: int,
    shares: int,
    gpus: str = "0",
    nodes: int = 1,
    image: str = "",
) -> None:
    """Trains one fold's model, for the train step to join with the others."""
    from userfold.components import run_step  # pyright: ignore[reportMissingImports]

    run_step(
        "train-fold",
        inputs=inputs,
        splits=splits,
        stats=stats,
        share=share,
        shares=shares,
        gpus=gpus,
        nodes=nodes,
        image=image,
    )
