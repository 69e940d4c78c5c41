"""Proves that a bundle's ONNX graph is the torch model that was evaluated."""

import numpy as np

from ...core.bundles.bundle import Bundle
from ...core.errors import Failure
from ...core.features.schema import FeatureSchema
from ...core.models.inference import predict_table
from ...core.models.predictor import Predictor
from ...core.outputs.bundle import ParityCheck
from ...core.outputs.split_reader import Splits
from ...core.store import Store

TOLERANCE = 1e-4
_ROWS_CHECKED = 4096
_ROWS_CHECKED_WITH_SAMPLES = 256


def check_parity(splits: Splits, store: Store, folder: str) -> ParityCheck:
    """Scores test rows both ways. The difference is relative where values are large."""
    predictor = Predictor.load(store, folder)
    schema = predictor.schema
    rows = _ROWS_CHECKED_WITH_SAMPLES if schema.samples else _ROWS_CHECKED
    table = next(splits.tables("test", schema.columns))[:rows]
    torch_outputs = predict_table(predictor, table)
    onnx_outputs = Bundle(store, folder).score(table)
    differences = []
    for expected, actual, scale in zip(torch_outputs, onnx_outputs, _scales(schema), strict=True):
        magnitude = np.maximum(np.abs(expected), max(scale, 1))
        differences.append(np.max(np.abs(expected - actual) / magnitude))
    largest = float(np.nan_to_num(np.max(differences), nan=1e30))
    return ParityCheck(rows_checked=len(table), largest_difference=largest)


def _scales(schema: FeatureSchema) -> list[float]:
    """Returns the typical size of each output: the targets, and then the weighted score."""
    scales = {target.column: target.std for target in schema.targets}
    if not schema.score:
        return list(scales.values())
    score_scale = sum(abs(weight) * scales[column] for column, weight in schema.score.items())
    return [*scales.values(), score_scale]


def require_parity(check: ParityCheck) -> None:
    if check.largest_difference > TOLERANCE:
        raise Failure(
            f"ONNX and torch differ by {check.largest_difference:.2g} on held-out rows, and "
            f"{TOLERANCE:g} is allowed. Nothing was exported, and the live model stays."
        )
