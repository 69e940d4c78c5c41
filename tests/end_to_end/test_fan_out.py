"""Splitting and statistics in several pods."""

import pandas as pd
import pytest
from support.data import for_task
from support.job import Job

from userfold.core.features.summaries import Summaries


def in_files(job, **sections):
    table = for_task("multiclass", users=200, rows=50_000).assign(day=range(50_000), empty=None)
    for number in range(5):
        job.write(table[number::5], file=f"data/{number}.csv")
    data = {"time": "day", "lookback": 45_000}
    return job.write(None, "multiclass", file="data", data=data, **sections)


def assert_as_one_pod(job):
    alone = Job(job.folder)
    alone.store += "-alone"
    alone.run(until="compute-stats")
    for step in ("split-by-user", "compute-stats"):
        ours, theirs = job.output(step), alone.output(step)
        assert (ours.digest, ours.summary, ours.files) == (
            theirs.digest,
            theirs.summary,
            theirs.files,
        )
    pd.testing.assert_frame_equal(job.rows(), alone.rows())
    assert job.stored("compute-stats", "stats.json") == alone.stored("compute-stats", "stats.json")


@pytest.mark.parametrize("window", [None, {"length": 3}])
def test_the_merging_steps_read_no_rows_and_a_retried_share_does_no_harm(
    job, location, monkeypatch, window
):
    job.store = location
    monkeypatch.setattr("userfold.core.io.shuffle.CELLS_IN_BUCKET", 60_000)
    with monkeypatch.context() as patch:

        def share_out(helper, reader):
            for share in (2, 0, 1, 0):
                job.call(helper, share=share, shares=3)
            patch.setattr(reader, None)

        def split():
            job.call("plan-split")
            share_out("write-share", "userfold.core.splitting.splitter.write_splits")

        def stats():
            share_out("summarise-share", f"{Summaries.__module__}.Summaries.read")

        before = {"split-by-user": split, "compute-stats": stats}
        in_files(job, window=window).run(until="compute-stats", before=before)
    assert_as_one_pod(job)
