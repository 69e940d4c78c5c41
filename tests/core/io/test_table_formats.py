"""A table format's folder holds dead files, which must never be read."""

import json
import sys
from datetime import date, datetime

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from support.data import for_task
from support.tables import open_location, rows_of

from userfold.core import InputError
from userfold.core.store import open_store

OLD = pa.table({"user": [1, 2, 3], "region": ["a b/%=c", None, "north"], "x": [1.0, 2.0, 3.0]})
NEW = OLD.set_column(2, "x", [[10.0, 20.0, 30.0]])


def read(location):
    return sorted(rows_of(open_location(location)), key=lambda row: row["user"])


@pytest.fixture
def table(tmp_path):
    folder = tmp_path / "lake" / "my table"
    write_deltalake(folder, OLD, partition_by="region")
    write_deltalake(folder, NEW, partition_by="region", mode="overwrite")
    return folder


def commit(folder, *actions):
    file = folder / "_delta_log" / f"{DeltaTable(folder).version() + 1:020}.json"
    file.write_text("\n".join(map(json.dumps, actions)))


def test_only_live_rows_are_read_from_any_path_to_the_table(table):
    for location in (table, table.parent, table / "**/*.parquet", table.parent / "my*"):
        assert read(location) == NEW.to_pylist()
    assert read(table / "region=north") == NEW[2:].to_pylist()


def test_a_table_with_a_checkpoint_in_a_bucket(table, bucket):
    DeltaTable(table).create_checkpoint()
    DeltaTable(table).delete("user = 2")
    store = open_store(bucket)
    for entry in open_store(table).list(""):
        store.write(f"table/{entry.path}", (table / entry.path).read_bytes())
    assert read(f"{bucket}/table") == NEW.take([0, 2]).to_pylist()


def test_partitions_keep_their_values(tmp_path):
    columns = {"user": [1], "day": [date(2025, 3, 1)], "number": [7], "flag": [True]}
    write_deltalake(tmp_path, pa.table(columns), partition_by=["day", "number", "flag"])
    assert read(tmp_path) == [{"user": 1, "day": datetime(2025, 3, 1), "number": 7, "flag": True}]


def test_a_commit_that_only_removes_a_file_is_new_data(job):
    rows = pa.Table.from_pandas(for_task("regression"))
    write_deltalake(job.folder / "table", rows, partition_by="colour")
    job.write(None, file="table").run(until="split-by-user")
    assert len(job.rows()) == len(rows)
    DeltaTable(job.folder / "table").delete("colour = 'red'")
    job.run(until="split-by-user")
    assert set(job.rows().colour) == {"green", "blue"}


def test_without_the_extra_a_table_is_refused(table, monkeypatch):
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(InputError, match=r"is a Delta table.*userfold\[delta\]"):
        read(table)


def test_deletion_vectors_are_refused_once_there_is_one(tmp_path):
    write_deltalake(tmp_path, OLD, configuration={"delta.enableDeletionVectors": "true"})
    assert read(tmp_path) == OLD.to_pylist()
    [file] = tmp_path.glob("*.parquet")
    add = {"path": file.name, "size": file.stat().st_size, "partitionValues": {}}
    add |= {"modificationTime": 1, "dataChange": True}
    vector = {"storageType": "u", "pathOrInlineDv": "ab^-aqEH.-t@S}K{vb[*k^", "offset": 1}
    vector |= {"sizeInBytes": 34, "cardinality": 1}
    remove = {"path": file.name, "dataChange": True}
    commit(tmp_path, {"remove": remove}, {"add": add | {"deletionVector": vector}})
    with pytest.raises(InputError, match="has deletion vectors"):
        read(tmp_path)


def test_column_mapping_is_refused(tmp_path):
    write_deltalake(tmp_path, OLD, configuration={"delta.columnMapping.mode": "name"})
    with pytest.raises(InputError, match="uses column mapping"):
        read(tmp_path)


def test_an_incomplete_copy_is_refused(table):
    for file in (table / "region=north").iterdir():
        file.unlink()
    with pytest.raises(InputError, match="names files that are not there"):
        read(table)
    (table / "_delta_log" / f"{0:020}.json").unlink()
    with pytest.raises(InputError, match=r"log of the Delta table .* cannot be read"):
        read(table)


@pytest.mark.parametrize(
    ("name", "marker"),
    [
        ("Iceberg", "metadata/00001-5f1c2a9e-77aa-4c0e-8a61-0b5a3c0f1d22.metadata.json"),
        ("Iceberg", "metadata/v2.metadata.json"),
        ("Hudi", ".hoodie/hoodie.properties"),
        ("Paimon", "snapshot/snapshot-1"),
    ],
)
def test_other_table_formats_are_refused(tmp_path, name, marker):
    store = open_store(tmp_path)
    store.write("table/data/a.parquet", OLD.to_pandas().to_parquet())
    store.write("table/metadata/notes.json", b"{}")
    assert read(tmp_path / "table") == OLD.to_pylist()
    store.write(f"table/{marker}", b"{}")
    for location in ("", "table", "table/data", "table/data/*.parquet"):
        with pytest.raises(InputError, match=f"table is an Apache {name} table"):
            read(tmp_path / location)
