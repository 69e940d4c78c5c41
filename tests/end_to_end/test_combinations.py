"""Kinds and views of examples, and the settings of targets, work together."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support.job import ROOT

from userfold.core import InputError
from userfold.core.serving.server.live_model import LoadedVersion
from userfold.core.serving.server.protocol import InferenceRequest

DAYS = 40


def visits(job, users=60):
    """`y` needs the day before, the user's level from long ago, and an attribute."""
    random = np.random.default_rng(0)
    user, day = np.repeat(np.arange(users), DAYS), np.tile(np.arange(DAYS), users)
    table = pd.DataFrame({"user": user, "t": day, "x": random.normal(size=len(day))})
    level, size = random.normal(size=(2, users))
    pd.DataFrame({"user": range(users), "size": size}).to_csv(job.folder / "users.csv", index=False)
    x_before = table.groupby("user").x.shift(1).fillna(0)
    table["y"] = x_before + level[user] + size[user] + random.normal(0, 0.1, len(day))
    return table.sample(frac=1, random_state=0, ignore_index=True)


def write(job, table, **sections):
    defaults = {
        "data": {"time": "t"},
        "window": {"length": 3},
        "history": {"max_features": 30},
        "attributes": {"path": "users.csv"},
        "model": {"name": "linear"},
        "train": {"epochs": 15},
    }
    return job.write(table, **(defaults | sections))


def test_each_step_of_a_window_has_its_own_history(job, monkeypatch):
    monkeypatch.setattr("userfold.core.examples.features._CELLS_PER_SHARD", 3000)
    table = visits(job).assign(stay=lambda rows: np.where(rows.t < 25, "second", "first"))
    assert write(job, table, data={"time": "t", "sequence": "stay"}).run().outcome == "promoted"
    assert job.evaluation().metrics["r2"].value > 0.8
    test = job.split("test")
    assert list(test.t) == [*range(25, DAYS), *range(25)] * test.user.nunique()
    assert list(test["count"]) == list(test.t)

    scores = job.predict(table)
    assert scores[["user", "t"]].equals(table[["user", "t"]])
    predicted = test.merge(scores, on=["user", "t"])
    rmse = job.evaluation().metrics["rmse"].value
    assert ((predicted.y_pred - predicted.y) ** 2).mean() ** 0.5 == pytest.approx(rmse, rel=1e-4)

    # Neither a later row nor a row's own label changes its score.
    changed = table.assign(y=table.y + 9 * (table.t >= 20), x=table.x + 9 * (table.t > 20))
    is_same = np.isclose(job.predict(changed).y_pred, scores.y_pred, atol=1e-5)
    assert list(is_same) == list(table.t <= 20)
    with pytest.raises(InputError, match="no user or no time"):
        job.predict(table.assign(t=table.t.mask(table.index == 0)))

    job.run("history.max_features=3")
    assert job.evaluation().baselines["live"]["rmse"] == pytest.approx(rmse, rel=1e-5)


def test_a_forecast_with_history_holds_out_the_newest_rows(job):
    window = {"length": 3, "horizon": 1}
    result = write(job, visits(job), window=window, split={"holdout": 10}).run()
    assert result.outcome == "promoted"
    assert job.split("train").t.max() == DAYS - 11
    sizes = job.summary("split-by-user")["splits"]
    assert sizes["future"]["rows"] == 10 * sizes["train"]["users"]
    assert job.evaluation().metrics["rmse"].value < job.evaluation().baselines["last_value"]["rmse"]

    # At the next row, this feature is the label.
    with pytest.raises(InputError, match=r"window\.known.*y_last"):
        write(job, None, window=window | {"known": ["y_last"]}).run()


def test_several_horizons_take_a_condition_and_a_combined_score(job):
    table = visits(job)
    table = table.assign(y=table.y > 0, buys=(table.y > 0) & (table.x > 0))
    targets = [
        {"column": "y", "task": "binary"},
        {"column": "buys", "task": "binary", "given": "y"},
    ]
    sections = {"targets": targets, "window": {"length": 3, "horizon": [1, 2]}, "history": None}
    write(job, table, score={"y_1": 1, "buys_2": 3}, **sections).run()
    scores = job.predict(table)
    assert (scores.buys_pred_1 < scores.y_pred_1).all()
    assert (scores.buys_pred_2 < scores.y_pred_2).all()
    np.testing.assert_allclose(scores.score, scores.y_pred_1 + 3 * scores.buys_pred_2, rtol=1e-5)
    with pytest.raises(InputError, match=r"score: 'buys'.*buys_[12]"):
        write(job, None, score={"buys": 1}, **sections).run()


def load_samples(job, table):
    samples = job.registry().bundle(1).schema.samples
    [tensor] = samples.load(samples.uris(pa.table(table[["file"]])), [range(len(table))])
    return tensor.numpy()


@pytest.mark.parametrize(
    ("condition", "sample_name"), [("qty > 0.1", "file"), ("file <> '3.npy'", "file.sample")]
)
def test_the_server_shapes_the_rows_beside_their_samples(job, condition, sample_name):
    table = pd.DataFrame({"user": np.arange(240) % 40, "qty": np.arange(240) % 7})
    table["y"] = np.random.default_rng(0).random(240)
    table["file"] = [f"{row}.npy" for row in table.index]
    for row in table.itertuples():
        np.save(job.folder / row.file, np.full((3, 3), 100 * row.y))
    samples = {"column": "file", "root": ".", "dataset": "custom_models:Scans", "workers": 0}
    data = {"samples": samples, "derive": {"qty": "qty / 10"}, "filter": condition}
    sections = {"model": {"name": "custom_models:ScanNet"}, "code": str(ROOT / "examples")}
    job.write(table.assign(y=table.y + table.qty), data=data, **sections).run()

    served, rows = LoadedVersion(job.registry(), 1), table[:20]
    assert served.metadata()["inputs"][-1]["name"] == sample_name
    inputs = {"qty": rows.qty.to_numpy(float), "file": rows.file.to_numpy(object)}
    inputs[sample_name] = load_samples(job, rows)
    [output] = served.infer(InferenceRequest(None, {}, inputs, []))["outputs"]
    scores = np.array(output["data"], float)
    is_kept = rows.qty > 1 if sample_name == "file" else rows.index != 3
    np.testing.assert_allclose(scores[is_kept], job.predict(rows).y_pred, rtol=1e-5)
    assert np.isnan(scores[~is_kept]).all()


def test_a_row_has_its_sample_beside_its_history(job):
    table = visits(job, users=30).query("t < 8").reset_index(drop=True)
    table["file"] = [f"{row}.npy" for row in table.index]
    for row in table.itertuples():
        np.save(job.folder / row.file, np.full((3, 3), 100 * row.y))
    samples = {"column": "file", "root": ".", "dataset": "custom_models:Scans", "workers": 0}
    sections = {"model": {"name": "custom_models:ScanNet"}, "code": str(ROOT / "examples")}
    write(job, table, data={"time": "t", "samples": samples}, window=None, **sections).run()
    assert {"size", "y_last"} <= {feature["column"] for feature in job.features()["numeric"]}

    scores = job.predict(table)
    test = job.split("test").merge(scores, on=["user", "t"])
    rmse = job.evaluation().metrics["rmse"].value
    assert ((test.y_pred - test.y) ** 2).mean() ** 0.5 == pytest.approx(rmse, rel=1e-4)
    assert not np.allclose(job.predict(table.assign(file="0.npy")).y_pred, scores.y_pred)

    # The server takes the sample as a tensor, and opens no file that a request names.
    served = LoadedVersion(job.registry(), 1)
    inputs = {item["name"]: item["shape"] for item in served.metadata()["inputs"]}
    assert inputs["file"] == [-1, 1, 3, 3]
    events = {name: cells.to_numpy() for name, cells in table.astype({"file": object}).items()}
    with pytest.raises(InputError, match="'file' must be FP32"):
        served.infer(InferenceRequest(None, {}, events, []))
    events["file"] = load_samples(job, table)
    [output] = served.infer(InferenceRequest(None, {}, events, ["y_pred"]))["outputs"]
    np.testing.assert_allclose(output["data"], scores.y_pred, rtol=1e-5)
    derived = served.graph.metadata()["inputs"]
    tensors = {item["name"]: np.zeros([2, *item["shape"][1:]]) for item in derived}
    [output] = served.infer(InferenceRequest(None, {}, tensors, []))["outputs"]
    assert output["shape"] == (2, 1)
