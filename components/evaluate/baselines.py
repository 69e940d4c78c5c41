"""Computes the naive forecasts that a forecasting model is compared with."""

import numpy as np
import pyarrow.compute as pc

from ...core.features.schema import FittedTarget
from ...core.tables.cells import Cells


def baseline_forecasts(
    labels: np.ndarray, users: Cells, targets: list[FittedTarget]
) -> dict[str, np.ndarray]:
    """Returns the user's last label and mean label up to each row, as [rows, targets].

    Each user's rows must be consecutive and in time order. Until a user has a label, both
    forecasts are the constant predictor's.
    """
    row_numbers = np.arange(len(labels))
    has_label = ~np.isnan(labels)
    starts_user = np.r_[True, pc.not_equal(users[1:], users[:-1]).to_numpy()]
    first_row_of_user = np.maximum.accumulate(np.where(starts_user, row_numbers, 0))

    def cumsum_per_user(values: np.ndarray) -> np.ndarray:
        sums = values.cumsum(0)
        return sums - (sums - values)[first_row_of_user]

    constant = np.array([target.constant[0] for target in targets])
    # Offsets from the constant are small, so long cumulative sums of them stay accurate.
    offsets = np.where(has_label, labels - constant, 0)
    label_counts = cumsum_per_user(has_label.astype(np.int64))
    last_labelled_row = np.maximum.accumulate(np.where(has_label, row_numbers[:, None], 0))
    last_offsets = np.take_along_axis(offsets, last_labelled_row, 0)
    return {
        "last_value": constant + np.where(label_counts > 0, last_offsets, 0),
        "user_mean": constant + cumsum_per_user(offsets) / np.maximum(label_counts, 1),
    }
