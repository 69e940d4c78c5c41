"""Declares the compute-stats step to KFP."""

from typing import Any

from kfp import dsl
from kfp.dsl import HTML, Artifact, Dataset, Input, Output

from ...core.images import COMPONENT_OPTIONS, checking_release


@checking_release
@dsl.component(**COMPONENT_OPTIONS)
def compute_stats(
    inputs: Input[Artifact],
    splits: Input[Dataset],
    stats: Output[Artifact],
    data_report: Output[HTML],
) -> bool:
    """Summarises the training users' rows, checks them, and says whether to train."""
    from userfold.components import run_step  # pyright: ignore[reportMissingImports]

    return run_step("compute-stats", inputs=inputs, splits=splits, stats=stats, report=data_report)


def standalone_component() -> Any:
    """Returns the component for component.yaml, whose HTML output users know as `report`."""

    @checking_release
    @dsl.component(**COMPONENT_OPTIONS)
    def compute_stats(
        inputs: Input[Artifact],
        splits: Input[Dataset],
        stats: Output[Artifact],
        report: Output[HTML],
    ) -> bool:
        """Summarises the training users' rows, checks them, and says whether to train."""
        from userfold.components import run_step  # pyright: ignore[reportMissingImports]

        return run_step("compute-stats", inputs=inputs, splits=splits, stats=stats, report=report)

    return compute_stats
