"""What is redone, and what becomes live."""

import os
import shutil
from pathlib import Path

import pytest
from support.data import for_task
from support.job import redone

from userfold.core import InputError
from userfold.core.registry import Registry, find_bundle
from userfold.core.store import open_store

EVERYTHING = ["split-by-user", "compute-stats", "train", "evaluate", "export"]


def live(job):
    return Registry(open_store(job.store), "job").live().number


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
    assert redone(job.run()) == ["split-by-user"]
    shutil.rmtree(Path(job.store, "job/steps"))
    assert find_bundle("job", job.store).spec().name == "job"
    assert (redone(job.run()), job.result.outcome) == (EVERYTHING, "unchanged")
    assert len(job.predict(for_task("regression"))) == 1800


def test_a_first_model_must_beat_the_constant(job):
    table = for_task("binary")
    result = job.write(
        table.assign(y=table.y.sample(frac=1, random_state=0).values), "binary"
    ).run()
    assert (result.outcome, result.version) == ("rejected", None)
    assert len(job.predict(table)) == len(table)
    assert (job.run().outcome, redone(job.result)) == ("unchanged", [])
    with pytest.raises(InputError, match="No version of job has been promoted"):
        find_bundle("job", job.store)


def test_a_worse_model_leaves_the_live_one_and_a_better_replaces_it(job):
    job.write(for_task("regression")).run("features.exclude=flag")
    worse = job.run("features.exclude=x")
    assert (worse.outcome, live(job)) == ("rejected", 1)
    assert worse.baselines["y"]["live"]["rmse"] < worse.metrics["y"]["rmse"].value
    assert (job.run().outcome, live(job)) == ("promoted", 2)
    assert not find_bundle("job@1", job.store).layout.binary
    assert find_bundle("job", job.store).layout.binary
    with pytest.raises(InputError, match="has versions 1, 2"):
        find_bundle("job@3", job.store)


def test_a_live_model_that_cannot_be_scored_is_not_passed_over(job):
    job.write(for_task("regression")).run()
    result = job.write(for_task("regression").drop(columns="flag")).run()
    assert result.outcome == "rejected"
    assert "no longer has 'flag'" in result.reason
    assert job.run("gate.if_incomparable=beat_constant").outcome == "promoted"


def test_the_loser_of_a_race_replaces_nothing(job):
    job.write(for_task("regression"))
    rival = type(job)(job.folder)
    result = job.run("train.seed=1", before={"export": rival.run})
    assert (rival.result.outcome, result.outcome, live(job)) == ("promoted", "rejected", 1)
    assert job.run("train.seed=1").baselines["y"].keys() == {"constant", "live"}


def test_beating_a_broken_live_model_is_not_enough(job):
    table = for_task("multiclass")
    job.write(table, "multiclass").run()
    renamed = table.y.replace("small", "tiny").sample(frac=1, random_state=0).values
    result = job.write(table.assign(y=renamed), "multiclass").run()
    assert result.metrics["y"]["log_loss"].value < result.baselines["y"]["live"]["log_loss"]
    assert (result.outcome, live(job)) == ("rejected", 1)


@pytest.mark.parametrize(("store", "data"), [("bucket", "bucket/data"), ("data/store", "data")])
def test_data_and_store_may_lie_in_each_other(job, store, data):
    job.store = str(job.folder / store)
    job.write(for_task("regression"), file=f"{data}/a.csv").write(None, file=data).run()
    assert redone(job.run()) == []
