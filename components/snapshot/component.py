# KFP ships the function's text, so its body imports absolutely, which pyright cannot follow.
# pyright: reportMissingImports=false
from typing import NamedTuple

from kfp import dsl
from kfp.dsl import Artifact, Output

from ...core.images import COMPONENT_OPTIONS


@dsl.component(**COMPONENT_OPTIONS)
def snapshot(
    spec: str,
    store: str,
    run_id: str,
    inputs: Output[Artifact],
    data_path: str = "",
    epochs: int = 0,
    learning_rate: float = 0.0,
    overrides: str = "",
    gpus: str = "0",
    force: bool = False,
) -> NamedTuple("Placement", [("node_selector", dict), ("tolerations", list)]):  # pyright: ignore
    """Validates the spec, freezes the list of input files and looks up the live model."""
    from userfold.components.snapshot.executor import register_run, take_snapshot
    from userfold.components.snapshot.run_form import gpu_count, model_name, resolve_spec
    from userfold.core.runs.step_context import running

    with running("snapshot", None, inputs) as step:
        register_run(step, model_name(spec), store, run_id)
        job = resolve_spec(spec, data_path, epochs, learning_rate, overrides)
        # Decided here, so that asking for no GPUs in the run form also frees the step of them.
        placement = job.cluster.placement(gpu_count(gpus))
        take_snapshot(step, job, store, run_id, force)
    return placement
