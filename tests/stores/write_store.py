"""Writes VERSION.tar.xz: a small store, its data, and what each of its models predicts.

It is made on MinIO, which must be on PATH, so that it records no path of this machine.
"""

import io
import os
import sys
import tarfile
import tempfile
from datetime import timedelta
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))
from support.data import visits
from support.job import Job
from support.servers import minio_server

from userfold.core import load_model
from userfold.core.cleanup.garbage_collection import GarbageCollector
from userfold.core.spec.model import SEQUENCE_MODELS, TABLE_MODELS
from userfold.core.store import open_store

TARGETS = {"amount": "regression", "bought": "binary", "size": "multiclass"}
BUCKET = "s3://release"


def write(folder, archive):
    table, job, bucket = visits(rows=900), Job(folder), open_store(BUCKET)
    table["day"] = [f"2025-01-{1 + row % 28:02}" for row in table.index]
    bucket.prepare()
    bucket.write("data.csv", table.mask(table == "blue").to_csv(index=False).encode())
    job.store, rows = f"{BUCKET}/store", table[:40]
    targets = [{"column": column, "task": task} for column, task in TARGETS.items()]
    for name in (*SEQUENCE_MODELS, *TABLE_MODELS):
        model = {"name": name, "hidden": None if name == "linear" else [4]}
        model |= {"members": 2, "bins": 4} if name == "tabm" else {}
        window = {"length": 3} if name in SEQUENCE_MODELS else None
        data, gate = (
            {"path": f"{BUCKET}/data.csv"},
            {"tolerance": 9, "if_incomparable": "beat_constant"},
        )
        job.write(None, data=data, targets=targets, model=model, window=window, gate=gate)
        result = job.run("train.epochs=25", "train.learning_rate=0.03")
        assert result.outcome == "promoted", result.reason
        scores = load_model("job", job.store).predict(rows)
        bucket.write(f"expected/{result.version}.csv", scores.to_csv(index=False).encode())
    assert job.run("gate.floors.r2=1", "train.epochs=2").outcome == "rejected"
    bucket.write("rows.csv", rows.to_csv(index=False).encode())
    GarbageCollector(job.registry(), 1, None, timedelta(0)).collect(dry_run=False)
    with tarfile.open(archive, "x:xz") as packed:
        for entry in bucket.list(""):
            (member := tarfile.TarInfo(entry.path)).size = entry.size
            packed.addfile(member, io.BytesIO(bucket.read(entry.path)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, minio_server(Path(scratch)) as settings:
        os.environ |= settings
        write(Path(scratch), Path(__file__).with_name(f"{sys.argv[1]}.tar.xz"))
