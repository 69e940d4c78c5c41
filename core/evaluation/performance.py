"""Records how well published scores did, once their labels were known."""

from ..documents import Document, Record
from ..formatting import day_of
from ..tasks import all_metrics, task_named
from .results import Estimate

#: The test was on other users at another time, so a loss this near to its promise is no decay.
_DECAY_MARGIN = 0.05


class TargetPerformance(Record):
    task: str
    link: str | None = None
    users: int
    rows: int
    metrics: dict[str, Estimate]
    promised: dict[str, Estimate]  # the version's metrics on its test users

    @property
    def main_metric(self) -> str:
        """The task's own choice may be undefined, or unknown for scores of an earlier release."""
        preferred = task_named(self.task, self.link).performance_metric()
        comparable = [name for name in self.metrics if name in self.promised]
        return preferred if preferred in comparable or not comparable else comparable[0]

    @property
    def has_decayed(self) -> bool:
        """Is true if the whole interval of the main metric is worse than the promised one."""
        real, promised = self.metrics.get(self.main_metric), self.promised.get(self.main_metric)
        if real is None or promised is None:
            return False
        if all_metrics()[self.main_metric].lower_is_better:
            return real.low > max(promised.high, promised.value * (1 + _DECAY_MARGIN))
        return real.high < promised.low


class Performance(Document):
    """Holds the real metrics of one set of scores."""

    FORMAT = 2

    format: int = 2
    scores: str  # the set's id
    scored_at: str
    as_of: str | None  # only with cut-offs
    version: int
    targets: dict[str, TargetPerformance]
    labels_checksum: str = ""  # It tells when late or corrected rows have changed the labels.

    @property
    def date(self) -> str:
        return self.as_of or self.scored_at[:10]

    @property
    def day(self) -> str:
        return day_of(self.date)

    def describe_decay(self) -> list[str]:
        return [
            f"Version {self.version} has decayed: its {all_metrics()[target.main_metric].title} on "
            f"{column} was {target.metrics[target.main_metric].describe()} for the scores of "
            f"{self.day}, where its test promised "
            f"{target.promised[target.main_metric].describe()}."
            for column, target in self.targets.items()
            if target.has_decayed
        ]
