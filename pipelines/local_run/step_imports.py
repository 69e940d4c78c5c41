"""The fork server imports this, so that the steps that it starts need not.

Nothing here may start a thread, which rules out torch and onnxruntime.
"""

import gc
from importlib import import_module

from ...core.report.page import load_template
from ...core.runs.records import Snapshot

import_module("kfp.dsl.executor_main")
for step in ("snapshot", "split_by_user", "compute_stats"):
    import_module(f"userfold.components.{step}.executor")
Snapshot.model_rebuild()
load_template("report.html")
gc.freeze()  # A collection in a step would otherwise copy every page of these objects.
