"""An embedding is the vector from which a model computes an example's scores."""

from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from ..errors import InputError
from .building import Flattened
from .examples import Examples
from .fold_ensemble import FoldEnsemble
from .networks.interface import Inputs
from .predictor import Predictor


@torch.inference_mode()
def embed_table(predictor: Predictor | FoldEnsemble, table: pa.Table) -> np.ndarray:
    """Returns [rows, width]: the network's last hidden layer, then the vectors of the events.

    Each fold's model has a space of its own, so with folds the first one embeds all rows.
    """
    if isinstance(predictor, FoldEnsemble):
        predictor = predictor.members[0]
    examples = Examples.encode(table, predictor.schema, predictor.preprocess, has_labels=False)
    batches = []
    for batch in examples.batches(predictor.schema.scoring_batch_size, examples.indices):
        vectors = _last_hidden_layer(predictor.network, batch.inputs)
        if vectors is not None and predictor.shape.every_step and vectors.dim() == 3:
            vectors = vectors[:, -1]
        if vectors is None or vectors.dim() != 2 or len(vectors) != len(batch.labels):
            raise InputError(
                f"The model {predictor.model.name} has no layer to take an embedding from. A class "
                "of your own needs a method `embedding(inputs)` that returns [batch, width]."
            )
        parts = [vectors]
        encoder = predictor.causal_encoder or predictor.event_encoder
        if encoder and batch.inputs.events:
            parts.append(encoder.embedding(batch.inputs.events))
        if predictor.rankers:
            scores: list[Any] = predictor.scores(batch.inputs)
            parts += [scores[int(index)].user for index in predictor.rankers]
        batches.append(torch.cat(parts, -1).float())
    return torch.cat(batches).numpy()


def _last_hidden_layer(network: nn.Module, inputs: Inputs) -> Tensor | None:
    """Asks the network, or else watches what the last `nn.Linear` that it calls is given."""
    if isinstance(network, Flattened):
        return _last_hidden_layer(network.network, network.as_row(inputs))
    if own_method := getattr(type(network), "embedding", None):
        return own_method(network, inputs)
    seen: list[Tensor] = []
    hooks = [
        layer.register_forward_pre_hook(lambda _, arguments: seen.append(arguments[0]))
        for layer in network.modules()
        if isinstance(layer, nn.Linear)
    ]
    try:
        network(inputs)
    finally:
        for hook in hooks:
            hook.remove()
    return seen[-1] if seen else None
