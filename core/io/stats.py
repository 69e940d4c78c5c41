"""Defines `stats.json`, the column statistics of the training users' rows."""

from ..documents import Document, Record

STATS_FILE = "stats.json"
MAX_CLASSES = 10_000  # the largest vocabulary of a target
#: `ColumnStats.quantiles` holds every percentile, from the minimum to the maximum.
QUANTILE_LEVELS = [percent / 100 for percent in range(101)]


class ColumnStats(Record):
    """A numeric column has moments and quantiles. A column of labels has a vocabulary."""

    #: The number of values that are present and finite.
    count: int
    missing: int
    mean: float | None = None
    #: The sample standard deviation, with n - 1 in the denominator.
    std: float | None = None
    min: float | None = None
    max: float | None = None
    quantiles: list[float] = []
    #: The number of distinct labels. It is None for numbers, or if there were too many to track.
    distinct: int | None = None
    #: The row count of each label in the vocabulary, most frequent first.
    vocabulary: dict[str, int] = {}


class Stats(Document):
    """These are the statistics of the training split, by column."""

    rows: int
    columns: dict[str, ColumnStats]


def with_moments(stats: ColumnStats, label_map: dict[str, float]) -> ColumnStats:
    """Returns a label column's statistics with the mean, std, min and max of its mapped values."""
    if not stats.vocabulary:
        return stats
    values = [label_map[label.lower()] for label in stats.vocabulary]
    value_counts = list(zip(values, stats.vocabulary.values(), strict=True))
    mean = sum(value * count for value, count in value_counts) / stats.count
    squares = sum((value - mean) ** 2 * count for value, count in value_counts)
    std = (squares / (stats.count - 1)) ** 0.5 if stats.count > 1 else None
    moments = {"mean": mean, "std": std, "min": min(values), "max": max(values)}
    return stats.model_copy(update=moments)
