"""Stored assignments survive an upgrade from release 0.1.0, and damage to them is never trusted."""

import json
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.data import for_task
from support.ids import LONG_COLUMNS, RELEASED_RUNS, USERS, UUID_COLUMNS, rows_of
from support.job import ROOT

from userfold.core.documents import DamagedFile
from userfold.core.io.users.assignments import Assignments

UNTIL = {"until": "split-by-user"}


def release_case(job, case):
    """Puts what 0.1.0 wrote in the store, and returns the users of its splits, run by run."""
    shutil.unpack_archive(ROOT / "tests/stores/assignments/0.1.0.tar.xz", job.folder / "released")
    Path(job.store, "job").mkdir(parents=True)
    shutil.copy(job.folder / f"released/{case}/assignments.parquet", Path(job.store, "job"))
    return json.loads((job.folder / f"released/{case}/splits.json").read_text())


def split_again(job, ids):
    pq.write_table(rows_of(ids), job.folder / "rows.parquet")
    job.write(None, file="rows.parquet").run("split.seed=77", **UNTIL)
    return {name: sorted(set(job.split(name).row % USERS)) for name in ("train", "val", "test")}


@pytest.mark.parametrize("case", sorted(RELEASED_RUNS.keys() - {"two spellings"}))
def test_no_user_of_the_release_changes_split(job, case):
    [before] = release_case(job, case)
    assert split_again(job, RELEASED_RUNS[case][0]) == before


@pytest.mark.parametrize(
    ("case", "ids"),
    [("extension", UUID_COLUMNS["upper"]), ("int64", LONG_COLUMNS["scaled text"])],
)
def test_nor_if_the_ids_have_another_type_by_now(job, case, ids):
    [before] = release_case(job, case)
    assert split_again(job, ids) == before


def test_a_user_with_two_old_spellings_is_tested_only_if_both_were(job):
    first, second = release_case(job, "two spellings")
    assert set(first["train"]) & set(second["test"])
    for ids in (UUID_COLUMNS["text"], UUID_COLUMNS["extension"]):
        now = split_again(job, ids)
        assert set(now["train"]) == {*first["train"], *second["train"]}
        assert set(now["test"]) == set(first["test"]) & set(second["test"])


def test_a_respelling_right_after_the_upgrade_is_stopped(job):
    release_case(job, "padded")
    pq.write_table(rows_of(pa.array(range(USERS))), job.folder / "rows.parquet")
    assert "without their leading zeros" in job.write(None, file="rows.parquet").run().reason


def test_every_flipped_bit_and_every_cut_is_noticed(job):
    job.write("user,x,y\na,1,1\nb,2,2\nc,3,3\n").run(**UNTIL)
    content = Path(job.store, "job/assignments.parquet").read_bytes()
    for index in range(len(content)):
        flipped = bytearray(content)
        flipped[index] ^= 1 << index % 8
        for damaged in (bytes(flipped), content[:index]):
            with pytest.raises(DamagedFile, match="the file is damaged"):
                Assignments.from_bytes(damaged, "the file")


def test_damage_is_named_and_force_restores_every_users_split(job):
    table = for_task("regression")
    job.write(table).run()
    before = job.users()
    file, backup = (Path(job.store, f"job/assignments{end}.parquet") for end in ("", ".backup"))
    damages = [
        lambda: file.write_bytes(file.read_bytes()[:-9]),
        file.unlink,
        lambda: (file.write_bytes(b""), backup.unlink()),
    ]
    for seed, damage in enumerate(damages):
        damage()
        with pytest.raises(DamagedFile, match=r"assignments.parquet is .* run once with --force"):
            job.run(f"split.seed={seed}", **UNTIL)
        result = job.run(f"split.seed={seed}", force=True, **UNTIL)
        assert job.users() == before and "has been restored" in str(result.warnings)

    file.unlink()
    backup.unlink()
    shutil.rmtree(Path(job.store, "job/steps"))
    with pytest.raises(DamagedFile, match="another model name"):
        job.run(force=True)


def test_the_releases_splits_show_damage_that_its_assignments_cannot(job):
    shutil.unpack_archive(ROOT / "tests/stores/0.1.0.tar.xz", job.folder)
    file = Path(job.store, "job/assignments.parquet")
    sound = pq.read_table(file)
    moved = sound.set_column(1, "split", pa.array([2] * len(sound), pa.int8()))
    pq.write_table(moved, file)
    job.write(None, targets=[{"column": "amount", "task": "regression"}])
    with pytest.raises(DamagedFile, match="contradicts the splits"):
        job.run(**UNTIL)
    with pytest.raises(DamagedFile, match="Put back your own copy"):  # `gc` took the first splits
        job.run(force=True, **UNTIL)
    pq.write_table(sound, file)
    job.run("split.seed=5", **UNTIL)
    assert pq.read_table(file, columns=["key", "split"]).to_pydict() == sound.to_pydict()
