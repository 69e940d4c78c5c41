"""Checks that the gate scores a stored version as `predict` does, whatever the new spec reads."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import root_mean_squared_error
from support.messages import assert_names

from userfold.core import InputError
from userfold.core.gate.version_examples import VersionExamples
from userfold.core.inference import predict
from userfold.core.inference.scoring import score_files

ROWS = 2000
LINEAR = {"name": "linear"}
# The data checks would stop some of these runs before the gate.
NO_CHECKS = {"missing": "off", "constant": "off"}


def signal_table():
    random = np.random.default_rng(0)
    x = random.normal(size=ROWS).round(3)
    return pd.DataFrame(
        {"user": np.arange(ROWS) % 80, "x": x, "y": (3 * x + random.normal(size=ROWS)).round(3)}
    )


def every(step):
    return np.random.default_rng(step).random(ROWS) < 1 / step


def write(job, table, task="regression", **sections):
    defaults = {"model": LINEAR, "checks": NO_CHECKS, "train": {"learning_rate": 0.05}}
    return job.write(table, task, **(defaults | sections))


def served_rmse(job, labels, users, version=1):
    """Returns the RMSE of what `predict` gives, on the test rows that have one of `labels`."""
    output = job.folder / "served.parquet"
    bundle = job.registry().bundle(version)
    score_files(bundle, bundle.spec(), str(job.folder / "data.csv"), str(output))
    rows = users.isin(job.users()["test"]) & labels.notna()
    return root_mean_squared_error(labels[rows], pd.read_parquet(output).y_pred[rows])


def gate_rmse(job, model="live"):
    return job.evaluation().baselines[model]["rmse"]


def marker(table):
    return table.assign(x=table.x.mask(every(10), -999))


def decimal_comma(table):
    return table.assign(x=[f"{x + 5:.3f}".replace(".", ",") for x in table.x])


def ambiguous_dates(table):
    months = np.clip(np.round(6 + 2 * table.x), 1, 12).astype(int)
    return table.assign(x=[f"{1 + row % 12:02}/{month:02}/2024" for row, month in months.items()])


def version_numbers(table):
    return table.assign(x=np.where(table.x > 0, "1.1", "1.10"))


def cyrillic(table):
    return table.assign(x=np.where(table.x > 0, "да", "нет")).to_csv(index=False).encode("cp1251")


@pytest.mark.parametrize(
    ("respell", "before", "after"),
    [
        (marker, {"missing": [-999]}, {}),
        (decimal_comma, {"decimal": ","}, {"text": ["x"]}),
        (ambiguous_dates, {"date_order": "dmy"}, {"date_order": "mdy"}),
        (version_numbers, {"text": ["x"]}, {}),
        (cyrillic, {"encoding": "cp1251"}, {"encoding": "koi8-r"}),
    ],
)
def test_the_live_model_keeps_its_own_reading(job, respell, before, after):
    table = signal_table()
    table["z"] = (table.y + np.random.default_rng(1).normal(0, 9, ROWS)).round(1)
    assert write(job, respell(table), data=before).run().outcome == "promoted"
    result = write(job, None, data=after).run(until="evaluate")
    assert gate_rmse(job) == pytest.approx(served_rmse(job, table.y, table.user), rel=1e-6)
    assert any("was scored with its own data." in warning for warning in result.warnings)


def test_a_lost_marker_does_not_promote_a_worse_model(job):
    write(job, marker(signal_table()), data={"missing": [-999]}).run()
    assert (write(job, None).run().outcome, job.live()) == ("rejected", 1)


def test_an_added_marker_does_not_flatter_the_live_model(job):
    table = signal_table()
    write(job, table).run()
    result = write(job, marker(table), data={"missing": [-999]}).run()
    assert gate_rmse(job) == pytest.approx(served_rmse(job, table.y, table.user), rel=1e-6)
    assert result.outcome == "promoted"


def test_a_column_whose_inferred_type_changes_is_read_as_in_training(job):
    table = version_numbers(signal_table())
    write(job, table.assign(x=table.x.mask(every(5), "beta"))).run()
    write(job, table, data={"decimal": "."}).run(until="evaluate")
    assert gate_rmse(job) == pytest.approx(served_rmse(job, table.y, table.user), rel=1e-6)


def test_an_earlier_version_keeps_its_own_reading(job):
    table = signal_table()
    rare_marker = table.assign(x=table.x.mask(every(50), 1.5))
    write(job, rare_marker, data={"missing": [1.5]}).run()
    assert write(job, None, gate={"tolerance": 0.5}).run().outcome == "promoted"
    job.run("train.seed=1", until="evaluate")
    for model, version in (("version 1", 1), ("live", 2)):
        expected = served_rmse(job, table.y, table.user, version)
        assert gate_rmse(job, model) == pytest.approx(expected, rel=1e-6)


def test_files_that_need_the_new_settings_are_scored_with_them(job):
    table = signal_table()
    write(job, table).run()
    table["x"] = table.x.mask(every(20))
    write(job, table.fillna("unknown"), data={"missing": ["unknown"]}).run(until="evaluate")
    assert any("scored with the spec's data.missing" in text for text in job.result.warnings)
    write(job, table)
    assert gate_rmse(job) == pytest.approx(served_rmse(job, table.y, table.user), rel=1e-6)


def test_a_live_model_without_an_encoding_reads_files_that_now_need_one(job, command):
    table = signal_table()
    table["x"] = np.where(table.x > 0, "Köln", "Zürich")
    write(job, table).run()
    expected = served_rmse(job, table.y, table.user)
    write(job, table.to_csv(index=False).encode("cp1252"), data={"encoding": "cp1252"})
    job.run(until="evaluate")
    assert gate_rmse(job) == pytest.approx(expected, rel=1e-6)

    before, after = job.folder / "served.parquet", job.folder / "after.parquet"
    arguments = ["predict", "job", job.folder / "data.csv", "-o", after, "--store", job.store]
    assert "data.encoding" in command(*arguments, status=2)
    command(*arguments, "--set", "data.encoding=cp1252")
    assert pd.read_parquet(after).equals(pd.read_parquet(before))


def test_a_live_model_that_no_setting_helps_is_incomparable(job):
    table = signal_table()
    write(job, table).run()
    result = write(
        job, table.assign(x=np.where(table.x > 0, "high", "low")), data={"text": ["x"]}
    ).run()
    assert result.outcome == "rejected"
    assert "the column 'x' has changed type" in result.reason


@pytest.mark.parametrize("task", ["regression", "multiclass"])
def test_a_marker_that_is_lost_from_the_target_is_no_label(job, task):
    table = signal_table()
    if task == "multiclass":
        table["y"] = np.digitize(table.y, [-2, 2])
    write(job, table.assign(y=table.y.mask(every(5), -999)), task, data={"missing": [-999]}).run()
    before = job.evaluation()
    result = write(job, None, task, gate={"if_incomparable": "beat_constant"}).run()
    assert (result.outcome, job.evaluation().rows) == ("rejected", before.rows)
    for name, value in job.evaluation().baselines["live"].items():
        assert value == pytest.approx(before.metrics[name].value, rel=1e-4)
    assert any("reads their label as missing" in warning for warning in result.warnings)


def test_labels_that_are_read_as_other_numbers_are_incomparable(job):
    table = signal_table()
    table = table.assign(
        x=(10 * table.x).round().astype(int), y=table.y.add(20).map("{:.3f}".format)
    )
    write(job, table, data={"decimal": "."}).run()
    result = write(job, None, data={"decimal": ","}).run()
    assert result.outcome == "rejected"
    assert_names(result.reason, "other labels", "'y'", "data.decimal")


def series_table():
    """Returns shuffled rows, whose label is the feature of the month before, in ambiguous dates."""
    random = np.random.default_rng(0)
    days = pd.to_datetime([f"2024-{month}-{day}" for month in range(1, 7) for day in range(1, 7)])
    table = pd.DataFrame({"user": np.repeat(np.arange(60), len(days)), "day": np.tile(days, 60)})
    table["x"] = random.normal(size=len(table)).round(3)
    table["y"] = table.groupby("user").x.shift(1).fillna(0)
    return table.assign(day=table.day.dt.strftime("%d/%m/%Y")).sample(
        frac=1, random_state=0, ignore_index=True
    )


def test_windows_are_cut_in_the_live_models_own_order(job, monkeypatch):
    monkeypatch.setattr(predict, "_MAX_ROWS_PER_PIECE", 50)
    table = series_table()
    write(job, table, data={"time": "day", "date_order": "dmy"}, window={"length": 2}).run()
    assert job.run("data.date_order=mdy").outcome == "rejected"
    assert gate_rmse(job) == pytest.approx(served_rmse(job, table.y, table.user), rel=1e-5)


def test_a_forecast_keeps_its_rows_and_labels_when_the_files_are_read_again(job):
    table = series_table()
    table["y"] = table.y.mask(table.index % 9 == 0, -999)
    data = {"time": "day", "date_order": "dmy", "lookback": "100d", "missing": [-999]}
    write(job, table, data=data, window={"length": 2, "horizon": 1}).run()
    before = job.evaluation()
    assert job.run("data.missing=[]").outcome == "rejected"
    assert job.evaluation().rows == before.rows
    assert gate_rmse(job) == pytest.approx(before.metrics["rmse"].value, rel=1e-4)
    assert "reads other labels" in job.run("data.date_order=mdy", "data.lookback=null").reason


@pytest.mark.parametrize(
    "sections",
    [{"split": {"folds": 3}}, {"history": {}}, {"history": {}, "window": {"length": 2}}],
    ids=["folds", "history", "history in windows"],
)
def test_examples_made_from_the_files_meet_their_own_labels(job, sections):
    table = series_table()
    table["y"] += table.x
    data = {"time": "day", "date_order": "dmy", "lookback": "100d"}
    assert write(job, table, data=data, **sections).run().outcome == "promoted"
    before = job.evaluation()
    job.run("data.missing=[-999]", until="evaluate")
    assert gate_rmse(job) == pytest.approx(before.metrics["rmse"].value, rel=1e-4)


def test_the_files_are_read_again_only_if_the_readings_differ(job, monkeypatch):
    table = marker(signal_table())
    write(job, table, data={"missing": [-999]}).run()
    with monkeypatch.context() as patch:
        patch.delattr(VersionExamples, "rows")
        assert "live" in job.run("train.seed=1", until="evaluate").baselines["y"]

    def replace_file():
        table[:-1].to_csv(job.folder / "data.csv", index=False)

    with pytest.raises(InputError, match="changed while the run was reading it"):
        job.run("data.missing=[]", before={"evaluate": replace_file})
