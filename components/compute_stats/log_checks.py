"""Checks the new rows of each log, which the derived features would only show months later.

The rows between the ends of the log in two runs are a batch. It stays a batch for as long as runs
are stopped, so that later weeks do not dilute a broken one.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa

from ...core.documents import DamagedFile, Document
from ...core.evaluation.findings import Problem
from ...core.history.definitions import MAIN, Derivation
from ...core.history.features import OF_NUMBERS
from ...core.outputs.splits import SplitsOutput
from ...core.runs.step_context import StepContext
from .new_row_checks import ColumnBatch, find_problems, summarise_cells

_MIN_ROWS = 30


class _CheckedLogs(Document):
    #: By log: the newest time that has passed the checks, and the newest in each stopped run since.
    ends: dict[str, list[float]] = {}


class NewLogRows:
    """Call `check`, and then `record` with the run's decision."""

    def __init__(self, step: StepContext, splits: SplitsOutput, derivation: Derivation) -> None:
        self._step = step
        self._derivation = derivation
        self._path = f"{step.spec.name}/checked_logs.json"
        try:
            stored = step.store.find(self._path, _CheckedLogs)
        except DamagedFile as damage:
            step.warn(f"{damage} This run does not check the logs, and writes the file again.")
            stored = None
        self._samples: dict[str, pa.Table] = {}
        self._ends: dict[str, list[float]] = {}
        for name, keys in derivation.tables.items():
            sample = splits.load_log_sample(step.store, derivation, name)
            if sample and keys.time:
                self._samples[name] = sample.sort_by(keys.time)
                newest = float(sample[keys.time].to_numpy().max())
                earlier_ends = stored.ends.get(name, []) if stored else []
                self._ends[name] = [*(end for end in earlier_ends if end < newest), newest]

    def check(self) -> list[Problem]:
        problems: dict[tuple[str, str | None], Problem] = {}
        for name, sample in self._samples.items():
            times = sample[self._derivation.tables[name].time].to_numpy()
            bounds = np.searchsorted(times, self._ends[name], side="right")
            for start, stop in pairwise(bounds):
                if min(bounds[0], stop - start) >= _MIN_ROWS:
                    for problem in self._check_batch(name, sample[: bounds[0]], sample[start:stop]):
                        problems[problem.check, problem.column] = problem
        return list(problems.values())

    def record(self, has_passed: bool) -> None:
        ends = {name: ends[-1:] if has_passed else ends for name, ends in self._ends.items()}
        self._step.store.write(self._path, _CheckedLogs(ends=ends).to_bytes())

    def _check_batch(self, table: str, passed: pa.Table, batch: pa.Table) -> Iterator[Problem]:
        spec, keys = self._step.spec, self._derivation.tables[table]
        numbers = {
            feature.column
            for feature in self._derivation.features
            if feature.table == table and feature.aggregate in OF_NUMBERS
        }
        skipped = {keys.time, keys.user, *spec.checks.ignore}
        for name in [str(name) for name in batch.schema.names if name not in skipped]:
            is_numeric = name in numbers or pa.types.is_floating(batch[name].type)
            column = ColumnBatch(
                name=name if table == MAIN else f"{table}.{name}",
                cells=batch[name],
                users=batch[keys.user],
                is_numeric=is_numeric,
                is_target=False,
                is_time=pa.types.is_timestamp(batch[name].type),
                before=summarise_cells(passed[name], is_numeric),
                passed=pa.table({"value": passed[name], "user": passed[keys.user]}),
            )
            for problem in find_problems(column, spec.checks):
                # New rows bring new order numbers and products all the time.
                if is_numeric or problem.check != "drift":
                    yield problem
