"""`run_pipeline` is a guest in its caller's process."""

import builtins
import logging
import sys
import warnings

from support.data import for_task

from userfold.core import load_spec
from userfold.pipelines.retrain.local import run_with_listener


def test_print_and_logging_are_left_alone_during_and_after_a_run(job):
    def state():
        root = logging.getLogger()
        logging_state = (root.level, list(root.handlers), root.manager.disable)
        return builtins.print, sys.stdout, sys.stderr, logging_state, list(warnings.filters)

    spec = load_spec(job.write(for_task("regression")).spec_file)
    before, during = state(), []
    result = run_with_listener(spec, job.store, "snapshot", False, lambda _: during.append(state()))
    assert result.outcome == "stopped" and during
    assert all(seen == before for seen in [*during, state()])


def test_a_temporary_folder_with_a_long_path_is_no_obstacle(job, monkeypatch):
    folder = job.folder / ("long" * 25)
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    spec = load_spec(job.write(for_task("regression")).spec_file)
    assert run_with_listener(spec, job.store, "snapshot", False, lambda _: None).steps
