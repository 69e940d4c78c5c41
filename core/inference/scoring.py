"""This module scores files with a bundle. It writes a row for each input row, or user."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..checks.findings import Problem, apply_actions, check_repeats, explain_stop
from ..checks.logs import Log
from ..errors import InputError
from ..examples.tables import ROW_NUMBER
from ..features.monitoring import InputMonitor
from ..features.reading import Reading
from ..io.ids_in_paths import hiding_ids
from ..io.scratch import scratch_folder
from ..io.shuffle import ExternalSort, pack_users
from ..io.source import InputFiles, Source, find_inputs
from ..io.writing import write_tables
from ..locations import absolute
from ..spec import Spec
from .bundle import Bundle
from .history_input import main_columns
from .history_scoring import HistoryScorer
from .predictions import OutputsByRow, TableScorer
from .scoring_input import needed_columns, open_model_input, reading_warnings

_KEYS_ABOUT_FILES = r"data\.|checks\.|(attributes|history\.logs)(\.\d+|\[\d+\])?(\.path)? *="


class ScoringSummary(NamedTuple):
    """The outcome of scoring a set of files."""

    rows: int  # the number of predictions written
    skipped: Counter[str]  # what the reader left out of the input, by reason
    warnings: list[str]


class FileScorer:
    """Opens the files at `location` for a model, and raises InputError if they do not fit it.

    `spec` is the bundle's own, with any changes to how the files are formatted or where they are.
    Files below the folder `outside` are ignored.
    """

    def __init__(
        self,
        bundle: Bundle,
        spec: Spec,
        location: str,
        as_of: str | None,
        monitor: InputMonitor,
        outside: str | None = None,
        reasons: int = 0,
    ) -> None:
        if as_of is not None and not spec.cutoffs:
            raise InputError(
                "--as-of is only for a model with `cutoffs`. This one scores each row at its "
                "own time."
            )
        self._bundle = bundle
        self._has_cutoffs = spec.cutoffs is not None
        self._spec = spec
        self._monitor = monitor
        self._scorer = TableScorer(bundle, monitor, reasons)
        reading = bundle.reading.with_settings(spec.data)
        if bundle.schema.samples and spec.data.samples:
            bundle.schema.samples.source = spec.data.samples
        inputs = _find_scoring_files(bundle, reading, location, outside)
        self._warnings = list(inputs.warnings)
        self._history = None
        self.files = inputs.files
        self._hiding_ids = partial(hiding_ids, inputs.files, reading.data_settings(location))
        with self._hiding_ids():
            if bundle.derivation:
                self._history = HistoryScorer(self._scorer, spec, reading, inputs, as_of)
                self.source, self.files = self._history.source, self._history.files
            else:
                lookup_files = inputs.lookup_files
                self.source = open_model_input(bundle.schema, reading, self.files, lookup_files)
        if not any(part.rows for part in self.source.parts):
            raise InputError(f"{location} has a header but no rows to score.")

    @property
    def expected_rows(self) -> int:
        if self._has_cutoffs:
            return len(self.source.ids.values)
        return sum(part.rows for part in self.source.parts)

    def repeated_rows(self) -> list[Problem]:
        reading = self.source.reading
        with self._hiding_ids():
            if self._history:
                return self._history.repeated_rows()
            return check_repeats(self.source, reading.user, reading.time, self._spec.checks)

    def logs(self) -> dict[str, Log]:
        with self._hiding_ids():
            return self._history.logs() if self._history else {}

    def require_sound_logs(self) -> None:
        """Runs the data checks that need no record of earlier runs."""
        if not self._history:
            return
        with self._hiding_ids():
            problems = [*self._history.repeated_rows(), *self._history.problems_of_whole_log()]
        reason = explain_stop(problems, self._spec, "Nothing was scored.")
        if reason:
            raise InputError(f"{reason} For a trained model, that is an override, as in --set.")
        self._warnings += [finding.text for finding in apply_actions(problems, self._spec.checks)]

    def tables(self) -> Iterator[pa.Table]:
        """Yields the key columns and the predictions, a piece at a time."""
        with self._hiding_ids():
            yield from self._tables()

    def _tables(self) -> Iterator[pa.Table]:
        history, source = self._history, self.source
        if history:
            yield from (history.score_users() if self._has_cutoffs else history.score_rows())
            return
        keys = [source.reading.user, source.reading.time]
        keys = [name for name in keys if name and name in source.schema.names]
        with scratch_folder() as scratch:
            yield from _prediction_tables(self._scorer, source, keys, scratch)

    def summary(self, rows: int) -> ScoringSummary:
        """Call this after `tables` has ended."""
        if self._history:
            skipped, warnings = self._history.skipped, self._history.warnings()
        else:
            skipped = self.source.skipped()
            warnings = reading_warnings(self._bundle.schema, self.source) + self._scorer.warnings()
        return ScoringSummary(
            rows, skipped, [*self._warnings, *warnings, *self._monitor.warnings()]
        )


def score_files(
    bundle: Bundle,
    spec: Spec,
    location: str,
    destination: str,
    as_of: str | None = None,
    reasons: int = 0,
) -> ScoringSummary:
    """Scores the files at `location`, and writes predictions to `destination`."""
    scorer = FileScorer(bundle, spec, location, as_of, bundle.input_monitor(), reasons=reasons)
    if any(file.uri == absolute(destination) for file in scorer.files):
        raise InputError(f"{destination} is one of the inputs. Write the predictions elsewhere.")
    scorer.require_sound_logs()
    return scorer.summary(write_tables(scorer.tables(), destination))


def spec_for_scoring(bundle: Bundle, overrides: list[str]) -> Spec:
    """Returns the bundle's spec with overrides, which may only say where and how data is stored."""
    for override in overrides:
        if not re.match(_KEYS_ABOUT_FILES, override.strip()):
            raise InputError(
                "`predict` accepts only data.* and checks.* keys and the paths of other logs and "
                "attributes in --set, because the model is already trained."
            )
    return bundle.spec(overrides)


def columns_read(bundle: Bundle) -> list[str]:
    """Returns the columns that scoring reads from the files or the frame that it is given."""
    columns = needed_columns(bundle.schema, bundle.reading)
    if bundle.derivation:
        columns += main_columns(bundle.schema, bundle.derivation)
    return columns


def _find_scoring_files(
    bundle: Bundle, reading: Reading, location: str, outside: str | None
) -> InputFiles:
    """Lists the files, and the table of users only if they have its key but no user column."""
    data = reading.data_settings(location)
    inputs = find_inputs(data.model_copy(update={"users": None}), outside)
    if data.users:
        names = Source(inputs.files, data, columns_read(bundle)).names
        if data.user not in names and data.users.key in names:
            return find_inputs(data, outside)
    return inputs


def _prediction_tables(
    scorer: TableScorer, source: Source, key_columns: list[str], scratch: str
) -> Iterator[pa.Table]:
    """Yields the key columns and the predictions for each table of the input."""
    window_outputs = (
        _score_windows(scorer, source, scratch) if scorer.bundle.schema.windows else None
    )
    for rows, table in _read_tables(source, written_ids=True):
        scorer.check_inputs(table)
        outputs = window_outputs.get(rows) if window_outputs else scorer.run(table)
        yield scorer.lay_out(table, key_columns, outputs)


def _read_tables(source: Source, written_ids: bool = False) -> Iterator[tuple[slice, pa.Table]]:
    """Yields each table of the input, with the range of input rows that it holds."""
    start = 0
    for part in source.parts:
        for table in source.tables(part, written_ids=written_ids):
            yield slice(start, start + len(table)), table
            start += len(table)


def _score_windows(scorer: TableScorer, source: Source, scratch: str) -> OutputsByRow:
    """Sorts the rows by user on disk and scores them."""
    windows = scorer.bundle.schema.windows
    assert windows
    user_ids = source.ids.values
    rows_per_user = source.ids.counts
    if user_ids.null_count:
        raise InputError(
            f"Some rows have no user in column {windows.user!r}, so no window can be built for "
            "them. Fill in their users or remove them."
        )
    buckets = pack_users(rows_per_user, len(source.schema) + 1)
    user_field = source.schema.field(windows.user)
    sorter = ExternalSort(None, "rows", user_field, user_ids, buckets)
    numbered_tables = (
        table.append_column(ROW_NUMBER, [np.arange(rows.start, rows.stop)])
        for rows, table in _read_tables(source)
    )
    sorter.add_part(0, numbered_tables)

    outputs = OutputsByRow(scratch, rows_per_user.sum())
    for bucket in range(sorter.bucket_count):
        for table in sorter.read_sorted(bucket, windows.sequence, windows.time):
            outputs.put(table[ROW_NUMBER].to_numpy(), scorer.run(table))
    sorter.discard()
    return outputs
