"""Rows from real databases give the same runs as rows from files."""

import io
import json
import pickle
import re
import shutil
import sqlite3
import subprocess
import sys
import threading
import uuid
from contextlib import closing
from datetime import datetime
from pathlib import Path

import bson
import dns.resolver
import lmdb
import msgpack
import numpy as np
import pandas as pd
import pymongo
import pytest
import yaml
from support.data import for_task
from support.databases import (
    LmdbTable,
    MongoTable,
    PostgresTable,
    SqliteTable,
    mongodb_server,
    postgresql_server,
)
from support.job import files_holding
from support.proxy import proxy_to
from support.servers import free_port
from support.tables import open_source

from userfold.core import InputError, load_model, load_spec
from userfold.core.errors import Failure
from userfold.core.io.databases import database, extracts, mongodb, postgresql
from userfold.core.io.databases import sqlite as sqlite_source
from userfold.core.io.databases.fetching import fetch_for_training
from userfold.core.io.files import find_files
from userfold.core.store import open_store, outages
from userfold.pipelines import compile_pipeline
from userfold.pipelines.doctor.store import check_sources

ROWS = for_task("regression", users=60, rows=900).assign(
    id=range(900), user=lambda rows: [f"customer-{user:03}" for user in rows.user]
)


@pytest.fixture(scope="module")
def postgres_address():
    with postgresql_server() as address:
        yield address


@pytest.fixture(scope="module")
def mongo_address(tmp_path_factory):
    with mongodb_server(tmp_path_factory.mktemp("mongodb")) as address:
        yield address


@pytest.fixture
def postgres(postgres_address, monkeypatch):
    monkeypatch.setenv("POSTGRES_URL", postgres_address)
    return PostgresTable(postgres_address)


@pytest.fixture
def mongo(mongo_address, monkeypatch):
    monkeypatch.setenv("MONGO_URL", mongo_address)
    with pymongo.MongoClient(mongo_address, uuidRepresentation="standard") as client:
        yield MongoTable(client)


@pytest.fixture
def sqlite(tmp_path):
    return SqliteTable(tmp_path / "my shop.db")


@pytest.fixture
def lmdb_table(tmp_path):
    return LmdbTable(tmp_path / "records")


@pytest.fixture(params=["postgres", "sqlite", "mongo", "lmdb_table"])
def table(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["postgres", "mongo"])
def server(request):
    """A table on a server, and the server's address."""
    return request.getfixturevalue(request.param), request.getfixturevalue(
        f"{request.param}_address"
    )


@pytest.fixture(autouse=True)
def brief_waits(monkeypatch):
    monkeypatch.setattr(outages, "_policy", outages._Policy())
    monkeypatch.setattr(outages, "_BRIEF_WAIT_SECONDS", 0.1)
    monkeypatch.setattr(outages, "_LONGEST_PAUSE_SECONDS", 0.1)


@pytest.fixture
def proxied(server, monkeypatch):
    """A table on a server, and the proxy through which it is fetched."""
    table, address = server
    host = re.search(r"127.0.0.1:\d+", address)[0]
    with proxy_to(host) as (proxy, url):
        address = address.replace(host, url.removeprefix("http://"))
        monkeypatch.setenv(table.source["url_variable"], address)
        yield table, proxy


def use(job, source, data=None, **sections):
    sections.setdefault("features", {"exclude": ["id"]})
    return job.write(None, data={"path": None, "source": source, **(data or {})}, **sections)


def fetch(job, source, force=False):
    """Returns the rows as the steps read them."""
    store = open_store(use(job, source).store)
    data = fetch_for_training(load_spec(job.spec_file), store, force).data
    rows = open_source(data, ["user"])
    rows.infer_schema()
    tables = [table.to_pandas() for part in rows.parts for table in rows.tables(part)]
    return pd.concat(tables, ignore_index=True)


def assert_same_rows(actual, expected):
    actual = actual.sort_values("id", ignore_index=True)[expected.columns]
    pd.testing.assert_frame_equal(actual, expected.reset_index(drop=True), check_dtype=False)


def stored_parts(job):
    return sorted(Path(job.store).glob("job/sources/*/*.parquet"))


def test_a_database_is_trained_on_scored_and_then_unchanged(job, table):
    table.add(ROWS)
    assert use(job, table.source).run().outcome == "promoted"
    assert_same_rows(job.rows(), ROWS)
    assert job.run().outcome == "unchanged"
    table.add(ROWS[:100].assign(id=range(900, 1000)))
    assert job.score().rows == 1000
    assert job.run(until="split-by-user") and len(job.rows()) == 1000


def test_the_same_rows_in_another_order_are_unchanged(job, postgres, monkeypatch):
    monkeypatch.setattr(postgresql, "BYTES_IN_BATCH", 2000)
    postgres.add(ROWS)
    first = fetch(job, postgres.source)
    parts = stored_parts(job)
    postgres.execute(f"update {postgres.name} set x = x where id % 2 = 0")  # which moves them
    pd.testing.assert_frame_equal(fetch(job, postgres.source), first)
    assert stored_parts(job) == parts and len(parts) > 1
    postgres.execute(f"update {postgres.name} set id = 7 - id where id in (3, 4)")
    assert not fetch(job, postgres.source).equals(first)


def test_a_growing_column_fetches_only_new_rows(job, table, capsys):
    def rows_fetched(expected, force=False):
        assert_same_rows(fetch(job, table.source | {"growing": "id"}, force), expected)
        return int(re.search(r"fetched (\d+) rows", capsys.readouterr().out)[1])

    table.add(ROWS[:800])
    assert rows_fetched(ROWS[:800]) == 800
    assert rows_fetched(ROWS[:800]) == 1
    table.add(ROWS[800:])
    assert rows_fetched(ROWS) == 101
    assert rows_fetched(ROWS, force=True) == 900
    table.delete(5)
    assert rows_fetched(ROWS.drop(5)) == 899
    table.delete(899)
    assert rows_fetched(ROWS.drop([5, 899])) == 898


def test_a_growing_column_notices_any_change_to_older_rows(job, table):
    source, rows = table.source | {"growing": "id"}, ROWS[:40].assign(y=np.arange(40) + 0.25)
    table.add(rows[:30].drop(7))
    fetch(job, source)
    table.delete(5)
    table.add(rows[7:8])
    assert_same_rows(fetch(job, source), rows[:30].drop(5))
    table.add(rows[30:])
    fetch(job, source)
    for edits in ({3: 3.25 + 2**-40}, {35: 35.75}, {1: 2.25, 2: 1.25}):
        for row_id, y in edits.items():
            table.edit(row_id, y)
            rows.loc[row_id, "y"] = y
        assert fetch(job, source).set_index("id").y.to_dict() == rows.y.drop(5).to_dict()


def test_append_only_rows_are_only_counted(job, table):
    source = table.source | {"growing": "id", "append_only": True}
    table.add(ROWS[:20])
    fetch(job, source)
    table.edit(3, 0.5)
    table.add(ROWS[20:30])
    assert_same_rows(fetch(job, source), ROWS[:30])
    table.delete(3)
    assert_same_rows(fetch(job, source), ROWS[:30].drop(3))


def test_postgresql_digests_all_columns_and_all_digits(job, postgres, monkeypatch):
    options = "?options=-c%20extra_float_digits%3D-10"
    monkeypatch.setenv("POSTGRES_URL", postgres.address + options)
    source = postgres.source | {"growing": "id"}
    postgres.add(ROWS[:5].assign(source="web", y=1.0))
    fetch(job, source)
    postgres.edit(0, 1.0000001)
    assert fetch(job, source).y.max() == 1.0000001


def test_rows_that_release_0_2_0_trusted_are_fetched_again(job, sqlite):
    source = sqlite.source | {"growing": "id"}
    sqlite.add(ROWS[:5])
    fetch(job, source)
    [listing] = Path(job.store).glob("job/sources/*/*.json")
    listing.write_text(re.sub(r'"digest_below_mark": \d+,', "", listing.read_text()))
    sqlite.edit(0, 99)
    assert fetch(job, source).y[0] == 99


def test_documents_that_are_reloaded_during_a_fetch_are_fetched_again(job, mongo, monkeypatch):
    source, read = mongo.source | {"growing": "id"}, mongodb.MongoDb.read
    mongo.add(ROWS[:5])

    def read_while_one_is_away(*arguments):
        document = mongo.collection.find_one_and_delete({"id": 2})
        yield from read(*arguments)
        mongo.collection.insert_one(document)

    with monkeypatch.context() as patch:
        patch.setattr(mongodb.MongoDb, "read", read_while_one_is_away)
        assert len(fetch(job, source)) == 4
    assert len(fetch(job, source)) == 5


@pytest.mark.parametrize("append_only", [False, True])
def test_a_growing_field_that_changes_its_type_repeats_no_document(job, mongo, append_only):
    source, count = mongo.source | {"growing": "at", "append_only": append_only}, 0
    for values in ([1, 2, 3], list("abcde"), [4, "f"], [datetime(2025, 1, n) for n in range(1, 9)]):
        mongo.collection.insert_many(
            {"id": count + n, "user": 1, "at": at} for n, at in enumerate(values)
        )
        count += len(values)
        assert sorted(fetch(job, source).id) == list(range(count))


@pytest.mark.parametrize(
    ("flags", "size", "settings"),
    [
        ({"integerkey": True}, 8, {"key_format": "integer"}),
        ({"integerkey": True}, 4, {}),
        ({"integerkey": True, "dupsort": True}, 8, {}),
        ({"reverse_key": True}, 2, {"key_format": "hex"}),
    ],
)
def test_lmdb_keys_in_an_order_of_their_own(job, flags, size, settings, capsys):
    source = {"kind": "lmdb", "path": "records", "database": "db", "growing": "key", **settings}
    folder, copies = str(job.folder / "records"), 1 + ("dupsort" in flags)
    for end in (600, 1000):
        with lmdb.open(folder, max_dbs=1) as link, link.begin(write=True) as writing:
            records = link.open_db(b"db", writing, **flags)
            for n, copy in np.ndindex(end, copies):
                record = json.dumps({"user": copy, "id": n}).encode()
                writing.put(n.to_bytes(size, sys.byteorder), record, db=records)
        rows = fetch(job, source)
        assert sorted(rows.id) == sorted([*range(end)] * copies)
        assert "reverse_key" in flags or (rows.key == rows.id).all()
    assert f"fetched {401 * copies} rows" in capsys.readouterr().out


@pytest.mark.parametrize("options", ["", "?client_encoding=LATIN1"])
def test_a_latin1_database_gives_the_same_text(job, postgres, monkeypatch, options):
    postgres.execute(f"create database {postgres.name} encoding 'LATIN1' template template0")
    address = postgres.address.removesuffix("postgres") + postgres.name
    monkeypatch.setenv("POSTGRES_URL", address + options)
    query = "select 'J' || chr(252) || 'rgen' as user, length('Köln') as größe"
    rows = fetch(job, postgres.source | {"query": query, "growing": "user"})
    assert rows.to_dict("records") == [{"user": "Jürgen", "größe": 4}]


def test_a_dropped_connection_is_made_again(job, proxied):
    table, proxy = proxied
    table.add(rows := ROWS.assign(colour="x" * 300))
    proxy.cut_after = [200_000] * 3
    assert_same_rows(fetch(job, table.source), rows)
    assert not proxy.cut_after and len(stored_parts(job)) == 1


def test_only_a_server_that_has_answered_before_is_waited_for(job, proxied, monkeypatch, capsys):
    table, proxy = proxied
    table.add(ROWS[:5])
    monkeypatch.setattr(mongodb, "CONNECT_SECONDS", 0.3)

    def fetch_from_a_terminal():
        with outages.waiting_for_store(address_is_trusted=False):
            return fetch(job, table.source)

    proxy.is_away = True
    with pytest.raises(Failure, match=r"data\.source: Cannot connect.*Gave up after"):
        fetch_from_a_terminal()
    monkeypatch.setattr(outages, "_MIN_ATTEMPTS", 1)
    with monkeypatch.context() as patch:
        patch.setattr(mongodb, "CONNECT_SECONDS", 5)
        proxy.is_away = False
        fetch_from_a_terminal()
    proxy.is_away = True
    capsys.readouterr()
    threading.Timer(1.5, setattr, [proxy, "is_away", False]).start()
    assert len(fetch_from_a_terminal()) == 5
    assert re.search(r"(?s)of data.source does not answer.*is back", capsys.readouterr().out)


@pytest.mark.parametrize("state", ["08006", "40001", "53200", "57014", "55P03"])
def test_a_passing_sqlstate_is_tried_again_in_any_language(job, postgres, state):
    body = f"""begin if clock_timestamp() < until then
        raise 'Fehler' using errcode = '{state}'; end if; return 1; end"""
    arguments = "(until timestamptz) returns int language plpgsql"
    postgres.execute(f"create function {postgres.name}{arguments} as $${body}$$")
    until = pd.Timestamp.now("UTC") + pd.Timedelta(seconds=0.6)
    query = f"select {postgres.name}('{until}') as user"
    assert len(fetch(job, postgres.source | {"query": query})) == 1


def test_a_statement_timeout_is_named(job, postgres, monkeypatch):
    monkeypatch.setenv("POSTGRES_URL", f"{postgres.address}?options=-c%20statement_timeout%3D500")
    monkeypatch.setattr(database, "_TIMEOUT_WAIT_SECONDS", 0)
    with pytest.raises(Failure, match=r"stopped the query.*Raise statement_timeout") as failure:
        fetch(job, postgres.source | {"query": "select pg_sleep(9)::text as user"})
    assert failure.value.exit_status == 1


@pytest.mark.parametrize(
    ("options", "message"), [("sslmode=require", "trusted connection"), ("sll=1", "not valid")]
)
def test_a_wrong_option_is_not_waited_for(job, postgres, monkeypatch, options, message):
    monkeypatch.setenv("POSTGRES_URL", f"{postgres.address}?{options}")
    with pytest.raises(InputError, match=message):
        fetch(job, postgres.source)


@pytest.mark.parametrize("error", [dns.resolver.NXDOMAIN, dns.resolver.Timeout])
def test_a_failed_srv_lookup_is_named_and_tried_again(job, monkeypatch, error):
    lookups = []

    def resolve(name, *_, **__):
        lookups.append(name)
        raise error

    monkeypatch.setattr(dns.resolver, "resolve", resolve)
    monkeypatch.setenv("MONGO_URL", "mongodb+srv://tester:secret@db.shop.invalid/shop")
    with pytest.raises(Failure, match=r"Cannot look up .* in DNS") as failure:
        fetch(job, {"kind": "mongodb", "url_variable": "MONGO_URL", "collection": "visits"})
    assert len(lookups) >= 3 and not re.search("secret|invalid", str(failure.value))


def test_a_locked_sqlite_file_is_waited_for(job, sqlite, monkeypatch):
    sqlite.add(ROWS[:5])
    monkeypatch.setattr(sqlite_source, "_LOCK_WAIT_SECONDS", 0)
    writer = sqlite3.connect(sqlite.file, check_same_thread=False)
    writer.execute("begin exclusive")
    threading.Timer(1, writer.close).start()
    assert len(fetch(job, sqlite.source)) == 5


def test_a_sqlite_file_that_was_uploaded_while_in_use_is_refused(job, sqlite, bucket):
    sqlite.add(ROWS[:5])
    with closing(sqlite3.connect(sqlite.file)) as writer:
        writer.executescript("pragma journal_mode = wal; insert into visits select * from visits")
        for file in job.folder.glob("my shop.db*"):
            open_store(bucket).write(file.name, file.read_bytes())
        assert len(fetch(job, sqlite.source)) == 10
    with pytest.raises(InputError, match=r"shop.db-wal shows .*`VACUUM INTO`"):
        fetch(job, sqlite.source | {"path": f"{bucket}/my shop.db"})


def test_lmdb_is_read_again_if_it_was_written_to_without_a_lock(job, lmdb_table, monkeypatch):
    lmdb_table.add(ROWS[:5])
    Path(lmdb_table.folder, "lock.mdb").unlink()
    digest_rows = extracts.digest_rows
    script = (
        "import lmdb, sys\nwith lmdb.open(sys.argv[1]).begin(write=True) as t: t.delete(bytes(8))"
    )

    def digest_and_write(rows):
        subprocess.run([sys.executable, "-c", script, lmdb_table.folder], check=True)
        return digest_rows(rows)

    monkeypatch.setattr(extracts, "digest_rows", digest_and_write)
    assert_same_rows(fetch(job, lmdb_table.source), ROWS[1:5])


@pytest.mark.parametrize("kind", ["postgres", "sqlite", "mongo"])
def test_ties_missing_values_and_quotes_in_a_growing_column(job, request, kind):
    table = request.getfixturevalue(kind)
    days = ["a", None, "b'); drop table visits; --", "b'); drop table visits; --", "c", None]
    rows = ROWS[:6].assign(day=pd.Series(days, dtype=object))
    for start, end in ((0, 3), (3, 4), (4, 6)):
        table.add(rows[start:end].astype({"day": object if kind == "mongo" else "string"}))
        assert sorted(fetch(job, table.source | {"growing": "day"}).id) == list(range(end))


def test_postgresql_types_keep_their_values(job, postgres):
    query = """
        select '12345678-1234-1234-1234-123456789abc'::uuid as "user", 12.50::numeric as price,
        1234567890123456789::numeric as code, interval '1 day 2 hours' as wait, true as paid,
        '2025-01-02 03:04:05+01'::timestamptz as at, '{"a": 1}'::jsonb as extra, array[1] as tags,
        '10.0.0.1'::inet as address, null::int as nothing, '100%'::text as "odd ""name",
        12.5::money as fee, 'infinity'::timestamp as until, row(1, 'a') as pair,
        array[interval '1 day'] as waits; -- all types
    """
    row = fetch(job, postgres.source | {"query": query, "growing": "at"}).iloc[0]
    assert row.user == "12345678-1234-1234-1234-123456789abc" and row.paid
    assert (row.price, row.code, row.extra) == (12.5, 1234567890123456789, '{"a": 1}')
    assert row["at"] == pd.Timestamp("2025-01-02 02:04:05Z")
    assert (row.fee, row.tags) == (12.5, "[1]") and pd.isna(row.until)
    assert row.wait in (26 * 3600, pd.Timedelta(hours=26)) and row.address.startswith("10.0.0.1")


def test_sqlite_columns_may_change_their_type(job, sqlite, monkeypatch):
    monkeypatch.setattr(database, "BYTES_IN_BATCH", 1)
    values = [None] * 100 + [1] * 100 + [2.5, "3", ""]
    sqlite.execute("create table visits (id, user, x, day)")
    days = "2025-01-31 10:00:00"
    sqlite.add(
        pd.DataFrame(
            {"id": range(203), "user": 1, "x": pd.Series(values, dtype=object), "day": days}
        )
    )
    rows = fetch(job, sqlite.source)
    assert (rows.x.count(), rows.x.sum()) == (102, 105.5)
    assert (rows.day == pd.Timestamp(days)).all()


@pytest.mark.parametrize("growing", [None, "id"])
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1.5, 2, "3"], [1.5, 2, 3]),
        ([datetime(2025, 1, 1), float("nan"), None], [pd.Timestamp("2025-01-01")]),
    ],
)
def test_mixed_values_are_read_alike_in_any_batches(job, mongo, growing, values, expected):
    mongo.collection.insert_many({"id": n, "user": 1, "x": x} for n, x in enumerate(values))
    cells = fetch(job, mongo.source | {"growing": growing}).x.dropna().tolist()
    assert cells == expected


def test_long_ids_of_mixed_types_stay_apart(job, mongo):
    ids = [7.0, "12345678901234567", 12345678901234569]
    mongo.collection.insert_many({"id": n, "user": user, "y": n} for n, user in enumerate(ids))
    use(job, mongo.source, features={"numeric": "id"}).run(until="split-by-user")
    assert sorted(map(str, job.rows().user)) == ["12345678901234567", "12345678901234569", "7"]


def test_one_table_may_be_read_by_two_user_columns(job, sqlite, command):
    rows = ROWS.assign(payee=ROWS.user[::-1].to_numpy(), t=ROWS.id)
    sqlite.add(rows)
    log = {"source": sqlite.source, "user": "payee", "time": "t", "columns": "x"}
    features = {"exclude": ["id", "payee"]}
    use(job, sqlite.source, {"time": "t"}, history={"logs": log}, features=features)
    job.run(until="split-by-user")
    command("forget", "job", "customer-007", "--store", job.store)
    job.run(until="split-by-user")
    assert sorted(job.rows().t) == rows.t[rows.user != "customer-007"].tolist()


def test_attributes_follow_a_moved_store_and_never_name_a_forgotten_user(job, sqlite, command):
    sqlite.add(pd.DataFrame({"user": sorted(set(ROWS.user)), "age": range(60)}))
    attributes = {"source": sqlite.source | {"growing": "user"}}
    job.write(ROWS.drop(columns="id"), attributes=attributes).run()
    before = load_model("job", job.store).predict(ROWS)
    job.store = shutil.move(job.store, f"{job.store} moved")
    command("gc", "--stale-days=0", "--store", job.store)
    pd.testing.assert_frame_equal(load_model("job", job.store).predict(ROWS), before)
    command("forget", "job", "customer-059", "--store", job.store)
    assert not files_holding(job.store, "customer-059")
    job.run(until="snapshot")
    assert not files_holding(job.store, "customer-059")


def test_a_file_is_scored_even_if_the_training_database_is_away(job, sqlite):
    sqlite.add(ROWS)
    use(job, sqlite.source).run()
    sqlite.file.unlink()
    ROWS.to_csv(job.folder / "new.csv", index=False)
    result = job.score("scoring.path=new.csv")
    assert result.rows == 900 and "No new labels were fetched" in str(result.warnings)
    with pytest.raises(InputError, match="no database"):
        job.score()


def test_mongodb_filters_and_flattens_documents(job, mongo):
    owner, token = bson.ObjectId(), uuid.uuid4()
    common = {"user": owner, "token": token, "secret": "hidden"}
    mongo.collection.insert_many(
        [
            common | {"at": datetime(2024, 1, 1), "cart": {"total": 1}},
            common | {"at": datetime(2025, 2, 1), "cart": {"total": bson.Decimal128("2.5")}},
            common | {"at": datetime(2025, 3, 1), "cart": {"total": bson.Int64(3), "items": [1]}},
        ]
    )
    newer = {"at": {"$gte": {"$date": "2025-01-01T00:00:00Z"}}}
    fields = ["user", "token", "at", "cart"]
    rows = fetch(job, mongo.source | {"filter": newer, "fields": fields, "growing": "_id"})
    assert rows["cart.total"].tolist() == [2.5, 3] and "secret" not in rows
    assert {*rows.user, *rows.token} == {str(owner), str(token)}


def npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("settings", "record", "columns"),
    [
        ({}, b'[{"a": {"b": 1}}, {"a": {"b": 2}}]', {"a.b": [1, 2]}),
        ({"format": "msgpack"}, msgpack.packb({"a": 1.5}), {"a": [1.5]}),
        ({"format": "npy"}, npy(np.array([1.0, 2.0])), {"value_0": [1], "value_1": [2]}),
        ({"format": "npy"}, npy(np.array([[1], [2]])), {"value_0": [1, 2]}),
        ({"format": "npy"}, npy(np.array([(1, 2)], "i4,f4")), {"f0": [1], "f1": [2]}),
        ({"decoder": "own_decoder:Scaled", "options": {"factor": 2}}, b"21", {"a": [42]}),
    ],
)
def test_lmdb_records_are_decoded(job, lmdb_table, settings, record, columns):
    (job.folder / "own_decoder.py").write_text(
        "class Scaled:\n"
        "    def __init__(self, factor): self.factor = factor\n"
        "    def __call__(self, content): return {'a': int(content) * self.factor}\n"
    )
    lmdb_table.put({b"ann": record})
    source = {"kind": "lmdb", "path": "records", "key_column": "user", **settings}
    rows = fetch(job, source)
    sys.modules.pop("own_decoder", None)
    assert set(rows.pop("user")) == {"ann"} and rows.to_dict("list") == columns


class LeavesAFile:
    def __init__(self, file):
        self.file = file

    def __reduce__(self):
        return Path.touch, (self.file,)


@pytest.mark.parametrize("record_format", ["json", "msgpack", "npy", "npy of objects"])
def test_nothing_is_unpickled(job, lmdb_table, record_format):
    trap = LeavesAFile(job.folder / "unpickled")
    record = npy(np.array([trap])) if " " in record_format else pickle.dumps(trap)
    lmdb_table.put({b"1": record})
    with pytest.raises(InputError, match="pickle"):
        fetch(job, lmdb_table.source | {"format": record_format.split()[0]})
    assert not trap.file.exists()


def test_lmdb_records_find_their_user_in_mongodb_and_can_be_forgotten(
    job, lmdb_table, mongo, command
):
    lmdb_table.add(ROWS.drop(columns="user"))
    mongo.add(ROWS[["id", "user"]].assign(email=ROWS.user + "@example.com"))
    use(job, lmdb_table.source, {"users": {"source": mongo.source, "key": "id"}})
    assert job.run().outcome == "promoted"
    assert_same_rows(job.rows(), ROWS)
    command("forget", "job", "customer-007", "--store", job.store)
    job.run(until="split-by-user")
    others = ROWS[ROWS.user != "customer-007"]
    assert_same_rows(job.rows(), others)
    assert job.score().rows == len(others)
    assert not files_holding(job.store, "customer-007")


def test_logs_and_attributes_come_from_databases(job, postgres, sqlite, mongo, command):
    users = pd.DataFrame({"user": sorted(set(ROWS.user)), "age": range(60)})
    postgres.add(ROWS.assign(t=ROWS.id + 1000))
    sqlite.add(users)
    mongo.add(ROWS[["user", "x"]].assign(t=ROWS.id))
    logs = [{"source": mongo.source, "name": "calls", "time": "t"}]
    attributes = {"source": sqlite.source}
    use(job, postgres.source, {"time": "t"}, history={"logs": logs}, attributes=attributes)
    assert job.run().outcome == "promoted"
    rows = job.rows()
    assert any(name.startswith("calls_") for name in rows)
    assert rows.groupby("user").age.first().tolist() == list(range(60))
    before = job.predict(ROWS.assign(t=ROWS.id + 1000))

    command("forget", "job", "customer-007", "--store", job.store)
    command("gc", "--store", job.store)
    assert not files_holding(job.store, "customer-007")
    after, is_other = job.predict(ROWS.assign(t=ROWS.id + 1000)), before.user != "customer-007"
    pd.testing.assert_frame_equal(after[is_other], before[is_other])
    assert job.score().rows == is_other.sum() and not files_holding(job.store, "customer-007")


def test_the_store_and_the_files_may_be_on_minio(job, sqlite, lmdb_table, bucket):
    job.store = f"{bucket}/store"
    for table, file in ((sqlite, sqlite.file), (lmdb_table, f"{lmdb_table.folder}/data.mdb")):
        table.add(ROWS)
        open_store(bucket).write(Path(file).name, Path(file).read_bytes())
        path = f"{bucket}/my shop.db" if table is sqlite else bucket
        assert_same_rows(fetch(job, table.source | {"path": path}), ROWS)
    assert job.run().outcome == "promoted" and job.run().outcome == "unchanged"


def test_gc_removes_only_the_parts_that_nothing_lists(job, sqlite, command):
    sqlite.add(ROWS)
    use(job, sqlite.source).run()
    sqlite.delete(5)
    job.run()
    command("gc", "--store", job.store)
    assert len(stored_parts(job)) == 2
    command("gc", "--keep-runs=0", "--store", job.store)
    [listing] = Path(job.store).glob("job/sources/*/*.json")
    assert [Path(file.uri) for file in find_files(str(listing)).files] == stored_parts(job)


def test_a_damaged_part_is_fetched_again(job, sqlite):
    sqlite.add(ROWS)
    source = sqlite.source | {"growing": "id"}
    fetch(job, source)
    for part in stored_parts(job):
        part.write_bytes(bytes(part.stat().st_size))
    assert_same_rows(fetch(job, source), ROWS)


def test_a_password_appears_nowhere(job, server, monkeypatch, capsys):
    table, address = server
    table.add(ROWS)
    password = re.search(r"tester:(\w+)@", address)[1]
    use(job, table.source).run()
    monkeypatch.setattr(mongodb, "CONNECT_SECONDS", 0.2)
    monkeypatch.setenv(outages.WAIT_VARIABLE, "0")
    faults = {
        address.replace(password, f"x{password}"): "refused the user or the password",
        re.sub(r":\d+/", f":{free_port()}/", address): "Cannot connect",
        address.replace(password, f"%zz{password}"): "%40",
        address.replace(password, f"a/{password}"): "%2F",
        password: "must have the form",
        "": "is not set",
    }
    for wrong_address, cause in faults.items():
        monkeypatch.setenv(table.source["url_variable"], wrong_address)
        with pytest.raises(Failure, match=rf"data\.source: .*{cause}"):
            job.run()
    assert password not in "".join(capsys.readouterr())
    assert not files_holding(job.store, password)
    for source in (address, table.source | {"url_variable": address}, {"url": address}):
        with pytest.raises(InputError) as error:
            load_spec(use(job, source).spec_file)
        assert password[:8] not in str(error.value)


def test_a_lost_connection_leaves_the_last_rows_as_they_were(job, server, monkeypatch):
    table, _ = server
    table.add(ROWS)
    fetch(job, table.source)
    files = {file: file.read_bytes() for file in Path(job.store).glob("job/sources/*/*")}
    table.add(pd.concat([ROWS.assign(colour="x" * 2000)] * 20))
    monkeypatch.setattr(database, "BYTES_IN_BATCH", 1)
    monkeypatch.setattr(postgresql, "BYTES_IN_BATCH", 10_000)
    digest_rows = extracts.digest_rows

    def digest_and_disconnect(rows):
        monkeypatch.setattr(extracts, "digest_rows", digest_rows)
        if isinstance(table, PostgresTable):
            others = "pg_stat_activity where usename = 'tester' and pid <> pg_backend_pid()"
            table.execute(f"select pg_terminate_backend(pid) from {others}")
        else:
            table.collection.database.client.admin.command("killAllSessions", [])
        return digest_rows(rows)

    monkeypatch.setattr(extracts, "digest_rows", digest_and_disconnect)
    monkeypatch.setattr(outages, "_policy", outages._Policy(seconds=0))
    monkeypatch.setattr(outages, "_MIN_ATTEMPTS", 1)
    with pytest.raises(Failure, match=r"connection to \w+ was lost"):
        fetch(job, table.source)
    assert {file: file.read_bytes() for file in Path(job.store).glob("job/sources/*/*")} == files


@pytest.mark.parametrize("kind", ["postgres", "sqlite"])
def test_a_query_cannot_write(job, request, kind):
    table = request.getfixturevalue(kind)
    table.add(ROWS)
    name = getattr(table, "name", "visits")
    queries = [f"delete from {name} returning *", f"select 1) as a; delete from {name}; select (1"]
    if kind == "postgres":
        body = f"delete from {name} returning 1"
        table.execute(f"create function empty_{name}() returns int language sql as '{body}'")
        queries.append(f"select empty_{name}()")
    for query in queries:
        with pytest.raises(InputError, match="refused the query"):
            fetch(job, table.source | {"query": query})
    assert len(fetch(job, table.source)) == len(ROWS)


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        ("postgres", {"query": "select * from nowhere"}, '"nowhere" does not exist'),
        ("postgres", {"query": "select 1 as a, 2 as a"}, "two columns 'a'"),
        ("postgres", {"query": "select 1 where false"}, "no rows"),
        ("postgres", {"growing": "idd"}, "Did you mean 'id'"),
        ("postgres", {"query": "select 1 / 0"}, "failed on a value: division by zero"),
        ("postgres", {"query": "select * from server_connection"}, "does not exist"),
        ("sqlite", {"append_only": True}, "needs a `growing` column"),
        ("sqlite", {"path": "missing.db"}, "no database at"),
        ("sqlite", {"path": "spec.yaml"}, "not a database"),
        ("sqlite", {"collection": "a"}, "has no `collection`"),
        ("sqlite", {"url_variable": "URL"}, "either"),
        ("mongo", {"collection": "missing"}, "no collection 'missing'"),
        ("mongo", {"filter": {"x": {"$gtt": 1}}}, "unknown operator"),
        ("mongo", {"filter": {"x": {"$date": "soon"}}}, "Extended JSON"),
        ("mongo", {"growing": "idd"}, "No document has the field"),
        ("lmdb_table", {"database": "missing"}, "no database 'missing'"),
        ("lmdb_table", {"path": "spec.yaml"}, "as LMDB"),
        ("lmdb_table", {"format": "npy"}, "cannot be read as npy"),
        ("lmdb_table", {"key_format": "text"}, "key_format"),
        ("lmdb_table", {"key_column": "user"}, "key_column"),
        ("lmdb_table", {"growing": "x"}, "only by key"),
    ],
)
def test_a_mistake_is_named(job, request, kind, settings, message):
    table = request.getfixturevalue(kind)
    table.add(ROWS)
    with pytest.raises(InputError, match=message):
        fetch(job, table.source | settings)
    assert not stored_parts(job)


def test_init_writes_a_spec_that_runs(job, sqlite, command, monkeypatch):
    monkeypatch.chdir(job.folder)
    sqlite.add(ROWS)
    source = json.dumps(sqlite.source)
    command("init", "--user=user", "--target=y", f"--set=data.source={source}", "--set=name=job")
    assert yaml.safe_load(job.spec_file.read_text())["data"]["source"]["path"] == "my shop.db"
    job.run(until="split-by-user")
    assert_same_rows(job.rows(), ROWS)
    ROWS[:500].to_csv("sample.csv", index=False)
    result = job.run("data.path=sample.csv", until="split-by-user")
    assert len(job.rows()) == 500 and "data.source has no effect" in str(result.warnings)


@pytest.mark.parametrize("target", ["kfp", "argo"])
def test_only_the_pods_that_fetch_get_the_address(job, target):
    source = {"kind": "sql", "url_variable": "WAREHOUSE_URL", "query": "select 1"}
    spec = load_spec(use(job, source, scoring={"after_retraining": True}).spec_file)
    compile_pipeline(spec, job.folder / "pipeline.yaml", target=target)
    text = (job.folder / "pipeline.yaml").read_text()
    assert len(re.findall(r"(?:secretKey|key): WAREHOUSE_URL", text)) == 2


def test_doctor_tries_each_database(job, server, monkeypatch):
    table, address = server
    table.add(ROWS)
    spec, variable = load_spec(use(job, table.source).spec_file), table.source["url_variable"]
    monkeypatch.delenv(variable)
    monkeypatch.setattr(mongodb, "CONNECT_SECONDS", 1)
    assert check_sources(spec, {variable: address}, "team").state == "ok"
    assert check_sources(spec, {}, "team").state == "problem"
    closed_port = re.sub(r":\d+/", f":{free_port()}/", address)
    assert check_sources(spec, {variable: closed_port}, "team").state == "unknown"
    with pytest.raises(InputError, match="password"):
        check_sources(spec, {variable: address.replace("tester:", "tester:x")}, "team")
