"""Measures a model on the validation users, and calibrates its prediction intervals on them."""

import math
from collections.abc import Iterator
from operator import itemgetter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from ..features.split_rows import SplitRows
from ..metrics.weighting import RowWeights, point_estimates
from ..nn.causal_encoder import EventScores
from ..nn.examples import Batch, Examples
from ..nn.inference import predict_table
from ..nn.loss import Loss
from ..nn.passes import score_passes
from ..nn.predictor import Predictor
from ..spec import Spec
from ..tasks import has_label
from .dataset import JudgedRows
from .devices import allow_tf32

#: Conformal prediction raises the level by about 1 / users. With very few users, that would make
#: the intervals useless.
_MAX_CORRECTION = 0.02
#: Bounds are measured at a scale so small that none is cut off at its target's `interval_floor`.
_TRIAL_SCALE = 1 / 64
_EVENT_SHARES = (0.0, 0.25, 0.5, 0.75, 1.0)
#: Validation users say little about the best share, so an even one stands unless it is this much
#: worse, or no better than the aggregates alone.
_MARGIN_OF_EVEN_SHARE = 0.005


@torch.no_grad()
def score_events(predictor: Predictor, examples: Examples) -> EventScores | None:
    """Returns the causal encoder's scores of the examples, if they share their events in passes."""
    if not (predictor.causal_encoder and examples.passes):
        return None
    allow_tf32(False)  # the exported model computes without it
    size = predictor.schema.scoring_batch_size
    scores = score_passes(predictor.causal_encoder, examples.passes, examples.weights, size)
    return scores.map(itemgetter(examples.indices))


def _scored_batches(
    predictor: Predictor, examples: Examples, event_scores: EventScores | None
) -> Iterator[tuple[Batch, list[Tensor]]]:
    size = predictor.schema.scoring_batch_size
    for number, batch in enumerate(examples.batches(size, examples.indices)):
        own = itemgetter(slice(number * size, (number + 1) * size))
        yield batch, predictor.scores(batch.inputs, event_scores and event_scores.map(own))


@torch.no_grad()
def choose_event_share(
    predictor: Predictor, loss: Loss, examples: Examples, event_scores: EventScores
) -> float:
    """Returns the share that the causal encoder should have in the prediction."""
    assert predictor.causal_encoder
    sums = torch.zeros(len(_EVENT_SHARES), device=examples.labels.device)
    for batch, scores in _scored_batches(predictor, examples, event_scores):
        for index, share in enumerate(_EVENT_SHARES):
            predictor.causal_encoder.share.fill_(share)
            averages = [predictor.average_members(score) for score in scores]
            sums[index] += loss(averages, batch) * len(batch.labels)
    losses = dict(zip(_EVENT_SHARES, sums.tolist(), strict=True))
    best = min(losses, key=losses.__getitem__)
    is_close = losses[0.5] - losses[best] <= _MARGIN_OF_EVEN_SHARE * abs(losses[best])
    return 0.5 if is_close and losses[0.5] < losses[0.0] else best


@torch.no_grad()
def validate(
    predictor: Predictor,
    loss: Loss,
    examples: Examples,
    seed: int,
    event_scores: EventScores | None = None,
) -> dict[str, float]:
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
        for batch, scores in _scored_batches(predictor, examples, event_scores):
            ensemble_scores = [predictor.average_members(score) for score in scores]
            loss_sum += loss(ensemble_scores, batch) * len(batch.labels)
            label_batches.append(batch.labels[last_step].clone())
            predictions = predictor.to_predictions(scores)
            prediction_batches.append([output[last_step].clone() for output in predictions])

    metrics = {"loss": loss_sum.item() / examples.count}
    if not math.isfinite(metrics["loss"]):
        return metrics
    labels = torch.cat(label_batches).cpu().double().numpy()
    for index, (target, y_true) in enumerate(schema.split_labels(labels)):
        is_labelled = has_label(y_true)
        y_true = target.unstandardise(y_true[is_labelled])
        y_pred = torch.cat([outputs[index] for outputs in prediction_batches]).cpu().numpy()
        if not len(y_true):
            continue
        weights = RowWeights.plain(len(y_true))
        compute_metrics = target.metric_function(y_true, y_pred[is_labelled], weights)
        for name, value in point_estimates(compute_metrics, weights).items():
            if target.METRICS[name].selectable and name != "user_auc":  # examples have no user ids
                metrics[f"{target.name}/{name}"] = value
    return metrics


def calibrate_intervals(predictor: Predictor, splits: SplitRows, spec: Spec) -> None:
    """Sets the predictor's `interval_scales`, by conformal prediction.

    The network learns two quantiles of the error. Their distances from the prediction are scaled,
    until the interval holds the stated share of the labels of users that were not trained on.
    """
    schema = predictor.schema
    predictor.interval_scales.fill_(_TRIAL_SCALE)
    user_pieces, label_pieces, output_pieces = [], [], []
    judged = JudgedRows(splits, spec)
    columns = [spec.data.user, *schema.columns, *judged.columns]
    for table in map(judged.hide_older_labels, splits.sample("val", columns, spec.train.val_rows)):
        user_pieces += table[spec.data.user].chunks
        label_pieces.append(schema.example_labels(table))
        output_pieces.append(predict_table(predictor, table))
    users = pc.dictionary_encode(pa.concat_arrays(user_pieces)).indices.to_numpy()
    labels = np.concatenate(label_pieces)
    arrays = (np.concatenate(pieces)[:, 0] for pieces in zip(*output_pieces, strict=True))
    outputs = dict(zip(schema.output_names, arrays, strict=True))

    for index, target in enumerate(schema.interval_targets):
        assert target.interval
        y_true = labels[:, schema.target_index(target.name)]
        y_pred, low, high = (outputs[target.output_name(kind)] for kind in ("pred", "low", "high"))
        half_widths = np.where(y_true < y_pred, y_pred - low, high - y_pred)
        with np.errstate(divide="ignore", invalid="ignore"):  # a bound at its floor has no width
            needed_scales = _TRIAL_SCALE * np.abs(y_true - y_pred) / half_widths
        is_used = np.isfinite(needed_scales)
        if is_used.any():
            is_out_of_reach = (y_true < target.interval_floor) & (y_pred > target.interval_floor)
            needed_scales[is_out_of_reach] = needed_scales[is_used].max()
            is_used |= is_out_of_reach
            scale = conformal_quantile(needed_scales[is_used], users[is_used], target.interval)
            predictor.interval_scales[index] = scale


def conformal_quantile(scores: np.ndarray, users: np.ndarray, level: float) -> float:
    """Returns the value that a new user's rows stay within. Every user has the same weight."""
    rows_per_user = np.bincount(users)
    correction = min(level / np.count_nonzero(rows_per_user), _MAX_CORRECTION, (1 - level) / 2)
    weights = 1 / rows_per_user[users]
    return float(np.quantile(scores, level + correction, weights=weights, method="inverted_cdf"))
