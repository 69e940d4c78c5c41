"""Finds out whether new data has stopped arriving."""

import time
from datetime import datetime

from ...core.examples.scanning import scan_times
from ...core.examples.tables import open_main_table
from ...core.formatting import format_duration, format_time
from ...core.io.files import SourceFile
from ...core.io.source import find_inputs
from ...core.io.sources.fetching import with_stored_extracts
from ...core.runs.run import Run, ScoringRun
from ...core.spec import Spec
from ...core.spec.durations import parse_duration
from ...core.spec.source import EXTRACT_SUFFIX


def describe_staleness(spec: Spec, run: Run) -> str | None:
    """Returns a message if the data that the run read is older than `notify.max_data_age`."""
    limit = spec.notify.max_data_age
    assert limit
    spec = with_stored_extracts(spec, run.store)
    if isinstance(run, ScoringRun) and spec.scoring.path:
        data = spec.data.model_copy(update={"path": spec.scoring.path})
        spec = spec.model_copy(update={"data": data})
    table = open_main_table(spec, [], run.store.root) if spec.data.time else None
    if table and table.has_dates:
        since = scan_times(table, spec.checks).coverage.end
        fact = f"The newest row is from {format_time(since, is_date=True)}"
    else:
        since = _unchanged_since(find_inputs(spec.data, run.store.root).files, run)
        fact = f"The input files have not changed since {format_time(since, is_date=True)}"
    age = time.time() - since
    if age <= parse_duration(limit):
        return None
    is_extract = spec.data.path.endswith(EXTRACT_SUFFIX)
    origin = "what writes to the database" if is_extract else f"the export to {spec.data.path}"
    return (
        f"{fact}, which is {format_duration(age)} ago, and notify.max_data_age is {limit}. Check "
        f"{origin}."
    )


def _unchanged_since(files: list[SourceFile], this_run: Run) -> float:
    """Returns when the first of the latest retraining runs that saw these very files started."""
    since = time.time()
    contents = sorted(file.version for file in files)
    for run in reversed(Run.all_of(this_run.store, this_run.name)):
        if not run.has_snapshot():
            continue
        if sorted(file.version for file in run.snapshot.files) != contents:
            break
        since = datetime.fromisoformat(run.started).timestamp()
    return since
