"""Codes keep their letters and all their digits, and are told from mistyped numbers."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.logs import day, orders, write_log
from support.tables import open_location, read_rows, rows_of

from userfold.core import InputError, load_spec

INVOICES = [str(number) for number in range(536_000, 536_050)]


def as_csv(cells, name="a"):
    return f"user,{name}\n" + "".join(f"1,{cell}\n" for cell in cells)


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("a", [*INVOICES, "C536379"]),
        ("a", [*map(str, range(200)), "CN-123"]),
        ("a", [*INVOICES, "85123A", "POST"]),
        ("StockCode", [*INVOICES, "POST"]),
        ("a", [str(2**63 + step) for step in range(3)]),
        ("a", [str(-(2**63) - step) for step in range(3)]),
        ("a", ["7", "+4479111234567890123456", "+4479111234567890123457"]),
        ("a", ["7.0", str(2**53), str(2**53 + 1)]),
    ],
)
def test_codes_are_kept_as_written_in_one_file_or_several(tmp_path, name, cells):
    assert [row[name] for row in read_rows(tmp_path, as_csv(cells, name))] == cells
    folder = tmp_path / "weeks"
    folder.mkdir()
    pq.write_table(pa.table({"user": [1], name: [5]}), folder / "1.parquet")
    (folder / "2.csv").write_text(as_csv(cells, name))
    assert [row[name] for row in rows_of(open_location(folder))] == ["5", *cells]


def test_unsigned_and_signed_files_keep_their_values(tmp_path):
    for file, cells in {"1": pa.array([-1]), "2": pa.array([2**64 - 1], pa.uint64())}.items():
        pq.write_table(pa.table({"user": [1], "a": cells}), tmp_path / f"{file}.parquet")
    assert [row["a"] for row in rows_of(open_location(tmp_path))] == ["-1", str(2**64 - 1)]


@pytest.mark.parametrize(
    "cells",
    [
        [*INVOICES, "53600O"],
        [*INVOICES, "n/k"],
        [*INVOICES, "1200g"],
        [*INVOICES, "12", "1200W"],
        [*INVOICES, "1.5", "C536379"],
    ],
)
def test_a_mistyped_quantity_is_not_taken_for_a_code(tmp_path, cells):
    with pytest.raises(InputError, match=f"'{cells[-1]}' is not a number"):
        read_rows(tmp_path, as_csv(cells))


def test_a_log_may_get_its_first_lettered_code_in_any_week(job):
    log = orders(users=150)
    numbers = np.random.default_rng(0).permutation(len(log))  # A serial is a code from the start.
    log["invoice"] = (500_000 + numbers // 2).astype(str)
    write_log(job, log).run()
    assert job.live() == 1
    is_return = (log["at"] > day(280)) & (log.kind == "refund")
    lettered = log.assign(invoice=log.invoice.mask(is_return, "C" + log.invoice))
    pd.testing.assert_frame_equal(
        job.predict(lettered), job.predict(log.assign(invoice=log.invoice.mask(is_return)))
    )
    result = write_log(job, lettered).run(until="compute-stats")
    assert (result.reason, result.warnings) == ("", [])
    assert "invoice_distinct" in job.rows()


def test_init_writes_down_codes_and_tells_all_problems_at_once(tmp_path, command, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log = orders(users=50).astype({"amount": str})
    log = log.assign(invoice=(500_000 + log.index).astype(str), items="1")
    log.loc[3, "invoice"] = "C500003"
    init = ["init", "log.csv", "--user=user", "--time=at", "--churn=30d"]
    log.assign(items=["?!", *log["items"][1:]], amount=["1.5O", *log.amount[1:]]).to_csv("log.csv")
    printed = command(*init, status=2)
    assert "Found 2 problems" in printed and "'1.5O'" in printed and "'?!'" in printed
    log[:0].to_csv("log.csv", index=False)
    assert "has a header but no rows" in command(*init, status=2)
    log.to_csv("log.csv", index=False)
    command(*init)
    assert load_spec("spec.yaml").data.text == ["invoice"]


def test_a_run_tells_all_problems_of_a_table_at_once(job):
    table = pd.DataFrame({"user": range(40), "a": "1.5", "b": "2.5", "y": "3.5"})
    table.loc[7, ["a", "b", "y"]] = "oops"
    with pytest.raises(InputError, match=r"(?s)Found 3 problems.*'a'.*'b'.*'y'"):
        job.write(table).run()
    with pytest.raises(InputError, match=r"(?s)Found 2 problems.*'c'.*'d'"):
        job.run("features.numeric=[c, d]")
