"""Keeps the scores of a truncated input from replacing a whole set."""

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ..checks.compare import compare_volume
from ..checks.findings import Problem
from ..io.column_types.cells import as_ids, by_label
from ..io.source import Source
from ..registry.score_sets import ScoreSet, ScoreSets
from ..spec.evaluation import Checks

_MAX_SHARE_LOST = 0.25
_MAX_SHARE_OF_NEW_USERS = 0.1
_RECENT_BATCHES = 10


def check_volume(
    before: ScoreSet, now: ScoreSet, batches: list[ScoreSet], checks: Checks
) -> list[Problem]:
    """`batches` are the earlier sets of a path whose rows are replaced, the oldest first.

    Their size may swing, as at weekends or after a campaign, so a size seen lately only warns.
    """
    problems = compare_volume(before.rows, now.rows, "scores", checks)
    smaller = [each.rows for each in batches[-_RECENT_BATCHES:] if 0 < each.rows < before.rows]
    is_usual = any(now.rows >= (1 - _MAX_SHARE_LOST) * rows for rows in smaller)
    is_fall = now.rows < before.rows and not is_usual
    return [_as_fall(each.text) if is_fall else each for each in problems]


def check_table_keeps_rows(
    sets: ScoreSets, before: ScoreSet, now: ScoreSet, source: Source
) -> list[Problem]:
    """A delivery deletes rows, so a smaller fall stops it too if no new rows explain it."""
    if now.rows >= (1 - _MAX_SHARE_LOST) * before.rows:
        return []
    fall = f"The number of scores went from {before.rows:,} to {now.rows:,}"
    if now.newest_time is not None and now.newest_time < (before.newest_time or now.newest_time):
        return [_as_fall(f"{fall}, and the newest rows are gone.")]
    users, earlier = source.ids.values.drop_null(), _scored_users(sets, before, source.data.user)
    kept = len(users.filter(pc.is_in(users, earlier)))
    has_new_users = len(users) - kept > _MAX_SHARE_OF_NEW_USERS * len(users)
    if has_new_users or kept >= (1 - _MAX_SHARE_LOST) * len(earlier):
        return []
    return [_as_fall(f"{fall}, and {len(earlier) - kept:,} of {len(earlier):,} users are gone.")]


def _as_fall(finding: str) -> Problem:
    text, declaration = f"{finding} The input may be cut short.", "checks.volume: warn for one run"
    return Problem("volume", text, declaration=declaration, auto_action="stop")


def _scored_users(sets: ScoreSets, score_set: ScoreSet, user: str) -> pa.Array:
    """Returns none if `gc` has removed the scores."""
    path, users = sets.scores_path(score_set.id), []
    if sets.store.size(path):
        with sets.store.open(path) as stream:
            file = pq.ParquetFile(stream)
            if user in file.schema_arrow.names:
                batches = file.iter_batches(columns=[user])
                users = [pc.unique(by_label(batch[user], as_ids)) for batch in batches]
    return pc.unique(pa.chunked_array(users, pa.string())).drop_null()
