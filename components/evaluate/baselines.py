"""Computes the naive forecasts that a forecasting model is compared with."""

import numpy as np
import pyarrow.compute as pc

from ...core.io.column_types.cells import Cells
from ...core.tasks import Task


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
