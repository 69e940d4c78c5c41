"""A split's labels, beside what the candidate and its rivals say of them."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.bundles.bundle import Bundle
from ...core.evaluation.metrics import RowWeights
from ...core.models.examples import predict_table
from ...core.models.predictor import Predictor
from ...core.outputs.splits import Splits
from ...core.progress import ProgressBar
from ...core.spec import Spec
from ...core.tables.cells import Cells
from .baselines import baseline_forecasts
from .live_model import align_classes, check_spellings, live_output_index


class TargetPredictions(NamedTuple):
    """Rows with a label for one target."""

    users: np.ndarray
    y_true: np.ndarray
    predictions: dict[str, np.ndarray]  # of `candidate`, and of each baseline
    weights: np.ndarray | None
    late: np.ndarray  # whether each is in the held-out period
    slicers: dict[str, Cells]
    unlabelled: int = 0

    @property
    def candidate(self) -> np.ndarray:
        return self.predictions["candidate"]

    def rows(self, weighted: bool = True) -> RowWeights:
        numbers = np.cumsum(np.bincount(self.users) > 0) - 1
        weights = self.weights if weighted else None
        return RowWeights(
            numbers[self.users], np.ones(len(self.users)) if weights is None else weights
        )

    def only(self, kept: np.ndarray) -> "TargetPredictions":
        if kept.all():
            return self
        return TargetPredictions(
            self.users[kept],
            self.y_true[kept],
            {who: values[kept] for who, values in self.predictions.items()},
            None if self.weights is None else self.weights[kept],
            self.late[kept],
            {name: cells.filter(kept) for name, cells in self.slicers.items()},
        )


def predict_split(
    splits: Splits, split: str, spec: Spec, predictor: Predictor, live: Bundle | None
) -> dict[str, TargetPredictions]:
    schema, user, period = predictor.schema, spec.data.user, splits.period()
    columns = [user, *schema.columns, *spec.evaluate.slices, *([period.column] if period else [])]
    bar = ProgressBar(splits.rows(split), f"scoring {split} rows")
    pieces, kept = defaultdict(list), []
    for table in splits.tables(split, columns + (live.schema.input_columns if live else [])):
        if live:
            check_spellings(live.schema, table)
        kept.append(table.select([user, *dict.fromkeys(spec.evaluate.slices)]))
        labels, weights = schema.labels(table), schema.row_weights(table)
        if (windows := schema.windows) and windows.horizon:
            for name, values in baseline_forecasts(labels, table[user], schema.targets).items():
                pieces[name].append(values)
            positions = windows.positions(table)
            labels, weights = windows.ahead(labels, positions), windows.ahead(weights, positions)
        pieces["labels"].append(labels)
        pieces["weights"] += [weights] if schema.weight else []
        pieces["late"].append(period.held_out(table) if period else np.zeros(len(table), bool))
        for who, outputs in (
            ("candidate", predict_table(predictor, table)),
            ("live", live.score(table) if live else []),
        ):
            for index, values in enumerate(outputs):
                pieces[who, index].append(values)
        bar.advance(len(table))
    whole = {key: np.concatenate(pieces.pop(key)) for key in list(pieces) if pieces[key]}
    table = pa.concat_tables(kept)
    users = pc.dictionary_encode(table[user].combine_chunks()).indices.to_numpy()
    slicers = {name: table[name] for name in spec.evaluate.slices}

    scored = {}
    for index, target in enumerate(schema.targets):
        y_true, said = whole["labels"][:, index], {"candidate": whole["candidate", index]}
        said["constant"] = np.broadcast_to(target.constant, (len(y_true), target.width))
        for name in ("last_value", "user_mean"):
            if name in whole and target.task != "multiclass":
                said[name] = whole[name][:, [index]]
        if live and (position := live_output_index(live.schema, target)) is not None:
            old = live.schema.targets[position]
            said["live"] = align_classes(whole["live", position], old, target)
        every = TargetPredictions(users, y_true, said, whole.get("weights"), whole["late"], slicers)
        known = ~np.isnan(y_true)
        scored[target.column] = every.only(known)._replace(unlabelled=int((~known).sum()))
    return scored
