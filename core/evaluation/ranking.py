"""Computes the metrics that depend on the order of binary scores: ROC AUC and PR AUC."""

import numpy as np

from .weighting import MetricFunction, RowWeights, safe_divide

# With more distinct scores than this, bootstrap resamples merge neighbouring scores into bins.
_MAX_SCORE_BINS = 1 << 12


class Ranking:
    """Ranks rows by their score. The highest score has rank 0, and equal scores share a rank."""

    def __init__(self, y_true: np.ndarray, scores: np.ndarray) -> None:
        negated_scores, self.ranks = np.unique(-scores, return_inverse=True)
        self.thresholds = -negated_scores
        self._y_true = y_true.astype(np.int64)

    def histogram_indices(self, n_bins: int) -> np.ndarray:
        """Returns each row's index in a flattened histogram of shape [2 classes, n_bins]."""
        return self.ranks * n_bins // len(self.thresholds) + self._y_true * n_bins

    def histogram(self, weights: np.ndarray) -> np.ndarray:
        """Returns the weight of the negative and the positive rows at each rank, as [2, ranks]."""
        n_ranks = len(self.thresholds)
        return np.bincount(self.histogram_indices(n_ranks), weights, 2 * n_ranks).reshape(2, -1)


def auc_function(ranking: Ranking, rows: RowWeights) -> MetricFunction:
    """Returns the function that computes `roc_auc` and `pr_auc` for resamples of the users."""
    n_bins = min(len(ranking.thresholds), _MAX_SCORE_BINS)
    indices = ranking.histogram_indices(n_bins)

    def binned_aucs(user_counts: np.ndarray) -> np.ndarray:
        weights = user_counts[rows.users] * rows.weights
        return _roc_and_pr_auc(np.bincount(indices, weights, 2 * n_bins).reshape(2, -1))

    # Adding the error that binning causes on the original rows makes the point estimate exact.
    exact_aucs = _roc_and_pr_auc(ranking.histogram(rows.weights))
    correction = exact_aucs - binned_aucs(np.ones(rows.n_users))

    def compute(counts: np.ndarray) -> dict[str, np.ndarray]:
        aucs = np.array([binned_aucs(user_counts) for user_counts in counts])
        aucs = (aucs + correction).clip(0, 1)
        return {"roc_auc": aucs[:, 0], "pr_auc": aucs[:, 1]}

    return compute


def roc_auc_per_user(y_true: np.ndarray, ranking: Ranking, rows: RowWeights) -> np.ndarray:
    """Returns the ROC AUC of each user's own rows, or NaN for a user who has only one class."""
    # A group holds the rows of one user at one rank. Groups are sorted by user, then by rank.
    n_ranks = len(ranking.thresholds)
    group_keys, row_groups = np.unique(rows.users * n_ranks + ranking.ranks, return_inverse=True)
    group_users = group_keys // n_ranks
    group_negatives = np.bincount(row_groups, rows.weights * (1 - y_true))
    group_positives = np.bincount(row_groups, rows.weights * y_true)

    user_positives = rows.sum_by_user(y_true)
    user_negatives = rows.sum_by_user(1 - y_true)
    earlier_users_positives = (user_positives.cumsum() - user_positives)[group_users]
    # A tie between a positive and a negative counts as half a correctly ordered pair.
    positives_above = group_positives.cumsum() - earlier_users_positives - group_positives / 2
    ordered_pairs = np.bincount(group_users, group_negatives * positives_above)
    return safe_divide(ordered_pairs, user_positives * user_negatives)


def _roc_and_pr_auc(histogram: np.ndarray) -> np.ndarray:
    """Returns the ROC AUC and the average precision of a histogram like `Ranking.histogram`'s."""
    negatives, positives = histogram
    true_positives = positives.cumsum()
    total_positives = positives.sum()
    precision = true_positives / np.maximum(negatives.cumsum() + true_positives, 1e-300)
    ordered_pairs = negatives @ (true_positives - positives / 2)
    all_pairs = negatives.sum() * total_positives
    return safe_divide(
        np.array([ordered_pairs, positives @ precision]), np.array([all_pairs, total_positives])
    )
