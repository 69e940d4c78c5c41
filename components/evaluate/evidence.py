"""Measures how much the test users can show, so that the gate does not promote on luck."""

import numpy as np

from ...core.evaluation.metrics import summarise_classes
from ...core.evaluation.results import Evidence
from ...core.features.schema import FittedTarget
from ...core.metrics.weighting import RowWeights
from .predictions import TargetPredictions

_MAX_ROWS = 200_000  # for the test of association, which needs far fewer
_MIN_Z_SCORE = 3  # noise reaches this about once in 700 tries


def gather_evidence(target: FittedTarget, test: TargetPredictions) -> Evidence:
    rows = test.row_weights()
    labels, counts = np.unique(test.y_true[_sample(len(test.y_true))], return_counts=True)
    usual_label = labels[counts.argmax()]
    is_known_class = target.task != "regression" and usual_label < len(target.classes)
    return Evidence(
        usual_class=target.classes[int(usual_label)] if is_known_class else "",
        users_with_other_labels=_count_users(rows, test.y_true != usual_label),
        follows_labels=_follows_labels(target, test, rows),
    )


def _sample(n_rows: int) -> slice:
    return slice(None, None, n_rows // _MAX_ROWS + 1)


def _count_users(rows: RowWeights, mask: np.ndarray) -> int:
    """Counts the users who have a row with weight where `mask` is true."""
    return int(np.count_nonzero(np.bincount(rows.users[mask & (rows.weights > 0)])))


def _follows_labels(target: FittedTarget, test: TargetPredictions, rows: RowWeights) -> bool:
    """Tests whether predictions match labels better than they would if they were shuffled."""
    sample = _sample(len(test.y_true))
    users, y_true = rows.users[sample], test.y_true[sample]
    y_pred = test.y_pred["candidate"][sample]
    if target.task == "multiclass":
        top_class = summarise_classes(y_true, y_pred)["top_class"]
        agreement = (top_class == y_true) - _probability_of_match(users, y_true, top_class)
    else:
        agreement = _centre_by_user(users, y_true) * _centre_by_user(users, y_pred[:, 0])
        # Between users, ranks keep a few very large labels from hiding what the others show.
        if _is_clearly_positive(_user_ranks(users, y_true) * _user_ranks(users, y_pred[:, 0])):
            return True
    return _is_clearly_positive(agreement)


def _is_clearly_positive(terms: np.ndarray) -> bool:
    return bool(terms.sum() > _MIN_Z_SCORE * np.linalg.norm(terms))


def _user_ranks(users: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Ranks the users by their mean value. Equal means share a rank, and the ranks sum to 0."""
    counts = np.bincount(users)
    means = np.bincount(users, values)[counts > 0] / counts[counts > 0]
    ordered = np.sort(means)
    below, up_to = np.searchsorted(ordered, means), np.searchsorted(ordered, means, "right")
    return (below + up_to - len(means)) / 2


def _centre_by_user(users: np.ndarray, values: np.ndarray) -> np.ndarray:
    # Subtracting one of the user's own values first leaves exact zeros where none varies.
    one_value = np.zeros(users.max() + 1)
    one_value[users] = values
    offsets = values - one_value[users]
    return offsets - np.bincount(users, offsets)[users] / np.bincount(users)[users]


def _probability_of_match(users: np.ndarray, y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
    """Returns the share of each row's user's labels that equal the row's predicted class."""
    first_key = users.astype(np.int64) * (int(max(y_true.max(), y_pred.max())) + 1)
    label_keys = np.sort(first_key + y_true.astype(np.int64))
    wanted = first_key + y_pred
    matches = np.searchsorted(label_keys, wanted, "right") - np.searchsorted(label_keys, wanted)
    return matches / np.bincount(users)[users]
