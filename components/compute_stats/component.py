# KFP ships the function's text, so its body imports absolutely, which pyright cannot follow.
# pyright: reportMissingImports=false

from kfp import dsl
from kfp.dsl import HTML, Artifact, Dataset, Input, Output

from ...core.images import COMPONENT_OPTIONS


@dsl.component(**COMPONENT_OPTIONS)
def compute_stats(
    inputs: Input[Artifact], splits: Input[Dataset], stats: Output[Artifact], report: Output[HTML]
) -> bool:
    """Summarises training users alone, checks them, and says whether to train."""
    from userfold.components.compute_stats.clearance import clear_for_training
    from userfold.components.compute_stats.step import compute_stats
    from userfold.core.runs.closing import write_report
    from userfold.core.runs.step import running

    with running("compute-stats", inputs, stats) as step:
        proceed = clear_for_training(step, compute_stats(step, step.receive(splits)))
        write_report(step, report)
    return proceed


@dsl.component(**COMPONENT_OPTIONS)
def summarise_share(
    inputs: Input[Artifact], splits: Input[Dataset], share: int, shares: int
) -> None:
    """Summarises one pod's share of the training files."""
    from userfold.components.compute_stats.step import compute_share
    from userfold.core.parallel import Share
    from userfold.core.runs.step import running

    with running("compute-stats", inputs, None) as step:
        compute_share(step, step.receive(splits), Share(int(share), int(shares)))
