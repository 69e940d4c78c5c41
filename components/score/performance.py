"""Joins kept scores to the labels that have come in since, and measures how well they did."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ...core.documents import DamagedFile, checksum
from ...core.evaluation.bootstrap import bootstrap, confidence_interval
from ...core.evaluation.metrics import metric_function, point_estimates
from ...core.evaluation.performance import Performance, TargetPerformance
from ...core.evaluation.results import Estimate
from ...core.features.schema import FittedTarget
from ...core.io.column_types.cells import as_numbers
from ...core.metrics.weighting import RowWeights, mean_function
from ...core.registry.score_sets import (
    PENDING_USER,
    PendingLabels,
    ScoreSet,
    ScoreSets,
)
from ...core.spec import Spec
from .labels import LabelLookup

_MIN_USERS = 10
#: Each set costs a pass over the labels, so in a large log late rows have only so long to come.
_SETS_REVISITED_IF_LARGE = 4


def measure_performance(spec: Spec, sets: ScoreSets) -> list[str]:
    """Stores the performance of each set whose labels are new or changed, and returns warnings."""
    measured = {record.scores: record for record in sets.performance()}
    older = list(measured)[:-_SETS_REVISITED_IF_LARGE]
    lookup, warnings = LabelLookup(spec, sets.store.root), []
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
    content = sets.store.read_verified(sets.pending_rows_path(score_set.id), None)
    scores = pq.read_table(pa.BufferReader(content))
    fitted_targets = pending.label_schema.targets
    if earlier and lookup.is_lost(pending, scores):
        sets.remove_performance(score_set.id)
        return None
    labels = lookup.labels(pending, scores)
    labels_checksum = checksum(labels.tobytes())
    if earlier:
        # An export of only the last months no longer has these labels, which stay as they were.
        rows_before = sum(target.rows for target in earlier.targets.values())
        is_expired = np.count_nonzero(~np.isnan(labels)) < 0.9 * rows_before
        if is_expired or labels_checksum == earlier.labels_checksum:
            return None
    users = pc.dictionary_encode(scores[PENDING_USER].combine_chunks()).indices.to_numpy()

    targets = {}
    for target, y_true in zip(fitted_targets, labels.T, strict=True):
        has_label = ~np.isnan(y_true)
        _, numbers = np.unique(users[has_label], return_inverse=True)
        if len(numbers) and numbers.max() + 1 >= _MIN_USERS:
            rows = RowWeights(numbers, np.broadcast_to(1.0, len(numbers)))
            y_pred = scores[target.output_name()].filter(has_label)
            targets[target.name] = TargetPerformance(
                task=target.task,
                users=rows.n_users,
                rows=len(numbers),
                metrics=_estimate(target, y_true[has_label], y_pred, rows),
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
    target: FittedTarget, y_true: np.ndarray, predictions: pa.ChunkedArray, rows: RowWeights
) -> dict[str, Estimate]:
    if target.task == "multiclass":  # scores have only the class, and so give no log loss
        is_right = (target.encode(predictions) == y_true).astype(np.float64)
        compute = mean_function(rows, lambda values: {"accuracy": values}, is_right)
    else:
        compute = metric_function(target.task, y_true, as_numbers(predictions)[:, None], rows)
    resampled = bootstrap({"live": compute}, rows)["live"]
    return {
        name: confidence_interval(value, resampled[name], rows.n_users)
        for name, value in point_estimates(compute, rows).items()
    }
