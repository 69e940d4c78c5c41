"""Declares the snapshot step to KFP."""

from typing import NamedTuple

from kfp import dsl
from kfp.dsl import HTML, Artifact, Output

from ...core.images import COMPONENT_OPTIONS, checking_release


@checking_release
@dsl.component(**COMPONENT_OPTIONS)
def snapshot(
    spec: str,
    store: str,
    run_id: str,
    inputs: Output[Artifact],
    snapshot_report: Output[HTML],
    data_path: str = "",
    epochs: str = "",
    learning_rate: str = "",
    overrides: str = "",
    gpus: str = "0",
    force: bool = False,
    end_if_unchanged: bool = False,
) -> NamedTuple("Result", [("node_selector", dict), ("tolerations", list), ("Output", bool)]):  # pyright: ignore
    """Validates the spec, freezes the list of input files, and says whether the run goes on."""
    from userfold.components import run_step  # pyright: ignore[reportMissingImports]

    return run_step(
        "snapshot",
        spec=spec,
        store=store,
        run_id=run_id,
        inputs=inputs,
        report=snapshot_report,
        data_path=data_path,
        epochs=epochs,
        learning_rate=learning_rate,
        overrides=overrides,
        gpus=gpus,
        force=force,
        end_if_unchanged=end_if_unchanged,
    )
