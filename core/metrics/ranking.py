"""Computes the metrics that depend on the order of binary scores: ROC AUC and PR AUC."""

import numpy as np

from .weighting import MetricFunction, RowWeights, row_blocks, safe_divide

# With more distinct scores than this, bootstrap resamples merge neighbouring scores into bins.
_MAX_SCORE_BINS = 1 << 12


class Ranking:
    """Ranks rows by their score. The highest score has rank 0, and equal scores share a rank."""

    def __init__(self, y_true: np.ndarray, scores: np.ndarray) -> None:
        negated_scores, self.ranks = _dense_ranks(-scores)
        self.thresholds = -negated_scores
        self._is_positive = y_true == 1

    def histogram_indices(self, n_bins: int) -> np.ndarray:
        """Returns each row's index in a flattened histogram of shape [2 classes, n_bins]."""
        indices = np.empty_like(self.ranks)
        for block in row_blocks(len(indices)):
            bins = self.ranks[block].astype(np.int64) * n_bins // len(self.thresholds)
            indices[block] = bins + self._is_positive[block] * n_bins
        return indices

    def histogram(self, rows: RowWeights) -> np.ndarray:
        """Returns the weight of the negative and the positive rows at each rank, as [2, ranks]."""
        n_ranks = len(self.thresholds)
        return rows.sum_by_group(self.histogram_indices(n_ranks), 2 * n_ranks).reshape(2, -1)


def _dense_ranks(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns what `np.unique(values, return_inverse=True)` does, in half the memory."""
    order = np.argsort(values)
    values = values[order]
    is_first = np.r_[True, values[1:] != values[:-1]]
    ranks = np.empty(len(values), np.uint32)
    ranks[order] = is_first.cumsum(dtype=np.uint32) - 1
    del order
    return values[is_first], ranks


def auc_function(ranking: Ranking, rows: RowWeights) -> MetricFunction:
    """Returns the function that computes `roc_auc` and `pr_auc` for resamples of the users."""
    n_bins = min(len(ranking.thresholds), _MAX_SCORE_BINS)
    indices = ranking.histogram_indices(n_bins)

    def binned_aucs(user_counts: np.ndarray) -> np.ndarray:
        return _roc_and_pr_auc(rows.sum_by_group(indices, 2 * n_bins, user_counts).reshape(2, -1))

    # Adding the error that binning causes on the original rows makes the point estimate exact.
    exact_aucs = _roc_and_pr_auc(ranking.histogram(rows))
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
    group_keys, row_groups = _dense_ranks(rows.users.astype(np.int64) * n_ranks + ranking.ranks)
    group_users = (group_keys // n_ranks).astype(rows.users.dtype)
    del group_keys
    row_groups[y_true == 1] += len(group_users)
    negatives, positives = rows.sum_by_group(row_groups, 2 * len(group_users)).reshape(2, -1)

    user_negatives = RowWeights(group_users, negatives).sum_by_user()
    user_positives = RowWeights(group_users, positives).sum_by_user()
    earlier_users_positives = user_positives.cumsum() - user_positives
    positives_above = positives.cumsum()
    for block in row_blocks(len(positives)):
        # A tie between a positive and a negative counts as half a correctly ordered pair.
        positives_above[block] -= positives[block] / 2
        positives_above[block] -= earlier_users_positives[group_users[block]]
    negatives *= positives_above
    ordered_pairs = RowWeights(group_users, negatives).sum_by_user()
    return safe_divide(ordered_pairs, user_positives * user_negatives)


def _roc_and_pr_auc(histogram: np.ndarray) -> np.ndarray:
    """Returns the ROC AUC and the average precision of a histogram like `Ranking.histogram`'s."""
    negatives, positives = histogram
    true_positives = positives.cumsum()
    total_positives = positives.sum()
    ordered_pairs = negatives @ true_positives - negatives @ positives / 2
    predicted_positives = negatives.cumsum()
    predicted_positives += true_positives
    # Dividing in place saves memory. Where no row is predicted positive, the precision stays 0.
    precision = np.divide(
        true_positives, predicted_positives, out=true_positives, where=predicted_positives > 0
    )
    all_pairs = negatives.sum() * total_positives
    return safe_divide(
        np.array([ordered_pairs, positives @ precision]), np.array([all_pairs, total_positives])
    )
