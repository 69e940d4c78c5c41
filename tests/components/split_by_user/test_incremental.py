"""A run that reuses earlier runs' parts has the result of a fresh run."""

import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.job import Job

from userfold.core import load_spec
from userfold.core.checks import row_sample
from userfold.core.io import parts as file_groups
from userfold.core.io.parts import Part
from userfold.core.runs.outputs.split_reader import Splits

SUFFIXES = ["csv", "parquet", "jsonl"]
SPLIT_FOLDERS = ("train", "val", "test", "future")


def week_of_rows(random, week, widens=None):
    rows = pd.DataFrame(
        {
            "user": random.integers(40 + week, size=150),
            "t": 7 * week + random.integers(7, size=150),
            "count": random.integers(5, size=150),
            "colour": random.choice(["red", "green", f"new {week}"], 150),
            "y": random.normal(size=150).round(3),
        }
    )
    changes = {
        "fraction": {"count": rows["count"] + 0.5},
        "gap": {"y": rows.y.mask(rows.t % 2 == 0)},
        "text id": {"user": rows.user.astype(str).mask(rows.user == 3, "guest")},
        "column": {"extra": rows.y * 2},
    }
    return rows.assign(**changes.get(widens, {}))


def save(rows, file):
    file.parent.mkdir(exist_ok=True)
    if file.suffix == ".jsonl":
        rows.to_json(file, orient="records", lines=True)
    else:
        (rows.to_csv if file.suffix == ".csv" else rows.to_parquet)(file, index=False)


def splits_of(job):
    folders = (Path(job.result.artifacts["splits"], name) for name in SPLIT_FOLDERS)
    return {folder.name: pd.read_parquet(folder) for folder in folders if folder.exists()}


def assert_same_as_fresh(job):
    fresh = Job(job.folder)
    fresh.store = str(job.folder / "fresh store")
    shutil.rmtree(fresh.store, ignore_errors=True)
    fresh.run(until="compute-stats")
    actual, expected = splits_of(job), splits_of(fresh)
    assert actual.keys() == expected.keys()
    for name, rows in expected.items():
        pd.testing.assert_frame_equal(actual[name], rows)
    assert job.summary("split-by-user") == fresh.summary("split-by-user")
    assert (job.stats(), job.features()) == (fresh.stats(), fresh.features())


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 8))]
)
def test_any_history_of_changes_gives_a_fresh_runs_result(job, command, capsys, monkeypatch, seed):
    random, folder = np.random.default_rng(seed), job.folder / "weeks"
    if seed % 2:  # The files are then read in groups.
        monkeypatch.setattr(file_groups, "_FEW_FILES", 1)
        monkeypatch.setattr(file_groups, "_MEAN_FILES_IN_GROUP", 2)
    suffixes = random.choice(SUFFIXES, 2)
    data = {"time": "t", "lookback": 31 if seed % 4 < 2 else None, "label_delay": seed % 3 or None}
    job.write(None, file="weeks", data=data, split={"holdout": 4 if seed > 4 else None})

    def add(week, widens=None):
        save(week_of_rows(random, week, widens), folder / f"{week:02}.{suffixes[week // 3 % 2]}")

    for week in range(5):
        add(week)
    job.run(until="compute-stats")
    files_reused = 0
    for week in range(5, 11):
        add(week, random.choice(["fraction", "gap", "text id", "column", "", "", "", ""]))
        older = sorted(folder.iterdir())[:-1]
        change, file = random.integers(4), older[random.integers(len(older))]
        if change == 0:
            file.unlink()
        elif change == 1:
            save(week_of_rows(random, int(file.stem)), file)
        capsys.readouterr()
        job.run(until="compute-stats")
        files_reused += sum(map(int, re.findall(r"splits of (\d+)", capsys.readouterr().out)))
        command("gc", "--keep-runs=1", "--store", job.store)
        assert_same_as_fresh(job)
    assert files_reused


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_only_the_new_file_is_read(job, location, monkeypatch, command, suffix):
    random, job.store = np.random.default_rng(0), location
    for week in range(4):
        save(week_of_rows(random, week), job.folder / f"weeks/{week}.{suffix}")
    job.write(None, file="weeks", data={"time": "t"}).run(until="compute-stats")
    save(week_of_rows(random, 4), job.folder / f"weeks/4.{suffix}")
    files_read, chunks = set(), Part.chunks

    def recording(part, columns):
        files_read.add(Path(part.file.uri).stem)
        return chunks(part, columns)

    monkeypatch.setattr(Part, "chunks", recording)
    job.run(until="compute-stats")
    assert files_read == {"4"}
    command("gc", "--keep-runs=1", "--store", location)
    assert len(job.rows()) == 750


def test_shared_parts_take_no_more_room_in_a_folder(job):
    random = np.random.default_rng(0)
    for weeks in (4, 5):
        for week in range(weeks):
            if not (file := job.folder / f"weeks/{week}.csv").exists():
                save(week_of_rows(random, week), file)
        job.write(None, file="weeks").run(until="split-by-user")
    parts = list(Path(job.store).glob("job/steps/split-by-user/*/*/train/*"))
    assert (len(parts), len({part.stat().st_ino for part in parts})) == (9, 5)


def test_a_damaged_part_is_not_handed_on(job):
    random = np.random.default_rng(0)
    for week in range(2):
        save(week_of_rows(random, week), job.folder / f"weeks/{week}.csv")
    job.write(None, file="weeks").run(until="compute-stats")
    part = next(Path(job.result.artifacts["splits"], "train").iterdir())
    part.write_bytes(bytes(part.stat().st_size))
    save(week_of_rows(random, 2), job.folder / "weeks/2.csv")
    job.run(until="compute-stats")
    assert_same_as_fresh(job)


def test_a_broken_week_is_found_without_reading_all_old_rows(job, monkeypatch):
    monkeypatch.setattr(row_sample, "_MAX_ROWS_SAMPLED", 900)
    monkeypatch.setattr(row_sample, "_MAX_OLD_ROWS_READ", 500)
    random = np.random.default_rng(0)
    for week in range(12):
        save(week_of_rows(random, week).assign(colour="red"), job.folder / f"weeks/{week:02}.csv")
    job.write(None, file="weeks", data={"time": "t"}).run(until="compute-stats")
    save(week_of_rows(random, 12).assign(colour="red", count=None), job.folder / "weeks/12.csv")
    files_read, read_shard = set(), Splits.read_shard

    def recording(splits, shard, columns):
        files_read.add(shard.file)
        return read_shard(splits, shard, columns)

    monkeypatch.setattr(Splits, "read_shard", recording)
    result = job.run(until="train")
    assert result.outcome == "stopped" and "count" in result.reason
    assert len(files_read) == 5

    splits, spec = (
        Splits(job.registry().store, job.output("split-by-user")),
        load_spec(job.spec_file),
    )
    store = job.registry().store
    reused = row_sample.sample_rows(store, splits, spec, ["user", "t", "count", "colour"], 3)
    Path(job.store, "job/row_hashes.parquet").write_text("damaged")
    fresh = row_sample.sample_rows(store, splits, spec, ["user", "t", "count", "colour"], 3)
    for field in ("keys", "shard_numbers", "rows", "limit", "identity"):
        np.testing.assert_array_equal(getattr(reused, field), getattr(fresh, field))
