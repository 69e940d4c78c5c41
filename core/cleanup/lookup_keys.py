"""Finds the other keys of forgotten users, such as their e-mail addresses, in their rows.

A database's lookup table that has no user column is fetched without the rows of those keys.
"""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from ..io.column_names import find_name
from ..io.column_types.cells import as_ids, by_label
from ..io.input_files import find_inputs
from ..io.source import SHARED_SETTINGS, Source
from ..io.users.forgotten_users import FORGOTTEN_ID, ForgottenKeys, ForgottenUsers
from ..io.users.ids import user_keys
from ..spec import Spec
from ..spec.data import Data

_KEYS_SAMPLED = 10_000
#: A product that only they have bought is no key of theirs, because most products are shared.
_MIN_SHARE_OF_SINGLE_USERS = 0.9


def find_lookup_keys(spec: Spec, forgotten: ForgottenUsers, outside: str) -> ForgottenKeys:
    """Call this while the sources' extracts still have their rows."""
    keys = ForgottenKeys()
    for data, column in _other_keys(spec):
        source = _open(data.unshaped(), column, outside)
        if not find_name(column, source.names):  # An earlier join adds it.
            source = _open(data, column, outside)
        source.require_all({data.user: "data.user", column: "A join's key"})
        source.infer_schema([data.user, column], ids=data.user, number_dates={})
        keys.add(column, user_keys(_own_keys(source, column, forgotten)).tolist())
    return keys


def _other_keys(spec: Spec) -> Iterator[tuple[Data, str]]:
    """Yields each key that is not the user, with its table as it is before that join."""
    for setting, table in spec.shaped_tables().items():
        data = spec.data.unshaped()
        if setting != "data":
            own = {"path": table.path, "user": table.user or data.user}
            data = Data.model_validate(data.model_dump(include=SHARED_SETTINGS) | own)
        for index, join in enumerate(table.join):
            if f"{setting}.join.{index}" in spec.sources() and not find_name(data.user, join.key):
                changes = {"join": table.join[:index], "text": [*data.text, *join.key]}
                yield from ((data.model_copy(update=changes), column) for column in join.key)


def _open(data: Data, column: str, outside: str) -> Source:
    inputs = find_inputs(data, outside)
    return Source(inputs.files, data, [data.user, column], inputs.lookup_files, is_for_model=True)


def _own_keys(source: Source, column: str, forgotten: ForgottenUsers) -> pa.Array:
    """Returns the values that no other user has, if that column tells users apart."""
    watched: set[str] = set()
    for pairs in _pairs(source, column, forgotten):
        if len(watched) < _KEYS_SAMPLED:
            watched.update(pc.unique(pairs["key"])[:_KEYS_SAMPLED].to_pylist())
        theirs = pairs["key"].filter(pc.equal(pairs["user"], FORGOTTEN_ID))
        watched.update(pc.unique(theirs).to_pylist())

    owners: dict[str, set[str]] = {key: set() for key in watched}  # enough to tell one from many
    values = pa.array(watched, pa.string())
    for pairs in _pairs(source, column, forgotten):
        by_key = pairs.filter(pc.is_in(pairs["key"], values)).group_by("key")
        for row in by_key.aggregate([("user", "min"), ("user", "max")]).to_pylist():
            if len(owners[row["key"]]) < 2:
                owners[row["key"]] |= {row["user_min"], row["user_max"]}
    unshared = [key for key, users in owners.items() if len(users) == 1]
    if len(unshared) < _MIN_SHARE_OF_SINGLE_USERS * len(owners):
        unshared = []
    return pa.array([key for key in unshared if FORGOTTEN_ID in owners[key]], pa.string())


def _pairs(source: Source, column: str, forgotten: ForgottenUsers) -> Iterator[pa.Table]:
    """Yields the rows' keys and users as text. All forgotten users are one."""
    user = source.data.user
    for part in source.parts:
        for rows in source.tables(part, [user, column]):
            ids, keys = (by_label(rows[name], as_ids) for name in (user, column))
            ids = pc.if_else(forgotten.includes(rows[user]), FORGOTTEN_ID, ids)
            yield pa.table({"key": keys, "user": ids}).drop_null()
