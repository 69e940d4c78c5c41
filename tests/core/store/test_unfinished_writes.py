"""A write has either ended and been confirmed, or can be found and discarded."""

import os
import time

import pytest
from support.proxy import proxy_to, reply_with
from support.servers import RestartableMinio

from userfold.core.documents import Record
from userfold.core.errors import Failure
from userfold.core.runs.outputs.step_output import StepOutput, make_output
from userfold.core.store import open_store
from userfold.core.store.base import temporary_name
from userfold.core.store.s3_streams import PART_BYTES, ObjectWriter

LARGE = bytes(PART_BYTES + 1)


def error_reply(code, status=200):
    body = f'<?xml version="1.0"?>\n  <Error><Code>{code}</Code><Message>no</Message></Error>'
    return reply_with(body, status)


@pytest.fixture(params=["bucket", "seaweed_bucket"])
def store(request):
    return open_store(f"{request.getfixturevalue(request.param)}/some place")


@pytest.fixture
def proxy(bucket, monkeypatch):
    with proxy_to(os.environ["AWS_ENDPOINT_URL"]) as (proxy, url):
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        yield proxy


def begin_upload(store, path):
    writer = ObjectWriter(store._connection, store._key(path))
    writer.write(LARGE)
    return writer


def uploads_on_the_server(store, path):
    return store._client._list_multipart_uploads(store._bucket, prefix=store._key(path)).uploads


def stream(store, path, content):
    with store.create(path) as file:
        file.write(content)


def test_a_folders_temporary_files_are_discarded(tmp_path):
    store, leftover = open_store(tmp_path), f"job/scores/{temporary_name()}"
    for path in (leftover, "job/scores/.own.tmp", f"job2/{temporary_name()}"):
        store.write(path, b"x")
    [write] = store.unfinished_writes("job")
    assert write.path == leftover and abs(write.started_at - time.time()) < 60
    store.discard([write])
    assert store.list("job") == [("job/scores/.own.tmp", 1)] and store.list("job2")


def test_abandoned_uploads_are_discarded(store):
    begin_upload(store, "job/a+b ö")
    store._client._create_multipart_upload(store._bucket, store._key("job/unmarked"), {})
    neighbour = begin_upload(store, "job2/file")
    assert store.list("") == [] and uploads_on_the_server(store, "job/a+b ö")
    writes = store.unfinished_writes("job")
    assert [write.path for write in writes if write.upload_id] == ["job/a+b ö", "job/unmarked"]
    assert abs(writes[0].started_at - time.time()) < 60
    store.discard(writes)
    store.discard(writes)
    assert not uploads_on_the_server(store, "job/a+b ö")
    assert not uploads_on_the_server(store, "job/unmarked")
    neighbour.close()
    assert store.unfinished_writes("") == [] and store.list("") == [("job2/file", len(LARGE))]


@pytest.mark.slow
def test_an_upload_is_found_after_minio_has_restarted(tmp_path, monkeypatch):
    with RestartableMinio(tmp_path) as server:
        for name, value in server.variables.items():
            monkeypatch.setenv(name, value)
        (store := open_store("s3://restarted")).prepare()
        begin_upload(store, "job/file")
        server.stop()
        server.start()
        assert uploads_on_the_server(store, "job/file")
        store.discard(store.unfinished_writes("job"))
        assert not uploads_on_the_server(store, "job/file")


def test_an_upload_is_found_by_an_account_that_may_not_list_uploads(bucket, proxy):
    store = open_store(bucket)
    begin_upload(store, "job/file")
    proxy.answer = lambda request: b"uploads=" in request and error_reply("AccessDenied", 403)
    assert store.unfinished_writes("job")[0].path == "job/file"


def test_deleting_a_folder_aborts_its_uploads(store):
    begin_upload(store, "job/file")
    store.delete("job")
    assert not uploads_on_the_server(store, "job/file") and store.unfinished_writes("") == []


def test_an_older_file_of_the_same_size_does_not_pass_for_a_discarded_upload(store):
    store.write("job/file", LARGE)
    writer = ObjectWriter(store._connection, store._key("job/file"))
    writer.write(b"x" * len(LARGE))
    writer._upload_part()
    store.discard(store.unfinished_writes("job"))
    with pytest.raises(Failure, match=r"upload of .*job/file was aborted"):
        writer.close()


def test_a_completion_whose_reply_was_lost_counts(store):
    writer = begin_upload(store, "file")
    writer._upload_part()
    writer._complete()
    writer.close()
    assert store.size("file") == len(LARGE)


def is_completion(request):
    return request.startswith(b"POST") and b"uploadId=" in request


@pytest.mark.parametrize("write", [stream, lambda store, *file: store.write(*file)])
@pytest.mark.parametrize(
    "reply", [error_reply("InternalError"), reply_with("<Other/>"), reply_with("  ")]
)
def test_a_completion_without_an_etag_is_repeated(bucket, proxy, write, reply):
    replies = [reply]
    proxy.answer = lambda request: is_completion(request) and replies and replies.pop()
    write(open_store(bucket), "file", LARGE)
    assert not replies and open_store(bucket).size("file") == len(LARGE)


def test_a_refusal_after_status_200_fails_and_leaves_nothing(bucket, proxy):
    store = open_store(bucket)
    proxy.answer = lambda request: is_completion(request) and error_reply("InvalidPart")
    with pytest.raises(Failure, match="InvalidPart"):
        store.write("file", LARGE)
    assert store.unfinished_writes("") == [] and store.list("") == []


def test_a_small_write_and_a_copy_are_repeated_until_they_are_confirmed(bucket, proxy):
    store, replies = open_store(bucket), [reply_with("")]
    proxy.answer = lambda request: request.startswith(b"PUT") and replies and replies.pop()
    store.write("file", b"content")
    replies.append(error_reply("SlowDown"))
    store.copy("file", "copy")
    assert not replies and store.read("copy") == b"content"


def test_a_manifest_lists_what_was_written_and_needs_all_of_it(location):
    store, someone_else = open_store(location), open_store(location)

    class Output(StepOutput):
        summary: Record

    def write(pending):
        pending.write("small", b"1")
        stream(store, pending.path("train/part"), b"22")
        store.copy(pending.path("small"), pending.path("copy"))
        pending.write("scratch/run", b"")
        store.delete(pending.path("scratch"))
        someone_else.write(pending.path("train/stray"), b"")
        return Record()

    def write_and_lose_a_part(pending):
        summary = write(pending)
        someone_else.remove([pending.path("train/part")])
        return summary

    assert make_output(store, "a", Output, write).files == {"small": 1, "train/part": 2, "copy": 1}
    with pytest.raises(Failure, match=r"train/part.*does not have"):
        make_output(store, "b", Output, write_and_lose_a_part)
    assert store.list("b") == []
