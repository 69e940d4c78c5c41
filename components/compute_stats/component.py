# KFP ships the function's text, so its body imports absolutely, which pyright cannot follow.
# pyright: reportMissingImports=false
from kfp import dsl
from kfp.dsl import Artifact, Dataset, Input, Output

from ...core.images import COMPONENT_OPTIONS


@dsl.component(**COMPONENT_OPTIONS)
def compute_stats(inputs: Input[Artifact], splits: Input[Dataset], stats: Output[Artifact]) -> None:
    """Computes statistics, vocabularies and class lists from training users alone."""
    from userfold.components.compute_stats.step import compute_stats
    from userfold.core.runs import running

    with running("compute-stats", inputs, stats) as step:
        compute_stats(step, step.receive(splits))
