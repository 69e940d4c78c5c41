"""Computes the simple rules that a model is compared with, for forecasts and at cut-offs."""

from collections import defaultdict
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..examples.definitions import previous_label_column
from ..examples.views import EVENTS, View
from ..features.schema import FeatureSchema
from ..io.column_types.cells import Cells
from ..runs.outputs.split_reader import Splits
from ..tasks import Task
from ..tasks.base import Baseline


class NaiveForecaster:
    """Forecasts a user's last label and mean label, for one piece of rows after another.

    Each user's rows must be consecutive and in time order. Until a user has a label, both
    forecasts are the constant predictor's.
    """

    def __init__(self, targets: list[Task]) -> None:
        self._constant = np.array([target.constant[0] for target in targets])
        # Offsets from the mean are small, so long cumulative sums of them stay accurate. Binary
        # labels are summed as they are, which is exact and so keeps equal forecasts tied.
        self._centre = np.array([target.centre for target in targets])
        # The last row of the previous piece had these values.
        self._user = None
        self._count = self._sum = self._last_offset = np.zeros(len(targets))

    def forecast(self, labels: np.ndarray, users: Cells) -> dict[str, np.ndarray]:
        """Returns each forecast from the labels up to each row, as [rows, targets]."""
        row_numbers = np.arange(len(labels))
        has_label = ~np.isnan(labels)
        starts_user = np.r_[True, pc.not_equal(users[1:], users[:-1]).to_numpy()]
        first_row_of_user = np.maximum.accumulate(np.where(starts_user, row_numbers, 0))
        continues_user = ((first_row_of_user == 0) & (users[0].as_py() == self._user))[:, None]

        def cumsum_per_user(values: np.ndarray) -> np.ndarray:
            sums = values.cumsum(0)
            return sums - (sums - values)[first_row_of_user]

        offsets = np.where(has_label, labels - self._centre, 0)
        counts = cumsum_per_user(has_label.astype(np.int64))
        last_labelled_row = np.maximum.accumulate(np.where(has_label, row_numbers[:, None], 0))
        last_offsets = np.where(
            counts > 0,
            np.take_along_axis(offsets, last_labelled_row, 0),
            continues_user * self._last_offset,
        )
        counts = counts + continues_user * self._count
        sums = cumsum_per_user(offsets) + continues_user * self._sum

        self._user = users[-1].as_py()
        self._count, self._sum, self._last_offset = counts[-1], sums[-1], last_offsets[-1]
        offsets_by_name = {"last_value": last_offsets, "user_mean": sums / np.maximum(counts, 1)}
        return {
            name: np.where(counts > 0, self._centre + offset, self._constant)
            for name, offset in offsets_by_name.items()
        }


_SEASON_ROWS = 50_000
_LONGEST_SEASON = 400  # rows
_NEAR_THE_BEST = 1.1


class WindowBaselines:
    """Each target's season is the lag at which the training users' labels repeat best."""

    def __init__(self, splits: Splits, schema: FeatureSchema, windows: View) -> None:
        self._schema = schema
        self._windows = windows
        columns = [*schema.label_columns, *windows.columns]
        table = pa.concat_tables(splits.sample("train", columns, _SEASON_ROWS))
        positions = windows.positions(table)
        lags = range(2, min(windows.length, _LONGEST_SEASON) + 1)
        by_target = schema.labels(table).T[: len(schema.targets)]
        self._seasons = [_find_season(labels, positions, lags) for labels in by_target]

    def forecast(self, labels: np.ndarray, positions: np.ndarray) -> dict[str, np.ndarray]:
        """Returns each forecast as [rows, targets], with NaN where the window cannot give one."""
        seasonal = np.empty_like(labels)
        for index, target in enumerate(self._schema.targets):
            horizon = target.horizon or self._windows.horizon
            rows_back = -horizon % self._seasons[index]
            seasonal[:, index] = _lagged(labels[:, index], positions, rows_back)
        return {"seasonal": seasonal, "moving_average": self._moving_average(labels, positions)}

    def _moving_average(self, labels: np.ndarray, positions: np.ndarray) -> np.ndarray:
        stops = np.arange(1, len(labels) + 1)
        starts = stops - np.minimum(positions + 1, self._windows.length)

        def window_sums(values: np.ndarray) -> np.ndarray:
            sums = np.pad(values.cumsum(0), ((1, 0), (0, 0)))
            return sums[stops] - sums[starts]

        counts = window_sums(~np.isnan(labels))
        return window_sums(np.nan_to_num(labels)) / np.where(counts > 0, counts, np.nan)


def _find_season(labels: np.ndarray, positions: np.ndarray, lags: range) -> int:
    """Multiples of the season fit as well as it does, so the shortest lag near the best wins."""
    changes = {lag: _mean_change(labels, positions, lag) for lag in lags}
    limit = _NEAR_THE_BEST * min(changes.values(), default=0)
    return next((lag for lag, change in changes.items() if change <= limit), 1)


def _lagged(values: np.ndarray, positions: np.ndarray, lag: int) -> np.ndarray:
    return np.where(positions >= lag, np.roll(values, lag), np.nan)


def _mean_change(labels: np.ndarray, positions: np.ndarray, lag: int) -> float:
    changes = (labels - _lagged(labels, positions, lag)) ** 2
    changes = changes[~np.isnan(changes)]
    return float(changes.mean()) if len(changes) else np.inf


_TRAINING_ROWS = 200_000
_TRAINING_CELLS = 20_000_000  # of events


class CutoffBaselines:
    """Is fitted on training users. Without cut-offs or events, it has no baselines."""

    def __init__(self, splits: Splits, schema: FeatureSchema) -> None:
        self._rules: dict[str, dict[str, Baseline]] = defaultdict(dict)
        if schema.events:
            rows = min(_TRAINING_ROWS, _TRAINING_CELLS // schema.event_cells)
            for target in schema.targets:
                sample = partial(_training_sample, splits, max_rows=rows)
                self._rules[target.column] |= target.event_baselines(EVENTS, sample)
        derivation = splits.output.load_derivation(splits.store)
        if derivation is None or not splits.output.summary.cutoffs:
            return
        recency = derivation.recency_feature()
        sample = partial(_training_sample, splits)
        for target in schema.targets:
            previous = previous_label_column(target.column)
            self._rules[target.column] |= target.cutoff_baselines(recency, previous, sample)

    @property
    def columns(self) -> list[str]:
        return [rule.column for rules in self._rules.values() for rule in rules.values()]

    def predict(self, target: str, table: pa.Table) -> dict[str, np.ndarray]:
        return {name: rule.predict(table) for name, rule in self._rules.get(target, {}).items()}


def _training_sample(
    splits: Splits, columns: list[str], max_rows: int = _TRAINING_ROWS
) -> pa.Table:
    tables, rows = [], 0
    for table in splits.tables("train", columns):
        tables.append(table)
        rows += len(table)
        if rows >= max_rows:
            break
    return pa.concat_tables(tables)
