"""Placeholder dates are missing values, and periods and durations are quantities."""

import io
import json
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.data import for_task
from support.tables import open_location, open_table, read_rows, rows_of

from userfold.core import InputError
from userfold.core.io.column_types.cells import as_numbers

DAY = 86_400
REAL = datetime(2025, 3, 24)


def as_csv(cells):
    return "user,at\n" + "".join(f'1,"{cell}"\n' for cell in cells)


def as_parquet(cells, **options):
    sink = io.BytesIO()
    pq.write_table(pa.table({"user": [1] * len(cells), "at": cells}), sink, **options)
    return sink.getvalue()


def as_arrow(cells):
    table = pa.table({"user": [1] * len(cells), "at": cells})
    sink = io.BytesIO()
    with pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


def quantities(source):
    assert source.columns["at"].type in ("number", "timestamp"), source.columns["at"]
    tables = [table for part in source.parts for table in source.tables(part)]
    return list(as_numbers(pa.concat_tables(tables)["at"]))


TEXT_PLACEHOLDERS = [
    *("9999-12-31", "9999-12-31 23:59:59.9999999", "9999-12-31T23:59:59-08:00", "12/31/9999"),
    *("0001-01-01", "1/1/0001 12:00:00 AM", "0000-00-00", "0000-00-00 00:00:00", "00.00.0000"),
    *("1753-01-01", "1900-01-01 00:00:00.000", "1899-12-30", "1970-01-01 01:00:00", "1601-01-01"),
    *("31-DEC-4712", "2999-12-31", "2099-12-31", "2262-04-11 23:47:16.854775807", "1000-01-01"),
    *("infinity", "-infinity", "4713-01-01 BC", "294276-12-31", "9999-99-99"),
]


@pytest.mark.parametrize("placeholder", TEXT_PLACEHOLDERS)
def test_a_placeholder_in_text_is_missing_and_counted(tmp_path, placeholder):
    source = open_table(tmp_path, as_csv([placeholder, "2025-03-24", placeholder]))
    assert [row["at"] and row["at"].date() for row in rows_of(source)] == [None, REAL.date(), None]
    [warning] = source.reading_warnings()
    assert "'at'" in warning and "in 2 of its cells" in warning


@pytest.mark.parametrize(
    ("dtype", "per_day"),
    [
        (pa.date32(), 1),
        (pa.date64(), DAY * 10**3),
        (pa.timestamp("s"), DAY),
        (pa.timestamp("ms"), DAY * 10**3),
        (pa.timestamp("us"), DAY * 10**6),
        (pa.timestamp("ns"), DAY * 10**9),
    ],
)
def test_the_infinities_of_every_arrow_type_are_missing(tmp_path, dtype, per_day):
    largest = 2 ** (dtype.bit_width - 1) - 1
    ticks = [largest, -largest, 0, None, (REAL - datetime(1970, 1, 1)).days * per_day]
    cells = pa.array(ticks, pa.int32() if per_day == 1 else pa.int64()).view(dtype)
    assert [row["at"] for row in read_rows(tmp_path, as_arrow(cells))] == [None] * 4 + [REAL]


def test_int96_dates_do_not_overflow(tmp_path):
    cells = [datetime(9999, 12, 31), datetime(1, 1, 1), datetime(1492, 10, 12), REAL]
    content = as_parquet(cells, use_deprecated_int96_timestamps=True, store_schema=False)
    assert [row["at"] for row in read_rows(tmp_path, content)] == [None, None, *cells[2:]]


@pytest.mark.parametrize(
    "cells",
    [
        ["1968-05-01", "1970-01-01", "1985-02-03"],
        ["1970-01-01", "1970-02-01", "1970-03-01"],
        ["1890-01-01", "1900-01-01", "1910-01-01"],
        ["1666-09-02", "2025-03-24", "2075-06-30", "2567-01-15"],
        ["1899-12-30 08:15:00", "1899-12-30 17:40:00"],
    ],
)
def test_real_dates_are_kept(tmp_path, cells):
    source = open_table(tmp_path, as_csv(cells))
    assert [row["at"] for row in rows_of(source)] == list(map(datetime.fromisoformat, cells))
    assert not source.reading_warnings()


def test_a_file_may_have_nothing_but_placeholders(tmp_path):
    for name, cell in {"a": "infinity", "b": "1900-01-01", "c": "2025-03-24"}.items():
        (tmp_path / f"{name}.csv").write_text(as_csv([cell]))
    assert [row["at"] for row in rows_of(open_location(tmp_path))] == [None, None, REAL]


def test_a_model_reads_placeholders_as_it_did_in_training(job):
    table = for_task("regression")
    born = pd.Timestamp("1970-01-01") + pd.to_timedelta((table.x * 3000).round(), "D")
    table = table.drop(columns="x").assign(born=born.dt.strftime("%Y-%m-%d"))
    table.loc[::20, "born"] = "9999-12-31"
    result = job.write(table).run()
    assert "(2900-01-01 or later) in 90 of its cells" in result.warnings[0]
    assert result.metrics["y"]["r2"].value > 0.8

    def score(born):
        return job.predict(table[:1].assign(born=born)).y_pred[0]

    assert score("9999-12-31") == score("1753-01-01") == score("infinity") == score("")
    assert score("1970-01-01") != score("")


MARCH = pd.Timestamp("2024-03-01").timestamp()
APRIL = pd.Timestamp("2024-04-01").timestamp()  # a Monday, which starts week 14
MOMENT = pd.Timestamp("2025-03-24 14:30:05").timestamp()
SPELLINGS = {
    MARCH: "2024-03|2024/3|03/2024|2024M03|Mar 2024|March 2024|MAR-2024|Mar-24|2024-Mar",
    APRIL: "2024Q2|2024-Q2|Q2 2024|2Q2024|2024-W14|2024W14|2024-W14-1|2024-04-01/2024-04-07",
    MOMENT: "Mon, 24 Mar 2025 14:30:05 GMT|20250324T143005Z|24MAR2025:14:30:05|"
    "24/Mar/2025:15:30:05 +0100|Mon Mar 24 14:30:05 2025|24-MAR-25 02.30.05.000000 PM",
    52_200: "14:30|14:30:00|14:30:00.000000|2:30 PM|02:30:00 pm|14:30:00+02|PT14H30M|14h30m",
    1800: "12:30 AM|0:30:00|30 min|30 minutes|PT30M|0 days 00:30:00|30:00.0|1800000ms",
    93_600: "26:00:00|P1DT2H|1 days 02:00:00|1 day, 2:00:00|1.02:00:00|+01 02:00:00|1d 2h",
    -3600: "-01:00:00|-1 days +23:00:00|-1 day, 23:00:00|-PT1H|PT-1H|@ 1 hour ago|-0h60m",
    -90_000: "-1 days -01:00:00|-1 01:00:00",
    63 * DAY: "P9W|63 days|2 mons 3 days|9 weeks",
}


@pytest.mark.parametrize("seconds", SPELLINGS)
def test_the_ordinary_spellings_of_a_time_are_one_quantity(tmp_path, seconds):
    for cell in SPELLINGS[seconds].split("|"):
        assert quantities(open_table(tmp_path, as_csv([cell]))) == [seconds], cell


@pytest.mark.parametrize(
    "cells",
    [
        pa.array([timedelta(days=32, seconds=1.5)], pa.duration("ms")),
        pa.array([timedelta(days=32, seconds=1.5)], pa.duration("ns")).dictionary_encode(),
        pa.array([(1, 2, 1_500_000_000)], pa.month_day_nano_interval()),
    ],
)
def test_typed_durations_are_seconds(tmp_path, cells):
    assert quantities(open_table(tmp_path, as_arrow(cells))) == [32 * DAY + 1.5]


@pytest.mark.parametrize("dtype", [pa.time32("s"), pa.time64("ns")])
def test_typed_times_of_day_are_seconds(tmp_path, dtype):
    cells = pa.array([datetime(2025, 1, 1, 14, 30).time()], dtype)
    assert quantities(open_table(tmp_path, as_arrow(cells))) == [52_200]


@pytest.mark.parametrize(
    "labels", ["P1 P2", "3D 2D", "Q1 Q2", "may june", "4711-01 4711-02", "2:1 3:0", "1st 2nd", "PT"]
)
def test_labels_that_resemble_times_stay_text(tmp_path, labels):
    column = open_table(tmp_path, as_csv(labels.split())).columns["at"]
    assert (column.type, column.problem) == ("text", None)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["2024-01"] * 20 + ["2024-13"], "line 22.* is not a month, quarter or week"),
        (["1:02:03"] * 20 + ["1:62:03"], "line 22.* is not a duration"),
        (["1:02:03", "59:30"], "line 3.* may be hours and minutes, or minutes and seconds"),
    ],
)
def test_a_bad_or_ambiguous_time_is_named(tmp_path, cells, message):
    with pytest.raises(InputError, match=message):
        read_rows(tmp_path, as_csv(cells))


def test_files_may_write_a_quantity_in_different_ways(tmp_path):
    (tmp_path / "a.csv").write_text(as_csv(["2024-03"]))
    (tmp_path / "b.csv").write_text(as_csv(["2024-04-01"]))
    assert quantities(open_location(tmp_path)) == [MARCH, APRIL]
    (tmp_path / "a.csv").write_text(as_csv(["0:30:00"]))
    (tmp_path / "b.csv").write_bytes(as_parquet([timedelta(hours=1)]))
    assert quantities(open_location(tmp_path)) == [1800, 3600]
    (tmp_path / "b.csv").write_text(as_csv(["60"]))
    with pytest.raises(InputError, match=r"is duration in .*a.csv but integer in"):
        rows_of(open_location(tmp_path))


def test_months_order_windows_and_select_rows(job):
    months = pd.period_range("2023-01", periods=18, freq="M").strftime("%b %Y")
    rows = [(user, month, 1, 1) for user in range(9) for month in sorted(months)]
    table = pd.DataFrame(rows, columns=["user", "month", "x", "y"])
    job.write(table, data={"time": "month", "lookback": "360d"}, window={"length": 3})
    job.run(until="split-by-user")
    assert list(job.split("train").month[:12]) == list(months[-12:])


def test_a_duration_feature_generalises_and_is_not_mixed_with_plain_numbers(job):
    table = for_task("regression")
    wait = pd.to_timedelta((table.x * 3600).round(), "s")
    table = table.assign(x=wait.astype(str), plain=0.5)
    assert job.write(table).run().metrics["y"]["r2"].value > 0.9
    scores = job.predict(table).y_pred
    table.assign(x=wait).to_parquet(job.folder / "typed.parquet")
    assert list(job.predict(job.folder / "typed.parquet").y_pred) == list(scores)
    seconds = table.assign(x=wait.dt.total_seconds())
    np.testing.assert_allclose(job.onnx(seconds)[0][:, 0], scores, rtol=1e-6)
    with pytest.raises(InputError, match="'plain' holds durations here"):
        job.predict(table.assign(plain="1:30"))


def test_periods_listed_as_categories_keep_their_labels(job):
    table = for_task("regression")
    table["colour"] = table.colour.map({"red": "2024-01", "green": "2024-02", "blue": "2024-03"})
    job.write(table, features={"numeric": "x", "categorical": "colour"}).run()
    [feature] = json.loads(job.bundle_file("features.json").read_text())["categorical"]
    assert (feature["source"], set(feature["vocabulary"])) == ("text", set(table.colour))
    np.testing.assert_allclose(job.onnx(table)[0][:, 0], job.predict(table).y_pred, rtol=1e-6)
