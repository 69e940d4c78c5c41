"""Pools the folds' out-of-fold predictions, and compares them with versions that had one split."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa

from ...core.evaluation.results import Scores, TargetEvaluation, is_version
from .predictions import TargetPredictions
from .spool import LazyMapping


def pool_folds(folds: list[TargetPredictions], user_counts: list[int]) -> TargetPredictions:
    """Concatenates the folds' rows, and keeps the models that have scored all of them."""
    if len(folds) == 1:
        return folds[0]
    first = folds[0]
    first_users = np.cumsum([0, *user_counts[:-1]])
    models = [model for model in first.y_pred if all(model in fold.y_pred for fold in folds)]

    def concatenate(field: str) -> np.ndarray:
        return np.concatenate([getattr(fold, field) for fold in folds])

    def pool_predictions(model: str) -> np.ndarray:
        return np.concatenate([fold.y_pred[model] for fold in folds])

    def pool_cells(name: str) -> pa.ChunkedArray:
        tables = [pa.table({"cells": fold.slice_columns[name]}) for fold in folds]
        return pa.concat_tables(tables)["cells"]

    users = [fold.users + start for fold, start in zip(folds, first_users, strict=True)]
    return TargetPredictions(
        users=np.concatenate(users),
        y_true=concatenate("y_true"),
        y_pred=LazyMapping(models, pool_predictions),
        weights=None if first.weights is None else concatenate("weights"),
        in_holdout=concatenate("in_holdout"),
        slice_columns=LazyMapping(first.slice_columns, pool_cells),
        unlabelled_rows=sum(fold.unlabelled_rows for fold in folds),
        times=None if first.times is None else concatenate("times"),
        bounds=None if first.bounds is None else concatenate("bounds"),
    )


def without_models(predictions: TargetPredictions, models: Collection[str]) -> TargetPredictions:
    y_pred = predictions.y_pred
    kept = [model for model in y_pred if model not in models]
    return predictions._replace(y_pred=LazyMapping(kept, y_pred.__getitem__))


def add_version_comparisons(everyone: TargetEvaluation, unseen: TargetEvaluation) -> None:
    """Gives the evaluation on all users the comparisons made on the users that no version saw."""
    for name, view in unseen.views.items():
        _copy_comparisons(view, everyone.views.get(name))
    for column, slices in unseen.slices.items():
        for label, scores in slices.items():
            _copy_comparisons(scores, everyone.slices[column].get(label))
    _copy_comparisons(unseen, everyone)
    scores = unseen.gate_scores
    everyone.views["unseen_by_live"] = Scores(
        **{field: getattr(scores, field) for field in Scores.model_fields}
    )


def _copy_comparisons(source: Scores, destination: Scores | None) -> None:
    if destination is None:
        return
    for baseline, estimate in source.relative_loss.items():
        if is_version(baseline):
            destination.relative_loss[baseline] = estimate
            destination.loss_sums[baseline] = source.loss_sums[baseline]
            destination.users_compared[baseline] = source.users
