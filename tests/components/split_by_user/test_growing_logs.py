"""A run on a log or on series that have grown equals a fresh one, and makes only what is new."""

import shutil
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from support.job import Job, files_holding

from userfold.core.cleanup.garbage_collection import GarbageCollector
from userfold.core.examples.aggregates import Ranges
from userfold.core.examples.windows import Windows
from userfold.core.io.formats.columnar import ParquetReader
from userfold.core.runs.outputs.split_reader import Splits
from userfold.core.runs.outputs.splits import FUTURE, SPLITS
from userfold.core.runs.records import RunOutcome
from userfold.core.runs.run import Run
from userfold.core.splitting import derived
from userfold.core.splitting.grid import Grid
from userfold.core.store import open_store
from userfold.pipelines.forgetting import forget_users

DAYS_IN_FILE = 20
SPEND = {"aggregate": "sum", "of": "amount", "within": "10d"}
KINDS = {
    "cutoffs": {
        "cutoffs": {"every": "5d", "active": "40d"},
        "history": {"spans": ["7d", "30d"], "max_features": 25},
        "targets": [{"column": "y", "task": "regression", "label": SPEND}],
    },
    "events": {
        "cutoffs": {"every": "10d"},
        "history": {
            "spans": ["7d"],
            "events": 3,
            "max_features": 8,
            "logs": [{"path": "calls", "time": "at"}],
        },
        "targets": [
            {
                "column": "y",
                "task": "time_to_event",
                "label": {"aggregate": "first", "within": "15d"},
            }
        ],
    },
    "windows": {"window": {"length": 3}, "targets": [{"column": "amount", "task": "regression"}]},
    "history": {
        "history": {"spans": ["7d"], "max_features": 8},
        "targets": [{"column": "amount", "task": "regression"}],
    },
}


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr("userfold.core.io.shuffle.CELLS_IN_BUCKET", 12_000)
    monkeypatch.setattr("userfold.core.splitting.grid.MIN_EXAMPLES_IN_PART", 100)
    monkeypatch.setattr("userfold.core.examples.tables._ROWS_SAMPLED", 1500)


def events(seed, first_day, days=DAYS_IN_FILE, rows=700, users=90):
    rng = np.random.default_rng(seed)
    hours = np.sort(rng.integers(first_day * 24, (first_day + days) * 24, rows))
    return pd.DataFrame(
        {
            "user": [f"user-{number:03}" for number in rng.integers(users, size=rows)],
            "at": pd.Timestamp("2024-01-01") + pd.to_timedelta(hours, "h"),
            "amount": rng.gamma(2, 20, rows),
            "x": rng.random(rows),
            "kind": rng.choice(["view", "buy"], rows, p=[0.7, 0.3]),
        }
    )


def add_period(job, number, **options):
    job.write(events(number, number * DAYS_IN_FILE, **options), file=f"log/{number:02}.parquet")
    calls = events(100 + number, number * DAYS_IN_FILE, rows=150, users=120)
    job.write(calls[["user", "at"]], file=f"calls/{number:02}.parquet")


def run(job, kind, *overrides):
    job.write(None, file="log", data={"time": "at"}, **KINDS[kind])
    job.run(*overrides, until="compute-stats")
    return job.output("split-by-user")


def assert_as_a_fresh_run(job, *overrides):
    """The fresh run is in a copy of the store, because users keep their first split."""
    fresh = Job(job.folder)
    fresh.store += "-fresh"
    shutil.rmtree(fresh.store, ignore_errors=True)
    shutil.copytree(job.store, fresh.store, ignore=shutil.ignore_patterns("steps", "runs"))
    fresh.run(*overrides, until="compute-stats")
    ours, theirs = (each.output("split-by-user") for each in (job, fresh))
    assert (ours.summary, ours.digest) == (theirs.summary, theirs.digest)
    for split in (*SPLITS, FUTURE):
        contents = [
            [open_store(each.store).read(file) for file in output.parquet_files(split)]
            for each, output in ((job, ours), (fresh, theirs))
        ]
        assert contents[0] == contents[1]
    for name in ("stats.json", "features.json"):
        assert job.stored("compute-stats", name) == fresh.stored("compute-stats", name)


@pytest.mark.parametrize(
    ("seed", "kind", "settings"),
    [
        (0, "cutoffs", []),
        (1, "cutoffs", ["split.holdout=15d", "data.lookback=80d"]),
        (2, "events", ["split.holdout=20d"]),
        (3, "windows", []),
        (4, "windows", ["split.holdout=25d", "data.lookback=90d", "data.sequence=kind"]),
        (5, "history", ["data.limit=60"]),
    ],
)
def test_any_change_gives_what_a_fresh_run_gives(job, seed, kind, settings):
    rng, settings = np.random.default_rng(seed), [*settings, "checks.gaps=off"]
    for number in range(5):
        add_period(job, number)
    run(job, kind, *settings)
    changes = [
        lambda: job.write(events(50, rng.integers(90), rows=2), file="log/late.parquet"),
        lambda: job.write(events(51, 3 * DAYS_IN_FILE), file="log/03.parquet"),
        lambda: (job.folder / "log/00.parquet").unlink(),
        lambda: settings.append("split.seed=3"),
        lambda: settings.append("data.label_delay=4d"),
    ]
    for number, change in enumerate([lambda: None, *rng.choice(changes, 2, replace=False)], 5):
        add_period(job, number, users=90 + 3 * number)
        change()
        run(job, kind, *settings)
        assert_as_a_fresh_run(job, *settings)


@pytest.mark.parametrize("kind", ["cutoffs", "windows"])
def test_only_new_files_are_read_and_old_parts_are_kept(job, kind, monkeypatch):
    for number in range(7):
        add_period(job, number)
    before = run(job, kind).load_part_index(open_store(job.store)).part_keys
    job.write(events(9, 140, days=7, rows=250, users=100), file="log/new.parquet")
    files_read, chunks = set(), ParquetReader.chunks
    monkeypatch.setattr(
        ParquetReader, "chunks", lambda self, names: files_read.add(self.uri) or chunks(self, names)
    )
    output = run(job, kind)
    assert files_read == {str(job.folder / "log/new.parquet")}
    after = output.load_part_index(open_store(job.store)).part_keys
    assert len(set(before) & set(after)) > len(after) / 2
    assert_as_a_fresh_run(job)

    tables = list(Splits(open_store(job.store), output).tables("train", ["user", "at"]))
    rows = pd.concat([table.to_pandas() for table in tables], ignore_index=True)
    assert output.summary.time_blocks and len(tables) > 1
    assert len(rows) == output.summary.splits["train"].rows
    for _, own in rows.groupby("user"):
        assert (np.diff(own.index) == 1).all() and own["at"].is_monotonic_increasing


@pytest.mark.parametrize("kind", ["events", "windows"])
def test_blocks_are_trained_on_and_forgetting_reaches_the_stored_events(job, kind):
    for number in range(6):
        add_period(job, number)
    settings = ["split.holdout=20d", "train.epochs=1", "gate.promote=false"]
    assert run(job, kind, *settings).summary.time_blocks
    assert "evaluate" in job.run(*settings, until="evaluate").steps
    assert any("_events/" in path for path in files_holding(job.store, "user-007"))
    forget_users(job.registry(), ["user-007"], dry_run=False)
    run(job, kind, *settings)
    assert not files_holding(job.store, "user-007")
    assert_as_a_fresh_run(job, *settings)


@pytest.mark.parametrize("kind", ["events", "windows"])
def test_a_bucket_keeps_each_weeks_events_once_until_they_are_forgotten(job, kind, bucket):
    job.store, store = bucket, open_store(bucket)

    def stored_events():
        return {entry.path for entry in store.list("job/steps") if entry.path.endswith(".segments")}

    for number in range(4):
        add_period(job, number)
    for number in (4, 5):
        before = stored_events()
        add_period(job, number)
        output = run(job, kind)
        Run(store, "job", job.result.run).write_outcome(RunOutcome(kind="stopped", reason=""))
        GarbageCollector(job.registry(), 1, None, timedelta(days=1)).collect(dry_run=False)
    assert before and before < stored_events() and output.is_complete(store)
    assert len(stored_events()) == 6 * (2 if kind == "events" else 1)

    # The late row's examples are made from events that only references have kept.
    job.write(events(50, 5, rows=2), file="log/late.parquet")
    output = run(job, kind)
    assert before < set(output.references.values())
    job.run(until="split-by-user", force=True)
    fresh = job.output("split-by-user")
    for split in SPLITS:
        ours, theirs = (map(store.read, each.parquet_files(split)) for each in (output, fresh))
        assert list(ours) == list(theirs)

    assert files_holding(bucket, "user-007")
    forget_users(job.registry(), ["user-007"], dry_run=False)
    run(job, kind)
    assert not files_holding(bucket, "user-007")


def test_older_cutoffs_are_added_before_a_block_that_has_none(job, monkeypatch):
    monkeypatch.setattr("userfold.core.splitting.grid.MIN_EXAMPLES_IN_PART", 1)
    monkeypatch.setattr("userfold.core.splitting.grid._MAX_BLOCKS", 100)  # one for each cut-off
    for number in range(9):
        add_period(job, number)
    settings = ["checks.lost=[2024-02-15/2024-04-25]", "history.max_features=3"]
    run(job, "cutoffs", *settings, "data.lookback=100d")
    run(job, "cutoffs", *settings, "data.lookback=165d")
    assert_as_a_fresh_run(job, *settings, "data.lookback=165d")


def test_an_independent_sum_is_the_same_whatever_the_other_ranges():
    rng = np.random.default_rng(0)
    values = rng.standard_normal(9000)
    stop = np.sort(rng.integers(9001, size=40))
    start = np.stack([np.zeros(40, int), np.maximum(stop - 100, 0), stop])
    sums = Ranges(start, stop, 9000, independent=True).reduce(np.add, values, 0)
    np.testing.assert_allclose(sums, Ranges(start, stop, 9000).reduce(np.add, values, 0), atol=1e-9)
    alone = Ranges(start[:, ::7], stop[::7], 9000, independent=True).reduce(np.add, values, 0)
    assert (alone == sums[:, ::7]).all()


def test_the_live_model_is_judged_on_examples_that_lie_in_blocks(job):
    for number in range(6):
        log = events(number, number * DAYS_IN_FILE)
        log["amount"] *= 1 + 9 * (log.user.str[-1] > "4")  # so that a model beats a constant
        job.write(log, file=f"log/{number:02}.parquet")
    assert run(job, "cutoffs").summary.time_blocks
    assert job.run().outcome == "promoted"
    first = job.evaluation().metrics
    job.run("train.seed=1", "history.max_features=12")
    assert job.evaluation().baselines["live"]["rmse"] == pytest.approx(
        first["rmse"].value, rel=1e-4
    )


@pytest.fixture
def derived_times(monkeypatch):
    """Collects the times of the examples whose features a run computes."""
    times, with_features = set(), derived.with_features

    def recording(derivation, examples, *others):
        times.update(examples.timeline.times)
        return with_features(derivation, examples, *others)

    monkeypatch.setattr(derived, "with_features", recording)
    return times


def buckets_of(job):
    return job.output("split-by-user").load_part_index(open_store(job.store)).buckets


@pytest.mark.parametrize(
    ("settings", "cells", "blocks"), [(["split.holdout=25d"], 2, 2), ([], 1 / 2, 1 / 2)]
)
def test_examples_are_moved_into_the_parts_of_another_grid(
    job, monkeypatch, derived_times, settings, cells, blocks
):
    def run_with(cells, blocks):
        monkeypatch.setattr("userfold.core.io.shuffle.CELLS_IN_BUCKET", 30_000 * cells)
        monkeypatch.setattr("userfold.core.splitting.grid._MAX_BLOCKS", 10 * blocks)
        derived_times.clear()
        return run(job, "cutoffs", *settings)

    monkeypatch.setattr("userfold.core.splitting.grid.MIN_EXAMPLES_IN_PART", 1)
    for number in range(8):
        log = events(number, number * DAYS_IN_FILE)
        log["user"] = "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380" + log.user.str[-3:]  # not canonical
        job.write(log, file=f"log/{number:02}.parquet")
        if number == 6:
            run_with(1, 1)
    before = buckets_of(job)
    cutoffs = run_with(cells, blocks).summary.cutoffs
    assert buckets_of(job) != before
    assert min(derived_times) > cutoffs[len(cutoffs) // 3]
    assert_as_a_fresh_run(job, *settings)


def test_events_on_trial_may_grow_longer_without_deriving_old_cutoffs(
    job, monkeypatch, derived_times
):
    monkeypatch.setattr("userfold.core.examples.sequence_trial._MIN_USERS", 10)
    monkeypatch.setattr("userfold.core.examples.sequence_trial._surely_helpful", lambda *_: None)
    monkeypatch.setattr("userfold.core.examples.sequence_choice._DEFAULT_LENGTH", 16)
    monkeypatch.setattr("userfold.core.splitting.grid.MIN_EXAMPLES_IN_PART", 1)
    monkeypatch.setattr("userfold.core.io.shuffle.CELLS_IN_BUCKET", 10**6)
    settings = ["history.events=auto", "history.logs=[]"]
    lengths = []
    for number in range(7):
        add_period(job, number)
        if number >= 5:
            derived_times.clear()
            output = run(job, "events", *settings)
            lengths.append(output.load_derivation(open_store(job.store)).events.length)
    assert lengths[0] < lengths[1]
    assert min(derived_times) > output.summary.cutoffs[7]
    assert_as_a_fresh_run(job, *settings)


@pytest.mark.parametrize("rows", [640, 1001])
def test_a_few_ranges_count_their_matches(rows):
    is_match = np.random.default_rng(0).random(rows) < 0.4
    stop = np.array([0, 1, 63, 64, 65, 500, rows])
    start = np.stack([np.zeros(7, int), np.maximum(stop - 64, 0)])
    expected = [[is_match[a:b].sum() for a, b in zip(own, stop, strict=True)] for own in start]
    assert Ranges(start, stop, rows).count_matches(is_match).tolist() == expected


def test_irregular_times_are_counted_across_blocks_and_only_in_the_new_ones(job, monkeypatch):
    for number in range(7):
        add_period(job, number)
    run(job, "windows", "window.max_gap=5d")
    add_period(job, 7)
    rows_counted, count = [], Windows.count_irregular_times
    monkeypatch.setattr(
        Windows,
        "count_irregular_times",
        lambda self, table: rows_counted.append(len(table)) or count(self, table),
    )
    counts = run(job, "windows", "window.max_gap=5d").summary.time_irregularities
    log = pd.read_parquet(job.folder / "log")
    steps = log.sort_values("at").groupby("user")["at"].diff()
    assert counts["gaps that start a new series"] == (steps > timedelta(days=5)).sum()
    assert counts["rows with the same time as the row before"] == (steps == timedelta(0)).sum()
    assert sum(rows_counted) < len(log) * 0.6


def test_events_of_a_much_smaller_grid_are_stored_again(job, monkeypatch):
    for number in range(4):
        add_period(job, number)
    files = []
    for cells in (16_000, 8000, 4000):
        monkeypatch.setattr("userfold.core.io.shuffle.CELLS_IN_BUCKET", cells)
        output = run(job, "windows", f"window.max_gap={cells}d")
        name = min(name for name in output.files if name.endswith(".segments"))
        files.append(open_store(job.store).read(output.path(name)))
    assert files[0] == files[1] != files[2]


def test_cutoffs_are_cut_into_blocks_when_few_examples_fill_a_bucket():
    assert Grid(16).with_blocks(examples=100, first=7, last=350, step=7).blocks >= 3
    assert Grid(1).with_blocks(examples=100, first=7, last=350, step=7).blocks == 1
