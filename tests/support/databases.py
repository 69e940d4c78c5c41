"""Real PostgreSQL and MongoDB servers on loopback, and SQLite and LMDB files."""

import json
import os
import secrets
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import lmdb
import pandas as pd
import pyarrow as pa
import pymongo
from adbc_driver_postgresql import dbapi

from .job import ROOT
from .servers import Restartable, background, free_port, unavailable, wait_until

PROGRAMS = ROOT / ".services/databases"


def _require_programs():
    if not PROGRAMS.exists():
        unavailable("`make services` has not installed PostgreSQL and MongoDB")


@contextmanager
def postgresql_server():
    with restartable_postgresql() as server:
        yield server.address


@contextmanager
def restartable_postgresql():
    """It refuses to run as root, so root runs it as nobody."""
    _require_programs()
    port, password, programs = free_port(), secrets.token_hex(12), PROGRAMS
    with tempfile.TemporaryDirectory() as scratch:
        folder, account = Path(scratch), {}
        (folder / "password").write_text(password)
        if os.geteuid() == 0:
            account = {"user": "nobody"}
            for path in (folder, folder / "password"):
                shutil.chown(path, "nobody")
            if not all(parent.stat().st_mode & 1 for parent in PROGRAMS.parents):
                programs = shutil.copytree(PROGRAMS, folder / "programs", symlinks=True)
        initdb = [programs / "bin/initdb", "data", "-U", "tester", "--pwfile=password", "--no-sync"]
        initdb += ["--auth=scram-sha-256", "--locale=C", "--encoding=UTF8"]
        subprocess.run(initdb, cwd=folder, check=True, capture_output=True, **account)
        command = [programs / "bin/postgres", "-D", "data", "-F", "-h", "127.0.0.1", "-k", ""]
        command += ["-p", str(port)]

        @contextmanager
        def running():
            with background(command, folder / "log", cwd=folder, **account) as process:
                wait_until(lambda: "ready to accept" in (folder / "log").read_text(), "PostgreSQL")
                yield process

        with Restartable(running) as server:
            server.address = f"postgresql://tester:{password}@127.0.0.1:{port}/postgres"
            yield server


@contextmanager
def mongodb_server(folder):
    with restartable_mongodb(folder) as server:
        yield server.address


@contextmanager
def restartable_mongodb(folder):
    """Its address has a user who may do anything."""
    _require_programs()
    port, password = free_port(), secrets.token_hex(12)
    command = [PROGRAMS / "bin/mongod", "--dbpath", folder, "--bind_ip", "127.0.0.1", "--auth"]
    command += ["--port", str(port), "--nounixsocket", "--wiredTigerCacheSizeGB", "0.25"]
    with Restartable(lambda: background(command, folder / "log")) as server:
        with pymongo.MongoClient("127.0.0.1", port, serverSelectionTimeoutMS=60_000) as client:
            client.admin.command("createUser", "tester", pwd=password, roles=["root"])
        server.address = f"mongodb://tester:{password}@127.0.0.1:{port}/shop?authSource=admin"
        yield server


class PostgresTable:
    """Each of these classes holds rows that have a growing `id`, in one kind of database."""

    def __init__(self, address):
        self.address, self.name = address, f"t{secrets.token_hex(4)}"
        query = f"select * from {self.name};"
        self.source = {"kind": "sql", "url_variable": "POSTGRES_URL", "query": query}

    def execute(self, statement):
        with dbapi.connect(self.address, autocommit=True) as link, link.cursor() as cursor:
            cursor.executescript(statement)

    def add(self, rows):
        with dbapi.connect(self.address, autocommit=True) as link, link.cursor() as cursor:
            table = pa.Table.from_pandas(rows, preserve_index=False)
            cursor.adbc_ingest(self.name, table, mode="create_append")

    def delete(self, row_id):
        self.execute(f"delete from {self.name} where id = {row_id}")

    def edit(self, row_id, y):
        self.execute(f"update {self.name} set y = {y!r} where id = {row_id}")


class SqliteTable:
    def __init__(self, file):
        self.file = file
        self.source = {"kind": "sql", "path": str(file), "query": "select * from visits -- all"}

    def execute(self, statements):
        with closing(sqlite3.connect(self.file)) as link:
            link.executescript(statements)

    def add(self, rows):
        with closing(sqlite3.connect(self.file)) as link:
            rows.to_sql("visits", link, if_exists="append", index=False)

    def delete(self, row_id):
        self.execute(f"delete from visits where id = {row_id}")

    def edit(self, row_id, y):
        self.execute(f"update visits set y = {y!r} where id = {row_id}")


class MongoTable:
    def __init__(self, client):
        name = f"c{secrets.token_hex(4)}"
        self.collection = client.get_database()[name]
        self.source = {"kind": "mongodb", "url_variable": "MONGO_URL", "collection": name}

    def add(self, rows):
        self.collection.insert_many(rows.to_dict("records"))

    def delete(self, row_id):
        self.collection.delete_one({"id": row_id})

    def edit(self, row_id, y):
        self.collection.update_one({"id": row_id}, {"$set": {"y": y}})


class LmdbTable:
    def __init__(self, folder):
        self.folder = str(folder)
        keys = {"key_column": "id", "key_format": "integer"}
        self.source = {"kind": "lmdb", "path": self.folder, **keys}

    def put(self, records):
        with lmdb.open(self.folder, map_size=1 << 30) as link, link.begin(write=True) as writing:
            for key, content in records.items():
                writing.put(key, content)

    def add(self, rows):
        records = rows.to_dict("records")
        self.put({row.pop("id").to_bytes(8): json.dumps(row).encode() for row in records})

    def delete(self, row_id):
        with lmdb.open(self.folder) as link, link.begin(write=True) as writing:
            writing.delete(row_id.to_bytes(8))

    def edit(self, row_id, y):
        with lmdb.open(self.folder) as link, link.begin(write=True) as writing:
            key = row_id.to_bytes(8)
            writing.put(key, json.dumps(json.loads(writing.get(key)) | {"y": y}).encode())


class PostgresCrm:
    """Each of these classes is a database that scores are written to."""

    def __init__(self, address):
        self.address, self.schema = address, f"Crm {secrets.token_hex(4)}"
        self.execute(f'create schema "{self.schema}"')

    def write(self, table="scores"):
        return {"kind": "sql", "url_variable": "CRM_URL", "table": f"{self.schema}.{table}"}

    def connect(self):
        link = dbapi.connect(self.address, autocommit=True)
        with link.cursor() as cursor:
            cursor.executescript(f'set search_path = "{self.schema}"')
        return link

    def execute(self, statements):
        with self.connect() as link, link.cursor() as cursor:
            cursor.executescript(statements)

    def read(self, query="select * from scores"):
        with self.connect() as link, link.cursor() as cursor:
            cursor.execute(query)
            return cursor.fetch_df()


class SqliteCrm(SqliteTable):
    def write(self, table="scores"):
        return {"kind": "sql", "path": str(self.file), "table": table}

    def connect(self):
        return sqlite3.connect(self.file, isolation_level=None, check_same_thread=False)

    def read(self, query="select * from scores"):
        with closing(self.connect()) as link:
            return pd.read_sql(query, link)
