"""Stores the scores that the live model has given, and how well they turned out to do."""

from datetime import UTC, datetime, timedelta

from ..documents import DamagedFile, Document
from ..evaluation.performance import Performance
from ..evaluation.results import Estimate
from ..features.schema import FeatureSchema
from ..spec import Spec
from ..spec.history import Label
from ..store import Store
from .versions import Registry

#: The key columns of the scores that wait for labels. No real column's name starts with a space.
PENDING_USER, PENDING_TIME = " user", " time"
_CLOCK_TOLERANCE = timedelta(seconds=10)


class ScoreSet(Document):
    """Describes one complete set of scores. `latest.json` is a copy of the newest."""

    id: str  # that of its run
    uri: str  # of the Parquet file
    version: int
    scored_at: str
    as_of: str | None  # only with cut-offs
    rows: int
    source: str  # the path that was scored
    newest_time: float | None  # of the scored rows; with cut-offs, the time that they are for

    def is_for_later_time_than(self, other: "ScoreSet") -> bool:
        has_cutoffs = bool(self.as_of and other.as_of)
        return has_cutoffs and (self.newest_time or 0) > (other.newest_time or 0)


class PendingLabels(Document):
    """Holds what it takes to judge a set's scores later, even once its version is removed."""

    label_schema: FeatureSchema  # without its features
    labels: dict[str, Label]  # only with cut-offs
    promised: dict[str, dict[str, Estimate]]


class ScoreSets:
    def __init__(self, store: Store, name: str) -> None:
        self.store = store
        self.folder = f"{name}/scores"
        self._latest_path = f"{self.folder}/latest.json"
        self._performance_folder = f"{name}/performance"

    def _manifest_path(self, set_id: str) -> str:
        return f"{self.folder}/{set_id}/manifest.json"

    def _performance_path(self, set_id: str) -> str:
        return f"{self._performance_folder}/{set_id}.json"

    def scores_path(self, set_id: str) -> str:
        return f"{self.folder}/{set_id}/scores.parquet"

    def pending_rows_path(self, set_id: str) -> str:
        """The file holds a sample of the scores that had no label yet, with canonical ids."""
        return f"{self.folder}/{set_id}/_pending.parquet"

    def pending_labels_path(self, set_id: str) -> str:
        return f"{self.folder}/{set_id}/_pending.json"

    def latest(self) -> ScoreSet | None:
        try:
            return self.store.find(self._latest_path, ScoreSet)
        except DamagedFile:  # the next set replaces it
            sets = self.all()
            return sets[-1] if sets else None

    def find(self, set_id: str) -> ScoreSet | None:
        """Returns None unless the set is complete."""
        return self.store.find_intact(self._manifest_path(set_id), ScoreSet)

    def all(self) -> list[ScoreSet]:
        """Returns the complete sets, in the order in which they were made."""
        sets = filter(None, map(self.find, self.store.folders(self.folder)))
        return sorted(sets, key=lambda score_set: score_set.scored_at)

    def publish(
        self, score_set: ScoreSet, is_current: bool = True, due_path: str | None = None
    ) -> None:
        """Completes a set, and points `latest.json` and a delivery's `due_path` at it.

        A set for a chosen time, which is not current, does not replace one for a later time.
        """
        self.store.write(self._manifest_path(score_set.id), score_set.to_bytes())
        latest = self.latest()
        if latest and not is_current and latest.is_for_later_time_than(score_set):
            return
        # What is published must be due already, or a kill between the two would lose it.
        for path in filter(None, [due_path, self._latest_path]):
            self._point_at(score_set, path, is_current)

    def _point_at(self, score_set: ScoreSet, path: str, is_current: bool) -> None:
        for _ in self.store.swap_attempts(path):
            stored, other = self.store.read(path), self.store.find_intact(path, ScoreSet)
            if other and not _may_replace(score_set, other, is_current):
                return
            if self.store.swap(path, stored, score_set.to_bytes()):
                return

    def correct_row_count(self, score_set: ScoreSet, rows: int) -> None:
        corrected = score_set.model_copy(update={"rows": rows}).to_bytes()
        stored, latest = self.store.read(self._latest_path), self.latest()
        if latest and latest.id == score_set.id and latest.rows != rows:
            self.store.swap(self._latest_path, stored, corrected)
        if score_set.rows != rows:
            self.store.write(self._manifest_path(score_set.id), corrected)

    def write_performance(self, performance: Performance) -> None:
        self.store.write(self._performance_path(performance.scores), performance.to_bytes())

    def remove_performance(self, set_id: str) -> None:
        self.store.remove([self._performance_path(set_id)])

    def find_performance(self, set_id: str) -> Performance | None:
        return self.store.find_intact(self._performance_path(set_id), Performance)

    def performance(self) -> list[Performance]:
        """Returns the real metrics of every set whose labels have come in, the oldest first."""
        paths = [entry.path for entry in self.store.list(self._performance_folder)]
        # A damaged record is computed again while its scores are kept.
        records = [self.store.find_intact(p, Performance) for p in paths if p.endswith(".json")]
        return sorted(filter(None, records), key=lambda record: (record.date, record.scored_at))


def _may_replace(score_set: ScoreSet, other: ScoreSet, is_current: bool) -> bool:
    """Of two runs at once, the one that began later has the newer model and the newer rows."""
    if other.is_for_later_time_than(score_set) and not is_current:
        return False
    began, other_began = (datetime.fromisoformat(each.scored_at) for each in (score_set, other))
    # A set from the future shows a wrong clock, and must not stay the newest until then.
    is_overtaken = began < other_began <= datetime.now(UTC) + _CLOCK_TOLERANCE
    return not is_overtaken or score_set.is_for_later_time_than(other)


def why_not_scored_after_retraining(spec: Spec, store: Store) -> str | None:
    """Returns None if a retraining run with this spec is to end by scoring."""
    if not spec.scoring.after_retraining:
        return "scoring.after_retraining is not set"
    if spec.is_trial:
        return "this run is a trial"
    return None if Registry(store, spec.name).live_number() else "no version is live"
