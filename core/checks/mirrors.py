"""Tests whether a user's or a key's lasting value was computed from the log's later rows."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
import pandas as pd
import pyarrow as pa

from ..examples.coverage import Coverage
from ..examples.definitions import TableColumns
from ..examples.events import Events, keep
from ..io.column_types.cells import Cells
from ..spec import Spec
from .rank_regression import MIN_USERS, added_fit, as_columns, to_ranks, with_steps

_MAX_USERS = 5000
_MAX_NUMBER_COLUMNS = 6
#: A table may be older than the log, so it is compared with these shares of the log's rows.
_SNAPSHOT_SHARES = (1.0, 0.85, 0.7, 0.55)
#: The rows from this share of a snapshot's on are the "later" ones. They add little to what is
#: known of a lasting trait, such as how often a user buys, and much to what is known of a total.
_EARLIER_SHARE = 0.75
_MIN_GAIN_OF_MIRROR = 0.4
_MIN_GAIN_OF_COPY = 0.6
_MIN_FIT_OF_COPY = 0.8
_MIN_RISE_OF_FIT = 0.2
_MIN_SQUARES_OF_COPY = 8  # A flag on which only a user or two differ proves nothing.
_MIN_FIT_OF_TOTAL = 0.7
_MIN_GAIN_OF_TOTAL = 0.25
_MIN_T_STATISTIC = 4
_MIN_FIT_OF_KNOWN_VALUE = 0.85
_SUMS = ("size", "sum")


def testable_columns(spec: Spec, rows: Events, keys: TableColumns) -> list[str]:
    skipped = {keys.user, keys.time, *spec.features.known_in_advance}
    fields = [field for field in rows.table.schema if field.name not in skipped]
    return [field.name for field in fields if not pa.types.is_nested(field.type)]


def varies_within_users(table: Events, column: str) -> bool:
    groups, codes = table.timeline.groups, table.categories(column).codes
    is_same_user = groups[1:] == groups[:-1]
    changing_users = np.unique(groups[1:][is_same_user & (codes[1:] != codes[:-1])])
    return len(changing_users) > 0.02 * len(np.unique(groups[1:][is_same_user]))


def _value_of_each_user(
    table: Events, column: str, users: np.ndarray, time: float
) -> tuple[Cells, np.ndarray]:
    """Returns the values that an example at the time sees, and a mask of the users they are for.

    In a dated table, having no row yet is itself a fact of that time, and so is not tested.
    """
    first = table.timeline.rows_before(users, -np.inf)
    has_row = table.timeline.rows_before(users, np.nextafter(time, np.inf)) > first
    is_tested = has_row | (len(table) > 0 and table.timeline.times[0] == -np.inf)
    return table.table[column].take(pa.array(first, mask=~has_row)).filter(is_tested), is_tested


class LogSummaries:
    """Sums up each user's rows as a customers table would have, at several times."""

    def __init__(self, log: Events, columns: list[str], coverage: Coverage) -> None:
        log = keep(log, log.timeline.times <= coverage.end)
        self._users = np.unique(log.timeline.groups)[:_MAX_USERS]
        self._log = log = log.of_users(0, self._users[-1]) if len(log) else log
        numbers = [name for name in columns if not pa.types.is_string(log.table[name].type)]
        values = [log.numbers(name) for name in numbers[:_MAX_NUMBER_COLUMNS]]
        labels = [name for name in columns if name not in numbers]
        is_new_time = np.zeros(len(log), bool)
        is_new_time[log.timeline.first_tied_row(np.arange(len(log)))] = True
        summaries = [(log.timeline.times, ["max", "size", "min"]), (is_new_time, ["sum"])]
        summaries += [(column, ["sum", "mean", "last", "max"]) for column in values]
        for one, other in combinations(values[:3], 2):  # such as quantity times price
            summaries.append((one * other, ["sum"]))
        for name in labels[:_MAX_NUMBER_COLUMNS]:
            summaries.append((log.categories(name).codes, ["last"]))
        self._rows = pd.DataFrame(dict(enumerate(column for column, _ in summaries)), copy=False)
        self._aggregates = dict(enumerate(names for _, names in summaries))
        self._cache: dict[tuple[float, bool], pd.DataFrame] = {}

    def _up_to(self, share: float, is_thinned: bool = False) -> pd.DataFrame:
        """Returns a row for each user who has one among this share of the log's oldest rows."""
        if (share, is_thinned) not in self._cache:
            times, groups = self._log.timeline.times, self._log.timeline.groups
            is_past = times <= np.quantile(times, share)
            if is_thinned:  # by time, because the rows of one visit come and go together
                is_past &= pd.util.hash_array(times) % 2 == 0
            by_user = self._rows.loc[is_past].groupby(groups[is_past])
            self._cache[share, is_thinned] = pd.DataFrame(by_user.agg(self._aggregates))
        return self._cache[share, is_thinned]

    def _snapshots(
        self, table: Events, column: str, earlier_share: float
    ) -> Iterator[tuple[np.ndarray, pd.DataFrame, pd.DataFrame, float]]:
        """Yields users' values, their earlier and later summaries, and the later ones' share."""
        for share in _SNAPSHOT_SHARES if len(self._users) >= MIN_USERS else []:
            earlier, later = self._up_to(share * earlier_share), self._up_to(share)
            users, time = earlier.index.to_numpy(), float(earlier.to_numpy()[:, 0].max())
            cells, is_tested = _value_of_each_user(table, column, users, time)
            if len(cells) < MIN_USERS:
                continue
            before, after = earlier.loc[is_tested], later.loc[users[is_tested]]
            # Later rows say much about a newcomer's lasting traits too, so newcomers are left out.
            first_times, end = before.to_numpy()[:, 2], after.to_numpy()[:, 0].max()
            is_settled = first_times <= max(time - (end - time), np.median(first_times))
            y = as_columns(cells.filter(is_settled))
            yield y, before.loc[is_settled], after.loc[is_settled], share

    def reveal_early(self, table: Events, column: str) -> bool:
        """Says whether a mean of the older rows gives a value away, as amounts do a list price.

        Later rows sharpen that estimate, but little is left for them to leak. A total can follow
        such a mean too, but it follows a sum of all the rows more closely.
        """
        snapshot = next(self._snapshots(table, column, earlier_share=0.5), None)
        if snapshot is None:
            return False
        y, earlier, later, _ = snapshot
        means = earlier[[name for name in earlier.columns if name[1] == "mean"]].to_numpy()
        sums = later[[name for name in later.columns if name[1] in _SUMS]].to_numpy()
        return _best_fit(y, means) >= max(_MIN_FIT_OF_KNOWN_VALUE, _best_fit(y, sums))

    def are_mirrored_by(self, table: Events, column: str) -> bool:
        """Says whether later rows explain a lasting value that the earlier rows do not."""
        for y, earlier, later, _ in self._snapshots(table, column, _EARLIER_SHARE):
            before, after = earlier.to_numpy(), later.to_numpy()
            if _is_copy(y, to_ranks(before), to_ranks(after)) or _is_mirror(y, before, after):
                return True
        return False

    def are_totalled_by(self, table: Events, column: str) -> bool:
        """Says whether a value follows a sum that includes later rows, though only roughly.

        That is so for a key that users share, because the log holds only some users' rows.
        """
        for y, earlier, later, share in self._snapshots(table, column, earlier_share=0.5):
            sums = [name for name in later.columns if name[1] in _SUMS]
            thinned = self._up_to(share, is_thinned=True).reindex(later.index, fill_value=0)
            ranks = (to_ranks(each[sums].to_numpy()).T for each in (earlier, later, thinned))
            if any(_is_total(y, *of_sum) for of_sum in zip(*ranks, strict=True)):
                return True
        return False


def _best_fit(y: np.ndarray, summaries: np.ndarray) -> float:
    """Returns the largest share of a value's variance that the ranks of one summary explain."""
    nothing = np.zeros((len(y), 0))
    gains = [added_fit(y, nothing, ranks) for ranks in to_ranks(summaries).T]
    return max((share for gain in gains for share in gain.share), default=0.0)


def _is_total(y: np.ndarray, half: np.ndarray, whole: np.ndarray, thinned: np.ndarray) -> bool:
    """Takes the ranks of a sum over the earlier half of the rows, all rows, and a random half.

    Twice the rows also tell more of a lasting trait, such as a product's appeal. But they at most
    halve its error, and then a random half is no better than the earlier one.
    """

    def squared_errors(ranks: np.ndarray) -> np.ndarray:
        knots = np.linspace(0, 1, min(1 + len(y) // MIN_USERS, 20), endpoint=False)
        features = np.c_[np.ones(len(y)), np.maximum(ranks[:, None] - knots, 0)]
        return (y - features @ np.linalg.lstsq(features, y, rcond=1e-8)[0]) ** 2

    def is_positive(values: np.ndarray) -> np.ndarray:
        return values.mean(0) * len(y) ** 0.5 > _MIN_T_STATISTIC * values.std(0) + 1e-9

    now = squared_errors(whole)
    fits = now.mean(0) <= (1 - _MIN_FIT_OF_TOTAL) * y.var(0)
    if not fits.any():
        return False
    then = squared_errors(half)
    gains = now.mean(0) <= (1 - _MIN_GAIN_OF_TOTAL) * then.mean(0)
    is_no_trait = is_positive(then - 2 * now) | is_positive(then - squared_errors(thinned))
    return bool((fits & gains & is_no_trait).any())


def _is_copy(y: np.ndarray, before: np.ndarray, after: np.ndarray) -> bool:
    """Says whether a value is nearly a function of one summary, but only of the later one."""

    def unexplained(ranks: np.ndarray) -> np.ndarray:
        # Users who are neighbours in a summary have equal values of any function of it, be it a
        # total or a tier. Otherwise they differ as much as any two users do.
        steps = [np.diff(y[np.argsort(column, kind="stable")], axis=0) for column in ranks.T]
        return np.min([(step**2).mean(0) for step in steps], axis=0) / (2 * y.var(0))

    then, now = unexplained(before), unexplained(after)
    is_clear = (then - now) * 2 * y.var(0) * len(y) >= _MIN_SQUARES_OF_COPY * np.ptp(y, axis=0) ** 2
    is_copy = (now <= 1 - _MIN_FIT_OF_COPY) & (now <= (1 - _MIN_GAIN_OF_COPY) * then)
    return bool((is_copy & is_clear & (then - now >= _MIN_RISE_OF_FIT)).any())


def _is_mirror(y: np.ndarray, before: np.ndarray, after: np.ndarray) -> bool:
    """Takes summaries that start with the last time, the rows and the first time."""
    now, length = before[:, 0].max(), after[:, 0].max() - before[:, 0].max()
    rate = before[:, 1] / (now - before[:, 2] + length / 10 + 1e-9)
    known = np.c_[with_steps(to_ranks(np.c_[before[:, :2], rate])), to_ranks(before[:, 2:]), rate]
    has_come_back = after[:, 1] > before[:, 1]
    added = np.c_[with_steps(to_ranks(after[:, :2])), to_ranks(after[:, 3:]), has_come_back]
    return bool(added_fit(y, known, added).reaches(_MIN_GAIN_OF_MIRROR).any())
