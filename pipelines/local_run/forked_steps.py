"""Starts a local run's steps from one process that has their imports loaded already.

Importing takes most of a small step's time. Each step is still a process of its own.
"""

import multiprocessing
import os
import sys
import tempfile
from multiprocessing import forkserver
from pathlib import Path

#: Training starts processes of its own, and sets variables that torch reads when it is loaded.
_NOT_FORKED = {"train", "train_fold"}
#: The server's socket lies in the temporary folder, and its path may have only 107 bytes.
_MAX_TEMPORARY_FOLDER_BYTES = 70


def _can_fork() -> bool:
    # On macOS, system libraries that NumPy loads do not survive a fork.
    return sys.platform == "linux" and len(tempfile.gettempdirb()) <= _MAX_TEMPORARY_FOLDER_BYTES


def start_fork_server() -> None:
    """Returns at once, so that the server's imports run beside this process's own."""
    if not _can_fork():
        return
    os.environ["PYTHONUNBUFFERED"] = "1"
    os.environ["_KFP_RUNTIME"] = "true"  # as in a pod, where kfp imports only its executor
    forkserver.set_forkserver_preload([f"{__package__}.step_imports"])
    forkserver.ensure_running()
    del os.environ["_KFP_RUNTIME"]


def run_forked(command: list[str], variables: dict[str, str]) -> int | None:
    """Runs a task's command, and returns its exit status, or None if it needs a new process."""
    _shell, _flags, _script, source, *arguments = command
    function = arguments[arguments.index("--function_to_execute") + 1]
    if not _can_fork() or function in _NOT_FORKED:
        return None
    with tempfile.TemporaryDirectory(prefix="userfold-") as scratch:
        module = Path(scratch, "ephemeral_component.py")
        module.write_text(source, encoding="utf-8")
        arguments += ["--component_module_path", str(module)]
        context = multiprocessing.get_context("forkserver")
        process = context.Process(target=_execute, args=(arguments, variables))
        process.start()
        process.join()
    return process.exitcode


def _execute(arguments: list[str], variables: dict[str, str]) -> None:
    from kfp.dsl.executor_main import executor_main

    os.environ.update(variables)
    sys.argv[1:] = arguments
    executor_main()
