"""This module defines `stats.json`, the column statistics of the training users' rows."""

from ..documents import Document, Record

STATS_FILE = "stats.json"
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
