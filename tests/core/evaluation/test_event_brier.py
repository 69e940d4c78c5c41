"""The loss by which a time-to-event model's decay is judged."""

import numpy as np
import pytest

from userfold.core.metrics.survival import event_brier_function
from userfold.core.metrics.weighting import RowWeights


def test_censoring_does_not_move_it_and_too_short_a_follow_up_leaves_it_undefined():
    random, rows, grid = np.random.default_rng(0), 100_000, np.array([5.0, 20.0])
    rate = random.uniform(0.02, 0.3, rows)
    events, probabilities = random.geometric(rate), 1 - (1 - rate[:, None]) ** grid

    def score(followed):
        times, observed = np.minimum(events, followed).astype(float), events <= followed
        compute = event_brier_function(times, observed, probabilities, grid, RowWeights.plain(rows))
        return compute(np.ones((1, 1))).get("event_brier")

    exact = np.mean(((events[:, None] <= grid) - probabilities) ** 2)
    assert score(20) == pytest.approx(exact)
    assert score(random.integers(1, 40, rows)) == pytest.approx(exact, rel=0.02)
    assert score(19) is None
