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
    folder.mkdir(parents=True, exist_ok=True)
    size = rows // FILES
    for part in range(FILES):
        file = folder / f"part-{part}.parquet"
        if file.exists():
            continue
        rng = np.random.default_rng(part)
        x = {name: rng.standard_normal(size, np.float32) for name in FEATURES}
        noise = rng.standard_normal(size, np.float32)
        columns = {
            "user": rng.integers(USERS, size=size),
            "time": 1_400_000_000 + np.arange(part * size, (part + 1) * size),
            **x,
            "y": x["f00"] + x["f01"] * x["f02"] + noise,
        }
        pq.write_table(pa.table(columns), folder / "_draft")
        (folder / "_draft").rename(file)
    return folder
