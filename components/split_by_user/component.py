# KFP ships the function's text, so its body imports absolutely, which pyright cannot follow.
# pyright: reportMissingImports=false
from kfp import dsl
from kfp.dsl import Artifact, Dataset, Input, Metrics, Output

from ...core.images import COMPONENT_OPTIONS


@dsl.component(**COMPONENT_OPTIONS)
def split_by_user(inputs: Input[Artifact], splits: Output[Dataset], sizes: Output[Metrics]) -> None:
    """Sends all of each user's rows to one of train, val and test."""
    from userfold.components.split_by_user.executor import split_by_user
    from userfold.core.runs.step_context import running

    with running("split-by-user", inputs, splits) as step:
        for split, counts in split_by_user(step).summary["splits"].items():
            sizes.log_metric(f"{split}_users", counts["users"])
            sizes.log_metric(f"{split}_rows", counts["rows"])


@dsl.component(**COMPONENT_OPTIONS)
def plan_split(inputs: Input[Artifact]) -> None:
    """Decides the columns' types and the users' splits, so that several pods can copy rows."""
    from userfold.components.split_by_user.executor import plan_split
    from userfold.core.runs.step_context import running

    with running("split-by-user", inputs, None) as step:
        plan_split(step)


@dsl.component(**COMPONENT_OPTIONS)
def write_share(inputs: Input[Artifact], share: int, shares: int) -> None:
    """Copies one pod's share of the rows to their splits."""
    from userfold.components.split_by_user.executor import write_share
    from userfold.core.parallel import Share
    from userfold.core.runs.step_context import running

    with running("split-by-user", inputs, None) as step:
        write_share(step, Share(int(share), int(shares)))
