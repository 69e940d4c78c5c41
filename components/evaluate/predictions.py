"""The test users' labels, beside what the candidate and the live model say of them."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.bundle import Bundle
from ...core.errors import InputError, some
from ...core.examples import predict_table
from ...core.features import FittedTarget, Layout, NumberFeature
from ...core.predictor import Predictor
from ...core.progress import Bar
from ...core.splits import Splits
from ...core.tables.columns import Column
from .naive import naive_forecasts


class Scored(NamedTuple):
    """The labelled test rows of one target."""

    users: np.ndarray  # numbered from 0
    truth: np.ndarray
    candidate: np.ndarray
    baselines: dict[str, np.ndarray]
    unlabelled: int


def why_incomparable(live: Bundle, ours: Layout, columns: dict[str, Column]) -> str:
    """Empty if the live model can be scored on this data."""
    if gone := [name for name in live.layout.input_columns if name not in columns]:
        return f"the data no longer has {some(gone)}"
    old, new = live.layout.windows, ours.windows
    if (old.horizon if old else 0) != (new.horizon if new else 0):
        return "it predicts another horizon"
    if old and (new is None or old.columns != new.columns):
        return "its windows need the rows in another order"
    for feature in live.layout.features:
        wants_numbers = isinstance(feature, NumberFeature) and not feature.meanings
        column = columns[feature.column]
        if column.type == "nested" or (wants_numbers and column.not_number):
            return f"{feature.column!r} has changed type"
    theirs = {(target.column, target.task) for target in live.layout.targets}
    if not any((target.column, target.task) in theirs for target in ours.targets):
        return "it predicts other targets"
    return ""


def score_test_users(
    splits: Splits, user: str, predictor: Predictor, live: Bundle | None
) -> dict[str, Scored]:
    layout = predictor.layout
    columns = [user, *layout.columns, *(live.layout.input_columns if live else [])]
    bar = Bar(splits.rows("test"), "scoring test users")
    users, labels, ours, theirs, naive = [], [], [], [], []
    for table in splits.tables("test", columns):
        users += table[user].chunks
        now = later = layout.labels(table)
        if (windows := layout.windows) and windows.horizon:
            later = windows.ahead(now, windows.positions(table))
            naive.append(naive_forecasts(now, table[user], layout.targets))
        labels.append(later)
        ours.append(predict_table(predictor, table))
        theirs.append(live.score(table) if live else [])
        bar.advance(len(table))
    numbers = pc.dictionary_encode(pa.concat_arrays(users)).indices.to_numpy()

    scored = {}
    for index, target in enumerate(layout.targets):
        truth = np.concatenate([piece[:, index] for piece in labels])
        known = ~np.isnan(truth)
        if not known.any():
            raise InputError(f"No test user has a value for {target.column!r}. Add labelled users.")
        baselines = {"constant": np.broadcast_to(target.constant, (known.sum(), target.width))}
        for name in naive[0] if naive and target.task != "multiclass" else ():
            baselines[name] = np.concatenate([piece[name][:, [index]] for piece in naive])[known]
        for position, old in enumerate(live.layout.targets if live else []):
            if (old.column, old.task) == (target.column, target.task):
                predicted = np.concatenate([piece[position] for piece in theirs])[known]
                baselines["live"] = _in_our_classes(predicted, old, target)
        scored[target.column] = Scored(
            users=np.unique(numbers[known], return_inverse=True)[1],
            truth=truth[known],
            candidate=np.concatenate([piece[index] for piece in ours])[known],
            baselines=baselines,
            unlabelled=int((~known).sum()),
        )
    return scored


def _in_our_classes(predicted: np.ndarray, old: FittedTarget, new: FittedTarget) -> np.ndarray:
    if new.task == "binary":
        same_positive = old.meanings.get(new.classes[-1].lower(), 1.0) == 1.0
        return predicted if same_positive else 1 - predicted
    if new.task == "multiclass":
        positions = {label: position for position, label in enumerate(old.classes)}
        padded = np.pad(predicted, ((0, 0), (0, 1)))  # no chance for a class that it never knew
        return padded[:, [positions.get(label, -1) for label in new.classes]]
    return predicted
