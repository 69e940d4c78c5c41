"""In a bucket, an output refers to an earlier output's unchanged files."""

import pickle
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from support.job import files_holding, redone

from userfold.core import load_spec
from userfold.core.cleanup.garbage_collection import GarbageCollector
from userfold.core.documents import DamagedFile, Record
from userfold.core.errors import Failure
from userfold.core.runs.outputs import step_output
from userfold.core.runs.outputs.step_output import PendingOutput, StepOutput, make_output
from userfold.core.runs.records import RunOutcome
from userfold.core.runs.run import Run
from userfold.core.store import FolderStore, locate, open_store
from userfold.pipelines.local_run.pipelines import run_pipeline

ROWS = 200
SPLIT = "split-by-user"


@pytest.fixture
def weekly(job, monkeypatch):
    """A job whose folder has no hard links, and so behaves like a bucket."""
    monkeypatch.setattr(FolderStore, "link", lambda *_: False)
    return job.write(None, file="weeks", data={"time": "t"})


def add_week(job, week):
    random = np.random.default_rng(week)
    rows = pd.DataFrame(
        {
            "user": [f"user-{number:03}" for number in random.integers(50, size=ROWS)],
            "t": 7 * week + random.integers(7, size=ROWS),
            "x": random.normal(size=ROWS),
            "y": random.normal(size=ROWS),
        }
    )
    (job.folder / "weeks").mkdir(exist_ok=True)
    rows.to_parquet(job.folder / f"weeks/{week}.parquet")


def run_week(job, week, *overrides, **options):
    add_week(job, week)
    job.run(*overrides, **{"until": SPLIT} | options)
    run = Run(open_store(job.store), "job", job.result.run)
    if not run.outcome():
        run.write_outcome(RunOutcome(kind="stopped", reason=""))
    return job.output(SPLIT)


def collect(job, keep_runs):
    GarbageCollector(job.registry(), keep_runs, None, timedelta(days=1)).collect(dry_run=False)


def stored_parts(job):
    entries = open_store(job.store).list(f"job/steps/{SPLIT}")
    return {entry.path for entry in entries if "/part-" in entry.path}


def parts_of(output):
    return {path for split in ("train", "val", "test") for path in output.parquet_files(split)}


def test_a_bucket_holds_each_part_once_until_nothing_needs_it(weekly, bucket, command):
    job, job.store = weekly, bucket
    outputs = [run_week(job, week, until="compute-stats") for week in range(3)]
    assert stored_parts(job) == parts_of(outputs[-1]) and len(stored_parts(job)) == 9
    assert parts_of(outputs[0]) < set(outputs[-1].references.values())

    (job.folder / "weeks/0.parquet").unlink()
    collect(job, keep_runs=1)
    newest = run_week(job, 3, "train.epochs=1", until="export")
    collect(job, keep_runs=1)
    assert len(newest.references) == 6 and stored_parts(job) == parts_of(newest)
    assert len(job.rows()) == 3 * ROWS and job.result.metrics

    assert files_holding(bucket, "user-007")
    command("forget", "job", "user-007", "--store", bucket)
    assert not files_holding(bucket, "user-007")


def test_a_folder_is_only_named_if_it_has_all_rows(weekly, bucket):
    job, job.store = weekly, bucket
    run_week(job, 0)
    assert "splits" in job.result.artifacts
    output = run_week(job, 1)
    assert "splits" not in job.result.artifacts
    assert job.result.artifacts["manifest"] == f"{bucket}/{output.manifest_path}"
    result = run_pipeline(load_spec(job.spec_file), bucket, until=SPLIT, progress=False)
    store, folder = locate(result.artifacts["splits"])
    parts = [entry.path for entry in store.list(folder) if entry.path.endswith(".parquet")]
    assert sum(pq.read_metadata(store.open(path)).num_rows for path in parts) == 2 * ROWS


def test_folds_count_the_rows_of_referred_parts(weekly):
    for week in range(2):
        output = run_week(weekly, week, "split.folds=3")
    assert output.references
    assert sum(sizes["test"].rows for sizes in output.summary.fold_sizes) == 2 * ROWS


@pytest.mark.parametrize("moment", ["reuse", "file_sizes", "compute-stats"])
def test_gc_spares_what_a_running_step_refers_to(weekly, monkeypatch, moment):
    for week in range(2):
        run_week(weekly, week)
    collect(weekly, keep_runs=1)  # the first week's parts now have no manifest of their own
    # The first run has gone too, so that the next one does not lease its folder.
    store = open_store(weekly.store)
    store.delete(Run.all_of(store, "job")[0].folder)
    if original := getattr(PendingOutput, moment, None):

        def after_gc(*arguments):
            collect(weekly, keep_runs=0)
            return original(*arguments)

        monkeypatch.setattr(PendingOutput, moment, after_gc)
        monkeypatch.setattr("userfold.core.parallel.available_cores", lambda: 1)
    before = {moment: lambda: collect(weekly, keep_runs=0)}
    output = run_week(weekly, 2, until="compute-stats", before=before)
    assert len(output.references) == 6 and len(weekly.rows()) == 3 * ROWS
    collect(weekly, keep_runs=0)
    assert not store.list("job/steps")


def test_gc_spares_what_a_run_has_leased_since_it_began(weekly, monkeypatch):
    for week in range(2):
        run_week(weekly, week)
    collect(weekly, keep_runs=1)
    remove = GarbageCollector._remove

    def after_a_run_has_begun(collector, garbage):
        weekly.run(until=SPLIT)
        return remove(collector, garbage)

    monkeypatch.setattr(GarbageCollector, "_remove", after_a_run_has_begun)
    collect(weekly, keep_runs=0)
    assert redone(weekly.result) == [] and len(weekly.rows()) == 2 * ROWS


def test_gc_spares_the_attempt_that_a_kept_manifest_names(weekly):
    """A run may begin to reuse that attempt after gc's last look at the leases."""
    for week in range(2):
        run_week(weekly, week)
    weekly.run(until=SPLIT, force=True)
    forced, store = weekly.output(SPLIT), open_store(weekly.store)
    store.delete(Run(store, "job", weekly.result.run).folder)  # so that no kept run has made it
    collect(weekly, keep_runs=1)
    assert forced.is_complete(store) and run_week(weekly, 1).folder == forced.folder


@pytest.mark.parametrize("damage", ["removed", "cut", "zeroed"])
def test_a_damaged_referred_file_is_made_again(weekly, damage):
    run_week(weekly, 0)
    path, store = run_week(weekly, 1).parquet_files("train")[0], open_store(weekly.store)
    if damage == "removed":
        store.remove([path])
    else:
        store.write(path, bytes(store.size(path) - (damage == "cut")))
    assert path not in parts_of(run_week(weekly, 1))
    assert redone(weekly.result) == [SPLIT] and len(weekly.rows()) == 2 * ROWS


def test_a_part_that_force_has_replaced_does_not_come_back(weekly, monkeypatch):
    monkeypatch.setattr(step_output, "_MAX_HASHED_PARQUET_BYTES", 0)
    path, store = run_week(weekly, 0).parquet_files("train")[0], open_store(weekly.store)
    store.write(path, bytes(store.size(path)))
    run_week(weekly, 1, force=True)
    assert len(run_week(weekly, 2).references) == 6 and len(weekly.rows()) == 3 * ROWS


@pytest.mark.parametrize("has_links", [False, True])
@pytest.mark.parametrize("setting", ["split.seed=0", "split.folds=2"])  # Folds read in the split.
def test_damage_that_only_a_reader_finds_fails_one_run(weekly, monkeypatch, has_links, setting):
    if has_links:
        monkeypatch.undo()
    monkeypatch.setattr(step_output, "_MAX_HASHED_PARQUET_BYTES", 0)
    for week in range(2):
        output = run_week(weekly, week, setting)
    file = Path(weekly.store, output.parquet_files("train")[0])
    file.write_bytes(bytes(file.stat().st_size))
    with pytest.raises(DamagedFile, match="Run again"):
        run_week(weekly, 2, setting, until="compute-stats")
    run_week(weekly, 2, setting, until="compute-stats")
    output = run_week(weekly, 3, setting, until="compute-stats")
    assert len(weekly.rows()) == 4 * ROWS and len(output.references) == (0 if has_links else 9)


class Output(StepOutput):
    summary: Record


def first_output(store):
    return make_output(store, "a", Output, lambda pending: pending.write("x", b"1") or Record())


def test_a_worker_can_read_a_reused_file_but_not_reuse_one(location):
    store = open_store(location)
    earlier = first_output(store)

    def write(pending):
        pending.reuse(earlier, "x", "part/old")
        on_worker = pickle.loads(pickle.dumps(pending))
        assert on_worker.store.read(on_worker.path_to_read("part/old")) == b"1"
        with pytest.raises(AssertionError, match="manifest"):
            on_worker.reuse(earlier, "x")
        return Record()

    output = make_output(store, "b", Output, write)
    assert output.checksums == {"part/old": earlier.checksums["x"]}
    assert store.read(output.path("part/old")) == b"1"


def test_nothing_is_committed_if_a_referred_file_has_gone(bucket):
    store = open_store(bucket)
    earlier = first_output(store)

    def write(pending):
        pending.reuse(earlier, "x")
        store.delete("a")
        return Record()

    with pytest.raises(Failure, match="does not have"):
        make_output(store, "b", Output, write)
    assert not store.list("b")
