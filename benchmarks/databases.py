"""Measures the time and peak memory of fetching from each kind of database, on real servers.

It needs the tests' servers, which `make services` installs.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

import pymongo
from data import write_spec
from measuring import USERFOLD, measure
from text_files import events

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import databases

ROWS_AT_ONCE = 250_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=3_000_000)
    rows = parser.parse_args().rows
    with (
        tempfile.TemporaryDirectory() as scratch,
        databases.postgresql_server() as postgres_address,
        databases.mongodb_server(Path(scratch)) as mongo_address,
    ):
        folder = Path(scratch)
        os.environ.update(POSTGRES_URL=postgres_address, MONGO_URL=mongo_address)
        tables = {
            "PostgreSQL": databases.PostgresTable(postgres_address),
            "SQLite": databases.SqliteTable(folder / "events.db"),
            "MongoDB": databases.MongoTable(pymongo.MongoClient(mongo_address)),
            "LMDB": databases.LmdbTable(folder / "events"),
        }
        for name, table in tables.items():
            spec = write_spec(folder, "")
            source = json.dumps(table.source | {"growing": "id"})
            command = [USERFOLD, "run", spec, f"--set=data.source={source}", "--until=snapshot"]
            for label, start, end in (("all", 0, rows), ("5% more", rows, rows + rows // 20)):
                for first in range(start, end, ROWS_AT_ONCE):
                    ids = range(first, min(first + ROWS_AT_ONCE, end))
                    table.add(events(len(ids)).assign(id=ids))
                usage = measure(*command, f"--store={folder}/store")
                print(
                    f"{name}, {label}: {usage.seconds:.1f} s, {usage.gibibytes:.2f} GiB", flush=True
                )


if __name__ == "__main__":
    main()
