"""Validation measures the model's loss and metrics on the validation users."""

import math

import numpy as np
import torch

from ...core.evaluation.metrics import metric_function, point_estimates
from ...core.evaluation.weighting import RowWeights
from ...core.nn.examples import Examples
from ...core.nn.loss import Loss
from ...core.nn.predictor import Predictor
from ...core.spec.evaluation import METRICS
from .precision import allow_tf32


@torch.no_grad()
def validate(predictor: Predictor, loss: Loss, examples: Examples, seed: int) -> dict[str, float]:
    """Returns the loss under the key `loss`, and each defined metric under `target/metric`."""
    allow_tf32(False)  # the exported model computes without it
    schema = predictor.schema
    device = examples.labels.device
    loss_sum = torch.zeros((), device=device)
    label_batches, prediction_batches = [], []
    # A model that predicts at every step of a window gets its metrics from the last step.
    last_step = (slice(None), -1) if predictor.shape.every_step else ...
    # The generator is forked, so that random draws here do not change those of training.
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        for batch in examples.batches(schema.scoring_batch_size, examples.indices):
            scores = predictor.scores(batch.inputs)
            ensemble_scores = [predictor.average_members(score) for score in scores]
            loss_sum += loss(ensemble_scores, batch) * len(batch.labels)
            label_batches.append(batch.labels[last_step].clone())
            predictions = predictor.to_predictions(scores)
            prediction_batches.append([output[last_step].clone() for output in predictions])

    metrics = {"loss": loss_sum.item() / examples.count}
    if not math.isfinite(metrics["loss"]):
        return metrics
    labels = torch.cat(label_batches).cpu().double().numpy()
    for index, target in enumerate(schema.targets):
        has_label = ~np.isnan(labels[:, index])
        y_true = labels[has_label, index]
        if target.task == "regression":  # these labels are standardised, unlike the predictions
            y_true = y_true * target.std + target.constant[0]
            # Rounding in float32 may leave a 0 slightly negative, which has no RMSLE.
            y_true[np.abs(y_true) < 1e-6 * abs(target.constant[0])] = 0
        y_pred = torch.cat([outputs[index] for outputs in prediction_batches]).cpu().numpy()
        if not len(y_true):
            continue
        weights = RowWeights.plain(len(y_true))
        compute_metrics = metric_function(target.task, y_true, y_pred[has_label], weights)
        for name, value in point_estimates(compute_metrics, weights).items():
            if name in METRICS[target.task] and name != "user_auc":  # examples have no user ids
                metrics[f"{target.name}/{name}"] = value
    return metrics
