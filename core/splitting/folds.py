"""Gives each user a split in each fold. The folds share the one copy of the rows."""

import numpy as np
import pyarrow as pa

from ..errors import InputError
from ..features.folds import Fold, FoldRule
from ..io.counts import ValueCounts
from ..io.users.assignments import TEST, TRAIN, VAL, load_assignments
from ..io.users.ids import positions, user_keys
from ..runs.outputs.split_reader import Splits
from ..runs.outputs.splits import SPLITS, SplitsOutput, SplitSummary, split_sizes
from ..runs.outputs.step_output import PendingOutput
from ..runs.step_context import StepContext


def write_folds(step: StepContext, pending: PendingOutput, summary: SplitSummary) -> SplitSummary:
    """Reads the three splits that are written already, and returns the summary with the folds."""
    spec = step.spec
    assert spec.split.folds
    # The name's first seed stays in force, so that a new one moves no user to another fold.
    rules = load_assignments(step.store, spec.name).rules
    rule = FoldRule(count=spec.split.folds, seed=int(rules[0][0]) if rules else spec.split.seed)
    written = SplitsOutput.so_far(pending, summary)
    rows = Splits(step.store, written.with_all_users_in_train()).as_stored()
    by_user = ValueCounts()
    for table in rows.tables("train", [spec.data.user]):
        by_user.add(table[spec.data.user])
    ids, row_counts = by_user.values, by_user.counts
    columns, fold_sizes = [ids], []
    for fold in rule.folds:
        splits = _split_users(fold, ids, spec.split.val)
        columns.append(pa.array(SPLITS).take(splits))
        counts = {
            split: (int((splits == index).sum()), int(row_counts[splits == index].sum()))
            for index, split in enumerate(SPLITS)
        }
        fold_sizes.append(split_sizes(counts, len(ids), int(row_counts.sum())))
    names = [spec.data.user, *(fold.folder for fold in rule.folds)]
    SplitsOutput.write_fold_users(pending, pa.table(columns, names))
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
    splits = np.full(len(ids), TEST, np.int8)
    splits[others] = np.where(is_validation, VAL, TRAIN)
    return splits
