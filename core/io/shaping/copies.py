"""Writes a lookup table as text, so that it travels inside the documents that define its join."""

import base64
from functools import lru_cache

import pyarrow as pa
import pyarrow.parquet as pq


def encode_table(table: pa.Table) -> str:
    stream = pa.BufferOutputStream()
    pq.write_table(table, stream, compression="zstd", write_statistics=False)
    return base64.b64encode(stream.getvalue()).decode()


@lru_cache(maxsize=8)  # A server opens its model's joins for each request.
def decode_table(text: str) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(base64.b64decode(text))).read().combine_chunks()
