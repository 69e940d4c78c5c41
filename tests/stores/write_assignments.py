"""Writes assignments/0.1.0.tar.xz: what release 0.1.0 stored for ids of several types.

Run it with that release's userfold. Each case is a folder with the `assignments.parquet` that the
release wrote, and `splits.json`, which lists the numbers of the users in each split of each run.
"""

import io
import json
import sys
import tarfile
import tempfile
from pathlib import Path

import pyarrow.parquet as pq

sys.path.append(str(Path(__file__).parents[1]))
from support.ids import RELEASED_RUNS, USERS, rows_of

from userfold.core import load_spec
from userfold.pipelines import run_pipeline

SPEC = "name: job\ndata: {path: rows, user: user}\ntargets: [{column: y, task: regression}]\n"


def write_case(folder, runs):
    (folder / "rows").mkdir(parents=True)
    (folder / "spec.yaml").write_text(SPEC)
    members = []
    for ids in runs:
        pq.write_table(rows_of(ids), folder / "rows/0.parquet")
        result = run_pipeline(
            load_spec(folder / "spec.yaml"), str(folder / "store"), until="split-by-user"
        )
        splits = {}
        for name in ("train", "val", "test"):
            rows = pq.read_table(f"{result.artifacts['splits']}/{name}")["row"].to_numpy()
            splits[name] = sorted(set((rows % USERS).tolist()))
        members.append(splits)
    return {
        "assignments.parquet": (folder / "store/job/assignments.parquet").read_bytes(),
        "splits.json": json.dumps(members).encode(),
    }


if __name__ == "__main__":
    archive = Path(__file__).with_name("assignments") / "0.1.0.tar.xz"
    archive.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(archive, "x:xz") as packed:
        for case, runs in RELEASED_RUNS.items():
            for name, content in write_case(Path(scratch, case), runs).items():
                (member := tarfile.TarInfo(f"{case}/{name}")).size = len(content)
                packed.addfile(member, io.BytesIO(content))
