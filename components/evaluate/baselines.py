"""What one would forecast without a model."""

import numpy as np
import pyarrow.compute as pc

from ...core.features.schema import FittedTarget
from ...core.tables.cells import Cells


def baseline_forecasts(
    labels: np.ndarray, users: Cells, targets: list[FittedTarget]
) -> dict[str, np.ndarray]:
    """From each user's labels up to each row. Until they have one, the training constant."""
    rows, known = np.arange(len(labels)), ~np.isnan(labels)
    changes = np.r_[True, pc.not_equal(users[1:], users[:-1]).to_numpy()]
    first = np.maximum.accumulate(np.where(changes, rows, 0))
    constant = np.array([target.constant[0] for target in targets])
    offsets = np.where(known, labels - constant, 0)  # small, so that long sums stay exact

    def so_far(values: np.ndarray) -> np.ndarray:
        sums = values.cumsum(0)
        return sums - (sums - values)[first]

    counts = so_far(known.astype(np.int64))
    latest = np.maximum.accumulate(np.where(known, rows[:, None], 0))
    return {
        "last_value": constant + np.take_along_axis(offsets, latest, 0) * (counts > 0),
        "user_mean": constant + so_far(offsets) / np.maximum(counts, 1),
    }
