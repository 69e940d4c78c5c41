"""Checks the logs that a model with history scores, and finds the time to score their users at."""

from collections import Counter
from functools import cached_property

import numpy as np

from ..checks.findings import Problem
from ..checks.log_values import LogValues
from ..checks.logs import LogSample, checked_tables, sample_table
from ..errors import InputError
from ..examples.cutoffs import just_after, time_like_log
from ..examples.definitions import MAIN
from ..examples.kinds import example_kind
from ..examples.tables import TableScan, sample_users, scan
from ..formatting import format_time
from ..io.shuffle import Spill
from ..spec import Spec
from ..spec.durations import NEWEST
from .bundle import Bundle
from .examples import ExampleParts, HistoryExamples

#: Input with this share of the users that the model's own log had is taken for the whole log.
_SHARE_OF_USERS_IN_WHOLE_LOG = 0.95


class ScoredLogs:
    """Scans the logs once, for the data checks and for the time at which users are scored."""

    def __init__(
        self, bundle: Bundle, spec: Spec, examples: HistoryExamples, as_of: str | None
    ) -> None:
        assert bundle.derivation
        self._bundle = bundle
        self._derivation = bundle.derivation
        self._spec = spec
        self._kind = example_kind(spec)
        self._examples = examples
        self._main = examples.tables[MAIN]
        self._user_count = len(examples.source.ids.values.drop_null())
        self._as_of = as_of
        self.warnings: list[str] = []
        self.skipped: Counter[str] = Counter()

    def logs(self) -> dict[str, LogSample]:
        """Returns a sample of each log, for the data checks."""
        spec, derivation = self._spec, self._derivation
        logs = {}
        for name in checked_tables(derivation, spec):
            table = self._examples.tables[name]
            columns = [c for c in table.columns if c not in (table.keys.user, table.keys.time)]
            rows = sample_table(self._scans[name].sample, columns)
            coverages = {name: table_scan.coverage for name, table_scan in self._scans.items()}
            until = self._time if self._as_of not in (None, NEWEST) else None
            logs[name] = LogSample(name, rows, coverages, derivation, spec, until)
        return logs

    def problems_of_whole_log(self) -> list[Problem]:
        """Some users' rows may have any shape, and what came before training has been checked."""
        if self._kind.one_per_row or not self._is_whole_log:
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
        ids = sample_users(list(self._examples.tables.values()))
        tables = self._examples.tables.items()
        return {
            name: scan(table, ids, self._spec.checks) for name, table in tables if table.keys.time
        }

    @cached_property
    def _is_whole_log(self) -> bool:
        log_users = self._derivation.log_users
        if log_users is None:  # Format 1 did not count them, so this is an estimate from below.
            split, targets = self._spec.split, self._bundle.load_evaluation().targets
            test_users = max(target.users for target in targets.values())
            log_users = test_users / (1 if split.folds else max(2 * split.test, 0.1))
        return self._user_count >= _SHARE_OF_USERS_IN_WHOLE_LOG * log_users

    def parts_of_users(self, spill: Spill) -> ExampleParts:
        """Gives an example for each eligible user, from their rows before the time."""
        return self._examples.parts_at_time(self._kind, self._time, spill)

    def count_scored(self, scored_users: int) -> None:
        when = f"{self._kind.eligibility} {format_time(self._time, self._main.has_dates)}"
        if not scored_users:
            raise InputError(f"No user has a row {when}. Give a later log, or another --as-of.")
        self.skipped += Counter({f"users with no row {when}": self._user_count - scored_users})

    @cached_property
    def _time(self) -> float:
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
                f"The input has only {self._user_count:,} of the log's users, so its newest row "
                "does not say what time it is: a user would be scored just after their own last "
                "visit. Set --as-of to the time to score at, such as today's date. If this is all "
                f"of a log, set it to `{NEWEST}`."
            )
        if as_of is None or as_of == NEWEST:
            self.warnings += log.coverage.describe_stray_rows(self._main.keys.time)
            return just_after(end, has_dates)
        time = time_like_log(as_of, "--as-of", has_dates)
        if self._is_whole_log and time - end > self._kind.spacing:
            self.warnings.append(
                f"The log ends at {format_time(end, has_dates)}, long before {as_of}, so "
                "every user seems to have been inactive since. Give a newer log if there is one."
            )
        return time
