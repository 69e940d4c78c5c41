"""Times the delivery of scores to PostgreSQL and SQLite, beside each driver's bare bulk load.

It needs the tests' PostgreSQL, which `make services` installs, and which runs without fsync.
"""

import argparse
import os
import sqlite3
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from adbc_driver_postgresql import dbapi

from userfold.core.io.writing import to_parquet
from userfold.core.registry.score_sets import ScoreSet, ScoreSets
from userfold.core.scoring.delivery import Delivery
from userfold.core.spec.operations import Destination
from userfold.core.store import open_store

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.databases import postgresql_server


def scores(rows: int, items: int, now: datetime) -> pa.Table:
    random = np.random.default_rng(0)
    columns = {
        "customer": pa.array(random.permutation(rows) + 10**8).cast(pa.string()),
        "churn_pred": random.random(rows, np.float32),
        "model_version": np.ones(rows, np.int32),
        "scored_at": pa.repeat(pa.scalar(now, pa.timestamp("ms", "UTC")), rows),
    }
    if items:
        ids = pa.array(random.integers(10_000, 20_000, rows * items)).cast(pa.string())
        weights = pa.array(random.random(rows * items, np.float32))
        columns["next_pred"] = pa.FixedSizeListArray.from_arrays(ids, items)
        columns["next_scores"] = pa.FixedSizeListArray.from_arrays(weights, items)
    return pa.table(columns)


def publish(sets: ScoreSets, delivery: Delivery, rows: int, items: int) -> str:
    now = datetime.now(UTC).replace(microsecond=0)
    set_id = str(time.time_ns())
    sets.store.write(sets.scores_path(set_id), to_parquet(scores(rows, items, now)))
    unused = {"uri": "", "version": 1, "as_of": None, "source": "", "newest_time": None}
    score_set = ScoreSet(id=set_id, scored_at=now.isoformat(), rows=rows, **unused)
    sets.publish(score_set, due_path=delivery.due_path)
    return set_id


def bare_postgresql(table: pa.Table) -> None:
    with dbapi.connect(os.environ["CRM_URL"]) as connection, connection.cursor() as cursor:
        cursor.adbc_ingest("bare", table)
        connection.commit()


def bare_sqlite(file: str, table: pa.Table) -> None:
    table = table.set_column(3, "scored_at", pa.repeat(str(table["scored_at"][0]), len(table)))
    with closing(sqlite3.connect(file)) as connection, connection:
        connection.execute(f"CREATE TABLE bare ({', '.join(table.column_names)})")
        rows = zip(*(column.to_numpy().tolist() for column in table.columns), strict=True)
        connection.executemany("INSERT INTO bare VALUES (?, ?, ?, ?)", rows)


def report(label: str, action: Callable[[], object]) -> None:
    started, cpu_started = time.perf_counter(), time.process_time()
    action()
    seconds, cpu_seconds = time.perf_counter() - started, time.process_time() - cpu_started
    print(f"{label}: {seconds:.2f} s ({cpu_seconds:.2f} s of the client's CPU)", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as scratch, postgresql_server() as address:
        os.environ["CRM_URL"], file = address, f"{scratch}/crm.db"
        sets = ScoreSets(open_store(f"{scratch}/store"), "churn")
        for name, place, bare_load in [
            ("PostgreSQL", {"url_variable": "CRM_URL"}, bare_postgresql),
            ("SQLite", {"path": file}, partial(bare_sqlite, file)),
        ]:
            destination = Destination.model_validate({"kind": "sql", "table": "scores", **place})
            delivery = Delivery(sets.store, "churn", destination)
            table = scores(rows, 0, datetime.now(UTC))
            report(f"{name}, the driver's bulk load into a new table", partial(bare_load, table))
            for label, items in [("a new table", 0), ("the next week", 0), ("with 10 items", 10)]:
                time.sleep(1)  # so that each set has a time of its own
                set_id = publish(sets, delivery, rows, items)
                report(f"{name}, {label}", partial(delivery.deliver, ["customer"], set_id))


if __name__ == "__main__":
    main()
