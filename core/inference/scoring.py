"""Scores raw rows with a bundle: opens them, makes examples, predicts, and lays out the columns.

The result has a row for each input row, in input order or, with cut-offs, a row for each user.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..checks.findings import Problem, apply_actions, check_repeats, explain_stop
from ..checks.logs import LogSample
from ..errors import InputError
from ..examples.definitions import MAIN
from ..examples.kinds import example_kind
from ..examples.period import declared_periods
from ..examples.tables import ROW_NUMBER, require_one_row_per_user, without_other_tables
from ..examples.windows import rows_to_end
from ..features.monitoring import InputMonitor
from ..features.parse_options import ParseOptions
from ..features.schema import FeatureSchema
from ..io.files import TableInMemory
from ..io.ids_in_paths import hiding_ids
from ..io.scratch import ScratchTables
from ..io.shuffle import Spill, partition_rows
from ..io.writing import write_tables
from ..locations import absolute
from ..parallel import map_parts
from ..spec import Spec
from ..spec.history import Attributes, Log
from .bundle import Bundle
from .examples import ExampleParts, HistoryExamples, TableExamples
from .model_input import check_binary_feature, open_model_input
from .onnx_backend import OnnxBackend
from .outputs import check_reason_count, prediction_table
from .predict import Piece, predict
from .scored_logs import ScoredLogs
from .scoring_files import ScoringFiles, shaping_as_given

_INDEX = r"(\.\d+|\[\d+\])?"
_KEYS_ABOUT_FILES = (
    rf"data\.|checks\.|(attributes|history\.logs){_INDEX}(\.join{_INDEX})?(\.path)? *="
)
_ROWS_REORDERED_AT_ONCE = 500_000


class ScoringSummary(NamedTuple):
    rows: int  # the number of predictions
    skipped: Counter[str]  # what was left out of the input, by reason
    warnings: list[str]
    #: The positions of a table's rows that were scored, if `data.filter` has chosen among them.
    kept_rows: np.ndarray | None = None

    def describe_skipped(self) -> list[str]:
        return [f"Skipped {count:,} {what}." for what, count in self.skipped.items()]


@dataclass
class _Tally:
    """Counts what was met while one part was scored."""

    monitor: InputMonitor
    rows: int = 0
    series_without_future: int = 0


class Scoring:
    """Opens `data`, a location or a table, and raises InputError if it does not fit the model.

    `spec` is the bundle's own, with any changes to how the files are formatted or where they are.
    `other_tables` take the place of the files of other logs and attributes, by name.
    Files below the folder `outside` are ignored. The lookup tables of `todays_spec` supply the keys
    that the model's copies lack, and take the place of those that it has no copy of. `samples`
    has one for each row of a table, which then needs no paths.
    """

    def __init__(
        self,
        bundle: Bundle,
        spec: Spec,
        data: str | TableInMemory,
        as_of: str | None = None,
        *,
        reasons: int = 0,
        embedding: bool = False,
        other_tables: Mapping[str, TableInMemory] | None = None,
        monitor: InputMonitor | None = None,
        outside: str | None = None,
        todays_spec: Spec | None = None,
        samples: np.ndarray | None = None,
    ) -> None:
        self._one_per_row = example_kind(spec).one_per_row
        if as_of is not None and self._one_per_row:
            raise InputError(
                "--as-of is only for a model with `cutoffs`. This one scores each row at its "
                "own time."
            )
        check_reason_count(bundle, reasons)
        self._bundle = bundle
        self._spec = spec
        self._reasons = reasons
        self._embedding = embedding
        self._monitor = monitor or bundle.input_monitor()
        self._rows = self._series_without_future = 0
        if bundle.schema.samples and spec.data.samples:
            bundle.schema.samples.source = spec.data.samples
        self._samples = samples
        self._schema = bundle.schema if samples is None else without_samples(bundle.schema)

        parse_options = bundle.parse_options.with_settings(spec.data)
        shaping = shaping_as_given(parse_options.shaping, spec.data)
        parse_options = parse_options.with_shaping(shaping)
        location = data if isinstance(data, str) else data.uri
        settings = parse_options.data_settings(location)
        self._files = files = ScoringFiles(bundle, spec, settings, data, outside, todays_spec)
        self._warnings: list[str] = []
        has_paths = isinstance(data, str)
        self._hiding_ids = partial(hiding_ids, files.main, settings) if has_paths else nullcontext
        self._logs = None
        with self._hiding_ids():
            if bundle.derivation:
                self._examples = self._open_logs(parse_options, other_tables or {})
                self._logs = ScoredLogs(bundle, spec, self._examples, as_of)
            else:
                source = open_model_input(self._schema, parse_options, files.main, files.lookups)
                self._examples = TableExamples(source, bundle.schema.windows)
        self.source = self._examples.source
        if not any(part.rows for part in self.source.parts):
            raise InputError(f"{location} has a header but no rows to score.")

    def _open_logs(
        self, parse_options: ParseOptions, given: Mapping[str, TableInMemory]
    ) -> HistoryExamples:
        spec, schema, derivation = self._spec, self._schema, self._bundle.derivation
        assert derivation
        other_files = self._files.of_other_tables(derivation, given)
        shapings = {}
        for name, (_, table) in zip(other_files, spec.other_tables().values(), strict=True):
            if isinstance(table, Log) and name in derivation.shapings:
                shapings[name] = derivation.shapings[name].following(table)
        derivation = derivation.model_copy(update={"shapings": shapings})
        files = {MAIN: without_other_tables(self._files.main, other_files), **other_files}
        examples = HistoryExamples(schema, derivation, parse_options, files, self._files.lookups)
        if spec.data.time:
            has_dates = derivation.has_dates[MAIN]
            examples.skip(declared_periods(spec.checks.lost, "checks.lost", has_dates))
        for name, (setting, table) in zip(other_files, spec.other_tables().values(), strict=True):
            if isinstance(table, Attributes) and not table.time:
                require_one_row_per_user(examples.tables[name], examples.user_ids(), setting)
        return examples

    def reads(self, uri: str) -> bool:
        tables = self._examples.tables.values()
        files = [part.file for table in tables for part in table.source.parts]
        return any(file.uri == uri for file in chain(files, *self._files.joins.values()))

    @property
    def expected_rows(self) -> int:
        if not self._one_per_row:
            return len(self.source.ids.values)
        return sum(part.rows for part in self.source.parts)

    def repeated_rows(self) -> list[Problem]:
        problems = []
        with self._hiding_ids():
            for table in self._examples.tables.values():
                user, time = table.keys.user, table.keys.time
                problems += check_repeats(table.source, user, time, self._spec.checks)
        return problems

    def logs(self) -> dict[str, LogSample]:
        with self._hiding_ids():
            return self._logs.logs() if self._logs else {}

    def require_sound_logs(self) -> None:
        """Runs the data checks that need no record of earlier runs."""
        if not self._logs:
            return
        problems = self.repeated_rows()
        with self._hiding_ids():
            problems += self._logs.problems_of_whole_log()
        reason = explain_stop(problems, self._spec, "Nothing was scored.")
        if reason:
            raise InputError(f"{reason} For a trained model, that is an override, as in --set.")
        self._warnings += [finding.text for finding in apply_actions(problems, self._spec.checks)]

    def tables(self, spill: Spill | None = None) -> Iterator[pa.Table]:
        """Yields the key columns and the predictions, a piece at a time.

        With a `spill` in a store, the parts are scored wherever `map_parts` runs them.
        """
        examples, spill = self._examples, spill or Spill.open()
        keys = examples.key_columns
        with self._hiding_ids():
            if self._logs and not self._one_per_row:
                yield from self._score(self._logs.parts_of_users(spill), keys, spill)
                self._logs.count_scored(self._rows)
            elif examples.keeps_input_order:
                yield from self._score(examples.parts_of_rows(spill), keys, spill)
            else:
                scores = self._score(examples.parts_of_rows(spill), [*keys, ROW_NUMBER], spill)
                yield from _in_input_order(scores)

    def _score(self, examples: ExampleParts, keys: list[str], spill: Spill) -> Iterator[pa.Table]:
        bundle, reasons, embedding, read = (
            self._bundle,
            self._reasons,
            self._embedding,
            examples.read,
        )
        schema, no_rows = bundle.schema, self._monitor.for_part(0)
        samples = self._samples
        if samples is not None and (kept_rows := self.source.kept_rows()) is not None:
            samples = samples[kept_rows]

        def score(part: object, tally: _Tally) -> Iterator[pa.Table]:
            for piece, outputs in predict(OnnxBackend(bundle, samples=samples), read(part)):
                rows = piece.rows
                for feature in schema.binary:
                    expected = tally.monitor.expected[feature.column]
                    check_binary_feature(feature, expected, rows[feature.column])
                tally.monitor.add(rows)
                tally.rows += len(rows)
                tally.series_without_future += _count_series_without_future(schema, piece)
                yield prediction_table(bundle, piece, outputs, keys, reasons, embedding)

        def score_to_store(job: tuple[int, object]) -> tuple[list[object], _Tally]:
            number, part = job
            tally = _Tally(no_rows.for_part(number))
            return spill.write(f"scores-{number}", score(part, tally)), tally

        stored = map_parts(score_to_store, enumerate(examples.parts)) if spill.store else None
        for number, part in enumerate(examples.parts):
            if stored:
                places, tally = next(stored)
                for place in places:
                    yield from spill.read([place])
            else:
                tally = _Tally(no_rows.for_part(number))
                yield from score(part, tally)
            self._monitor.merge(tally.monitor)
            self._rows += tally.rows
            self._series_without_future += tally.series_without_future
            if isinstance(self._examples, HistoryExamples):
                self._examples.count_scored(part, tally.rows)

    def summary(self) -> ScoringSummary:
        """Call this after `tables` has ended."""
        skipped, warnings = self.source.skipped(), [*self._files.warnings, *self._warnings]
        for name, table in self._examples.tables.items():
            if name != MAIN:
                skipped += table.source.filtered()
        if self._logs:
            skipped += self._logs.skipped
            warnings += self._logs.warnings
        warnings += self._examples.warnings()
        if self._series_without_future:
            warnings.append(
                f"{self._series_without_future:,} series end with a row that has a target, so "
                "their last forecasts lack the future values of window.known. Append the coming "
                "rows, with those columns filled and the target empty."
            )
        return ScoringSummary(self._rows, skipped, warnings + self._monitor.warnings())


def score_files(
    bundle: Bundle,
    spec: Spec,
    location: str,
    destination: str,
    as_of: str | None = None,
    reasons: int = 0,
    embedding: bool = False,
) -> ScoringSummary:
    """Scores the files at `location`, and writes predictions to `destination`."""
    scoring = Scoring(bundle, spec, location, as_of, reasons=reasons, embedding=embedding)
    if scoring.reads(absolute(destination)):
        raise InputError(f"{destination} is one of the inputs. Write the predictions elsewhere.")
    scoring.require_sound_logs()
    write_tables(scoring.tables(), destination)
    return scoring.summary()


def score_table(
    bundle: Bundle,
    spec: Spec,
    table: TableInMemory,
    as_of: object = None,
    reasons: int = 0,
    other_tables: Mapping[str, TableInMemory] | None = None,
    embedding: bool = False,
    samples: np.ndarray | None = None,
) -> tuple[pa.Table, ScoringSummary]:
    """Returns what `score_files` would write if the table were a file."""
    time = None if as_of is None else str(as_of)
    try:
        scoring = Scoring(
            bundle,
            spec,
            table,
            time,
            reasons=reasons,
            embedding=embedding,
            other_tables=other_tables,
            samples=samples,
        )
        scoring.require_sound_logs()
        scores = pa.concat_tables(scoring.tables())
        kept_rows = scoring.source.kept_rows() if example_kind(spec).one_per_row else None
        return scores, scoring.summary()._replace(kept_rows=kept_rows)
    except InputError as error:
        raise InputError(str(error).replace("--as-of", "as_of")) from None


def without_samples(schema: FeatureSchema) -> FeatureSchema:
    """Returns the schema of the columns that are read if the samples are given."""
    return schema.model_copy(update={"samples": None})


def spec_for_scoring(bundle: Bundle, overrides: list[str]) -> Spec:
    """Returns the bundle's spec with overrides, which may only say where and how data is stored."""
    for override in overrides:
        if not re.match(_KEYS_ABOUT_FILES, override.strip()):
            raise InputError(
                "`predict` accepts only data.* and checks.* keys and the paths of other logs and "
                "attributes in --set, because the model is already trained."
            )
    return bundle.spec(overrides)


def _count_series_without_future(schema: FeatureSchema, piece: Piece) -> int:
    column = schema.targets[0].column
    if not schema.leads or column not in piece.table.schema.names:
        return 0
    is_last = rows_to_end(schema.view.positions(piece.table))[piece.own_rows] == 0
    last_cells = piece.rows[column].filter(is_last)
    return len(last_cells) - last_cells.null_count


def _in_input_order(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Sorts rows by their ROW_NUMBER, and drops it. They wait on disk, in ranges of numbers."""
    scratch = ScratchTables(compression=None)
    stored_by_range = defaultdict(list)
    for table in tables:
        ranges = table[ROW_NUMBER].to_numpy() // _ROWS_REORDERED_AT_ONCE
        for number, rows in enumerate(partition_rows(table, ranges, int(ranges.max()) + 1)):
            if len(rows):
                stored_by_range[number].append(scratch.put(rows))
    for number in sorted(stored_by_range):
        rows = pa.concat_tables(map(scratch.get, stored_by_range[number]))
        yield rows.take(np.argsort(rows[ROW_NUMBER].to_numpy())).drop_columns(ROW_NUMBER)
