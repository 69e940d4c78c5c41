# KFP ships the function's text, so its body imports absolutely, which pyright cannot follow.
# pyright: reportMissingImports=false
from kfp import dsl
from kfp.dsl import Artifact, Output

from ...core.images import COMPONENT_OPTIONS


@dsl.component(**COMPONENT_OPTIONS)
def snapshot(
    spec: str,
    store: str,
    run_id: str,
    inputs: Output[Artifact],
    force: bool = False,
) -> None:
    """Validates the spec, freezes the list of input files and looks up the live model."""
    from userfold.components.snapshot.step import take_snapshot
    from userfold.core.runs import running

    with running("snapshot", None, inputs) as step:
        take_snapshot(step, spec, store, run_id, force)
