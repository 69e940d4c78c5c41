"""The same users' ids in the types and spellings that warehouses give them."""

import uuid
from decimal import Decimal

import numpy as np
import pyarrow as pa

USERS = 40
UUIDS = [uuid.UUID(bytes=np.random.default_rng(n).bytes(16)) for n in range(USERS - 2)]
UUIDS += [uuid.UUID(int=1), uuid.UUID(int=65)]  # these two are valid UTF-8
UUID_COLUMNS = {
    "text": pa.array(map(str, UUIDS)),
    "extension": pa.array([user.bytes for user in UUIDS], pa.uuid()),
    "fixed": pa.array([user.bytes for user in UUIDS], pa.binary(16)),
    "binary": pa.array([user.bytes for user in UUIDS], pa.large_binary()),
    "dictionary": pa.array([user.bytes for user in UUIDS]).dictionary_encode(),
    "upper": pa.array([str(user).upper() for user in UUIDS]),
    "braces": pa.array([f"{{{str(user).upper()}}}" for user in UUIDS]),
    "no dashes": pa.array([user.hex for user in UUIDS]),
    "urn": pa.array([user.urn for user in UUIDS]),
}
LONG = [123456789012345000 + n for n in range(USERS)]
LONG_COLUMNS = {
    "int64": pa.array(LONG),
    "uint64": pa.array(LONG, pa.uint64()),
    "decimal": pa.array(map(Decimal, LONG), pa.decimal128(38, 0)),
    "scaled": pa.array(map(Decimal, LONG), pa.decimal128(38, 9)),
    "wide": pa.array(map(Decimal, LONG), pa.decimal256(76, 38)),
    "scaled text": pa.array([f"{user}.000000000" for user in LONG]),
}
OTHER_COLUMNS = {
    "beyond int64": pa.array([2**64 - 1 - n for n in range(USERS)], pa.uint64()),
    "large floats": pa.array([1e19 + 4096.0 * n for n in range(USERS)]),
    "fractions": pa.array([Decimal(n) / 4 for n in range(USERS)], pa.decimal128(9, 2)),
    "big-endian": pa.array([n.to_bytes(8, "big") for n in range(USERS)]),
    "little-endian": pa.array([n.to_bytes(4, "little") for n in range(USERS)]),
    "case": pa.array([f"{letters}{n}" for n in range(USERS // 2) for letters in ("aB", "Ab")]),
}
#: The ids of each run that tests/stores/write_assignments.py made with release 0.1.0.
RELEASED_RUNS = {
    "extension": [UUID_COLUMNS["extension"]],
    "braces": [UUID_COLUMNS["braces"]],
    "two spellings": [UUID_COLUMNS["upper"], UUID_COLUMNS["text"]],
    "int64": [LONG_COLUMNS["int64"]],
    "scaled": [pa.array([Decimal(LONG[0] + 5 * n) for n in range(USERS)], pa.decimal128(38, 9))],
    "scaled text": [LONG_COLUMNS["scaled text"]],
    "large floats": [OTHER_COLUMNS["large floats"]],
    "bytes": [pa.array([(n + 33).to_bytes(8, "big") for n in range(USERS)])],
    "padded": [pa.array([f"{n:04}" for n in range(USERS)])],
}


def rows_of(ids, repeats=3):
    x = np.random.default_rng(0).normal(size=len(ids) * repeats)
    users = ids.take(np.arange(len(x)) % len(ids))
    return pa.table({"user": users, "row": np.arange(len(x)), "x": x, "y": 2 * x})
