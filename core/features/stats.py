"""Statistics of the training users' columns: `stats.json`."""

from ..documents import Document, Record

STATS_FILE = "stats.json"
#: Where `ColumnStats.quantiles` are taken: every percentile, the ends included.
QUANTILE_LEVELS = [percent / 100 for percent in range(101)]


class ColumnStats(Record):
    count: int  # values present and finite
    missing: int
    mean: float | None = None
    std: float | None = None  # with n - 1
    min: float | None = None
    max: float | None = None
    quantiles: list[float] = []
    distinct: int | None = None  # None for numbers, and for more labels than are tracked
    vocabulary: dict[str, int] = {}  # the rows of each kept label, commonest first


class Stats(Document):
    rows: int
    columns: dict[str, ColumnStats]
