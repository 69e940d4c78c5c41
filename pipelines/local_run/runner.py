"""Runs the pipeline on this machine through `kfp.local`, a process a step."""

import logging
import shlex
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from unittest import mock

from kfp import dsl, local
from kfp.local import subprocess_task_handler

from ...core.errors import InputError, did_you_mean
from ...core.locations import DEFAULT_STORE, absolute
from ...core.progress import EVENTS_VARIABLE
from ...core.runs.result import RunResult
from ...core.signals import on_stop_signals
from ...core.spec import Spec, dump_spec
from ..retrain.pipeline import STEPS, add_steps
from .result import end_local_run
from .step_log import Listener, StepLog, new_run_id


def run_pipeline(
    spec: Spec,
    store: str | Path = DEFAULT_STORE,
    *,
    until: str | None = None,
    force: bool = False,
) -> RunResult:
    """Run every step, or those up to `until`. `force` redoes steps whose output is stored."""
    return run_with_listener(spec, store, until, force, lambda event: None)


def run_with_listener(
    spec: Spec, store: str | Path, until: str | None, force: bool, listen: Listener, pods: int = 1
) -> RunResult:
    if until is not None and until not in STEPS:
        raise InputError(f"There is no step {until!r}. {did_you_mean(until, STEPS)}")
    chosen = STEPS[: STEPS.index(until or STEPS[-1]) + 1]
    store = absolute(store)
    run = new_run_id()
    log = StepLog(listen)

    with tempfile.TemporaryDirectory(prefix="userfold-") as scratch:
        # As a file, because a long spec would not fit a command line.
        spec_file = Path(scratch, "spec.yaml")
        spec_file.write_text(dump_spec(spec), encoding="utf-8")

        @dsl.pipeline(name="userfold")
        def pipeline() -> None:
            request = {"spec": str(spec_file), "store": store, "run_id": run, "force": force}
            for task in add_steps(request, {"gpus": "0"}, pods, chosen[-1]).values():
                task.set_env_variable(EVENTS_VARIABLE, "1")

        local.init(
            local.SubprocessRunner(use_venv=False),
            pipeline_root=f"{scratch}/artifacts",
            workspace_root=f"{scratch}/workspace",
        )
        try:
            with _kfp_tamed(log):
                pipeline()
        except RuntimeError as error:
            of_a_step = "finished with status" in str(error)
            raise log.failure("" if of_a_step else str(error)) from None
    return end_local_run(store, spec.name, run, chosen)


@contextmanager
def _kfp_tamed(log: StepLog) -> Iterator[None]:
    logging.disable(logging.CRITICAL)
    try:
        with (
            redirect_stdout(log),
            mock.patch("builtins.print", print),  # a loop's threads leave KFP's own in place
            on_stop_signals(log.stop),
            warnings.catch_warnings(action="ignore"),
            mock.patch.object(subprocess_task_handler, "replace_python_executable", _use_python),
        ):
            yield
    finally:
        logging.disable(logging.NOTSET)


def _use_python(command: list[str], python: str) -> list[str]:
    """KFP's own rewrites "python3" inside arguments too, and breaks on a path with a space."""
    # -P keeps a numpy.py or a userfold/ in the working directory from shadowing the real one.
    start = f"{shlex.quote(python)} -P -m kfp."
    return [part.replace("python3 -m kfp.", start) for part in command]
