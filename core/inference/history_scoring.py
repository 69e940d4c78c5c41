"""Scores logs with a model whose inputs are derived from them."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..checks.findings import Problem, check_repeats
from ..checks.log_values import LogValues
from ..checks.logs import Log, checked_tables, sample_table
from ..errors import InputError
from ..examples.cutoffs import cutoff_examples, just_after, time_like_log
from ..examples.definitions import MAIN, Derivation
from ..examples.period import declared_periods
from ..examples.tables import (
    ROW_NUMBER,
    InputTable,
    TableScan,
    require_one_row_per_user,
    sample_users,
    scan,
    without_other_tables,
)
from ..features.reading import Reading
from ..formatting import format_time
from ..io.files import SourceFile, find_files
from ..io.scratch import scratch_folder
from ..io.source import InputFiles
from ..spec import Spec
from ..spec.durations import NEWEST, parse_duration
from ..spec.history import Attributes
from .history_input import HistoryInput
from .predictions import OutputsByRow, TableScorer

#: Input with this share of the users that the model's own log had is taken for the whole log.
_SHARE_OF_USERS_IN_WHOLE_LOG = 0.95


class HistoryScorer:
    """`spec` is the bundle's own, with any changes that the user made to where the tables are."""

    def __init__(
        self,
        scorer: TableScorer,
        spec: Spec,
        reading: Reading,
        inputs: InputFiles,
        as_of: str | None,
    ) -> None:
        bundle = scorer.bundle
        derivation = bundle.derivation
        assert derivation
        self._scorer = scorer
        self._spec = spec
        self._derivation = derivation
        self._as_of = as_of
        self._warnings: list[str] = []
        other_files = _find_other_files(spec, derivation, self._warnings)
        files = {MAIN: without_other_tables(inputs.files, other_files), **other_files}
        self._input = HistoryInput(bundle.schema, derivation, reading, files, inputs.lookup_files)
        self._main = self._input.tables[MAIN]
        if spec.data.time:
            lost = declared_periods(spec.checks.lost, "checks.lost", derivation.has_dates[MAIN])
            self._input.skip(lost)
        self._ids = _sorted_ids(self._main)
        self._keys = [name for name in (self._main.keys.user, self._main.keys.time) if name]
        self.files = [file for table_files in files.values() for file in table_files]
        self.source = self._input.main_source
        self.skipped: Counter[str] = self._main.source.skipped()
        other_tables = spec.other_tables().values()
        for name, (setting, settings) in zip(other_files, other_tables, strict=True):
            if isinstance(settings, Attributes) and not settings.time:
                require_one_row_per_user(self._input.tables[name], self._ids, setting)

    def warnings(self) -> list[str]:
        return [*self._warnings, *self._input.warnings()]

    def repeated_rows(self) -> list[Problem]:
        problems = []
        for table in self._input.tables.values():
            user, time = table.keys.user, table.keys.time
            problems += check_repeats(table.source, user, time, self._spec.checks)
        return problems

    def logs(self) -> dict[str, Log]:
        """Returns a sample of each log, for the data checks."""
        spec, derivation = self._spec, self._derivation
        logs = {}
        for name in checked_tables(derivation, spec):
            table = self._input.tables[name]
            columns = [c for c in table.columns if c not in (table.keys.user, table.keys.time)]
            rows = sample_table(self._scans[name].sample, columns)
            coverages = {name: table_scan.coverage for name, table_scan in self._scans.items()}
            until = self._time if spec.cutoffs and self._as_of not in (None, NEWEST) else None
            logs[name] = Log(name, rows, coverages, derivation, spec, until)
        return logs

    def problems_of_whole_log(self) -> list[Problem]:
        """Some users' rows may have any shape, and what came before training has been checked."""
        if not self._spec.cutoffs or not self._is_whole_log:
            return []
        problems, trained_until = [], self._derivation.log_end or -np.inf
        for log in self.logs().values():
            gaps = [gap for gap in log.gaps() if gap.before <= log.coverage.end]
            values = LogValues(log)
            problems += [
                *log.describe_gaps(gaps, trained_until),
                *values.doubled_rows(),
                *values.other_units({}, trained_until),
            ]
        return problems

    @cached_property
    def _scans(self) -> dict[str, TableScan]:
        ids = sample_users(list(self._input.tables.values()))
        tables = self._input.tables.items()
        return {
            name: scan(table._replace(written_ids=False), ids, self._spec.checks)
            for name, table in tables
            if table.keys.time
        }

    @cached_property
    def _is_whole_log(self) -> bool:
        log_users = self._derivation.log_users
        if log_users is None:  # Format 1 did not count them, so this is an estimate from below.
            split, targets = self._spec.split, self._scorer.bundle.load_evaluation().targets
            test_users = max(target.users for target in targets.values())
            log_users = test_users / (1 if split.folds else max(2 * split.test, 0.1))
        return len(self._ids) >= _SHARE_OF_USERS_IN_WHOLE_LOG * log_users

    def score_users(self) -> Iterator[pa.Table]:
        """Yields a prediction for each eligible user, from their rows before the time."""
        cutoffs = self._spec.cutoffs
        assert cutoffs
        time = self._time
        active = cutoffs.active_length
        self._input.tables[MAIN] = self._main._replace(written_ids=True)
        scored_users = 0
        for examples, _ in self._input.derive(
            self._ids, lambda log: cutoff_examples(self._main.keys, log, np.array([time]), active)
        ):
            outputs = self._scorer.check_and_run(examples.table)
            yield self._scorer.lay_out(examples.table, self._keys, outputs)
            scored_users += len(examples)

        when = f"within {cutoffs.active} before" if cutoffs.active else "before"
        when += f" {format_time(time, self._main.has_dates)}"
        if not scored_users:
            raise InputError(f"No user has a row {when}. Give a later log, or another --as-of.")
        self.skipped += Counter({f"users with no row {when}": len(self._ids) - scored_users})

    @cached_property
    def _time(self) -> float:
        assert self._spec.cutoffs
        has_dates, source = self._main.has_dates, self._main.source
        as_of, log = self._as_of, self._scans[MAIN]
        end = log.coverage.end
        has_no_user = source.ids.values.is_null().to_numpy(zero_copy_only=False)
        self.skipped += Counter(
            {
                "rows without a user": int(source.ids.counts[has_no_user].sum()),
                "rows without a time": log.rows_without_time,
            }
        )
        if as_of is None and not self._is_whole_log:
            raise InputError(
                f"The input has only {len(self._ids):,} of the log's users, so its newest row does "
                "not say what time it is: a user would be scored just after their own last visit. "
                "Set --as-of to the time to score at, such as today's date. If this is all of a "
                f"log, set it to `{NEWEST}`."
            )
        if as_of is None or as_of == NEWEST:
            self._warnings += log.coverage.describe_stray_rows(self._main.keys.time)
            return just_after(end, has_dates)
        time = time_like_log(as_of, "--as-of", has_dates)
        if self._is_whole_log and time - end > parse_duration(self._spec.cutoffs.every):
            self._warnings.append(
                f"The log ends at {format_time(end, has_dates)}, long before {as_of}, so "
                "every user seems to have been inactive since. Give a newer log if there is one."
            )
        return time

    def score_rows(self) -> Iterator[pa.Table]:
        """Yields a prediction for each input row, in input order."""
        table = self._main._replace(row_numbers=True)
        self._input.tables[MAIN] = table
        unplaced_rows = 0
        with scratch_folder() as scratch:
            outputs = OutputsByRow(scratch, sum(part.rows for part in table.source.parts))

            def score(examples: pa.Table) -> None:
                values = self._scorer.check_and_run(examples)
                outputs.put(examples[ROW_NUMBER].to_numpy(), values)

            for examples, _ in self._input.derive(self._ids, lambda rows: rows):
                score(examples.table)
            for part in table.source.parts:
                for rows in table._replace(written_ids=True).read(part):
                    has_no_user = rows[table.keys.user].is_null().to_numpy()
                    unplaced = rows.filter(has_no_user | np.isnan(table.times(rows)))
                    unplaced_rows += len(unplaced)
                    for examples in self._input.without_history(unplaced):
                        score(examples)
                    values = outputs.get(rows[ROW_NUMBER].to_numpy())
                    yield self._scorer.lay_out(rows, self._keys, values)
        if unplaced_rows:
            self._warnings.append(
                f"{unplaced_rows:,} rows have no user or no time, so they were scored as if they "
                "had no history."
            )


def _sorted_ids(table: InputTable) -> pa.Array:
    ids = table.source.ids.values.drop_null()
    id_type = table.source.schema.field(table.keys.user).type
    return ids.take(pc.sort_indices(ids.cast(id_type)))


def _find_other_files(
    spec: Spec, derivation: Derivation, warnings: list[str]
) -> dict[str, list[SourceFile]]:
    """Pairs the tables by position, because a log's name changes with its path."""
    names = [name for name in derivation.tables if name != MAIN]
    tables = spec.other_tables().values()
    if len(tables) != len(names):
        raise InputError(
            f"The model reads {len(names)} other table(s), and not {len(tables)}. Change only "
            "their paths, as in --set history.logs.0.path=events.parquet."
        )
    files = {}
    for name, (setting, table) in zip(names, tables, strict=True):
        try:
            files[name], table_warnings = find_files(table.path)
        except InputError as error:
            raise InputError(
                f"{error} The model reads that table too. If it has moved, add --set "
                f"{setting}.path=PATH."
            ) from None
        warnings += table_warnings
    return files
