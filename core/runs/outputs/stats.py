"""The output of compute-stats: the training users' statistics, and the schema fitted to them."""

from ...documents import Record, fingerprint
from ...features.folds import Fold
from ...features.schema import SCHEMA_FILE, FeatureSchema
from ...io.stats import STATS_FILE, Stats
from ...store import Store
from .step_output import PendingOutput, StepOutput


class NoSummary(Record):
    """The summary of an output whose files say everything."""


class StatsOutput(StepOutput):
    STEP = "compute-stats"

    summary: NoSummary
    fold: Fold | None = None  # if this is a view of the stored output

    def for_fold(self, fold: Fold) -> "StatsOutput":
        """Returns a view of the statistics of the fold's own training users."""
        digest = fingerprint(self.digest, fold.number)
        return self.model_copy(
            update={"folder": self.path(fold.folder), "digest": digest, "fold": fold}
        )

    @staticmethod
    def write(
        pending: PendingOutput, stats: Stats, schema: FeatureSchema, fold: Fold | None = None
    ) -> NoSummary:
        prefix = f"{fold.folder}/" if fold else ""
        pending.write(prefix + STATS_FILE, stats.to_bytes())
        pending.write(prefix + SCHEMA_FILE, schema.to_bytes())
        return NoSummary()

    @property
    def stats_path(self) -> str:
        return self.path(STATS_FILE)

    def load_stats(self, store: Store) -> Stats:
        return store.load(self.stats_path, Stats)

    def load_schema(self, store: Store) -> FeatureSchema:
        return store.load(self.path(SCHEMA_FILE), FeatureSchema)
