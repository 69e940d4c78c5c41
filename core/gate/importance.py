"""Measures permutation importance: how much the loss rises when one feature is shuffled.

The same shuffles show which way each feature moves the prediction, at no further cost.
It uses validation users, so that choosing features by it does not tune on the test users.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from ..evaluation.bootstrap import estimate_metrics
from ..evaluation.results import Effect, Estimate
from ..examples.views import EVENTS_TITLE
from ..features.schema import FeatureSchema
from ..metrics.weighting import RowWeights, safe_divide
from ..nn.causal_encoder import EventScores
from ..nn.networks.interface import MISSING_SLOT
from ..nn.predictor import Predictor
from ..runs.outputs.model import TrainingSummary
from ..runs.outputs.split_reader import Splits
from ..tasks import Task
from .effects import Shuffle, feature_values, find_effect
from .evaluator import TrainedModel

#: Scoring an example costs a third or less of training on it, so this keeps the cost near a tenth.
_SCORED_PER_TRAINED_EXAMPLE = 0.3
_MIN_EXAMPLES = 100  # of all folds together
_MAX_EXAMPLES = 20_000
_MAX_CELLS = 20_000_000
_MAX_ITEM_SCORES = 300_000_000
_ROWS_READ = 200_000  # the examples are drawn from these


class _Sample(NamedTuple):
    """Holds examples as the exported graph takes them: [examples, steps, features]."""

    numbers: np.ndarray
    categories: np.ndarray
    is_real: np.ndarray  # [examples, steps]; false for a window's padding
    labels: np.ndarray
    weights: np.ndarray  # for each label
    users: np.ndarray  # their ids, as text
    events: tuple[np.ndarray, np.ndarray] | None  # their numbers and their categories
    event_scores: EventScores | None = None  # in place of the events, as no feature changes them


class Importance(NamedTuple):
    """Describes one target's features."""

    rises: dict[str, Estimate]  # of the loss, relative to it, the largest first
    effects: dict[str, Effect]


class _Scored(NamedTuple):
    losses: np.ndarray  # [targets, examples]
    quantities: list[dict[str, np.ndarray]]  # those of each target


def permutation_importance(
    models: list[TrainedModel], training: TrainingSummary, user: str
) -> dict[str, Importance]:
    schema = models[0].predictor.schema
    if schema.samples or not schema.features:
        return {}
    cells = schema.steps * len(schema.features) + schema.event_cells
    trained = training.history[-1].step * (training.batch_size or 0)
    affordable = min(trained * _SCORED_PER_TRAINED_EXAMPLE / len(schema.features), _MAX_EXAMPLES)
    affordable = min(
        affordable, _MAX_ITEM_SCORES / len(schema.features) / (schema.ranked_items + 1)
    )
    count = max(int(max(min(affordable, _MAX_CELLS / cells), _MIN_EXAMPLES) / len(models)), 2)

    # Each entry has the losses of one model's examples, as [targets, examples].
    losses: dict[str | None, list[np.ndarray]] = defaultdict(list)
    shuffles: list[dict[str, list[Shuffle]]] = [defaultdict(list) for _ in schema.targets]
    ids, weights = [], []
    for splits, predictor in models:
        sample = _draw_sample(splits, schema=predictor.schema, user=user, count=count)
        if sample is None:
            continue
        ids.append(sample.users)
        weights.append(sample.weights)
        sample = _with_event_scores(predictor, sample)
        usual = _score(predictor, sample)
        losses[None].append(usual.losses)
        values = feature_values(predictor.schema, sample.numbers, sample.categories, sample.is_real)
        for column, shuffled in _shuffle_each_feature(sample, predictor.schema):
            scored = _score(predictor, shuffled)
            losses[column].append(scored.losses)
            for index, before in enumerate(usual.quantities):
                after = scored.quantities[index]
                if before and column in values:
                    changes = {name: after[name] - before[name] for name in before}
                    shuffles[index][column].append(Shuffle.of(values[column], changes))
    if not ids:
        return {}
    users = pc.dictionary_encode(pa.array(np.concatenate(ids))).indices.to_numpy()
    total_weights = np.concatenate(weights).sum(0)
    importance = {}
    for index, target in enumerate(schema.targets):
        if total_weights[index] > 0:
            user_losses = {
                column: np.bincount(users, np.concatenate([piece[index] for piece in pieces]))
                for column, pieces in losses.items()
            }
            effects = {column: find_effect(pieces) for column, pieces in shuffles[index].items()}
            importance[target.name] = Importance(
                _estimate_rises(target, user_losses),
                {column: effect for column, effect in effects.items() if effect},
            )
    return importance


def _draw_sample(splits: Splits, schema: FeatureSchema, user: str, count: int) -> _Sample | None:
    random = np.random.default_rng(0)
    rows_read = min(_ROWS_READ, _MAX_CELLS // max(schema.event_cells, 1))
    table = pa.concat_tables(splits.sample("val", [user, *schema.columns], rows_read))
    labels, weights = schema.example_labels(table), schema.example_weights(table)
    weights = np.where(np.isnan(labels[:, : len(schema.targets)]), 0, weights)
    ends = random.permutation(np.flatnonzero(weights.any(1)))[:count]
    if len(ends) < 2:
        return None
    rows, is_real = schema.view.steps(ends, schema.view.count_steps(table)[ends], np)
    used_rows, indices = np.unique(rows, return_inverse=True)
    numbers, categories = schema.with_leads().raw_arrays(schema.add_leads(table).take(used_rows))
    indices = indices.reshape(rows.shape)
    users = table[user].take(ends).cast(pa.string()).to_numpy()
    events = schema.events.raw_arrays(table.take(ends)) if schema.events else None
    return _Sample(
        numbers[indices], categories[indices], is_real, labels[ends], weights[ends], users, events
    )


@torch.inference_mode()
def _with_event_scores(predictor: Predictor, sample: _Sample) -> _Sample:
    if not (sample.events and predictor.preprocess_events and predictor.causal_encoder):
        return sample
    size, device = predictor.schema.scoring_batch_size, predictor.prior.device
    numbers, categories = (torch.as_tensor(array).split(size) for array in sample.events)
    scores = []
    for batch in zip(numbers, categories, strict=True):
        events = predictor.preprocess_events(*(tensor.to(device) for tensor in batch))
        scores.append(predictor.causal_encoder(events))
    return sample._replace(events=None, event_scores=EventScores.join(scores))


def _shuffle_each_feature(sample: _Sample, schema: FeatureSchema) -> Iterator[tuple[str, _Sample]]:
    """Gives each example the next one's values of a feature. They are in random order already."""
    inputs = schema.with_leads()
    for feature in schema.features:
        names = schema.input_names_of(feature.column)
        is_number = np.isin([number.column for number in inputs.numbers], names)
        is_category = np.isin([category.column for category in inputs.categorical], names)
        numbers, categories = sample.numbers.copy(), sample.categories.copy()
        numbers[..., is_number] = np.roll(numbers[..., is_number], 1, axis=0)
        categories[..., is_category] = np.roll(categories[..., is_category], 1, axis=0)
        yield feature.column, sample._replace(numbers=numbers, categories=categories)
    if sample.events:
        numbers, categories = (np.roll(array, 1, axis=0) for array in sample.events)
        yield EVENTS_TITLE, sample._replace(events=(numbers, categories))
    if sample.event_scores:
        scores = sample.event_scores.map(lambda tensor: tensor.roll(1, 0))
        yield EVENTS_TITLE, sample._replace(event_scores=scores)


@torch.inference_mode()
def _score(predictor: Predictor, sample: _Sample) -> _Scored:
    schema = predictor.schema
    to_device = partial(torch.as_tensor, device=predictor.prior.device)
    losses = np.zeros(sample.weights.T.shape)
    quantities = [defaultdict(lambda: np.zeros(len(sample.labels))) for _ in schema.targets]
    for start in range(0, len(sample.labels), schema.scoring_batch_size):
        batch = slice(start, start + schema.scoring_batch_size)
        is_real = sample.is_real[batch, :, None]
        numbers = to_device(np.where(is_real, sample.numbers[batch], np.nan))
        categories = to_device(np.where(is_real, sample.categories[batch], MISSING_SLOT))
        if not schema.view.is_sequence:
            numbers, categories = numbers[:, 0], categories[:, 0]
        events = sample.events and [to_device(array[batch]) for array in sample.events]
        event_scores = sample.event_scores and sample.event_scores.map(itemgetter(batch))
        outputs = predictor(numbers, categories, raw_events=events, event_scores=event_scores)
        for index, target in enumerate(schema.targets):
            y_pred = outputs[index][:, -1] if predictor.shape.every_step else outputs[index]
            y_true = np.nan_to_num(schema.label_of(sample.labels[batch], index))
            each_example = RowWeights(np.arange(len(y_true)), sample.weights[batch, index])
            y_pred = y_pred.cpu().numpy()
            losses[index, batch] = target.loss_per_user(y_true, y_pred, each_example)
            for name, values in target.quantities(y_pred).items():
                quantities[index][name][batch] = values
    return _Scored(losses, [dict(by_name) for by_name in quantities])


def _estimate_rises(target: Task, user_losses: dict[str | None, np.ndarray]) -> dict[str, Estimate]:
    """`user_losses` has each user's loss by shuffled feature, and under None with no shuffling."""
    usual = user_losses.pop(None)
    shuffled = np.stack(list(user_losses.values()), axis=1)
    power = target.gate_power()

    def rises(counts: np.ndarray) -> dict[str, np.ndarray]:
        ratios = safe_divide(counts @ shuffled, (counts @ usual)[:, None]) ** power
        return dict(zip(map(str, user_losses), ratios.T - 1, strict=True))

    n_users = len(usual)
    estimates = estimate_metrics(rises, RowWeights(np.arange(n_users), np.ones(n_users)))
    return dict(sorted(estimates.items(), key=lambda item: -item[1].value))
