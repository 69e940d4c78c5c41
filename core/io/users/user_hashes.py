"""Hashes user ids, in a way that no library upgrade can change."""

import hashlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq


def user_keys(ids: pa.Array) -> np.ndarray:
    """Hashes canonical ids, given as text, to 64 bits with BLAKE2b."""
    digests = (hashlib.blake2b(user.encode(), digest_size=8).digest() for user in ids.to_pylist())
    return np.frombuffer(b"".join(digests), ">u8").astype(np.uint64)


def positions(keys: np.ndarray, seed: int) -> np.ndarray:
    """Maps each key to a repeatable pseudo-random number in [0, 1), with SplitMix64's finaliser."""
    mixed = keys + np.uint64(seed * 0x9E3779B97F4A7C15 % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return ((mixed ^ (mixed >> np.uint64(31))) >> np.uint64(11)) / 2.0**53


def keys_to_bytes(keys: np.ndarray) -> bytes:
    """Returns a Parquet file with the distinct keys."""
    table = pa.table({"key": np.unique(keys)}, metadata={"userfold": '{"format": 1}'})
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, use_dictionary=False, write_page_checksum=True)
    return sink.getvalue().to_pybytes()


def keys_from_bytes(content: bytes | None) -> np.ndarray | None:
    """Returns None for a file that is missing or damaged."""
    try:
        file = pq.ParquetFile(pa.BufferReader(content or b""), page_checksum_verification=True)
        return file.read()["key"].to_numpy()
    except (pa.ArrowException, OSError, KeyError):
        return None
