"""Scores a model at a cut-off that came after all of its training labels."""

from collections import defaultdict

import numpy as np

from ..evaluation.results import Scores
from ..examples.coverage import Coverage
from ..examples.definitions import MAIN
from ..examples.kinds import example_kind
from ..examples.labels import with_label
from ..inference.bundle import Bundle
from ..inference.examples import HistoryExamples
from ..inference.onnx_backend import OnnxBackend
from ..inference.predict import predict_all
from ..runs.outputs.split_reader import Splits
from ..spec import Spec
from ..tasks import Task, has_label
from .baselines import CutoffBaselines
from .predictions import TargetPredictions
from .target_metrics import compute_scores


def score_at_cutoff(
    spec: Spec, bundle: Bundle, splits: Splits, cutoff: float, coverage: Coverage
) -> dict[str, Scores]:
    """Returns each target's scores on all eligible users. The bundle was trained on `splits`."""
    assert spec.cutoffs
    derivation = splits.output.load_derivation(splits.store)
    assert derivation
    split_input = splits.output.load_input(splits.store)
    files = {MAIN: split_input.files, **split_input.other_files}
    logs = HistoryExamples(
        bundle.schema,
        derivation,
        bundle.parse_options.with_shaping(split_input.inferred.shaping),
        files,
        split_input.lookup_files,
        spec.label_inputs(),
    )
    backend = OnnxBackend(bundle)
    baselines = CutoffBaselines(splits, bundle.schema)

    pieces: dict[str, dict[str, list[np.ndarray]]] = defaultdict(lambda: defaultdict(list))
    for examples, log in logs.at_time(example_kind(spec), cutoff):
        outputs = predict_all(backend, examples.table).values()
        for target, fitted, output in zip(
            spec.targets, bundle.schema.targets, outputs, strict=False
        ):
            table = with_label(examples.table, target, log, examples.timeline, coverage)
            y_true = fitted.labels(table)
            y_pred = {
                "candidate": output,
                "constant": np.broadcast_to(fitted.constant, output.shape),
            }
            y_pred = {name: fitted.summarise(y_true, rows) for name, rows in y_pred.items()}
            arrays = {"y_true": y_true, **y_pred, **baselines.predict(target.column, table)}
            for name, values in arrays.items():
                pieces[target.column][name].append(values[has_label(y_true)])

    return {
        target.column: _score_target(target, pieces[target.column])
        for target in bundle.schema.targets
        if any(map(len, pieces[target.column]["y_true"]))
    }


def _score_target(target: Task, pieces: dict[str, list[np.ndarray]]) -> Scores:
    y_pred = {name: np.concatenate(arrays) for name, arrays in pieces.items()}
    y_true = y_pred.pop("y_true")
    predictions = TargetPredictions(
        users=np.arange(len(y_true)),  # a user has one example at a cut-off
        y_true=y_true,
        y_pred=y_pred,
        weights=None,
        in_holdout=np.zeros(len(y_true), bool),
        slice_columns={},
    )
    return compute_scores(target, predictions, predictions.row_weights())
