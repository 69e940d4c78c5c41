"""Declares the split-by-user step to KFP."""

from kfp import dsl
from kfp.dsl import Artifact, Dataset, Input, Metrics, Output

from ...core.images import COMPONENT_OPTIONS, checking_release


@checking_release
@dsl.component(**COMPONENT_OPTIONS)
def split_by_user(inputs: Input[Artifact], splits: Output[Dataset], sizes: Output[Metrics]) -> None:
    """Sends all of each user's rows to one of train, val and test."""
    from userfold.components import run_step  # pyright: ignore[reportMissingImports]

    run_step("split-by-user", inputs=inputs, splits=splits, sizes=sizes)
