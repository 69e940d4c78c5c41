"""One suite for the folder, MinIO and SeaweedFS."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.proxy import proxy_to
from support.servers import free_port, minio_server, self_signed_certificate

from userfold.core.errors import Failure, InputError
from userfold.core.io.files import find_files
from userfold.core.store import open_store, outages, s3_streams


@pytest.fixture(params=["tmp_path", "bucket", "seaweed_bucket"])
def store(request):
    return open_store(f"{request.getfixturevalue(request.param)}/some place")


def test_files_are_written_read_and_replaced(store):
    assert (store.read("a/größe #1"), store.size("a/größe #1")) == (None, None)
    store.write("a/größe #1", b"one")
    first = store.version("a/größe #1")
    store.write("a/größe #1", b"two")
    assert (store.read("a/größe #1"), store.size("a/größe #1")) == (b"two", 3)
    assert store.version("a/größe #1") != first
    assert store.size("a") is None


def test_listing_and_deleting_keep_to_the_folder(store):
    for path in ("a/2", "a/deep/1", "ab/3"):
        store.write(path, b"xy")
    assert store.list("a") == [("a/2", 2), ("a/deep/1", 2)]
    assert store.list("a", deep=False) == [("a/2", 2)]
    store.delete("a")
    store.delete("never")
    assert store.list("") == [("ab/3", 2)]


def test_large_files_stream(store):
    block = bytes(range(256)) * 4096
    with store.create("big.gz") as stream:
        for _ in range(12):
            stream.write(block)
    with store.open("big.gz") as stream:
        stream.seek(11 * len(block) + 5)
        assert (stream.size(), stream.read(2)) == (12 * len(block), b"\5\6")


def test_of_racing_swaps_one_wins(store):
    current = None
    for round in range(5):
        offers = [f"{round}-{racer}".encode() for racer in range(6)]
        with ThreadPoolExecutor(6) as pool:
            won = list(pool.map(store.swap, ["pointer"] * 6, [current] * 6, offers))
        assert sum(won) == 1
        current = store.read("pointer")
        assert current == offers[won.index(True)]
    assert not store.swap("absent", b"something", b"new")


def test_a_path_cannot_leave_the_store(store):
    with pytest.raises(ValueError, match="leave the store"):
        store.write("../outside", b"")


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("d/a.csv", ["d/a.csv"]),
        ("d", ["d/a.csv", "d/b.parquet", "d/sub/c.csv"]),
        ("d/*.csv", ["d/a.csv"]),
        ("d/**/*.csv", ["d/a.csv", "d/sub/c.csv"]),
        ("d/s?b", ["d/sub/c.csv"]),
    ],
)
def test_input_is_a_file_a_folder_or_a_glob(store, pattern, expected):
    for path in ("d/a.csv", "d/b.parquet", "d/sub/c.csv", "d/_SUCCESS", "d/README.md", "da.csv"):
        store.write(path, b"x")
    files, _ = find_files(store.uri(pattern))
    assert [file.uri for file in files] == [store.uri(path) for path in expected]


def test_a_missing_input_gets_the_nearest_name(store):
    store.write("events.csv", b"x")
    with pytest.raises(InputError, match=r"no data files .* Did you mean 'events.csv'"):
        find_files(store.uri("evnts.csv"))


def test_wrong_credentials_are_named_and_not_shown(bucket, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-secret")
    with pytest.raises(InputError, match="Check AWS_ACCESS_KEY_ID") as refusal:
        open_store(bucket).read("a")
    assert "not-the-secret" not in str(refusal.value)


def test_a_missing_bucket_is_named(bucket):
    with pytest.raises(InputError, match="no bucket 'absent'"):
        find_files("s3://absent/data.csv")


def test_unset_variables_are_named():
    with pytest.raises(InputError, match="set AWS_ENDPOINT_URL, AWS_ACCESS_KEY_ID"):
        open_store("s3://bucket")


def test_a_server_that_is_down_is_named(bucket, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    with pytest.raises(Failure, match=r"Cannot reach the store at http://127.0.0.1"):
        open_store(bucket).read("a")


def test_interleaved_reads_give_the_right_bytes_in_few_requests(bucket, monkeypatch):
    random = np.random.default_rng(0)
    open_store(bucket).write("file", content := random.bytes(6 << 20))
    with proxy_to(os.environ["AWS_ENDPOINT_URL"]) as (proxy, url):
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        stream, positions = open_store(bucket).open("file"), [0, 2 << 20, 5 << 20]
        for column in random.integers(3, size=600):
            start, length = positions[column], int(random.integers(20_000))
            stream.seek(start)
            assert stream.read(length) == content[start : start + length]
            positions[column] = min(start + length, len(content))
    assert positions[2] == len(content) and len(proxy.requests) < 60


def test_a_broken_link_among_the_input_files_is_not_skipped(tmp_path):
    (tmp_path / "january.csv").write_text("x")
    (tmp_path / "february.csv").symlink_to("not mounted")
    with pytest.raises(OSError, match=r"february\.csv"):
        find_files(str(tmp_path))
    assert len(find_files(f"{tmp_path}/jan*.csv").files) == 1


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.slow
def test_requests_go_through_the_environments_proxy(tmp_path, monkeypatch, scheme):
    certificate = self_signed_certificate(tmp_path / "certs")[0] if scheme == "https" else None
    with (
        minio_server(tmp_path, certificate=certificate) as variables,
        proxy_to(variables["AWS_ENDPOINT_URL"]) as (proxy, url),
    ):
        variables |= {"AWS_CA_BUNDLE": str(certificate or ""), "no_proxy": "other"}
        variables[f"{scheme}_proxy"] = url.replace("//", "//ann:p%40ss@")
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        (store := open_store("s3://proxied")).prepare()
        assert store.swap("file", None, b"content") and store.read("file") == b"content"
        assert proxy.sign_ins and set(proxy.sign_ins) == {b"ann:p@ss"}

        proxy.is_away = True
        store._connection.http.clear()  # its open connections would still get through
        monkeypatch.setattr(outages, "_policy", outages._Policy(seconds=0))
        with pytest.raises(Failure, match=r"through the proxy 127.0.0.1:\d+\..*NO_PROXY") as error:
            open_store("s3://proxied").read("file")
        assert "p%40ss" not in str(error.value)
        monkeypatch.setenv("no_proxy", "other,127.0.0.1")
        assert open_store("s3://proxied").read("file") == b"content"


def test_an_unreadable_folder_among_the_input_files_is_not_skipped(tmp_path, monkeypatch):
    for path in ("2025/a.csv", "2026/a.csv", "lost+found/x", "top.csv"):
        open_store(tmp_path).write(path, b"x")
    scandir, unreadable = os.scandir, ["lost+found"]

    def refusing_scandir(folder):  # Root may read any folder, whatever its mode.
        if Path(folder).name in unreadable:
            raise PermissionError(13, "Permission denied", folder)
        return scandir(folder)

    monkeypatch.setattr(os, "scandir", refusing_scandir)
    assert len(find_files(str(tmp_path)).files) == 3
    unreadable.append("2026")
    for pattern in ("", "/20*/a.csv", "/**/*.csv"):
        with pytest.raises(InputError, match=r"Cannot read the folder .*2026"):
            find_files(f"{tmp_path}{pattern}")
    assert len(find_files(f"{tmp_path}/*.csv").files) == 1


@pytest.mark.parametrize(("columns", "most_bytes"), [(range(12), 1.1), ([0, 1], 0.6), ([5], 0.4)])
def test_parquet_columns_are_fetched_once(bucket, monkeypatch, columns, most_bytes):
    random, store = np.random.default_rng(0), open_store(bucket)
    table = pa.table({str(number): random.random(300_000) for number in range(12)})
    with store.create("file") as stream:
        pq.write_table(table, stream, use_dictionary=False, data_page_size=1 << 17)
    lengths, download = [], s3_streams.download

    def counting(*arguments):
        lengths.append(arguments[-1])
        return download(*arguments)

    monkeypatch.setattr(s3_streams, "download", counting)
    names = [str(number) for number in columns]
    file = pq.ParquetFile(store.open("file"), buffer_size=1 << 16, pre_buffer=False)
    batches = file.iter_batches(50_000, columns=names, use_threads=False)
    assert pa.Table.from_batches(batches) == table.select(names)
    assert sum(lengths) < most_bytes * store.size("file") and len(lengths) <= 5 * len(names) + 1
