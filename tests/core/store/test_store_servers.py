"""The store on SeaweedFS, and on servers that treat conditional writes in their own way."""

import os
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.data import for_task
from support.proxy import proxy_to

from userfold.core.errors import Failure
from userfold.core.store import open_store, s3
from userfold.core.store.s3_streams import PART_BYTES
from userfold.pipelines.doctor.store import check_conditional_writes

TABLE = for_task("regression")


def like_ceph(request):
    """Takes the quotes for a part of the ETag, so a quoted one never matches."""
    return re.sub(rb'If-Match: "\w+"', b"If-Match: other", request)


def never_matching(request):
    return re.sub(rb"If-Match: \S+", b"If-Match: other", request)


def ignoring_conditions(request):
    return re.sub(rb"If-(None-)?Match: \S+\r\n", b"", request)


@pytest.fixture
def server_that(bucket, monkeypatch):
    with proxy_to(os.environ["AWS_ENDPOINT_URL"]) as (proxy, url):
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        yield lambda rewrite: setattr(proxy, "rewrite", rewrite)


def retrain_and_roll_back(job, store, command):
    job.store = store
    job.write(TABLE[TABLE.user < 40].drop(columns="flag"), train={"epochs": 2}).run()
    assert job.write(TABLE).run().version == 2  # new users, so the assignments are swapped too
    assert "job@1 is live" in command("models", "rollback", "job", "--store", store)
    command("gc", "--keep-runs=0", "--store", store)
    assert job.live() == 1 and not open_store(store).list("job/steps")


def test_a_models_life_where_etags_must_be_bare(job, bucket, server_that, command):
    server_that(like_ceph)
    retrain_and_roll_back(job, bucket, command)
    assert check_conditional_writes(bucket, os.environ).state == "ok"


def test_a_models_life_on_seaweedfs(job, seaweed_bucket, command):
    retrain_and_roll_back(job, seaweed_bucket, command)
    assert check_conditional_writes(seaweed_bucket, os.environ).state == "ok"


def test_swapping_ends_with_a_message_if_the_server_never_agrees(job, bucket, server_that):
    job.store = bucket
    job.write(TABLE[TABLE.user < 40]).run()
    server_that(never_matching)
    with pytest.raises(Failure, match=r"assignments.parquet in 20 attempts.*userfold doctor"):
        job.write(TABLE).run()
    with pytest.raises(Failure, match=r"live.json in 20 attempts"):
        job.write(TABLE[TABLE.user < 40], train={"epochs": 20}, gate={"tolerance": 9}).run()


@pytest.mark.parametrize(
    ("rewrite", "message"),
    [(never_matching, "should succeed"), (ignoring_conditions, "ignores the conditions")],
)
def test_doctor_tries_a_swap_that_must_win_and_one_that_must_lose(
    bucket, server_that, rewrite, message
):
    server_that(rewrite)
    finding = check_conditional_writes(bucket, os.environ)
    assert finding.state == "problem" and message in finding.text
    assert open_store(bucket).list("") == []


def test_doctor_accepts_an_old_seaweedfs(old_seaweed_bucket):
    finding = check_conditional_writes(old_seaweed_bucket, os.environ)
    assert finding.state == "ok"


def test_of_racing_swaps_on_an_old_seaweedfs_one_wins(old_seaweed_bucket, monkeypatch):
    store, offers = open_store(old_seaweed_bucket), [b"%d" % racer for racer in range(6)]
    for path in (f"job/pointer-{round}" for round in range(6)):
        with ThreadPoolExecutor(6) as pool:
            won = list(pool.map(store.swap, [path] * 6, [None] * 6, offers))
        assert sum(won) == 1 and store.read(path) == offers[won.index(True)]
    store.write("job/.live.lock-of-a-killed-run", b"locked")
    monkeypatch.setattr(s3, "_LOCK_SECONDS", 0.5)
    assert store.swap("job/live", None, b"1") and len(store.list("job")) == 7


def test_a_large_file_gets_a_new_version_although_its_etag_stays(old_seaweed_bucket):
    store = open_store(old_seaweed_bucket)
    versions = []
    for filling in (b"a", b"b"):
        with store.create("large") as stream:
            stream.write(filling * (PART_BYTES + 1))
        versions.append(store.version("large"))
        time.sleep(1.1)
    assert versions[0].split("-")[0] == versions[1].split("-")[0]
    assert versions[0] != versions[1] == store.version("large")


def test_uploads_have_no_checksum_trailers(bucket, server_that):
    sent = []
    server_that(lambda request: sent.append(request.partition(b"\r\n\r\n")[0].lower()) or request)
    with open_store(bucket).create("large") as stream:
        stream.write(bytes(PART_BYTES + 1))
    assert sum(b"partnumber=" in head for head in sent) == 2
    assert not re.search(rb"trailer|aws-chunked|x-amz-checksum", b"".join(sent))
