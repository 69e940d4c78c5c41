"""Defines what a scoring run stores about its scores and its input, for its report."""

from ..documents import Document, Record


class Distribution(Record):
    """Describes one column of scores: by quantiles if it holds numbers, and else by shares."""

    mean: float | None = None
    quantiles: list[float] = []  # evenly spaced, from the smallest score to the largest
    shares: dict[str, float] = {}  # of the rows that have each of the most frequent labels

    def quantile(self, level: float) -> float:
        return self.quantiles[round(level * (len(self.quantiles) - 1))]


class RowCounts(Record):
    """Counts the newest rows of a table in equal steps of time."""

    title: str
    start: float
    step: float
    rows: list[int]
    has_dates: bool
    is_estimate: bool  # whether they were scaled up from a sample of the users


class ScoreProfile(Record):
    date: str
    version: int
    rows: int
    distributions: dict[str, Distribution] = {}  # by column; release 0.2.0 kept none


class ScoreSummary(Document):
    """Is stored as `summary.json`. A run that was stopped before it scored has no `scores`."""

    scores: ScoreProfile | None = None
    previous: ScoreProfile | None = None
    row_counts: list[RowCounts] = []
