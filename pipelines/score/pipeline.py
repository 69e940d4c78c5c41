"""The scoring pipeline. It is one step, which needs no GPU."""

# KFP supplies the components' Output arguments, which a type checker would miss in each call.
# pyright: reportCallIssue=false

from kfp import dsl

from ...components.score.component import score
from ..compiler.pods import Pods


def score_users(
    pods: Pods,
    spec: str,
    store: str,
    run_id: str,
    data_path: str = "",
    as_of: str = "",
    overrides: str = "",
    after_retraining: bool = False,
) -> dsl.PipelineTask:
    """Adds the task to the pipeline being defined."""
    task = pods.step(
        score(
            spec=spec,
            store=store,
            run_id=run_id,
            data_path=data_path,
            as_of=as_of,
            overrides=overrides,
            after_retraining=after_retraining,
        )
    )
    return pods.with_databases(task)
