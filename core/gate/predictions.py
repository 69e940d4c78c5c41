"""Collects a split's labels, and the predictions of the candidate and of the naive baselines.

Rows are scored a piece at a time. Each piece's outputs are reduced at once to what the metrics
need, and wait in a spool, from which the metrics load one model and target at a time.
"""

from collections.abc import Collection, Hashable, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..evaluation.results import Scores, TargetEvaluation, is_version
from ..inference.predict import Outputs, Piece, predict, rows_per_piece
from ..io.column_types.cells import Cells, as_numbers
from ..metrics.weighting import RowWeights
from ..nn.inference import TorchBackend
from ..nn.predictor import Predictor
from ..progress import ProgressBar
from ..runs.outputs.split_reader import Splits
from ..runs.outputs.splits import FUTURE
from ..spec import Spec
from ..tasks import has_label
from .baselines import CutoffBaselines, NaiveForecaster, WindowBaselines
from .spool import LazyMapping, Spool


class TargetPredictions(NamedTuple):
    """Holds one target's labels and predictions, for the rows that have a label."""

    users: np.ndarray
    y_true: np.ndarray
    y_pred: Mapping[str, np.ndarray]  # by model: `candidate` and each baseline
    weights: np.ndarray | None
    in_holdout: np.ndarray  # whether each row is in the held-out period
    slice_columns: Mapping[str, Cells]
    unlabelled_rows: int = 0  # how many rows were left out
    times: np.ndarray | None = None  # each row's time or cut-off, if there is `data.time`
    bounds: np.ndarray | None = None  # of the candidate's prediction intervals, as [rows, 2]

    def row_weights(self, weighted: bool = True) -> RowWeights:
        """Returns the rows' weights, with the users renumbered to leave no gaps."""
        users = self.users
        has_rows = np.bincount(users) > 0
        if not has_rows.all():
            users = (has_rows.cumsum(dtype=np.int32) - 1)[users]
        if weighted and self.weights is not None:
            return RowWeights(users, self.weights)
        return RowWeights(users, np.broadcast_to(1.0, len(users)))

    def filter(self, mask: np.ndarray) -> "TargetPredictions":
        """Returns the rows where `mask` is true."""
        if mask.all():
            return self
        y_pred, slice_columns = self.y_pred, self.slice_columns  # so that `self` can be freed
        return TargetPredictions(
            users=self.users[mask],
            y_true=self.y_true[mask],
            y_pred=LazyMapping(y_pred, lambda model: y_pred[model][mask]),
            weights=None if self.weights is None else self.weights[mask],
            in_holdout=self.in_holdout[mask],
            slice_columns=LazyMapping(slice_columns, lambda name: slice_columns[name].filter(mask)),
            times=None if self.times is None else self.times[mask],
            bounds=None if self.bounds is None else self.bounds[mask],
        )


class SplitPredictions:
    """Scores a split with the candidate when it is made. Stored versions are added afterwards."""

    def __init__(
        self, splits: Splits, split: str, spec: Spec, predictor: Predictor, spool: Spool
    ) -> None:
        self._splits = splits
        self._split = split
        self._spool = spool
        self._backend = TorchBackend(predictor)
        self.schema = predictor.schema
        self._user_column = spec.data.user
        self._slice_columns = list(dict.fromkeys(spec.evaluate.slices))
        self._models: dict[str, list[str]] = {}  # those that have predicted each target
        self._left_out: dict[str, np.ndarray] = {}  # by target, a mask of labelled rows
        self._forecaster = NaiveForecaster(self.schema.targets)
        self._window_baselines = None
        if self.schema.view.horizon:
            self._window_baselines = WindowBaselines(splits, self.schema, self.schema.view)
        self._time_column = spec.data.time
        self._cutoff_baselines = CutoffBaselines(splits, self.schema)
        self.user_ids = self._score_candidate()

    def users(self) -> np.ndarray:
        """Returns each row's index into `user_ids`."""
        return self._spool.array("users")

    def labels(self, column: str) -> np.ndarray:
        """Returns a target's label for every row of the split, with NaN where it has none."""
        return self._spool.array(("labels", column))

    def append(self, model: str, column: str, y_pred: np.ndarray) -> None:
        """Takes a model's next predictions. They count only once `finish` is called."""
        self._spool.append_array((model, column), y_pred)

    def discard(self, model: str, column: str) -> None:
        self._spool.discard((model, column))

    def finish(self, model: str, column: str, positions: np.ndarray) -> None:
        """`positions` has the split's row for each prediction, in the order of their coming."""
        if (positions[1:] < positions[:-1]).any():
            appended = self._spool.array((model, column))
            y_pred = np.empty_like(appended)
            y_pred[positions] = appended
            self.discard(model, column)
            self.append(model, column, y_pred)
        self._models[column].append(model)

    def leave_out(self, column: str, mask: np.ndarray) -> None:
        """Judges no model on these rows of a target."""
        self._left_out[column] = mask

    def for_target(self, column: str) -> TargetPredictions:
        spool = self._spool
        has_interval = self.schema.targets[self.schema.target_index(column)].interval
        all_rows = TargetPredictions(
            users=self.users(),
            y_true=self.labels(column),
            y_pred=LazyMapping(self._models[column], lambda model: spool.array((model, column))),
            weights=spool.array(("weights", column)) if self.schema.weight else None,
            in_holdout=spool.array("in_holdout"),
            slice_columns=LazyMapping(self._slice_columns, lambda name: spool.cells(("by", name))),
            times=spool.array("times") if self._time_column else None,
            bounds=spool.array(("bounds", column)) if has_interval else None,
        )
        is_labelled = has_label(all_rows.y_true)
        is_judged = is_labelled & ~self._left_out.get(column, np.False_)
        return all_rows.filter(is_judged)._replace(unlabelled_rows=int((~is_labelled).sum()))

    def _score_candidate(self) -> pa.Array:
        """Spools the labels and the candidate's predictions. Returns the users' ids, in order."""
        spool = self._spool
        period = self._splits.period()
        columns = [self._user_column, *self.schema.columns, *self._slice_columns]
        if period:
            columns.append(period.column)
        if self._time_column:
            columns += [self._time_column, *self._cutoff_baselines.columns]

        ids_by_piece = []
        id_count = 0
        tables = self._splits.tables(self._split, columns, rows_per_piece(self.schema))
        bar = ProgressBar(self._splits.rows(self._split), f"scoring {self._split} rows")
        for piece, outputs in predict(self._backend, tables):
            table = piece.rows
            arrays = self._predict_piece(piece, outputs)
            arrays["in_holdout"] = period.held_out(table) if period else np.zeros(len(table), bool)
            if self._time_column:
                arrays["times"] = as_numbers(table[self._time_column]).astype(np.float64)
            if self._split == FUTURE:  # its earlier rows are only the history of windows
                is_kept = arrays["in_holdout"]
                table = table.filter(is_kept)
                arrays = {name: values[is_kept] for name, values in arrays.items()}
            users = pc.dictionary_encode(table[self._user_column].combine_chunks())
            arrays["users by piece"] = id_count + users.indices.to_numpy()
            ids_by_piece.append(users.dictionary)
            id_count += len(users.dictionary)
            for name, values in arrays.items():
                spool.append_array(name, values)
            for name in self._slice_columns:
                spool.append_cells(("by", name), table[name])
            bar.advance(piece.size)

        # A user who has rows in several pieces gets one number.
        users = pc.dictionary_encode(pa.concat_arrays(ids_by_piece))
        spool.append_array("users", users.indices.to_numpy()[spool.array("users by piece")])
        return users.dictionary

    def _predict_piece(self, piece: Piece, outputs: Outputs) -> dict[Hashable, np.ndarray]:
        """Returns the labels, weights and predictions of the piece's own rows, by spool name."""
        schema = self.schema
        table, own_rows = piece.table, piece.own_rows
        forecasts = self._naive_forecasts(piece)
        labels = schema.example_labels(table)[own_rows]
        weights = schema.example_weights(table)[own_rows] if schema.weight else None
        arrays: dict[Hashable, np.ndarray] = {}
        for index, target in enumerate(schema.targets):
            y_true = schema.label_of(labels, index)
            y_pred = {
                "candidate": outputs[target.output_name(target.JUDGED_OUTPUT)],
                "constant": np.broadcast_to(target.constant, (piece.size, target.width)),
            }
            y_pred = {name: target.summarise(y_true, rows) for name, rows in y_pred.items()}
            y_pred |= target.forecast_baselines(
                {name: f[:, index] for name, f in forecasts.items()}
            )
            y_pred |= self._cutoff_baselines.predict(target.column, table[own_rows])
            self._models[target.name] = list(y_pred)
            arrays["labels", target.name] = y_true
            arrays |= {(model, target.name): values for model, values in y_pred.items()}
            if weights is not None:
                arrays["weights", target.name] = weights[:, index]
            if target.interval:
                bounds = [outputs[target.output_name(side)] for side in ("low", "high")]
                arrays["bounds", target.name] = np.hstack(bounds)
        return arrays

    def _naive_forecasts(self, piece: Piece) -> dict[str, np.ndarray]:
        """Returns each baseline's forecasts for the piece's own rows, as [rows, targets]."""
        if self._window_baselines is None:
            return {}
        table, own_rows = piece.table, piece.own_rows
        labels = self.schema.labels(table)[:, : len(self.schema.targets)]
        forecasts = self._forecaster.forecast(labels[own_rows], table[self._user_column][own_rows])
        positions = self.schema.view.positions(table)
        for name, values in self._window_baselines.forecast(labels, positions).items():
            values = values[own_rows]
            forecasts[name] = np.where(np.isnan(values), forecasts["last_value"], values)
        return forecasts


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
