"""Generates the benchmarks' data: time-ordered events of 100,000 users, with 18 features."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

USERS = 100_000
FILES = 10
FEATURES = [f"f{index:02}" for index in range(18)]


def event_log(folder: Path, rows: int) -> Path:
    """Returns the folder of a log with this many rows, and writes any files that it lacks."""
    folder = folder / f"events-{rows}"
    size = rows // FILES
    for part in range(FILES):
        _write_events(folder / f"part-{part}.parquet", part, part * size, size)
    return folder


def later_events(folder: Path, rows: int) -> Path:
    """Returns a file, outside that log's folder, with the next 5% of it."""
    file = folder / f"events-{rows}-later.parquet"
    _write_events(file, FILES, rows, rows // 20)
    return file


def _write_events(file: Path, seed: int, first_row: int, size: int) -> None:
    if file.exists():
        return
    rng = np.random.default_rng(seed)
    x = {name: rng.standard_normal(size, np.float32) for name in FEATURES}
    noise = rng.standard_normal(size, np.float32)
    columns = {
        "user": rng.integers(USERS, size=size),
        "time": 1_400_000_000 + first_row + np.arange(size),
        **x,
        "y": x["f00"] + x["f01"] * x["f02"] + noise,
    }
    file.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), file.with_name("_draft"))
    file.with_name("_draft").rename(file)
