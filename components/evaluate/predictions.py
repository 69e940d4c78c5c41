"""Collects a split's labels, and the predictions of the candidate and of its baselines."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.bundles.bundle import Bundle
from ...core.evaluation.weighting import RowWeights
from ...core.features.period import Period
from ...core.features.schema import FittedTarget
from ...core.models.inference import predict_table
from ...core.models.predictor import Predictor
from ...core.outputs.split_reader import Splits
from ...core.progress import ProgressBar
from ...core.spec import Spec
from ...core.tables.cells import Cells
from .baselines import baseline_forecasts
from .live_model import align_classes, blame, check_binary_labels, live_output_index


class TargetPredictions(NamedTuple):
    """Holds one target's labels and predictions, for the rows that have a label."""

    users: np.ndarray
    y_true: np.ndarray
    y_pred: dict[str, np.ndarray]  # by model: `candidate` and each baseline
    weights: np.ndarray | None
    in_holdout: np.ndarray  # whether each row is in the held-out period
    slice_columns: dict[str, Cells]
    unlabelled_rows: int = 0  # how many rows were left out

    def row_weights(self, weighted: bool = True) -> RowWeights:
        """Returns the rows' weights, with the users renumbered to leave no gaps."""
        user_numbers = np.cumsum(np.bincount(self.users) > 0) - 1
        users = user_numbers[self.users]
        if weighted and self.weights is not None:
            return RowWeights(users, self.weights)
        return RowWeights(users, np.ones(len(users)))

    def filter(self, mask: np.ndarray) -> "TargetPredictions":
        """Returns the rows where `mask` is true."""
        if mask.all():
            return self
        return TargetPredictions(
            users=self.users[mask],
            y_true=self.y_true[mask],
            y_pred={model: values[mask] for model, values in self.y_pred.items()},
            weights=None if self.weights is None else self.weights[mask],
            in_holdout=self.in_holdout[mask],
            slice_columns={name: cells.filter(mask) for name, cells in self.slice_columns.items()},
        )


def predict_split(
    splits: Splits, split: str, spec: Spec, predictor: Predictor, versions: dict[str, Bundle]
) -> dict[str, TargetPredictions]:
    """Runs the candidate and the named versions over a split, and returns the results by target."""
    schema = predictor.schema
    user_column = spec.data.user
    period = splits.period()
    columns = [user_column, *schema.columns, *spec.evaluate.slices]
    if period:
        columns.append(period.column)
    for bundle in versions.values():
        columns += bundle.schema.input_columns

    bar = ProgressBar(splits.rows(split), f"scoring {split} rows")
    chunks: dict[str, list[np.ndarray]] = defaultdict(list)
    grouping_chunks = []
    for table in splits.tables(split, columns):
        for name, values in _predict_chunk(table, user_column, period, predictor, versions).items():
            chunks[name].append(values)
        grouping_chunks.append(table.select([user_column, *dict.fromkeys(spec.evaluate.slices)]))
        bar.advance(len(table))
    # Popping frees each array's chunks as soon as they are concatenated.
    arrays = {name: np.concatenate(chunks.pop(name)) for name in list(chunks)}
    grouping = pa.concat_tables(grouping_chunks)
    users = pc.dictionary_encode(grouping[user_column].combine_chunks()).indices.to_numpy()

    predictions = {}
    for index, target in enumerate(schema.targets):
        all_rows = TargetPredictions(
            users=users,
            y_true=arrays["labels"][:, index],
            y_pred=_predictions_by_model(arrays, index, target, versions),
            weights=arrays.get("weights"),
            in_holdout=arrays["in_holdout"],
            slice_columns={name: grouping[name] for name in spec.evaluate.slices},
        )
        has_label = ~np.isnan(all_rows.y_true)
        labelled = all_rows.filter(has_label)
        predictions[target.column] = labelled._replace(unlabelled_rows=int((~has_label).sum()))
    return predictions


def _predict_chunk(
    table: pa.Table,
    user_column: str,
    period: Period | None,
    predictor: Predictor,
    versions: dict[str, Bundle],
) -> dict[str, np.ndarray]:
    """Returns named arrays that each have one entry for every row of the table.

    A model's outputs are named by their index, as in `candidate/0` and `live/0`.
    """
    schema = predictor.schema
    labels = schema.labels(table)
    weights = schema.row_weights(table)
    arrays = {}
    if schema.windows and schema.windows.horizon:
        arrays |= baseline_forecasts(labels, table[user_column], schema.targets)
        positions = schema.windows.positions(table)
        labels = schema.windows.shift_by_horizon(labels, positions)
        weights = schema.windows.shift_by_horizon(weights, positions)
    arrays["labels"] = labels
    if schema.weight:
        arrays["weights"] = weights
    arrays["in_holdout"] = period.held_out(table) if period else np.zeros(len(table), bool)

    for index, output in enumerate(predict_table(predictor, table)):
        arrays[f"candidate/{index}"] = output
    for model, bundle in versions.items():
        with blame(model):
            check_binary_labels(bundle.schema, table)
        for index, output in enumerate(bundle.score(table)):
            arrays[f"{model}/{index}"] = output
    return arrays


def _predictions_by_model(
    arrays: dict[str, np.ndarray], index: int, target: FittedTarget, versions: dict[str, Bundle]
) -> dict[str, np.ndarray]:
    """Picks out the candidate's and each baseline's predictions for the target at `index`."""
    n_rows = len(arrays["labels"])
    y_pred = {
        "candidate": arrays[f"candidate/{index}"],
        "constant": np.broadcast_to(target.constant, (n_rows, target.width)),
    }
    for baseline in ("last_value", "user_mean"):
        if baseline in arrays and target.task != "multiclass":
            y_pred[baseline] = arrays[baseline][:, [index]]
    for model, bundle in versions.items():
        output_index = live_output_index(bundle.schema, target)
        if output_index is not None:
            output = arrays[f"{model}/{output_index}"]
            with blame(model):
                y_pred[model] = align_classes(output, bundle.schema.targets[output_index], target)
    return y_pred
