"""Copies the rows into a training, a validation and a test split for each fold."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.errors import InputError
from ...core.features.folds import Fold, FoldRule
from ...core.io.shuffle import Router, partition_rows
from ...core.io.users.assignments import load_assignments
from ...core.io.users.ids import positions, user_keys
from ...core.runs.outputs.split_reader import Splits
from ...core.runs.outputs.splits import SPLITS, SplitSize, SplitsOutput, SplitSummary, split_sizes
from ...core.runs.outputs.step_output import PendingOutput
from ...core.runs.step_context import StepContext
from ...core.splitting.writing import PartWriter

_TRAIN, _VAL, _TEST = range(len(SPLITS))


def write_folds(step: StepContext, pending: PendingOutput, summary: SplitSummary) -> SplitSummary:
    """Reads the three splits that are written already, and returns the summary with the folds."""
    spec = step.spec
    assert spec.split.folds
    # The name's first seed stays in force, so that a new one moves no user to another fold.
    rules = load_assignments(step.store, spec.name).rules
    rule = FoldRule(count=spec.split.folds, seed=int(rules[0][0]) if rules else spec.split.seed)
    written = SplitsOutput(
        folder=pending.folder, digest="", files=pending.file_sizes(), warnings=[], summary=summary
    )
    rows = Splits(step.store, written.with_all_users_in_train())
    ids = rows.user_ids("train", spec.data.user)
    fold_sizes = []
    for fold in rule.folds:
        splits = _split_users(fold, ids, spec.split.val)
        fold_sizes.append(_write_fold(fold, rows, spec.data.user, ids, splits, pending))
    return summary.model_copy(update={"fold_rule": rule, "fold_sizes": fold_sizes})


def _split_users(fold: Fold, ids: pa.Array, val_share: float) -> np.ndarray:
    """Returns each user's index into SPLITS. Every fold draws its own validation users."""
    is_tested = fold.rule.fold_numbers(ids) == fold.number
    others = np.flatnonzero(~is_tested)
    if len(others) < 2:
        raise InputError(
            f"Fold {fold.number} holds {is_tested.sum()} of the {len(ids)} users, which leaves too "
            "few to train and validate on. Add users, or remove split.folds."
        )
    keys = user_keys(ids.take(others).cast(pa.string()))
    hash_positions = positions(keys, fold.rule.seed + 1 + fold.number)
    is_validation = hash_positions < val_share
    is_validation[hash_positions.argmin()] = True
    is_validation[hash_positions.argmax()] = False
    splits = np.full(len(ids), _TEST, np.int8)
    splits[others] = np.where(is_validation, _VAL, _TRAIN)
    return splits


def _write_fold(
    fold: Fold, rows: Splits, user: str, ids: pa.Array, splits: np.ndarray, pending: PendingOutput
) -> dict[str, SplitSize]:
    router = Router(ids, splits, ids.type)
    row_counts = dict.fromkeys(SPLITS, 0)
    with PartWriter(pending, 0, user, period=None, windowed=False) as writer:
        for shard in rows.shards("train"):  # with windows, a shard holds whole users, in order
            table = rows.read_shard(shard, shard.metadata.schema.to_arrow_schema().names)
            pieces = partition_rows(table, router(pc.cast(table[user], ids.type)), len(SPLITS))
            for split, piece in zip(SPLITS, pieces, strict=True):
                writer.write(f"{fold.folder}/{split}", piece)
                row_counts[split] += len(piece)
    counts = {
        split: (int(np.count_nonzero(splits == index)), row_counts[split])
        for index, split in enumerate(SPLITS)
    }
    return split_sizes(counts, len(ids), sum(row_counts.values()))
