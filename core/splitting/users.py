"""Counts each user's rows, and chooses the users that the run keeps."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError
from ..io.column_types.cells import MISSING_UNLESS_TEXT, as_ids
from ..io.counts import ValueCounts
from ..io.users.assignments import UNASSIGNED
from ..io.users.forgotten_users import ForgottenUsers
from ..io.users.id_forms import SCIENTIFIC_FROM_DIGITS, Flag, number_flags
from ..io.users.ids import positions, user_keys
from ..runs.outputs.splits import SPLITS
from ..spec import Spec
from ..spec.data import Data

_SAMPLE_SEED = 7_654_321_987  # any seed that a split is unlikely to have
_IDS_CHECKED_FOR_ROUNDING = 1000


class PeriodCounts(NamedTuple):
    """Counts the rows that a period keeps and leaves out."""

    rows: ValueCounts  # by user
    rows_before_holdout: ValueCounts  # by user
    dropped: Counter[str]  # by reason


class Users(NamedTuple):
    """Arrays with an entry for each user."""

    ids: pa.Array  # canonical
    keys: np.ndarray  # hashed ids
    rows: np.ndarray
    early_rows: np.ndarray  # those before the held-out period
    listed_in: np.ndarray  # by `split.users`: an index into SPLITS, or UNASSIGNED

    def keep(self, mask: np.ndarray, dropped: dict[str, int], description: str) -> "Users":
        """Returns the users in the mask, and adds the others' rows to `dropped`."""
        if not mask.all():
            dropped[f"rows of users {description}"] = int(self.rows[~mask].sum())
        return Users(self.ids.filter(mask), *(values[mask] for values in self[1:]))


def choose_users(
    counts: PeriodCounts,
    spec: Spec,
    forgotten: ForgottenUsers,
    dropped: dict[str, int],
    warnings: list[str],
) -> Users:
    """Returns the users to split, and adds to `dropped` and `warnings`."""
    row_counts, early_counts, outside_period = counts
    dropped |= outside_period
    ids, rows = _drop_missing_ids(row_counts, spec.data, dropped)
    warnings += _suspicious_id_warnings(ids, spec.data.user)
    early_rows = early_counts.counts_of(ids)
    users = Users(ids, user_keys(ids), rows, early_rows, _listed_splits(ids, spec, warnings))
    if forgotten.keys:
        users = users.keep(~forgotten.includes(ids), dropped, "who were forgotten")
    if not spec.split.open_shares():
        users = users.keep(users.listed_in != UNASSIGNED, dropped, "in no list of split.users")
    if spec.data.limit:
        ranks = positions(users.keys, _SAMPLE_SEED).argsort().argsort()
        users = users.keep(ranks < spec.data.limit, dropped, "beyond data.limit")
    return users


def _drop_missing_ids(
    counts: ValueCounts, data: Data, dropped: dict[str, int]
) -> tuple[pa.Array, np.ndarray]:
    ids, rows = counts.values, counts.counts
    has_id = ids.is_valid().to_numpy(zero_copy_only=False)
    rows_without_id = int(rows[~has_id].sum())
    if rows_without_id and data.missing_user == "error":
        where = f"in column {data.user!r}"
        if data.users:
            where = f"for their {data.users.key!r} in {data.users.path}"
        raise InputError(
            f"{rows_without_id:,} of {rows.sum():,} rows have no user {where}. Fill them in, or "
            "set data.missing_user: drop to leave them out."
        )
    if rows_without_id:
        dropped["rows without a user"] = rows_without_id
    return ids.filter(has_id), rows[has_id]


def _suspicious_id_warnings(ids: pa.Array, column: str) -> list[str]:
    suspicious = ids.filter(pc.is_in(ids, pa.array(MISSING_UNLESS_TEXT))).to_pylist()
    warnings = [
        f"{spelling!r} in column {column!r} is taken as one user. If it means no value, set "
        f"data.missing: [{spelling!r}]."
        for spelling in suspicious
    ]
    long_numbers = ids.filter(pc.greater_equal(pc.binary_length(ids), SCIENTIFIC_FROM_DIGITS))
    flags = number_flags(long_numbers[:_IDS_CHECKED_FOR_ROUNDING])
    if len(flags) > 1 and (flags & Flag.LOOKS_ROUNDED).all():
        warnings.append(
            f"The long ids in column {column!r} look rounded, as by a float or a spreadsheet, so "
            "several users may share one. If so, export the ids as text, with all their digits."
        )
    return warnings


def _listed_splits(ids: pa.Array, spec: Spec, warnings: list[str]) -> np.ndarray:
    splits = np.full(len(ids), UNASSIGNED, np.int8)
    for index, split in enumerate(SPLITS):
        names = getattr(spec.split.users, split)
        if not names:
            continue
        listed_ids = pc.unique(as_ids(pa.array(names, pa.string())))
        is_listed = pc.is_in(ids, listed_ids).to_numpy(zero_copy_only=False)
        listed_twice = np.count_nonzero(splits[is_listed] != UNASSIGNED)
        if listed_twice:
            raise InputError(
                f"{listed_twice:,} of split.users.{split} are in another list too. List each user "
                "once."
            )
        absent = len(listed_ids) - is_listed.sum()
        if absent:
            warnings.append(f"{absent:,} of split.users.{split} are not in the data.")
        splits[is_listed] = index
    return splits
