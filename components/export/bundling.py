"""Writes a bundle, and proves that its ONNX graph is the model that was evaluated."""

import numpy as np

from ...core.bundles.bundle import Bundle
from ...core.errors import Failure
from ...core.features.schema import SCHEMA_FILE
from ...core.features.stats import STATS_FILE
from ...core.models.examples import predict_table
from ...core.models.predictor import WEIGHTS_FILE, Predictor
from ...core.outputs.splits import Splits
from ...core.outputs.step_output import PendingOutput, StepOutput
from ...core.runs.step_context import StepContext
from ...core.spec import dump_spec
from ...core.store import Store
from .onnx_export import to_onnx

TOLERANCE = 1e-4
_ROWS_CHECKED = 4096


def write_bundle(
    step: StepContext, stats: StepOutput, model: StepOutput, pending: PendingOutput
) -> None:
    store = step.store
    predictor = Predictor.load(store, model.folder)
    graph, signature = to_onnx(predictor)
    pending.write("model.onnx", graph)
    pending.write("signature.json", signature.to_bytes())
    pending.write("spec.yaml", dump_spec(step.spec.without_ids()).encode())
    for source, name in ((model, WEIGHTS_FILE), (model, SCHEMA_FILE), (stats, STATS_FILE)):
        pending.write(name, store.require(source.path(name)))


def compare_on_held_out(splits: Splits, store: Store, folder: str) -> tuple[int, float]:
    """The rows, and the largest difference. It is relative where values are large."""
    predictor, bundle = Predictor.load(store, folder), Bundle(store, folder)
    schema = predictor.schema
    rows = _ROWS_CHECKED // (16 if schema.samples else 1)
    table = next(splits.tables("test", schema.columns))[:rows]
    scales = [target.std for target in schema.targets]
    scales.append(sum(abs(w) * scales[schema.position(name)] for name, w in schema.score.items()))
    outputs = zip(predict_table(predictor, table), bundle.score(table), scales, strict=False)
    gaps = [
        np.max(np.abs(ours - theirs) / np.maximum(np.abs(ours), max(scale, 1)))
        for ours, theirs, scale in outputs
    ]
    return len(table), float(np.nan_to_num(np.max(gaps), nan=1e30))


def require_agreement(largest: float) -> None:
    if largest > TOLERANCE:
        raise Failure(
            f"ONNX and torch differ by {largest:.2g} on held-out rows, and {TOLERANCE:g} is "
            "allowed. Nothing was exported, and the live model stays."
        )
