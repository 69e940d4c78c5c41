"""The process in which `kfp.local` runs a pipeline, starting a further process for each step."""

import json
import logging
import pkgutil
import signal
import sys
import warnings
from typing import Any

from .forked_steps import run_forked, start_fork_server


def main(pipeline_function: str, arguments: dict[str, Any], scratch: str) -> None:
    # The running step decides how to stop. An ignored signal would be ignored by the steps too.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    start_fork_server()
    # Each forked step imports this module too, and needs none of these.
    from kfp import dsl, local

    from ..compiler.pods import LocalPods
    from ..kfp_patches import patch_local_runner

    logging.disable(logging.CRITICAL)
    warnings.simplefilter("ignore")
    patch_local_runner(run_forked)
    add_tasks = pkgutil.resolve_name(pipeline_function)

    @dsl.pipeline(name="userfold")
    def pipeline() -> None:
        add_tasks(LocalPods(), **arguments)

    local.init(
        local.SubprocessRunner(use_venv=False),
        pipeline_root=f"{scratch}/artifacts",
        workspace_root=f"{scratch}/workspace",
    )
    try:
        pipeline()
    except RuntimeError as error:
        step_has_explained = "finished with status" in str(error)
        sys.exit(1 if step_has_explained else str(error))


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]), sys.argv[3])
