"""Scoring reads each column as training did, and says what it skips or cannot tell apart."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support.data import for_task

from userfold.core import InputError, load_model
from userfold.core.io.label_encoding import CategoryEncoder
from userfold.core.nn.networks.interface import FIRST_SLOT, UNKNOWN_SLOT

QUICK = {"epochs": 2}


@pytest.mark.parametrize(
    ("vocabulary", "source", "cell", "match"),
    [
        (["phone", "Phone"], "text", "Phone", "Phone"),
        (["phone", "Phone"], "text", "PHONE", None),
        (["Straße"], "text", "STRASSE", "Straße"),
        (["İzmir"], "text", "izmir", "İzmir"),
        (["003", "03"], "text", 3, None),
        (["003", "3"], "text", "3.0", "3"),
        (["+4930"], "text", 4930.0, "+4930"),
        (["1.1"], "text", "1.10", None),
        (["7"], "text", "007", None),
        (["TRUE", "maybe"], "text", True, "TRUE"),
        (["2025-03-04"], "text", pd.Timestamp("2025-03-04"), "2025-03-04"),
        (["true", "false"], "boolean", 1, "true"),
        (["f", "n"], "text", "no", None),
    ],
)
def test_a_label_is_matched_only_where_one_category_fits(vocabulary, source, cell, match):
    [slot] = CategoryEncoder(vocabulary, source).encode(pa.array([cell]))
    assert slot == (FIRST_SLOT + vocabulary.index(match) if match else UNKNOWN_SLOT)


@pytest.mark.parametrize("file", ["data.csv", "data.parquet"])
def test_a_column_that_was_empty_in_training_has_no_effect(job, file):
    table = for_task("regression", rows=600).assign(reason=np.nan, note=None)
    features = {"numeric": ["x", "reason"], "categorical": ["note"]}
    job.write(table, file=file, features=features, train=QUICK).run()
    rows = table[:4]
    expected = job.predict(rows).y_pred
    filled = rows.assign(reason=["moved", "3", "", "2025-01-01"], note="late")
    np.testing.assert_array_equal(job.predict(filled).y_pred, expected)
    np.testing.assert_array_equal(job.predict(rows[["x"]]).y_pred, expected)
    np.testing.assert_allclose(job.onnx(filled.assign(reason=5.0))[0][:, 0], expected, rtol=1e-6)
    with pytest.warns(UserWarning, match="was empty in training"):
        scores = load_model(job.result.artifacts["bundle"]).predict(filled)
    np.testing.assert_array_equal(scores.y_pred, expected)


@pytest.mark.parametrize(("settings", "third"), [({"text": ["series"]}, "2.5"), ({}, "spare")])
def test_series_that_were_text_stay_apart(job, settings, third):
    table = for_task("regression", rows=900)[["user", "x", "y"]]
    table = table.assign(series=np.resize(["1.1", "1.10", third], 900), at=np.arange(900))
    data = {"sequence": "series", "time": "at", "missing": [-999], **settings}
    job.write(table, data=data, window={"length": 3}, model={"name": "gru"}, train=QUICK).run()
    rows = pd.DataFrame({"user": 1, "series": ["1.1", "1.10"], "at": [1, 2], "x": [3.0, 0.5]})
    alone = job.predict(rows[1:]).y_pred[0]
    assert job.predict(rows).y_pred[1] == pytest.approx(alone)
    window = pd.DataFrame({"x": [-999, np.inf, 0.5]})
    assert job.onnx(window, length=3)[0][0, 0] == pytest.approx(alone)
    model = load_model(job.result.artifacts["bundle"])
    assert model.predict(rows.astype(str)).y_pred[1] == pytest.approx(alone)
    with pytest.raises(InputError, match=r"'series'.*text.*numbers"):
        model.predict(rows.astype({"series": float}))


def test_labels_that_numbers_merge_are_refused(job):
    table = for_task("regression", rows=600).assign(version=np.resize(["1.1", "1.10"], 600))
    with pytest.raises(InputError, match=r"'version' is used as labels.*data\.text"):
        job.write(table, features={"numeric": "x", "categorical": "version"}).run()
    job.run("data.decimal=.", until="split-by-user")
    job.write(table, data={"text": ["version"]}, train=QUICK).run()
    model, rows = load_model(job.result.artifacts["bundle"]), pd.read_csv(job.folder / "data.csv")
    with pytest.raises(InputError, match=r"'version' was text .* cannot be told apart"):
        model.predict(rows)
    with pytest.warns(UserWarning, match="'version'"):  # an unknown label
        assert len(model.predict(rows.assign(version=2.5))) == len(rows)


@pytest.mark.parametrize(("settings", "value"), [({"decimal": ","}, 1.25), ({}, 1250)])
def test_numbers_that_parquet_has_as_text_are_read_alike(job, settings, value):
    table = for_task("regression", rows=600).assign(x=np.resize(["1,250", "2,500"], 600))
    job.write(table, file="data.parquet", data=settings, features={"numeric": "x"}, train=QUICK)
    job.run()
    assert job.stats()["x"]["min"] == value
    scores = job.predict('x,other\n"1,250",a\n')
    assert scores.y_pred[0] == pytest.approx(job.onnx(pd.DataFrame({"x": [value]}))[0][0, 0])


def test_iso_dates_in_training_do_not_decide_the_order_of_day_and_month(job):
    table = for_task("regression", rows=600).assign(
        day=np.resize(["2025-03-04", "2025-05-20"], 600)
    )
    job.write(table, features={"numeric": "day"}, train=QUICK).run()
    with pytest.raises(InputError, match=r"Set data\.date_order"):
        job.predict("day\n03/04/2025\n")
    scores = job.predict("day\n03/04/2025\n", "data.date_order=mdy")
    pd.testing.assert_frame_equal(scores, job.predict("day\n2025-03-04\n"))


def test_labels_that_pandas_takes_for_missing_are_named(job):
    table = for_task("regression", rows=600).assign(country=np.resize(["NA", "DE"], 600))
    job.write(table, train=QUICK).run()
    with pytest.warns(UserWarning, match="'country' is missing in 50% .* pandas reads 'NA' as NaN"):
        load_model(job.result.artifacts["bundle"]).predict(pd.read_csv(job.folder / "data.csv"))


def test_numbers_that_are_categories_keep_every_digit(job):
    hashes = np.resize(np.array([2**64 - 1, 2**64 - 2], np.uint64), 600)
    table = for_task("regression", rows=600).assign(
        hash=hashes, dose=np.resize([1.125, 2.5, 7], 600)
    )
    sections = {"data": {"decimal": ","}, "features": {"categorical": ["hash", "dose"]}}
    job.write(table, file="data.parquet", train=QUICK, **sections).run()
    expected = job.predict(job.folder / "data.parquet").y_pred[:6]
    assert expected.nunique() == 6
    np.testing.assert_allclose(job.onnx(table[:6])[0][:, 0], expected, rtol=1e-6)
    text = table[:6].to_csv(sep=";", decimal=",", index=False)
    np.testing.assert_allclose(job.predict(text).y_pred, expected, rtol=1e-6)


def test_skipped_files_are_always_named(job, command):
    job.write(for_task("regression", rows=600), file="data/a.csv", data={"path": "data"})
    (job.folder / "data/b.json").write_text('{"user": 1, "x": 0}\n')
    for outcome in ("promoted", "unchanged"):
        result = job.run()
        assert result.outcome == outcome
        assert any("b.json" in warning for warning in result.warnings)
        assert "b.json" in Path(result.artifacts["report"]).read_text()
    output = job.folder / "out.csv"
    assert "b.json" in command(
        "predict", "job", job.folder / "data", "-o", output, "--store", job.store
    )
    spec = job.folder / "new.yaml"
    assert "b.json" in command("init", job.folder / "data", "--user=user", "--target=y", "-o", spec)
