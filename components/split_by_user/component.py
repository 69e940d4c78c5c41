"""Declares the split-by-user step to KFP, with the tasks that share its work among pods."""

from kfp import dsl
from kfp.dsl import Artifact, Dataset, Input, Metrics, Output

from ...core.images import COMPONENT_OPTIONS, checking_release


@checking_release
@dsl.component(**COMPONENT_OPTIONS)
def split_by_user(inputs: Input[Artifact], splits: Output[Dataset], sizes: Output[Metrics]) -> None:
    """Sends all of each user's rows to one of train, val and test."""
    from userfold.components import run_step  # pyright: ignore[reportMissingImports]

    run_step("split-by-user", inputs=inputs, splits=splits, sizes=sizes)


@checking_release
@dsl.component(**COMPONENT_OPTIONS)
def plan_split(inputs: Input[Artifact]) -> None:
    """Decides the columns' types and the users' splits, so that several pods can copy rows."""
    from userfold.components import run_step  # pyright: ignore[reportMissingImports]

    run_step("plan-split", inputs=inputs)


@checking_release
@dsl.component(**COMPONENT_OPTIONS)
def write_share(inputs: Input[Artifact], share: int, shares: int) -> None:
    """Copies one pod's share of the rows to their splits."""
    from userfold.components import run_step  # pyright: ignore[reportMissingImports]

    run_step("write-share", inputs=inputs, share=share, shares=shares)
