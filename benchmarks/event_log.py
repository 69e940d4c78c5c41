"""The benchmarks' data: events in time order, of 100,000 users, with 18 float32 features."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

USERS, FILES = 100_000, 10
FEATURES = [f"f{index:02}" for index in range(18)]


def event_log(folder: Path, rows: int) -> Path:
    """Written once for each size."""
    folder = folder / f"events-{rows}"
    folder.mkdir(parents=True, exist_ok=True)
    size = rows // FILES
    for part in range(FILES):
        if (file := folder / f"part-{part}.parquet").exists():
            continue
        random = np.random.default_rng(part)
        x = {name: random.standard_normal(size, np.float32) for name in FEATURES}
        noise = random.standard_normal(size, np.float32)
        columns = {
            "user": random.integers(USERS, size=size),
            "time": 1_400_000_000 + np.arange(part * size, (part + 1) * size),
            **x,
            "y": x["f00"] + x["f01"] * x["f02"] + noise,
        }
        pq.write_table(pa.table(columns), folder / "_draft")
        (folder / "_draft").rename(file)
    return folder
