"""Declares the score step to KFP."""

from kfp import dsl
from kfp.dsl import HTML, Output

from ...core.images import COMPONENT_OPTIONS, checking_release


@checking_release
@dsl.component(**COMPONENT_OPTIONS)
def score(
    spec: str,
    store: str,
    run_id: str,
    scoring_report: Output[HTML],
    data_path: str = "",
    as_of: str = "",
    overrides: str = "",
    after_retraining: bool = False,
) -> None:
    """Scores with the live model, checks the result, and judges earlier scores by their labels."""
    from userfold.components import run_step  # pyright: ignore[reportMissingImports]

    run_step(
        "score",
        spec=spec,
        store=store,
        run_id=run_id,
        report=scoring_report,
        data_path=data_path,
        as_of=as_of,
        overrides=overrides,
        after_retraining=after_retraining,
    )
