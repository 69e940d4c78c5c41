"""This module scores files with a bundle. It writes a row for each input row, or user."""

import re
import tempfile
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..errors import InputError
from ..features.monitoring import InputMonitor
from ..features.reading import Reading
from ..history.tables import ROW_NUMBER
from ..locations import absolute
from ..spec import Spec
from ..store import open_store
from ..tables.external_sort import ExternalSort, pack_users
from ..tables.files import SourceFile
from ..tables.source import InputFiles, Source, find_inputs
from ..tables.writing import write_tables
from .bundle import Bundle
from .history_input import main_columns
from .history_scoring import HistoryScorer
from .predictions import OutputsByRow, check_inputs, prediction_table, run_model
from .scoring_input import needed_columns, open_model_input, reading_warnings

_KEYS_ABOUT_FILES = r"data\.|(attributes|history\.logs)(\.\d+|\[\d+\])?(\.path)? *="


class ScoringSummary(NamedTuple):
    """The outcome of scoring a set of files."""

    rows: int  # the number of predictions written
    skipped: Counter[str]  # what the reader left out of the input, by reason
    warnings: list[str]


def score_files(
    bundle: Bundle, spec: Spec, location: str, destination: str, as_of: str | None = None
) -> ScoringSummary:
    """Scores the files at `location`, and writes predictions to `destination`.

    `spec` is the bundle's own, with any changes to how the files are formatted or where they are.
    """
    data = spec.data
    if as_of is not None and not spec.cutoffs:
        raise InputError(
            "--as-of is only for a model with `cutoffs`. This one scores each row at its own time."
        )
    reading = bundle.reading.with_settings(data)
    if bundle.schema.samples and data.samples:
        bundle.schema.samples.source = data.samples
    inputs = _find_scoring_files(bundle, reading, location)
    if bundle.derivation:
        scorer = HistoryScorer(bundle, spec, reading, inputs)
        _check_files(scorer.source, scorer.files, location, destination)
        tables = scorer.score_users(as_of) if spec.cutoffs else scorer.score_rows()
        rows = write_tables(tables, destination)
        return ScoringSummary(rows, scorer.skipped, [*inputs.warnings, *scorer.warnings()])

    source = open_model_input(bundle.schema, reading, inputs.files, inputs.lookup_files)
    _check_files(source, inputs.files, location, destination)
    keys = [name for name in (reading.user, reading.time) if name and name in source.schema.names]
    monitor = bundle.input_monitor()
    with tempfile.TemporaryDirectory(prefix="userfold-") as scratch:
        rows = write_tables(_prediction_tables(bundle, source, keys, monitor, scratch), destination)
    warnings = [*inputs.warnings, *reading_warnings(bundle.schema, source), *monitor.warnings()]
    return ScoringSummary(rows, source.skipped(), warnings)


def spec_for_scoring(bundle: Bundle, overrides: list[str]) -> Spec:
    """Returns the bundle's spec with overrides, which may only say where and how data is stored."""
    for override in overrides:
        if not re.match(_KEYS_ABOUT_FILES, override.strip()):
            raise InputError(
                "`predict` accepts only data.* keys and the paths of other logs and attributes in "
                "--set, because the model is already trained."
            )
    return bundle.spec(overrides)


def columns_read(bundle: Bundle) -> list[str]:
    """Returns the columns that scoring reads from the files or the frame that it is given."""
    columns = needed_columns(bundle.schema, bundle.reading)
    if bundle.derivation:
        columns += main_columns(bundle.schema, bundle.derivation)
    return columns


def _check_files(source: Source, files: list[SourceFile], location: str, destination: str) -> None:
    if any(file.uri == absolute(destination) for file in files):
        raise InputError(f"{destination} is one of the inputs. Write the predictions elsewhere.")
    if not any(part.rows for part in source.parts):
        raise InputError(f"{location} has a header but no rows to score.")


def _find_scoring_files(bundle: Bundle, reading: Reading, location: str) -> InputFiles:
    """Lists the files, and the table of users only if they have its key but no user column."""
    data = reading.data_settings(location)
    inputs = find_inputs(data.model_copy(update={"users": None}))
    if data.users:
        names = Source(inputs.files, data, columns_read(bundle)).names
        if data.user not in names and data.users.key in names:
            return find_inputs(data)
    return inputs


def _prediction_tables(
    bundle: Bundle, source: Source, key_columns: list[str], monitor: InputMonitor, scratch: str
) -> Iterator[pa.Table]:
    """Yields the key columns and the predictions for each table of the input."""
    window_outputs = _score_windows(bundle, source, scratch) if bundle.schema.windows else None
    for rows, table in _read_tables(source, written_ids=True):
        check_inputs(bundle, monitor, table)
        outputs = window_outputs.get(rows) if window_outputs else run_model(bundle, table)
        yield prediction_table(bundle, table, key_columns, outputs)


def _read_tables(source: Source, written_ids: bool = False) -> Iterator[tuple[slice, pa.Table]]:
    """Yields each table of the input, with the range of input rows that it holds."""
    start = 0
    for part in source.parts:
        for table in source.tables(part, written_ids=written_ids):
            yield slice(start, start + len(table)), table
            start += len(table)


def _score_windows(bundle: Bundle, source: Source, scratch: str) -> OutputsByRow:
    """Sorts the rows by user on disk and scores them."""
    windows = bundle.schema.windows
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
    sorter = ExternalSort(open_store(scratch), "rows", user_field, user_ids, buckets)
    numbered_tables = (
        table.append_column(ROW_NUMBER, [np.arange(rows.start, rows.stop)])
        for rows, table in _read_tables(source)
    )
    sorter.add_part(0, numbered_tables)

    outputs = OutputsByRow(scratch, rows_per_user.sum())
    for bucket in range(sorter.bucket_count):
        for table in sorter.read_sorted(bucket, windows.sequence, windows.time):
            outputs.put(table[ROW_NUMBER].to_numpy(), run_model(bundle, table))
    return outputs
