"""Compact dates and epoch times give what ISO dates give, and other numbers stay numbers."""

from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support.logs import orders, write_log
from support.tables import open_location, open_table, read_rows, rows_of

from userfold.core import InputError, load_spec
from userfold.core.features.selection import check_duration_units
from userfold.core.io.column_types import number_dates, placeholder_dates
from userfold.core.registry.versions import find_bundle
from userfold.core.serving.server.raw_input_model import RawInputModel

MOMENT = datetime(2023, 1, 31, 14, 30, 5)
SPLIT = {"until": "split-by-user"}


def compact(dates):
    return dates.dt.strftime("%Y%m%d").astype(int)


def epoch(dates, unit):
    return dates.dt.as_unit(unit).astype("int64")


def as_csv(cells):
    return "user,at\n" + "".join(f"1,{cell}\n" for cell in cells)


def times(folder, cells, **settings):
    return [row["at"] for row in read_rows(folder, as_csv(cells), time="at", **settings)]


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        (20230131, datetime(2023, 1, 31)),
        (20230131.0, datetime(2023, 1, 31)),
        (2023013114, datetime(2023, 1, 31, 14)),
        (202301311430, datetime(2023, 1, 31, 14, 30)),
        ("20230131 1430", datetime(2023, 1, 31, 14, 30)),
        *[(cell, MOMENT) for cell in (20230131143005, 20230131143005000, "20230131143005")],
        *[(f"20230131{time}", MOMENT) for time in (" 143005", " 14:30:05", "_143005", "T14:30:05")],
        *[(1675175405 * 10**digits, MOMENT) for digits in (0, 3, 6, 9)],
        (20230131143005.25, MOMENT.replace(microsecond=250_000)),
        (1675175405.25, MOMENT.replace(microsecond=250_000)),
    ],
)
def test_each_form_is_the_same_time_as_text_and_in_parquet(tmp_path, cell, expected):
    assert times(tmp_path, [cell]) == [expected]
    pd.DataFrame({"user": [1], "at": [cell]}).to_parquet(tmp_path / "typed")
    assert rows_of(open_location(tmp_path / "typed", time="at"))[0]["at"] == expected


def test_files_may_differ_in_their_form(tmp_path):
    for number, cell in enumerate([MOMENT, 20230131143005, 1675175405, 1675175405000]):
        pd.DataFrame({"user": [1], "at": [cell]}).to_parquet(tmp_path / f"{number}.parquet")
    assert [row["at"] for row in rows_of(open_location(tmp_path, time="at"))] == [MOMENT] * 4


@pytest.mark.parametrize(
    ("date", "placeholders"),
    [(20230131143005, ["00000000", 99991231, 19000101]), (1675175405, [0, -1, 253402300799])],
)
def test_placeholders_are_missing_and_counted(tmp_path, date, placeholders):
    source = open_table(tmp_path, as_csv([date, -999, *placeholders]), time="at", missing="-999")
    assert [row["at"] for row in rows_of(source)] == [MOMENT, None, None, None, None]
    assert "in 3 of its cells" in source.reading_warnings()[0]


@pytest.mark.parametrize(
    "cells", [range(1, 400), range(20_230_001, 20_239_999, 7), range(0, 2 * 10**9, 10**7)]
)
def test_other_numbers_stay_numbers(tmp_path, cells):
    assert times(tmp_path, cells) == list(cells)


@pytest.mark.parametrize(
    ("cells", "layout"),
    [([202212, 202301], "YYYYMM"), ([230131, 230201], "YYMMDD"), ([31012023, 1022023], "DDMMYYYY")],
)
def test_no_length_of_time_is_measured_in_what_may_be_dates(tmp_path, cells, layout):
    def check(cells, **settings):
        source = open_table(tmp_path, as_csv(cells), time="at", **settings)
        check_duration_units({"data.lookback": 3.0}, source.columns["at"])

    with pytest.raises(InputError, match=f"dates as {layout}.*time_format"):
        check(cells)
    check(cells, time_format="number")
    check([*cells, 229_999])


def test_the_spec_overrules_the_detection(tmp_path):
    cells = [20230227, 20230228, 20230229]
    with pytest.raises(InputError, match=r"line 4.*'20230229' is not a date.*time_format"):
        times(tmp_path, cells)
    assert times(tmp_path, cells, time_format="number") == cells
    assert times(tmp_path, [315532800], time_format="epoch_seconds") == [datetime(1980, 1, 1)]
    assert times(tmp_path, [44927], time_format="epoch_seconds") == [44927]


def test_a_log_gives_the_examples_and_scores_of_iso_dates(job):
    log = orders(users=150).assign(shipped=lambda log: log["at"] + pd.Timedelta(days=40))
    write_log(job, log).run(**SPLIT)
    expected = job.rows()
    forms = [compact, lambda dates: epoch(dates, "ns"), lambda dates: epoch(dates, "ms")]
    logs = [log.assign(at=form(log["at"]), shipped=form(log.shipped)) for form in forms]
    for other in logs:
        write_log(job, other).run(**SPLIT)
        pd.testing.assert_frame_equal(job.rows(), expected)

    job.run()
    scores = job.predict(log)
    for other in logs:
        pd.testing.assert_frame_equal(job.predict(other), scores)
    server = RawInputModel(find_bundle(job.result.artifacts["bundle"], job.store))
    request = {name: np.asarray(cells)[:, None] for name, cells in logs[0].items()}
    outputs, _ = server.infer(request, as_of=scores["at"][0].isoformat())
    np.testing.assert_allclose(outputs["y_pred"][:, 0], scores.y_pred)


def test_lengths_of_time_without_a_unit_suit_epoch_times_but_not_compact_dates(job):
    log = orders(users=150)
    in_numbers = {
        "cutoffs": {"every": 15 * 86_400_000},
        "targets": [
            {
                "column": "y",
                "task": "binary",
                "label": {"aggregate": "none", "within": 30 * 86_400_000},
            }
        ],
    }
    with pytest.raises(InputError, match=r"holds dates\. Add a unit.*time_format"):
        write_log(job, log.assign(at=compact(log["at"])), **in_numbers).run(**SPLIT)
    write_log(job, log).run(**SPLIT)
    expected = job.rows()
    log["at"] = epoch(log["at"], "ms")
    write_log(job, log, **in_numbers).run()
    assert list(job.rows().y) == list(expected.y)
    assert set(job.predict(log)["at"]) == {log["at"].max() + 1}


def test_init_writes_down_the_format(tmp_path, command, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log = orders(users=50)
    init = ["init", "log.csv", "--user=user", "--time=at"]
    log.assign(at=epoch(log["at"], "us")).to_csv("log.csv", index=False)
    command(*init, "--churn=30d", "-o", "epoch.yaml")
    assert load_spec("epoch.yaml").data.time_format == "epoch_microseconds"
    log.assign(at=compact(log["at"])).to_csv("log.csv", index=False)
    assert "Write 30d" in command(*init, "--churn=30", status=2)
    command(*init, "--target=amount")
    assert load_spec("spec.yaml").data.time_format == "compact"


def test_the_shortcuts_for_epoch_times_change_nothing(monkeypatch):
    random = np.random.default_rng(0)
    starts = [1.4e9, 2014010100, 2147483000, 9.99e8, 999912310000, 1.7e12, 1.7e15, 1.7e18]
    chunks = [
        pa.array(start + random.integers(10**digits, size=50))
        for start in starts
        for digits in range(10)
    ]

    def read(numbers):
        profile = number_dates.NumberDateProfile()
        profile.add(numbers, None, str)
        return profile, number_dates.parse_number_dates(numbers, "epoch_seconds")

    with_shortcuts = list(map(read, chunks))
    monkeypatch.setattr(number_dates, "common_epoch_unit", lambda values: None)
    monkeypatch.setattr(placeholder_dates, "extremes_suffice", lambda *extremes: False)
    assert with_shortcuts == list(map(read, chunks))
