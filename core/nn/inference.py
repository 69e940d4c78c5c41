"""Runs the torch model on a table, as `OnnxBackend` runs the exported graph."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import torch

from .examples import Examples
from .fold_ensemble import FoldEnsemble, average_outputs
from .predictor import Predictor
from .preprocess import Preprocess


class TorchBackend:
    """The backend by which `predict` runs a model that has not been exported yet."""

    def __init__(self, predictor: Predictor | FoldEnsemble) -> None:
        self.schema = predictor.schema
        self._predictor = predictor

    def run(self, table: pa.Table) -> dict[str, np.ndarray]:
        outputs = predict_table(self._predictor, table)
        return dict(zip(self.schema.output_names, outputs, strict=True))


@torch.inference_mode()
def predict_table(predictor: Predictor | FoldEnsemble, table: pa.Table) -> list[np.ndarray]:
    """Returns the model's outputs for every row. With windows, each row is a window's last step."""
    if isinstance(predictor, FoldEnsemble):
        by_member = [_batches(member, table, is_final=False) for member in predictor.members]
        batches = (average_outputs(predictor.schema, own) for own in zip(*by_member, strict=True))
    else:
        batches = _batches(predictor, table, is_final=True)
    batch_outputs = []
    for outputs in batches:
        if predictor.schema.view.every_step:
            outputs = [output[:, -1] for output in outputs]
        # A view would keep all the steps in memory.
        batch_outputs.append([output.clone() for output in outputs])
    return [torch.cat(pieces).cpu().numpy() for pieces in zip(*batch_outputs, strict=True)]


def _batches(predictor: Predictor, table: pa.Table, is_final: bool) -> Iterator[list[torch.Tensor]]:
    examples = _encode_on_device(table, predictor)
    for batch in examples.batches(predictor.schema.scoring_batch_size, examples.indices):
        yield predictor.to_predictions(predictor.scores(batch.inputs), is_final)


def _encode_on_device(table: pa.Table, predictor: Predictor) -> Examples:
    """Encodes on the CPU, as training does, and moves the tensors to where the model is."""
    schema, device = predictor.schema, predictor.prior.device
    if device.type == "cpu":
        return Examples.encode(table, schema, predictor.preprocess)
    examples = Examples.encode(table, schema, Preprocess(schema.with_leads().numbers))
    examples = examples.map_tensors(lambda tensor: tensor.to(device))
    examples.indices = examples.indices.to(device)
    return examples
