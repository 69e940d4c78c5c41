"""Joins kept scores to the labels that have come in since, and measures how well they did."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..documents import DamagedFile, checksum
from ..evaluation.bootstrap import estimate_metrics
from ..evaluation.performance import Performance, TargetPerformance
from ..evaluation.results import Estimate
from ..io.writing import from_parquet
from ..metrics.weighting import RowWeights
from ..registry.score_sets import PENDING_USER, PendingLabels, ScoreSet, ScoreSets
from ..tasks import Task, has_label
from .labels import LabelLookup

_MIN_USERS = 10
#: Each set costs a pass over the labels, so in a large log late rows have only so long to come.
_SETS_REVISITED_IF_LARGE = 4


def measure_performance(sets: ScoreSets, lookup: LabelLookup) -> list[str]:
    """Stores the performance of each set whose labels are new or changed, and returns warnings."""
    measured = {record.scores: record for record in sets.performance()}
    older = list(measured)[:-_SETS_REVISITED_IF_LARGE]
    warnings = []
    for score_set in sets.all():
        if score_set.id in older and lookup.is_large():
            continue
        try:
            performance = _measure(sets, score_set, lookup, measured.get(score_set.id))
        except (DamagedFile, pa.ArrowException):
            folder = sets.store.uri(f"{sets.folder}/{score_set.id}")
            warnings.append(f"The sample in {folder} is damaged, so those scores are not judged.")
            continue
        if performance:
            sets.write_performance(performance)
    return warnings


def _measure(
    sets: ScoreSets, score_set: ScoreSet, lookup: LabelLookup, earlier: Performance | None
) -> Performance | None:
    pending = sets.store.find(sets.pending_labels_path(score_set.id), PendingLabels)
    if pending is None:
        return None
    scores = from_parquet(sets.store.read_verified(sets.pending_rows_path(score_set.id), None))
    schema = pending.label_schema
    if earlier and lookup.is_lost(pending, scores):
        sets.remove_performance(score_set.id)
        return None
    labels = lookup.labels(pending, scores)
    labels_checksum = checksum(labels.tobytes())
    if earlier:
        # An export of only the last months no longer has these labels, which stay as they were.
        rows_before = sum(target.rows for target in earlier.targets.values())
        is_expired = (
            np.count_nonzero(~np.isnan(labels[:, : len(schema.targets)])) < 0.9 * rows_before
        )
        if is_expired or labels_checksum == earlier.labels_checksum:
            return None
    users = pc.dictionary_encode(scores[PENDING_USER].combine_chunks()).indices.to_numpy()

    targets = {}
    for target, y_true in schema.split_labels(labels):
        is_labelled = has_label(y_true)
        _, numbers = np.unique(users[is_labelled], return_inverse=True)
        if len(numbers) and numbers.max() + 1 >= _MIN_USERS:
            rows = RowWeights(numbers, np.broadcast_to(1.0, len(numbers)))
            targets[target.name] = TargetPerformance(
                task=target.task,
                link=target.link,
                users=rows.n_users,
                rows=len(numbers),
                metrics=_estimate(target, y_true[is_labelled], scores.filter(is_labelled), rows),
                promised=pending.promised.get(target.name, {}),
            )
    if not targets:
        return None
    return Performance(
        scores=score_set.id,
        scored_at=score_set.scored_at,
        as_of=score_set.as_of,
        version=score_set.version,
        targets=targets,
        labels_checksum=labels_checksum,
    )


def _estimate(
    target: Task, y_true: np.ndarray, scores: pa.Table, rows: RowWeights
) -> dict[str, Estimate]:
    predictions, columns = scores[target.output_name()], target.probability_columns
    metrics = estimate_metrics(target.performance_function(y_true, predictions, rows), rows)
    if columns and set(columns) <= set(scores.schema.names):  # an older sample has none of them
        probabilities = np.stack([scores[name].to_numpy() for name in columns], axis=1)
        metrics |= estimate_metrics(target.probability_function(y_true, probabilities, rows), rows)
    return metrics
