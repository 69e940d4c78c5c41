# KFP ships the function's text, so its body imports absolutely, which pyright cannot follow.
# pyright: reportMissingImports=false
from kfp import dsl
from kfp.dsl import Artifact, Dataset, Input, Metrics, Output

from ...core.images import COMPONENT_OPTIONS


@dsl.component(**COMPONENT_OPTIONS)
def split_by_user(inputs: Input[Artifact], splits: Output[Dataset], sizes: Output[Metrics]) -> None:
    """Sends all of each user's rows to one of train, val and test."""
    from userfold.components.split_by_user.step import split_by_user
    from userfold.core.runs import running

    with running("split-by-user", inputs, splits) as step:
        for split, counts in split_by_user(step).summary["splits"].items():
            sizes.log_metric(f"{split}_users", counts["users"])
            sizes.log_metric(f"{split}_rows", counts["rows"])
