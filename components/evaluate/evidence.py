"""Measures how much the test users can show, so that the gate does not promote on luck."""

import numpy as np

from ...core.evaluation.results import Evidence
from ...core.metrics.weighting import RowWeights
from ...core.tasks import Task, first_numbers
from .predictions import TargetPredictions

_MAX_ROWS = 200_000  # for the test of association, which needs far fewer


def gather_evidence(target: Task, test: TargetPredictions) -> Evidence:
    rows, sample = test.row_weights(), _sample(len(test.y_true))
    all_labels = first_numbers(test.y_true)
    labels, counts = np.unique(all_labels[sample], return_counts=True)
    usual_label = labels[counts.argmax()]
    is_known_class = 0 <= usual_label < len(target.classes)
    y_pred = test.y_pred["candidate"][sample]
    return Evidence(
        usual_class=target.classes[int(usual_label)] if is_known_class else "",
        users_with_other_labels=_count_users(rows, all_labels != usual_label),
        follows_labels=target.follows_labels(rows.users[sample], test.y_true[sample], y_pred),
    )


def _sample(n_rows: int) -> slice:
    return slice(None, None, n_rows // _MAX_ROWS + 1)


def _count_users(rows: RowWeights, mask: np.ndarray) -> int:
    """Counts the users who have a row with weight where `mask` is true."""
    return int(np.count_nonzero(np.bincount(rows.users[mask & (rows.weights > 0)])))
