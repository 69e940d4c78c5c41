"""Builds the user's own classes and tries them on a few rows, so that they fail without a GPU."""

import torch

from ..features.schema import FeatureSchema
from ..features.split_rows import SplitRows
from ..nn.defaults import with_defaults
from ..nn.examples import Examples
from ..nn.loss import Loss
from ..nn.predictor import Predictor
from ..plugins import instantiate
from ..spec import Spec

_ROWS = 8


@torch.no_grad()
def try_own_classes(spec: Spec, schema: FeatureSchema, splits: SplitRows) -> None:
    predictor = Predictor(with_defaults(spec.model, schema, on_gpu=False), schema).eval()
    rows = next(splits.tables("train", schema.columns))[:_ROWS]
    examples = Examples.encode(rows, schema, predictor.preprocess)
    batch = next(examples.batches(_ROWS, examples.indices))
    scores = predictor.scores(batch.inputs)
    if spec.cluster.cpu_image:
        return  # the other classes may need packages that only the train step's image has
    Loss(spec, schema)(scores, batch)
    if federated := spec.train.federated:
        if federated.update:
            instantiate(federated.update, **federated.update_options)
        if federated.aggregation:
            instantiate(federated.aggregation, **federated.aggregation_options)
