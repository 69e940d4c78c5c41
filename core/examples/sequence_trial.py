"""Decides `history.events: auto`. Where that is cheap, the encoder is trained and validated.

On larger data, only a trial that costs far less can turn it on.
A ridge regression predicts the labels from what the model gets anyway. A second one predicts its
errors from the events. They help if that lowers the errors on users whom neither was fitted to.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..io.column_types.cells import Cells, as_numbers
from ..spec import Spec
from .definitions import MAIN, Derivation, EventSequence
from .events import Events, keep
from .features import compute_features
from .kinds import example_kind
from .rows import ExampleTimes
from .views import EVENTS

_MIN_USERS = 500
_MAX_CELLS_ON_TRIAL = 150_000_000  # of all examples' events, with their padding
_ENOUGH_USERS = 1000  # More are taken only while their rows are few.
_FEW_ROWS = 100_000
_MAX_EXAMPLES = 4000
_MAX_LABELS = 50  # of one column
_MAX_SUMMARIES = 2000
_SUMMARIES_FITTED = 12  # With more, their noise would hide what a few of them know.
_MIN_GAIN = 0.02  # as a share of the squared error
_MIN_STANDARD_ERRORS = 3
_PENALTY = 0.1  # for each example
#: With these, a step counts this much less than the next. 0 is the newest step alone.
_DECAYS = (0.0, 0.7, 0.97)
_KINDS_OF_NUMBERS = (
    *(pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean),
    *(pa.types.is_timestamp, pa.types.is_duration),
)


def is_worth_a_trial(examples: Events) -> bool:
    """With few users, no gain could be told from chance."""
    return len(np.unique(examples.timeline.groups)) >= _MIN_USERS


def best_sequence(
    spec: Spec,
    derivation: Derivation,
    candidates: list[EventSequence],
    examples: Events,
    tables: Mapping[str, Events],
    times: ExampleTimes,
) -> EventSequence | None:
    """Returns the candidate to train with, if any. All rows are of training users."""
    if not candidates:
        return None
    if sure := _surely_helpful(spec, derivation, candidates, examples, tables, times):
        return sure
    widest = candidates[-1]
    examples_per_user = len(examples) / len(np.unique(tables[MAIN].timeline.groups))
    cells = widest.cells * examples_per_user * (derivation.log_users or 0)
    # The totals of the largest users need the linear path, which reads only aggregates.
    has_total = any(t.label and t.label.aggregate in ("sum", "count") for t in spec.targets)
    if has_total or cells > _MAX_CELLS_ON_TRIAL:
        return None
    return widest.model_copy(update={"is_optional": True})


def _surely_helpful(
    spec: Spec,
    derivation: Derivation,
    candidates: list[EventSequence],
    examples: Events,
    tables: Mapping[str, Events],
    times: ExampleTimes,
) -> EventSequence | None:
    last_user = _last_user(examples, tables[candidates[0].table])
    tables = {name: rows.of_users(0, last_user) for name, rows in tables.items()}
    examples = _draw_examples(spec, examples.of_users(0, last_user), times)
    if not is_worth_a_trial(examples):
        return None
    labelled = example_kind(spec).add_labels(examples, tables[MAIN], times)
    reserved = spec.reserved_columns()
    inputs = dict(zip(examples.table.schema.names, examples.table.columns, strict=True))
    inputs |= compute_features(derivation, examples, tables)
    known = _standardised(
        [_encode(cells) for name, cells in inputs.items() if name not in reserved]
    )
    users = np.unique(examples.timeline.groups, return_inverse=True)[1]

    gains = np.zeros(len(candidates))
    for index, candidate in enumerate(candidates):
        only_events = derivation.restricted_to([]).with_events(candidate)
        summaries = _summarise(compute_features(only_events, examples, tables)[EVENTS])
        for target in spec.target_columns:
            rows = np.flatnonzero(labelled[target].is_valid())
            if len(np.unique(users[rows])) >= _MIN_USERS:
                labels = _standardised([_encode(labelled[target].take(rows), with_curve=False)])
                gain = _sure_gain(known[rows], summaries[rows], labels, users[rows])
                gains[index] = max(gains[index], gain)
    return candidates[gains.argmax()] if gains.max() >= _MIN_GAIN else None


def _last_user(examples: Events, log: Events) -> int:
    """Users are numbered in a random order, so those up to this one are a fair sample."""
    with_enough_users = np.unique(examples.timeline.groups)[:_ENOUGH_USERS][-1]
    return int(max(with_enough_users, log.timeline.groups[:_FEW_ROWS][-1]))


def _draw_examples(spec: Spec, examples: Events, times: ExampleTimes) -> Events:
    if spec.data.time:
        at = examples.timeline.times
        examples = keep(examples, times.known_in_training(at) & ~times.overlaps_holdout(at))
    return keep(examples, np.random.default_rng(0).permutation(len(examples)) < _MAX_EXAMPLES)


def _encode(cells: Cells, with_curve: bool = True) -> np.ndarray:
    """Returns [rows, columns]: flags of the frequent labels, or the ranks of numbers."""
    if pa.types.is_string(cells.type):
        codes = _frequent_codes(cells)
        return (codes[:, None] == np.arange(codes.max(initial=-1) + 1)).astype(np.float32)
    if not any(is_kind(cells.type) for is_kind in _KINDS_OF_NUMBERS):
        return np.zeros((len(cells), 0), np.float32)
    numbers = pd.Series(as_numbers(cells))
    ranks = (numbers.rank(pct=True).fillna(0.5) - 0.5).to_numpy(np.float32)
    return np.column_stack([ranks, np.abs(ranks)]) if with_curve else ranks[:, None]


def _frequent_codes(labels: Cells) -> np.ndarray:
    """Numbers the most frequent labels from 0. The others, and missing ones, get -1."""
    counts = pa.Table.from_struct_array(pc.value_counts(labels.drop_null()))
    frequent = counts.sort_by([("counts", "descending"), ("values", "ascending")])[:_MAX_LABELS]
    return pc.index_in(labels, frequent["values"]).fill_null(-1).to_numpy()


def _summarise(sequences: Cells) -> np.ndarray:
    """Returns decayed sums of each field's ranks or labels, which show what came last."""
    assert isinstance(sequences, pa.ListArray)
    steps, count = pa.Table.from_struct_array(sequences.flatten()), len(sequences)
    owners = pc.list_parent_indices(sequences).to_numpy()
    steps_back = sequences.offsets.to_numpy()[owners + 1] - 1 - np.arange(len(owners))
    weights = [decay**steps_back for decay in _DECAYS]
    sums = []
    for cells in steps.columns:
        if pa.types.is_string(cells.type):
            slots, values = _frequent_codes(cells) + 1, 1.0
        else:
            slots, values = np.zeros(len(cells), int), _encode(cells, with_curve=False)[:, 0]
        width = slots.max(initial=0) + 1
        for weight in weights:
            totals = np.bincount(owners * width + slots, values * weight, count * width)
            sums.append(totals.reshape(count, width))
    return _standardised(sums)[:, :_MAX_SUMMARIES]


def _standardised(blocks: list[np.ndarray]) -> np.ndarray:
    matrix = np.concatenate(blocks, axis=1, dtype=np.float32)
    matrix = matrix[:, np.ptp(matrix, axis=0) > 1e-6]
    matrix -= matrix.mean(0, dtype=np.float64)
    return matrix / matrix.std(0)


def _sure_gain(
    known: np.ndarray, summaries: np.ndarray, labels: np.ndarray, users: np.ndarray
) -> float:
    """Returns the share of the squared error that the events remove, or 0 if it may be chance."""
    before, after = np.zeros((2, len(labels)))
    for is_fitted in (users % 2 == 0, users % 2 == 1):
        errors = labels - _ridge(known, labels, is_fitted)
        strengths = np.square(summaries[is_fitted].T @ errors[is_fitted]).sum(1)
        strongest = summaries[:, np.argsort(-strengths, kind="stable")[:_SUMMARIES_FITTED]]
        # The errors are free of all that is known, so the events must be too.
        news = strongest - _ridge(known, strongest, is_fitted)
        errors_left = errors - _ridge(news, errors, is_fitted)
        before[~is_fitted] = np.square(errors[~is_fitted]).sum(1)
        after[~is_fitted] = np.square(errors_left[~is_fitted]).sum(1)
    by_user = np.bincount(users, before - after)
    is_sure = by_user.sum() > _MIN_STANDARD_ERRORS * by_user.std() * len(by_user) ** 0.5
    return float(by_user.sum() / before.sum()) if is_sure else 0.0


def _ridge(inputs: np.ndarray, outputs: np.ndarray, is_fitted: np.ndarray) -> np.ndarray:
    """Fits to some rows, and returns the predictions for all."""
    fitted = inputs[is_fitted]
    gram = fitted.T @ fitted + _PENALTY * len(fitted) * np.eye(inputs.shape[1], dtype=np.float32)
    return inputs @ np.linalg.solve(gram, fitted.T @ outputs[is_fitted])
