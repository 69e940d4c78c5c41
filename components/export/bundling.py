"""Writes a bundle, and proves that its ONNX graph is the model that was evaluated."""

import numpy as np
import pyarrow as pa

from ...core.bundle import Bundle
from ...core.errors import Failure
from ...core.examples import predict_table
from ...core.features import Layout
from ...core.outputs import Draft, Output
from ...core.predictor import WEIGHTS, Predictor
from ...core.runs import Step
from ...core.spec import dump_spec
from ...core.splits import Splits
from .graph import to_onnx

TOLERANCE = 1e-4
_ROWS_CHECKED = 4096


def write_bundle(step: Step, splits: Splits, stats: Output, model: Output, draft: Draft) -> None:
    store = step.store
    weights = store.require(model.path(WEIGHTS))
    layout = store.load(stats.path("features.json"), Layout)
    predictor = Predictor.from_bytes(weights, layout)
    graph, signature = to_onnx(predictor)
    draft.write("model.onnx", graph)
    draft.write("signature.json", signature.to_bytes())
    draft.write(WEIGHTS, weights)
    draft.write("spec.yaml", dump_spec(step.spec.without_ids()).encode())
    for name in ("stats.json", "features.json"):
        draft.write(name, store.require(stats.path(name)))
    held_out = next(splits.tables("test", layout.columns))[
        : _ROWS_CHECKED // (16 if layout.samples else 1)
    ]
    difference = check_agreement(predictor, Bundle(store, draft.folder), held_out)
    draft.summary = {"rows_checked": len(held_out), "largest_difference": difference}


def check_agreement(predictor: Predictor, bundle: Bundle, table: pa.Table) -> float:
    """The largest difference. It is relative for a large value, or a target of large values."""
    layout = predictor.layout
    scales = [target.std for target in layout.targets]
    scales.append(sum(abs(w) * scales[layout.position(name)] for name, w in layout.score.items()))
    outputs = zip(predict_table(predictor, table), bundle.score(table), scales, strict=False)
    gaps = [
        np.max(np.abs(ours - theirs) / np.maximum(np.abs(ours), max(scale, 1)))
        for ours, theirs, scale in outputs
    ]
    largest = float(np.max(gaps))
    if not largest <= TOLERANCE:  # NaN fails too
        raise Failure(
            f"ONNX and torch differ by {largest:.2g} on held-out rows, and {TOLERANCE:g} is "
            "allowed. Nothing was exported, and the live model stays."
        )
    return largest
