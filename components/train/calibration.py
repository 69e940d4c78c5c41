"""Conformalises the prediction intervals on the validation users.

The network learns two quantiles of the error. Their distances from the prediction are then scaled,
until the interval holds the stated share of the labels of users that were not trained on.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.nn.inference import predict_table
from ...core.nn.predictor import Predictor
from ...core.runs.outputs.split_reader import Splits
from ...core.spec import Spec
from .judged_rows import JudgedRows

#: Conformal prediction raises the level by about 1 / users. With very few users, that would make
#: the intervals useless.
_MAX_CORRECTION = 0.02


def calibrate_intervals(predictor: Predictor, splits: Splits, spec: Spec) -> None:
    """Sets the predictor's `interval_scales`."""
    schema = predictor.schema
    predictor.interval_scales.fill_(1)
    user_pieces, label_pieces, output_pieces = [], [], []
    judged = JudgedRows(splits, spec)
    columns = [spec.data.user, *schema.columns, *judged.columns]
    for table in map(judged.hide_older_labels, splits.sample("val", columns, spec.train.val_rows)):
        user_pieces += table[spec.data.user].chunks
        label_pieces.append(schema.example_labels(table))
        output_pieces.append(predict_table(predictor, table))
    users = pc.dictionary_encode(pa.concat_arrays(user_pieces)).indices.to_numpy()
    labels = np.concatenate(label_pieces)
    arrays = (np.concatenate(pieces)[:, 0] for pieces in zip(*output_pieces, strict=True))
    outputs = dict(zip(schema.output_names, arrays, strict=True))

    for index, target in enumerate(schema.interval_targets):
        assert target.interval
        y_true = labels[:, schema.target_index(target.name)]
        y_pred, low, high = (outputs[target.output_name(kind)] for kind in ("pred", "low", "high"))
        half_widths = np.where(y_true < y_pred, y_pred - low, high - y_pred)
        needed_scales = np.abs(y_true - y_pred) / half_widths
        has_label = np.isfinite(needed_scales)
        if has_label.any():
            scale = conformal_quantile(needed_scales[has_label], users[has_label], target.interval)
            predictor.interval_scales[index] = scale


def conformal_quantile(scores: np.ndarray, users: np.ndarray, level: float) -> float:
    """Returns the value that a new user's rows stay within. Every user has the same weight."""
    rows_per_user = np.bincount(users)
    correction = min(level / np.count_nonzero(rows_per_user), _MAX_CORRECTION, (1 - level) / 2)
    weights = 1 / rows_per_user[users]
    return float(np.quantile(scores, level + correction, weights=weights, method="inverted_cdf"))
