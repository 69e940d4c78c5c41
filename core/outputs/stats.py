"""The output of compute-stats: the training users' statistics, and the schema fitted to them."""

from ..documents import Record
from ..features.schema import SCHEMA_FILE, FeatureSchema
from ..features.stats import STATS_FILE, Stats
from ..store import Store
from .step_output import PendingOutput, StepOutput


class NoSummary(Record):
    """The summary of an output whose files say everything."""


class StatsOutput(StepOutput):
    STEP = "compute-stats"

    summary: NoSummary

    @staticmethod
    def write(pending: PendingOutput, stats: Stats, schema: FeatureSchema) -> NoSummary:
        pending.write(STATS_FILE, stats.to_bytes())
        pending.write(SCHEMA_FILE, schema.to_bytes())
        return NoSummary()

    @property
    def stats_path(self) -> str:
        return self.path(STATS_FILE)

    def load_stats(self, store: Store) -> Stats:
        return store.load(self.stats_path, Stats)

    def load_schema(self, store: Store) -> FeatureSchema:
        return store.load(self.path(SCHEMA_FILE), FeatureSchema)
