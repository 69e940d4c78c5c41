"""Who is in the data."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.errors import InputError
from ...core.features.period import Period
from ...core.outputs.splits import SPLITS
from ...core.outputs.step_output import PendingOutput
from ...core.spec import Spec
from ...core.spec.data import Data
from ...core.tables.cells import MISSING_UNLESS_TEXT, as_ids
from ...core.tables.counts import ValueCounts
from ...core.tables.source import Source
from .assignment import UNASSIGNED, positions, user_keys
from .time_range import count_within

_SAMPLE_SEED = 7_654_321_987  # any that a split is unlikely to have


class Users(NamedTuple):
    ids: pa.Array  # canonical
    keys: np.ndarray
    rows: np.ndarray
    early_rows: np.ndarray  # before the held-out period
    listed_in: np.ndarray  # an index into SPLITS, or UNASSIGNED

    def only(self, kept: np.ndarray, pending: PendingOutput, others: str) -> "Users":
        if not kept.all():
            pending.summary["dropped"][f"rows of users {others}"] = int(self.rows[~kept].sum())
        return Users(self.ids.filter(kept), *(values[kept] for values in self[1:]))


def choose_users(
    source: Source, spec: Spec, period: Period | None, pending: PendingOutput
) -> Users:
    if not source.ids.counts.sum():
        raise InputError(f"{spec.data.path} has a header but no rows.")
    counts = early = source.ids
    if period:
        counts, early, dropped = count_within(source, spec.data.user, period)
        pending.summary["dropped"] |= dropped
    ids, rows = _named(counts, spec.data, pending)
    early_rows = np.append(early.counts, 0)[pc.index_in(ids, early.values).fill_null(-1).to_numpy()]
    users = Users(ids, user_keys(ids), rows, early_rows, _listed_splits(ids, spec, pending))
    if not spec.split.open_shares():
        users = users.only(users.listed_in != UNASSIGNED, pending, "in no list of split.users")
    if spec.data.limit:
        ranks = positions(users.keys, _SAMPLE_SEED).argsort().argsort()
        users = users.only(ranks < spec.data.limit, pending, "beyond data.limit")
    return users


def _named(counts: ValueCounts, data: Data, pending: PendingOutput) -> tuple[pa.Array, np.ndarray]:
    ids, rows = counts.values, counts.counts
    named = ids.is_valid().to_numpy(zero_copy_only=False)
    if nameless := int(rows[~named].sum()):
        if data.missing_user == "error":
            where = f"in column {data.user!r}"
            if data.users:
                where = f"for their {data.users.key!r} in {data.users.path}"
            raise InputError(
                f"{nameless:,} of {rows.sum():,} rows have no user {where}. Fill them in, or set "
                "data.missing_user: drop to leave them out."
            )
        pending.summary["dropped"]["rows without a user"] = nameless
    for spelling in ids.filter(pc.is_in(ids, pa.array(MISSING_UNLESS_TEXT))).to_pylist():
        pending.warnings.append(
            f"{spelling!r} in column {data.user!r} is taken as one user. If it means no value, "
            f"set data.missing: [{spelling!r}]."
        )
    return ids.filter(named), rows[named]


def _listed_splits(ids: pa.Array, spec: Spec, pending: PendingOutput) -> np.ndarray:
    splits = np.full(len(ids), UNASSIGNED, np.int8)
    for index, split in enumerate(SPLITS):
        if not (names := getattr(spec.split.users, split)):
            continue
        listed = pc.unique(as_ids(pa.array(names, pa.string())))
        members = pc.is_in(ids, listed).to_numpy(zero_copy_only=False)
        if twice := np.count_nonzero(splits[members] != UNASSIGNED):
            raise InputError(
                f"{twice:,} of split.users.{split} are in another list too. List each user once."
            )
        if absent := len(listed) - members.sum():
            pending.warnings.append(f"{absent:,} of split.users.{split} are not in the data.")
        splits[members] = index
    return splits
