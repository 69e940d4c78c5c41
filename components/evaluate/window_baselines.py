"""Two naive forecasts from the labels in the model's own window: seasonal and moving average."""

import numpy as np
import pyarrow as pa

from ...core.examples.views import View
from ...core.features.schema import FeatureSchema
from ...core.runs.outputs.split_reader import Splits

_TRAINING_ROWS = 50_000
_LONGEST_SEASON = 400  # rows
_NEAR_THE_BEST = 1.1


class WindowBaselines:
    """Each target's season is the lag at which the training users' labels repeat best."""

    def __init__(self, splits: Splits, schema: FeatureSchema, windows: View) -> None:
        self._schema = schema
        self._windows = windows
        columns = [*schema.label_columns, *windows.columns]
        table = pa.concat_tables(splits.sample("train", columns, _TRAINING_ROWS))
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
