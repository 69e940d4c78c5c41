"""Declares to KFP the two tasks that end a run on a cluster."""

from kfp import dsl
from kfp.dsl import HTML, Metrics, Output

from ...core.images import COMPONENT_OPTIONS, checking_release


@checking_release
@dsl.component(**COMPONENT_OPTIONS)
def conclude(
    spec: str,
    store: str,
    run_id: str,
    run_report: Output[HTML],
    verdict: Output[Metrics],
    pipeline: str = "retrain",
    overrides: str = "",
) -> None:
    """Shows how the run ended, however that was, and tells those who asked."""
    from userfold.components import run_step  # pyright: ignore[reportMissingImports]

    run_step(
        "conclude",
        spec=spec,
        store=store,
        run_id=run_id,
        report=run_report,
        verdict=verdict,
        pipeline=pipeline,
        overrides=overrides,
    )


@checking_release
@dsl.component(**COMPONENT_OPTIONS)
def check_outcome(
    spec: str, store: str, run_id: str, pipeline: str = "retrain", overrides: str = ""
) -> None:
    """Fails if the spec's `fail_on` lists the run's outcome."""
    from userfold.components import run_step  # pyright: ignore[reportMissingImports]

    run_step(
        "check-outcome",
        spec=spec,
        store=store,
        run_id=run_id,
        pipeline=pipeline,
        overrides=overrides,
    )
