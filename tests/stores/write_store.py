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

import numpy as np
import pandas as pd

sys.path.append(str(Path(__file__).parents[1]))
from support.data import visits
from support.databases import SqliteTable
from support.job import Job
from support.servers import minio_server

from userfold.core import load_model
from userfold.core.cleanup.garbage_collection import GarbageCollector
from userfold.core.nn.networks.registry import ARCHITECTURES
from userfold.core.registry.versions import Registry
from userfold.core.store import open_store
from userfold.pipelines.forgetting import forget_users

TARGETS = {"amount": "regression", "bought": "binary", "size": "multiclass"}
BUCKET = "s3://release"


def write_weekly_model(folder, bucket):
    """Adds a model with a database, cut-offs, folds, scores and a forgotten user."""
    random = np.random.default_rng(0)
    rates = random.gamma(1, size=90)
    users = random.choice(90, 2500, p=rates / rates.sum())
    log = pd.DataFrame({"id": range(2500), "user": users, "t": np.arange(2500) // 20})
    SqliteTable(folder / "log.db").add(log)
    bucket.write("log.db", (folder / "log.db").read_bytes())
    source = {"kind": "sql", "path": f"{BUCKET}/log.db", "query": "select * from visits"}
    job = Job(folder).write(
        None,
        name="weekly",
        data={"path": None, "source": source | {"growing": "id"}, "time": "t"},
        targets={
            "column": "y",
            "task": "regression",
            "label": {"aggregate": "count", "within": 10},
        },
        features={"exclude": "id"},
        cutoffs={"every": 10},
        split={"folds": 2},
        train={"epochs": 20},
    )
    job.store = f"{BUCKET}/store"
    assert job.run().outcome == "promoted"
    forget_users(Registry(open_store(job.store), "weekly"), ["7"], dry_run=False)
    assert job.run().outcome == "promoted" and job.score().outcome == "scored"
    bucket.write("log.csv", log.to_csv(index=False).encode())
    scores = load_model("weekly", job.store).predict(log)
    bucket.write("weekly.csv", scores.to_csv(index=False).encode())


def write(folder, archive):
    table, job, bucket = visits(rows=900), Job(folder), open_store(BUCKET)
    table["day"] = [f"2025-01-{1 + row % 28:02}" for row in table.index]
    bucket.prepare()
    bucket.write("data.csv", table.mask(table == "blue").to_csv(index=False).encode())
    job.store, rows = f"{BUCKET}/store", table[:40]
    targets = [{"column": column, "task": task} for column, task in TARGETS.items()]
    for name in sorted(ARCHITECTURES, key=lambda name: ARCHITECTURES[name].reads != "windows"):
        model = {"name": name, "hidden": None if name == "linear" else [4]}
        model |= {"members": 2, "bins": 4} if name == "tabm" else {}
        window = {"length": 3} if ARCHITECTURES[name].reads == "windows" else None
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
    write_weekly_model(folder, bucket)
    with tarfile.open(archive, "x:xz") as packed:
        for entry in bucket.list(""):
            (member := tarfile.TarInfo(entry.path)).size = entry.size
            packed.addfile(member, io.BytesIO(bucket.read(entry.path)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, minio_server(Path(scratch)) as settings:
        os.environ |= settings
        write(Path(scratch), Path(__file__).with_name(f"{sys.argv[1]}.tar.xz"))
