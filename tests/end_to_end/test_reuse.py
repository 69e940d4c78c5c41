"""What is redone."""

import os
import shutil
from pathlib import Path

import pytest
from support.data import for_task
from support.job import redone

from userfold.core.registry.versions import find_bundle

EVERYTHING = ["split-by-user", "compute-stats", "train", "evaluate", "export"]


def test_only_what_changed_is_redone(job, location):
    job.store = location
    first = job.write(for_task("regression")).run()
    assert (redone(first), first.outcome, first.version) == (EVERYTHING, "promoted", 1)
    again = job.run()
    assert (redone(again), again.outcome, again.version) == ([], "unchanged", 1)
    assert again.metrics == first.metrics
    assert redone(job.run("train.learning_rate=0.02")) == EVERYTHING[2:]
    assert redone(job.run("features.exclude=flag")) == EVERYTHING[1:]
    assert redone(job.run(force=True)) == EVERYTHING


def test_a_file_changed_in_place_redoes_everything(job):
    job.write(for_task("regression")).run()
    file = job.folder / "data.csv"
    before = file.stat()
    file.write_text(file.read_text().replace("red", "tan"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert redone(job.run()) == EVERYTHING


def test_a_deleted_or_cut_output_is_made_again(job):
    result = job.write(for_task("regression")).run()
    part = next(Path(result.artifacts["splits"], "train").iterdir())
    part.write_bytes(part.read_bytes()[:100])
    assert redone(job.run(until="compute-stats")) == ["split-by-user"]
    shutil.rmtree(Path(job.store, "job/steps"))
    assert find_bundle("job", job.store).spec().name == "job"
    assert redone(job.run(until="compute-stats")) == EVERYTHING[:2]
    assert job.run().metrics == result.metrics
    assert len(job.predict(for_task("regression"))) == 1800


@pytest.mark.parametrize(("store", "data"), [("bucket", "bucket/data"), ("data/store", "data")])
def test_data_and_store_may_lie_in_each_other(job, store, data):
    job.store = str(job.folder / store)
    job.write(for_task("regression"), file=f"{data}/a.csv").write(None, file=data).run()
    assert redone(job.run()) == []
