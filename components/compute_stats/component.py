# KFP ships the function's text, so its body imports absolutely, which pyright cannot follow.
# pyright: reportMissingImports=false
from typing import Any

from kfp import dsl
from kfp.dsl import HTML, Artifact, Dataset, Input, Output

from ...core.images import COMPONENT_OPTIONS


@dsl.component(**COMPONENT_OPTIONS)
def compute_stats(
    inputs: Input[Artifact],
    splits: Input[Dataset],
    stats: Output[Artifact],
    data_report: Output[HTML],
) -> bool:
    """Summarises training users alone, checks them, and says whether to train."""
    from userfold.components.compute_stats.preflight import compute_and_check

    return compute_and_check(inputs, splits, stats, data_report)


def standalone_component() -> Any:
    """The component of component.yaml. Users' own pipelines know its HTML output as `report`."""

    @dsl.component(**COMPONENT_OPTIONS)
    def compute_stats(
        inputs: Input[Artifact],
        splits: Input[Dataset],
        stats: Output[Artifact],
        report: Output[HTML],
    ) -> bool:
        """Summarises training users alone, checks them, and says whether to train."""
        from userfold.components.compute_stats.preflight import compute_and_check

        return compute_and_check(inputs, splits, stats, report)

    return compute_stats


@dsl.component(**COMPONENT_OPTIONS)
def summarise_share(
    inputs: Input[Artifact], splits: Input[Dataset], share: int, shares: int
) -> None:
    """Summarises one pod's share of the training files."""
    from userfold.components.compute_stats.executor import compute_share
    from userfold.core.parallel import Share
    from userfold.core.runs.step_context import running

    with running("compute-stats", inputs, None) as step:
        compute_share(step, step.receive(splits), Share(int(share), int(shares)))
