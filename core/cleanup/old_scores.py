"""Finds and removes old sets of scores. Their measured performance always stays."""

from collections import Counter
from datetime import UTC, datetime, timedelta

from ..registry.score_sets import ScoreSet, ScoreSets
from ..runs.run import ScoringRun
from ..store import Store

#: Labels that have not come by then are not waited for.
_LONGEST_WAIT_FOR_LABELS = timedelta(days=400)
#: The newest measured sets keep their samples too, because late events may correct their labels.
_SETS_MEASURED_AGAIN = 8


def collect_scores(
    store: Store, name: str, keep: int, stale_after: timedelta, dry_run: bool
) -> Counter[str]:
    """Returns the bytes removed, by folder."""
    sets = ScoreSets(store, name)
    files = store.list(sets.folder)  # first, so that nothing written since is touched
    complete = {score_set.id: score_set for score_set in sets.all()}
    latest = sets.latest()
    kept = {*list(complete)[-keep:], latest.id if latest else None}
    settled = {record.scores for record in sets.performance()[:-_SETS_MEASURED_AGAIN]}

    sizes = Counter[str]()
    for set_id in store.folders(sets.folder):
        folder = f"{sets.folder}/{set_id}"
        if set_id in kept:
            continue
        garbage = [entry for entry in files if entry.path.startswith(f"{folder}/")]
        if set_id not in complete:
            if not _is_older(ScoringRun(store, name, set_id).started, stale_after):
                continue
        elif set_id not in settled and _may_get_labels(sets, complete[set_id]):
            # The small sample stays, so that the set can still be judged.
            garbage = [entry for entry in garbage if entry.path == sets.scores_path(set_id)]
        if not dry_run:
            store.remove(entry.path for entry in garbage)
        for entry in garbage:
            sizes[folder] += entry.size
    return sizes


def _may_get_labels(sets: ScoreSets, score_set: ScoreSet) -> bool:
    is_pending = sets.store.size(sets.pending_rows_path(score_set.id)) is not None
    return is_pending and not _is_older(score_set.scored_at, _LONGEST_WAIT_FOR_LABELS)


def _is_older(time: str, age: timedelta) -> bool:
    return not time or datetime.now(UTC) - datetime.fromisoformat(time) >= age
