"""Commands are killed while they hold users' rows in temporary files. `forget` finds them all."""

import os
import signal
import sys
import tempfile
from importlib import import_module
from multiprocessing import forkserver
from pathlib import Path

import pytest
from support.data import for_task
from support.killing import _CONTEXT

from userfold.cli.main import main
from userfold.core.documents import fingerprint
from userfold.core.io.scratch import remove_abandoned_folders, scratch_folder
from userfold.core.store import open_store

LOG = for_task("regression", users=100, rows=1500).assign(at=range(1500))
SETTINGS = {"data": {"time": "at"}, "history": {"max_features": 4}}
LOG["user"] = [f"id{fingerprint(user)[:12]}" for user in LOG.user]


def _die_at(function, environment, work, *arguments):
    os.environ.update(environment)
    tempfile.tempdir = environment["TMPDIR"]
    module, _, attributes = function.partition(":")
    *owners, name = attributes.split(".")
    owner = import_module(module)
    for attribute in owners:
        owner = getattr(owner, attribute)
    setattr(owner, name, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
    work(*arguments)


def kill_at(function, work, *arguments):
    """Runs `work` in a process that gets SIGKILL when it calls the function."""
    process = _CONTEXT.Process(target=_die_at, args=(function, dict(os.environ), work, *arguments))
    process.start()
    process.join(120)
    assert process.exitcode == -signal.SIGKILL


def _command(*arguments):
    sys.argv = ["userfold", *map(str, arguments)]
    main()


def _upload(location):
    with open_store(location).create("job/scores/killed/scores.parquet") as stream:
        stream.write(bytes(11 << 20))  # more than one part
        os.kill(os.getpid(), signal.SIGKILL)


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    forkserver.ensure_running()  # Its socket must outlast this folder.
    folder = tmp_path / "temporary"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def holders(folder, user):
    """Random digits cannot be compressed, so they show even in a Parquet file that is cut short."""
    files = (file for file in Path(folder).rglob("*") if file.is_file())
    return [file for file in files if user[4:].encode() in file.read_bytes()]


def test_no_killed_command_leaves_a_forgotten_user(job, temporary, command):
    assert job.write(LOG, **SETTINGS).run().outcome == "promoted"
    assert job.score().outcome == "scored"
    store, outputs = ("--store", job.store), job.folder / "outputs"
    predict = ("predict", "job", job.folder / "data.csv", "-o", outputs / "scores.csv", *store)
    first, second, third = LOG.user.unique()[:3]

    def forget(user):
        command("forget", "job", user, *store)
        return holders(job.store, user) + holders(temporary, user) + holders(outputs, user)

    kill_at("userfold.core.examples.tables:UserGroups.read", job.score)
    assert not holders(temporary, first)  # The kernel has removed the sorted log.
    kill_at("pathlib:Path.replace", _command, *predict)
    assert holders(outputs, first) and not forget(first)

    kill_at("pyarrow.parquet:ParquetWriter.close", _command, "forget", "job", second, *store)
    assert any("/." in str(file) for file in holders(job.store, third))
    for record in temporary.glob(".userfold-*.lock"):  # as if another machine had been killed
        record.unlink()
    assert not forget(third) and not forget(second)


def test_an_upload_that_was_killed_is_discarded(job, bucket, temporary, command):
    job.store = f"{bucket}/store"
    job.write(LOG).run(until="snapshot")
    store = open_store(job.store)
    kill_at("sys:exit", _upload, store.root)
    assert any(write.upload_id for write in store.unfinished_writes("job"))
    command("forget", "job", "customer-007", "--store", store.root)
    assert not store.unfinished_writes("job")


def test_a_folder_that_is_in_use_stays(temporary):
    with scratch_folder() as folder:
        Path(folder, "rows").touch()
        assert remove_abandoned_folders() == []
        assert Path(folder, "rows").exists()
    assert not list(temporary.iterdir())
