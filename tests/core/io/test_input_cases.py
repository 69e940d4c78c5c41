"""These inputs are known to break tools of this kind."""

import gzip
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.data import for_task

from userfold.core import InputError

SPLIT = {"until": "split-by-user"}
STATS = {"until": "compute-stats"}


def test_a_flag_that_is_true_only_for_held_out_users(job):
    table = for_task("regression")
    job.write(table).run(**SPLIT)
    table["rare"] = ~table.user.isin(job.users()["train"])
    assert job.write(table).run().metrics["y"]["r2"].value > 0.9


def test_a_new_category_and_a_new_user_at_prediction_time(job):
    table = for_task("regression")
    table.loc[::50, "colour"] = None
    job.write(table).run()
    new = pd.DataFrame(
        {"user": "stranger", "x": 0.0, "flag": True, "colour": ["teal", "pink", None]}
    )
    scores = job.predict(new).y_pred
    assert scores[0] == scores[1] != scores[2]
    np.testing.assert_allclose(job.onnx(new)[0][:, 0], scores, rtol=1e-6)


def test_unseen_categories_of_test_users_agree_in_torch_and_onnx(job):
    table = for_task("regression")
    job.write(table).run(**SPLIT)
    table.loc[table.user.isin(job.users()["test"]), "colour"] = "teal"
    job.write(table).run()
    test = job.split("test")
    rmse = ((job.predict(test).y_pred - test.y) ** 2).mean() ** 0.5
    assert rmse == pytest.approx(job.result.metrics["y"]["rmse"].value, rel=1e-5)


def test_nan_infinity_constant_and_empty_columns(job):
    table = for_task("regression").assign(same=7, nothing=np.nan)
    table.loc[::30, "x"] = np.nan
    table.loc[1::30, "x"] = np.inf
    assert job.write(table).run().metrics["y"]["r2"].value > 0.8
    assert job.stats()["x"]["missing"] == (~np.isfinite(job.split("train").x)).sum()
    assert [f["column"] for f in job.features()["numeric"] if f["flag_missing"]] == ["x"]
    assert np.isfinite(job.predict(table.assign(same=1e300, nothing=-1)).y_pred).all()
    assert np.isfinite(job.predict(table.assign(x=-1e300)).y_pred).all()


def test_one_user_written_as_an_integer_and_as_a_float(job):
    job.write("user,x,y\n12345,1,1\n2,1,1\n3,1,1\n", file="d/a.csv")
    job.write("user,x,y\n12345.0,2,2\n,3,3\n", file="d/b.csv")
    job.write(pd.DataFrame({"user": [12345, None], "x": 4, "y": 4}), file="d/c.parquet")
    job.write(None, file="d", data={"missing_user": "drop"}).run(**SPLIT)
    assert job.rows().groupby("user").size().to_dict() == {2: 1, 3: 1, 12345: 3}


@pytest.mark.parametrize(
    "ids", [["9007199254740992", "9007199254740993", "1.0"], ["007", "7", "8"]]
)
def test_ids_that_differ_stay_apart(job, ids):
    job.write("user,x,y\n" + "".join(f"{user},1,1\n" for user in ids)).run(**SPLIT)
    assert {str(user) for user in job.rows().user} == {user.removesuffix(".0") for user in ids}


def test_empty_cells_at_the_end_of_a_row(job):
    job.write("user,x,y\n9,,\n1,1,1\n2,2,2\n").run(**SPLIT)
    assert job.rows().set_index("user").loc[9].isna().all()


def test_a_dictionary_column_is_a_string_column(job):
    table = for_task("regression")
    table.loc[::9, "colour"] = None
    job.write(table, file="d.parquet").run(**STATS)
    expected = job.stats()
    job.write(table.astype({"colour": "category"}), file="d.parquet").run(**STATS)
    assert job.stats() == expected


def test_codes_stay_text_as_written(job):
    table = for_task("regression")
    table["country"] = np.resize(["NA", "DE", "US"], len(table))
    table["postcode"] = np.where(table.x > 0, "01234", "1234")
    job.write(table, features={"exclude": "x"}).run()
    assert job.stats()["country"]["vocabulary"].keys() == {"NA", "DE", "US"}
    assert job.stats()["postcode"]["vocabulary"].keys() == {"01234", "1234"}
    some = table[table.x <= 0]  # where no postcode starts with a zero
    assert list(job.predict(some).y_pred) == pytest.approx(
        list(job.predict(table).y_pred[some.index])
    )


def test_na_is_missing_among_numbers_and_a_warning_among_users(job):
    result = job.write("user,x,y\n1,NA,1\n2,2,2\n3,3,3\nNA,4,4\n").run(**SPLIT)
    assert job.rows().x.isna().sum() == 1 and "NA" in set(job.rows().user)
    assert "data.missing: ['NA']" in result.warnings[0]
    job.run("data.missing=NA", "data.missing_user=drop", **SPLIT)
    assert set(job.rows().user) == {1, 2, 3}


def test_an_integer_target_is_regression_if_the_spec_says_so(job):
    table = for_task("regression")
    job.write(table.assign(y=np.where(table.x > 0, 30, 28))).run(**SPLIT)
    table["y"] = np.where(table.user.isin(job.users()["test"]), 38, np.where(table.x > 0, 30, 28))
    assert job.write(table).run().metrics["y"]["mae"].value == pytest.approx(9, abs=0.5)


def test_every_spelling_of_labels_gives_the_same_model(job):
    table = for_task("binary")
    weights = set()
    for no, yes in [("no", "yes"), ("N", "Y"), ("False", "True"), (0, 1), ("0.0", "1.0")]:
        job.write(table.assign(y=np.where(table.y, yes, no)), "binary", train={"epochs": 1}).run()
        weights.add(job.bundle_file("weights.safetensors").read_bytes())
    assert len(weights) == 1


def test_other_labels_name_their_positive_one(job):
    table = for_task("binary")
    table["y"] = np.where(table.y, "left", "stayed")
    assert (
        "'stayed' is taken as the positive" in job.write(table, "binary").run(**STATS).warnings[0]
    )
    job.run("targets.0.positive=left")
    assert job.predict(table).y_pred.corr(table.y == "left") > 0.8


def test_test_users_with_one_class(job):
    table = for_task("binary")
    job.write(table, "binary").run(**SPLIT)
    table.loc[table.user.isin(job.users()["test"]), "y"] = 0
    result = job.write(table, "binary").run()
    assert result.metrics["y"].keys() & {"log_loss", "roc_auc", "pr_auc", "rce"} == {"log_loss"}
    assert any("roc_auc" in text and "one class" in text for text in result.warnings)


def test_prediction_data_in_another_layout(job):
    table = for_task("regression")
    job.write(table).run()
    other = table[["flag", "x", "user", "colour"]].assign(extra="?").rename(columns=str.upper)
    other["FLAG"] = other.FLAG.map({True: "YES", False: "no"})
    pd.testing.assert_frame_equal(
        job.predict("Export\n\n" + other.to_csv(index=False, sep=";", decimal=",")),
        job.predict(table),
    )
    with pytest.raises(InputError, match=r"new.csv, line 3, column 'x': 'l.5' is not a number"):
        job.predict("x,colour,flag\n1,red,true\nl.5,red,true\n")


@pytest.mark.parametrize("file", ["d.csv", "d.parquet"])
def test_awkward_column_names(job, file):
    names = ["a.b", "x y", "x_y", "größe", '"q"', "<script>", "0"]
    table = for_task("regression")
    table = table.assign(**dict.fromkeys(names, table.x)).rename(columns={"y": "[b]y.z"})
    job.write(table, file=file, targets=[{"column": "[b]y.z", "task": "regression"}]).run()
    assert set(names) <= job.stats().keys()
    np.testing.assert_allclose(
        job.onnx(table)[0][:, 0], job.predict(table)["[b]y.z_pred"], rtol=1e-6
    )


def test_a_folder_as_spark_wrote_it(job):
    table = for_task("regression")
    for name, rows in {
        "2025-03-01": table[:900],
        "__HIVE_DEFAULT_PARTITION__": table[900:],
    }.items():
        job.write(rows, file=f"d/date={name}/region=a%20b/part-0.snappy.parquet")
    job.write(table[:0], file="d/date=2025-03-03/region=c/part-0.snappy.parquet")
    for junk in ("_SUCCESS", "._SUCCESS.crc", "date=2025-03-01/.part-0.crc", "_temporary/a.csv"):
        job.write(b"\0junk", file=f"d/{junk}")
    job.write(b"", file="d/part-9.parquet").write(None, file="d").run(**SPLIT)
    rows = job.rows()
    assert (len(rows), set(rows.region)) == (1800, {"a b"})
    assert rows.date.value_counts().to_dict() == {pd.Timestamp("2025-03-01"): 900}


def test_later_files_are_unified_and_a_conflict_names_both(job):
    table = for_task("regression")
    job.write(table[:900], file="d/a.parquet")
    job.write(table[900:].assign(x=3, added=1.5), file="d/b.parquet").write(None, file="d").run(
        **STATS
    )
    assert (job.rows().x.dtype, job.rows().added.count()) == (float, 900)
    job.write(table[900:].assign(x="high"), file="d/b.parquet").write(None, file="d")
    with pytest.raises(InputError, match=r"'x' is number in .*a.parquet but text in .*b.parquet"):
        job.run(**STATS)
    job.run("features.exclude=x", **STATS)
    assert "x" not in job.stats()


def test_records_with_only_a_key(job):
    table = for_task("regression")
    table["session"] = [f"s{user}-{row % 7}" for row, user in enumerate(table.user)]
    sessions = table[["session", "user"]].drop_duplicates()
    lookup = {"users": {"path": "d/sessions.csv", "key": "session"}}
    job.write(sessions[1:], file="d/sessions.csv").write(table.drop(columns="user"), file="d/a.csv")
    job.write(None, file="d", data=lookup)
    lost = (table.session == sessions.session[0]).sum()
    with pytest.raises(InputError, match=f"{lost} of 1,800 rows.*no user.*'session'"):
        job.run()
    job.run("data.missing_user=drop")
    assert len(job.rows()) == 1800 - lost
    assert all(row.session.startswith(f"s{row.user}-") for row in job.rows().itertuples())
    assert job.stats().keys() == {"x", "colour", "flag", "y"}
    assert list(job.predict(table[-5:].drop(columns="user")).user) == list(table.user[-5:])

    job.write(pd.concat([sessions, sessions[:1].assign(user=999)]), file="d/sessions.csv")
    with pytest.raises(InputError, match="give a key a second user"):
        job.write(None, file="d", data=lookup).run()


def test_mongodb_exports(job):
    dates = ["2025-03-04T05:06:07.5Z", {"$numberLong": "1741064767500"}, 1741064767500]
    lines = [
        {
            "user": {"$oid": f"{n:024x}"},
            "at": {"$date": date},
            "m": {"x": {"$numberInt": "3"}},
            "y": n,
        }
        for n, date in enumerate(dates)
    ]
    lines[2] |= {"tags": [1, 2], "m": {"x": 2.5}}
    text = "\n".join(map(json.dumps, lines))
    job.write(gzip.compress(text.encode()), file="d.json.gz").run(**SPLIT)
    rows = job.rows().sort_values("y")
    assert list(rows.user) == [f"{n:024x}" for n in range(3)]
    assert set(rows["at"]) == {pd.Timestamp("2025-03-04 05:06:07.5", tz="UTC")}
    assert list(rows["m.x"]) == [3, 3, 2.5]


def test_columns_that_no_model_takes_are_named(job):
    table = pa.Table.from_pandas(for_task("regression")).append_column("tags", [[[1, 2]] * 1800])
    pq.write_table(table, job.folder / "d.parquet")
    assert "'tags' is not a feature" in job.write(None, file="d.parquet").run(**STATS).warnings[0]


def test_the_open_bandit_sample(job, public):
    data = {
        "path": str(public / "data/open-bandit/men.csv"),
        "user": "item_id",
        "time": "timestamp",
    }
    result = job.write(None, data=data, targets=[{"column": "click", "task": "binary"}]).run()
    assert (len(job.rows()), job.rows().click.sum()) == (10_000, 69)
    assert str(job.rows().timestamp.dt.tz) == "UTC" and "unnamed_1" not in job.stats()
    assert np.isfinite(result.metrics["click"]["log_loss"].value)
