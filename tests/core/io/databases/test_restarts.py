"""A real server is stopped and started again while a step fetches from it."""

import signal
from itertools import count

import pandas as pd
import pymongo
import pytest
from support.databases import MongoTable, PostgresTable, restartable_mongodb, restartable_postgresql

from userfold.core import InputError
from userfold.core.io.databases import database, fetching, mongodb, postgresql
from userfold.core.io.databases.extracts import ExtractFolder
from userfold.core.store import open_store, outages

pytestmark = pytest.mark.slow

#: The rows must not fit in the sockets' buffers, or the server would not be missed.
ROWS = pd.DataFrame({"user": range(4000), "y": 1.0, "note": "x" * 5000})


@pytest.fixture(scope="module", params=["postgres", "mongo"])
def filled(request, tmp_path_factory):
    """A server, and a source with the rows."""
    if request.param == "postgres":
        with restartable_postgresql() as server:
            (table := PostgresTable(server.address)).add(ROWS)
            yield server, table.source
        return
    with restartable_mongodb(tmp_path_factory.mktemp("mongodb")) as server:
        with pymongo.MongoClient(server.address) as client:
            (table := MongoTable(client)).add(ROWS)
            client.admin.command("fsync")
        yield server, table.source


@pytest.fixture
def server(filled, job, monkeypatch):
    server, source = filled
    monkeypatch.setenv(source["url_variable"], server.address)
    monkeypatch.setenv(outages.WAIT_VARIABLE, "90")
    monkeypatch.setattr(outages, "_BRIEF_WAIT_SECONDS", 0.2)
    monkeypatch.setattr(outages, "_LONGEST_PAUSE_SECONDS", 0.25)
    monkeypatch.setattr(mongodb, "CONNECT_SECONDS", 1)
    monkeypatch.setattr(mongodb, "_DOCUMENTS_IN_REPLY", 200)
    for module in (database, postgresql):
        monkeypatch.setattr(module, "BYTES_IN_BATCH", 1 << 19)
    job.write(None, data={"path": None, "source": source})
    return server


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT], ids=["crash", "shutdown"])
def test_a_restart_in_the_middle_of_a_fetch_loses_and_repeats_nothing(
    job, server, monkeypatch, stop
):
    write_part, numbers = ExtractFolder._write_part, count(1)

    def write_after_outage(*arguments):
        if next(numbers) == 2:
            if stop == signal.SIGINT:
                server.server.send_signal(stop)
                server.server.wait(60)
            server.go_away_for(1.5)
        return write_part(*arguments)

    monkeypatch.setattr(ExtractFolder, "_write_part", write_after_outage)
    attempts, connect = [], fetching.connect
    monkeypatch.setattr(fetching, "connect", lambda *args: attempts.append(1) or connect(*args))
    job.run(until="snapshot")
    assert len(attempts) > 1
    [folder] = ExtractFolder.all_of(open_store(job.store), "job")
    parts = [pd.read_parquet(part.uri, columns=["user"]) for part in folder.latest().files]
    assert sorted(pd.concat(parts).user) == list(ROWS.user)
    assert len(folder.store.list(folder.folder)) == len(parts) + 1


def test_a_step_does_not_wait_for_a_wrong_password_or_query(job, server, filled, monkeypatch):
    source = filled[1]
    monkeypatch.setattr(outages, "time", None)  # A pause before another attempt would crash.
    mistake = "query=select nope" if source["kind"] == "sql" else "filter={$nope: 1}"
    with pytest.raises(InputError, match="refused the query"):
        job.run(f"data.source.{mistake}", until="snapshot")
    monkeypatch.setenv(source["url_variable"], server.address.replace("tester:", "tester:x"))
    with pytest.raises(InputError, match="refused the user or the password"):
        job.run(until="snapshot")
