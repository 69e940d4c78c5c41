"""The test users' labels, beside what the candidate and the live model say of them."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.bundle import Bundle
from ...core.errors import InputError, some
from ...core.examples import predict_table
from ...core.features import FittedTarget, NumberFeature
from ...core.predictor import Predictor
from ...core.progress import Bar
from ...core.splits import Splits
from ...core.tables.columns import Column


class Scored(NamedTuple):
    """The labelled test rows of one target."""

    users: np.ndarray  # numbered from 0
    truth: np.ndarray
    candidate: np.ndarray
    baselines: dict[str, np.ndarray]
    unlabelled: int


def why_incomparable(live: Bundle, targets: list[FittedTarget], columns: dict[str, Column]) -> str:
    """Empty if the live model can be scored on this data."""
    if gone := [item.column for item in live.layout.features if item.column not in columns]:
        return f"the data no longer has {some(gone)}"
    for feature in live.layout.features:
        wants_numbers = isinstance(feature, NumberFeature) and not feature.meanings
        column = columns[feature.column]
        if column.type == "nested" or (wants_numbers and column.not_number):
            return f"{feature.column!r} has changed type"
    theirs = {(target.column, target.task) for target in live.layout.targets}
    if not any((target.column, target.task) in theirs for target in targets):
        return "it predicts other targets"
    return ""


def score_test_users(
    splits: Splits, user: str, predictor: Predictor, live: Bundle | None
) -> dict[str, Scored]:
    layout = predictor.layout
    columns = [user, *layout.columns, *(f.column for f in (live.layout.features if live else []))]
    bar = Bar(splits.rows("test"), "scoring test users")
    users, labels, ours, theirs = [], [], [], []
    for table in splits.tables("test", columns):
        users += table[user].chunks
        labels.append(layout.labels(table))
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
