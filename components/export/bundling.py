"""Writes a bundle, and proves that its ONNX graph is the model that was evaluated."""

import numpy as np

from ...core.errors import Failure
from ...core.features.layout import LAYOUT
from ...core.features.splits import Splits
from ...core.features.stats import STATS
from ...core.models.examples import predict_table
from ...core.models.predictor import WEIGHTS, Predictor
from ...core.runs.outputs import Draft, Output
from ...core.runs.step import Step
from ...core.serving.bundle import Bundle
from ...core.spec import dump_spec
from ...core.store import Store
from .graph import to_onnx

TOLERANCE = 1e-4
_ROWS_CHECKED = 4096


def write_bundle(step: Step, stats: Output, model: Output, draft: Draft) -> None:
    store = step.store
    predictor = Predictor.load(store, model.folder)
    graph, signature = to_onnx(predictor)
    draft.write("model.onnx", graph)
    draft.write("signature.json", signature.to_bytes())
    draft.write("spec.yaml", dump_spec(step.spec.without_ids()).encode())
    for source, name in ((model, WEIGHTS), (model, LAYOUT), (stats, STATS)):
        draft.write(name, store.require(source.path(name)))


def compare_on_held_out(splits: Splits, store: Store, folder: str) -> tuple[int, float]:
    """The rows, and the largest difference. It is relative where values are large."""
    predictor, bundle = Predictor.load(store, folder), Bundle(store, folder)
    layout = predictor.layout
    rows = _ROWS_CHECKED // (16 if layout.samples else 1)
    table = next(splits.tables("test", layout.columns))[:rows]
    scales = [target.std for target in layout.targets]
    scales.append(sum(abs(w) * scales[layout.position(name)] for name, w in layout.score.items()))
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
