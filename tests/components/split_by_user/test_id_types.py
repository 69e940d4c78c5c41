"""An id is one user in any type or usual spelling, and is written back as it came."""

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.ids import LONG_COLUMNS, OTHER_COLUMNS, USERS, UUID_COLUMNS, UUIDS, rows_of

from userfold.core import load_model
from userfold.core.io.column_types.cells import as_ids

UNTIL = {"until": "split-by-user"}


def write_files(job, columns, **sections):
    (job.folder / "rows").mkdir()
    for number, ids in enumerate(columns):
        pq.write_table(rows_of(ids), job.folder / f"rows/{number}.parquet")
    return job.write(None, file="rows", **sections)


def split_tables(job):
    folder = job.result.artifacts["splits"]
    return [pq.read_table(f"{folder}/{name}") for name in ("train", "val", "test")]


@pytest.mark.parametrize("window", [None, {"length": 2}])
@pytest.mark.parametrize("columns", [UUID_COLUMNS, LONG_COLUMNS], ids=["uuids", "numbers"])
def test_all_types_and_spellings_of_an_id_are_one_user(job, columns, window):
    write_files(job, columns.values(), window=window).run(**UNTIL)
    assert sum(size["users"] for size in job.summary("split-by-user")["splits"].values()) == USERS
    members = [set(table["row"].to_numpy() % USERS) for table in split_tables(job)]
    assert sum(map(len, members)) == USERS
    written = set(job.rows().user)
    for ids in columns.values():
        assert ids.type != pa.string() or set(ids.to_pylist()) <= written


ALL_COLUMNS = UUID_COLUMNS | LONG_COLUMNS | OTHER_COLUMNS


@pytest.mark.parametrize("kind", ALL_COLUMNS)
def test_the_splits_hold_each_id_unaltered(job, kind):
    ids = ALL_COLUMNS[kind]
    write_files(job, [ids]).run(**UNTIL)
    assert sum(size["users"] for size in job.summary("split-by-user")["splits"].values()) == USERS
    written = pa.concat_tables(split_tables(job)).sort_by("row")["user"]
    assert written.to_pylist() == rows_of(ids)["user"].to_pylist()


@pytest.mark.parametrize("window", [None, {"length": 2}])
def test_predictions_hold_each_id_unaltered(job, window, command):
    write_files(job, [UUID_COLUMNS["extension"]], window=window, train={"epochs": 1}).run()
    bundle, file = job.result.artifacts["bundle"], job.folder / "new.parquet"
    for ids in ALL_COLUMNS.values():
        rows = rows_of(ids, repeats=2)
        pq.write_table(rows, file)
        command("predict", bundle, file, "-o", job.folder / "out.parquet")
        written = pq.read_table(job.folder / "out.parquet")["user"]
        assert written.to_pylist() == rows["user"].to_pylist()
        command("predict", bundle, file, "-o", job.folder / "out.csv")
        assert pd.read_csv(job.folder / "out.csv", dtype=str).user.nunique() == USERS
        frame = pd.DataFrame(rows.to_pydict())
        assert load_model(bundle).predict(frame).user.tolist() == frame.user.tolist()


def test_numbers_are_one_id_only_where_that_is_certain():
    same = {"1e+05": "100000", "1.2345678E7": "12345678", "42.0000": "42", "1234.000": "1234"}
    assert as_ids(pa.array(list(same))).to_pylist() == list(same.values())
    apart = ["12e4", "1.000", "007", "1.10", "1.25e+1", "ABCDEF"]
    assert as_ids(pa.array(apart)).to_pylist() == apart
    assert as_ids(pa.array([1e19])).to_pylist() == as_ids(pa.array([10**19], pa.uint64())).tolist()


def test_a_lookup_table_and_the_split_lists_take_any_spelling(job):
    sessions = pa.table({"session": UUID_COLUMNS["braces"], "user": UUID_COLUMNS["upper"]})
    pq.write_table(sessions, job.folder / "sessions.parquet")
    rows = rows_of(UUID_COLUMNS["extension"]).rename_columns({"user": "session"})
    pq.write_table(rows, job.folder / "rows.parquet")
    data = {"users": {"path": "sessions.parquet", "key": "session"}}
    job.write(None, file="rows.parquet", data=data, split={"users": {"test": [UUIDS[0].hex]}})
    job.run(**UNTIL)
    assert job.users()["test"] == {str(UUIDS[0]).upper()}
