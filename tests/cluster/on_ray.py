"""`test_ray.py` runs these in a network namespace, on one cluster of two workers."""

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.job import Job, cli
from support.ray_nodes import ADDRESS, Nodes, stop
from support.servers import wait_until

from userfold.core.errors import InputError
from userfold.core.parallel import map_parts
from userfold.core.plugins import add_import_path, instantiate
from userfold.core.runs import ray_cluster
from userfold.core.runs.ray_cluster import share_with_workers, using_ray
from userfold.core.store import locate, open_store

SPEND = {"aggregate": "sum", "of": "y", "within": "20d"}
SHAPING = {
    "join": [{"path": "shops.csv", "key": "shop"}],
    "derive": {"weighed": "weight * x"},
    "filter": "x > -2",
}
KINDS = {
    "table": {"data": {"time": "at", **SHAPING}, "split": {"holdout": "20d"}},
    "windows": {"data": {"time": "at"}, "window": {"length": 3}},
    "history": {"data": {"time": "at"}, "history": {"max_features": 6, "events": 0}},
    "cutoffs": {
        "data": {"time": "at", **SHAPING},
        "cutoffs": {"every": "10d"},
        "history": {"max_features": 12, "events": 0},
        "targets": [{"column": "spend", "task": "regression", "label": SPEND}],
    },
}


@pytest.fixture(scope="module")
def hidden(tmp_path_factory):
    return tmp_path_factory.mktemp("hidden-from-workers")


@pytest.fixture(scope="module")
def nodes(hidden):
    with Nodes() as nodes:
        nodes.start_head()
        nodes.add_worker(hidden)
        nodes.add_worker(hidden)
        yield nodes


@pytest.fixture(scope="module")
def connection(nodes):
    with using_ray(ADDRESS) as cluster:
        yield cluster


@pytest.fixture
def cluster(connection, monkeypatch):
    monkeypatch.setattr("userfold.core.io.shuffle.CELLS_IN_BUCKET", 20_000)
    monkeypatch.setattr("userfold.core.splitting.grid.MIN_EXAMPLES_IN_PART", 200)
    monkeypatch.setattr("userfold.core.io.parts.CELLS_IN_STRETCH", 12_000)
    monkeypatch.setattr("userfold.core.io.parts.BYTES_IN_STRETCH", 200_000)
    monkeypatch.setattr("userfold.core.io.parts._SMALL_FILE_BYTES", 0)
    connection.work.clear()
    return connection


@pytest.fixture
def on_threads(monkeypatch):
    def call(function, *arguments, **options):
        with monkeypatch.context() as patch:
            patch.setattr("userfold.core.parallel._cluster", None)
            return function(*arguments, **options)

    return call


def write(job, kind, rows=12_000):
    """Writes one Parquet file, which the workers can share only by its row groups."""
    rng = np.random.default_rng(0)
    user, x = rng.integers(200, size=rows), rng.standard_normal(rows)
    minutes = np.sort(rng.integers(200 * 1440, size=rows))
    at = pd.Timestamp("2024-01-01") + pd.to_timedelta(minutes, "min")
    shop = rng.integers(5, size=rows)
    level = user % 7 * (5 if kind == "cutoffs" else 0.2)  # so that the model beats a constant
    table = pa.table({"user": user, "at": at, "x": x, "shop": shop, "y": 10 + x + level})
    (job.folder / "shops.csv").write_text("shop,weight\n0,1.5\n1,2\n2,0.5\n3,1\n4,3\n")
    pq.write_table(table, job.folder / "log.parquet", row_group_size=rows // 12)
    sections = {"train": {"epochs": 2}} | KINDS[kind]
    return job.write(None, file="log.parquet", **sections)


def data_steps(job):
    job.run(until="compute-stats", force=True)
    splits, store = job.output("split-by-user"), open_store(job.store)
    names = [name for name in splits.files if not name.startswith("_")]
    files = {name: pq.read_table(store.open(splits.path(name))).to_pandas() for name in names}
    return splits.summary, job.stored("compute-stats", "stats.json"), files


def assert_same(ours, theirs):
    assert ours[:2] == theirs[:2] and ours[2].keys() == theirs[2].keys()
    for name, rows in ours[2].items():
        pd.testing.assert_frame_equal(rows, theirs[2][name], check_exact=True)


def scores(job):
    store, path = locate(job.score().artifacts["scores"])
    assert not store.list(path.rpartition("/")[0] + "/work")
    return pq.read_table(store.open(path)).drop_columns("scored_at")


@pytest.mark.parametrize("kind", KINDS)
def test_splits_statistics_and_scores_equal_those_of_threads(job, cluster, on_threads, kind):
    write(job, kind)
    assert_same(data_steps(job), on_threads(data_steps, job))
    rows = [work["rows"] for work in cluster.work.values()]
    assert len(rows) == 2 and min(rows) > 0

    if on_threads(job.run).outcome != "promoted":
        job.registry().promote(job.registry().numbers()[-1])
    cluster.work.clear()
    assert scores(job).equals(on_threads(scores, job))
    assert len(cluster.work) == 2


@pytest.mark.parametrize("name", ["log.csv", "log.jsonl"])
def test_workers_share_one_text_file(job, cluster, on_threads, name):
    rows = pd.read_parquet(write(job, "windows").folder / "log.parquet").assign(note="a\nb")
    text = rows.to_json(orient="records", lines=True, date_format="iso")
    job.write(
        rows.to_csv(index=False) if name == "log.csv" else text, file=name, **KINDS["windows"]
    )
    with mock.patch("userfold.core.io.formats.text_stretches.TextStretch._open") as in_driver:
        on_ray = data_steps(job)
    assert not in_driver.called
    assert_same(on_ray, on_threads(data_steps, job))
    inferred = json.loads(job.stored("split-by-user", "_input.json"))["inferred"]
    assert max(count for count, _ in inferred["parts"]) < len(rows) / 2
    assert len(cluster.work) == 2


def test_a_killed_worker_changes_nothing(job, cluster, on_threads, monkeypatch):
    expected, map_on_ray = on_threads(data_steps, write(job, "cutoffs")), cluster.map
    folder = job.folder

    def map_with_a_death(function, parts):
        marker = folder / f"killed-in-{getattr(function, '__qualname__', '')}"

        def work(part):
            result = function(part)
            if "write" in marker.name and not marker.exists():
                marker.touch()
                os.kill(os.getpid(), 9)
            return result

        return map_on_ray(work, parts)

    monkeypatch.setattr(cluster, "map", map_with_a_death)
    assert_same(data_steps(job), expected)
    assert len(list(folder.glob("killed-in-*"))) == 2  # in the shuffle, and among the buckets


def test_a_workers_error_is_the_usual_message(job, cluster):
    table = pd.DataFrame({"user": np.arange(60) % 9, "at": [None, *range(59)], "x": 1, "y": 2})
    lines = table.to_json(orient="records", lines=True)
    with pytest.raises(InputError, match=r"^Some rows have no value in the time column 'at'"):
        job.write(lines, file="data.jsonl", **KINDS["windows"]).run(until="split-by-user")
    assert not open_store(job.store).list("job/steps")


def test_credentials_reach_the_workers_and_no_log(job, cluster, nodes, bucket, on_threads):
    job.store = bucket
    assert_same(data_steps(write(job, "windows")), on_threads(data_steps, job))
    assert len(cluster.work) == 2
    secret = os.environ["AWS_SECRET_ACCESS_KEY"].encode()
    logs = [file for file in nodes.folder.rglob("*") if file.is_file()]
    assert logs and not [file for file in logs if secret in file.read_bytes()]


def test_own_classes_reach_workers_that_cannot_see_them(job, cluster, hidden, monkeypatch):
    (hidden / "own_samples.py").write_text("class Samples:\n    size = 7\n")
    monkeypatch.setattr(sys, "path", list(sys.path))
    add_import_path(str(hidden))
    share_with_workers(open_store(job.folder), "", [], ["own_samples:Samples"])
    assert list(map_parts(lambda path: instantiate(path).size, ["own_samples:Samples"])) == [7]


@pytest.mark.parametrize("what", ["store", "data"])
def test_a_folder_that_workers_cannot_see_is_refused(job, cluster, hidden, what):
    unseen = write(Job(hidden) if what == "data" else job, "table")
    unseen.store = job.store if what == "data" else str(hidden / "store")
    with pytest.raises(InputError, match=f"A Ray worker cannot see {hidden}/"):
        unseen.run(until="split-by-user")


def test_other_code_on_the_workers_is_refused(cluster, monkeypatch):
    monkeypatch.setattr(ray_cluster, "code_version", lambda: "another")
    with pytest.raises(InputError, match="other userfold code"):
        list(ray_cluster.RayCluster(sys.modules["ray"]).map(abs, [1]))


def test_the_drivers_memory_does_not_grow_with_the_rows(job, nodes):
    def peak_megabytes(rows):
        command = [Path(sys.executable).with_name("userfold"), "run", job.spec_file]
        options = ["--store", job.store, "--until", "compute-stats", "--ray", ADDRESS]
        write(job, "cutoffs", rows)
        driver, peak = psutil.Popen([*command, *options]), 0
        while driver.poll() is None:
            peak = max(peak, driver.memory_info().rss)
            time.sleep(0.02)
        assert driver.returncode == 0
        return peak / 1e6

    small, large = map(peak_megabytes, [1_000_000, 5_000_000])
    assert large < small + 80  # The further rows would take 160.


def test_a_client_address_works_from_outside_the_cluster(job, nodes, on_threads):
    expected = on_threads(data_steps, write(job, "cutoffs"))[1]
    options = ["--store", job.store, "--until", "compute-stats", "--force", "--json"]
    done = cli("run", job.spec_file, *options, "--ray", "ray://127.0.0.1:10001")
    assert Path(json.loads(done.stdout)["artifacts"]["stats"]).read_bytes() == expected


def test_a_lost_node_changes_nothing(job, cluster, nodes, on_threads, monkeypatch):
    """This comes last, because it leaves one worker."""
    expected, map_on_ray = on_threads(data_steps, write(job, "cutoffs")), cluster.map
    marker, doomed = job.folder / "has-written", nodes.workers[-1]
    doomed_pid = doomed.pid

    def map_with_a_hanging_node(function, parts):
        is_writing = "write" in getattr(function, "__qualname__", "")

        def work(part):
            result = function(part)
            if is_writing and doomed_pid in [each.pid for each in psutil.Process().parents()]:
                marker.write_text("yes")
                time.sleep(600)
            return result

        return map_on_ray(work, parts)

    def lose_the_node():
        wait_until(marker.read_text, "a task on the node", 120)
        stop(doomed)

    monkeypatch.setattr(cluster, "map", map_with_a_hanging_node)
    with ThreadPoolExecutor() as pool:
        loss = pool.submit(lose_the_node)
        assert_same(data_steps(job), expected)
    loss.result()
