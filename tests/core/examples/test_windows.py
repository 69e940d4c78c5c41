import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from userfold.core import InputError, Inputs, Shape
from userfold.core.examples.windows import Windows
from userfold.core.features.schema import FeatureSchema, NumberFeature
from userfold.core.io import shuffle as external_sort
from userfold.core.nn.building import build_network
from userfold.core.nn.examples import Examples
from userfold.core.nn.preprocess import Preprocess
from userfold.core.spec import parse_spec
from userfold.core.spec.model import Model

MODELS = ["gru", "lstm", "tcn"]
SPEC = "name: a\ndata: {path: d, user: user}\ntargets: [{column: y, task: regression}]\n"


def series(users=40, steps=40):
    """Shuffled rows, where y needs the x of two steps before."""
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {"user": np.repeat(range(users), steps), "t": np.tile(range(steps), users)}
    )
    table["x"] = random.normal(size=len(table)).round(5)
    table["kind"] = random.choice(["a", "b"], len(table))
    table["y"] = table.groupby("user").x.shift(2).fillna(0) + (table.kind == "a")
    return table.sample(frac=1, random_state=0).reset_index(drop=True)


def write(job, table, model="gru", task="regression", **window):
    sections = {"data": {"time": "t"}, "window": {"length": 5} | window, "train": {"epochs": 12}}
    exact = {"jitter": 0} if model in MODELS else {}
    return job.write(table, task, model={"name": model, "hidden": [16]} | exact, **sections)


def examples_of(table, stride=None, **settings):
    """With x and y both the row's number, so that a window shows where it came from."""
    defaults = {
        "user": "user",
        "sequence": "run",
        "time": "t",
        "every_step": False,
        "max_gap": None,
    }
    schema = FeatureSchema(
        numeric=[NumberFeature(column="x", source="number", fill=0, chain=[], flag_missing=False)],
        binary=[],
        categorical=[],
        targets=[{"column": "y", "task": "regression", "source": "number", "constant": [0]}],
        windows=Windows(**defaults | settings),
    )
    rows = pa.Table.from_pandas(table.assign(x=table.index + 0.0, y=table.index + 0.0))
    return Examples.encode(rows, schema, Preprocess(schema.numbers), stride)


@given(
    st.lists(st.tuples(st.integers(0, 2), st.integers(0, 1), st.integers(0, 20)), min_size=1),
    st.integers(1, 6),
    st.integers(0, 3),
    st.sampled_from([None, 3]),
    st.booleans(),
)
def test_a_window_holds_the_past_of_its_own_series(rows, length, horizon, max_gap, every_step):
    table = pd.DataFrame(sorted(rows), columns=["user", "run", "t"])
    breaks = table[["user", "run"]].diff().ne(0).any(axis=1) | (table.t.diff() > (max_gap or 99))
    member = breaks.cumsum()
    examples = examples_of(
        table, length=length, horizon=horizon, max_gap=max_gap, every_step=every_step
    )
    [(inputs, labels, *_)] = examples.batches(len(table), examples.indices)
    for row in table.index:
        own = list(table.index[member == member[row]])
        past = [other for other in own if other <= row][-length:]
        padding = [0] * (length - len(past))
        assert inputs.numbers[row, :, 0].tolist() == padding + past
        assert inputs.mask[row].tolist() == padding + [1] * len(past)
        expected = [step + horizon if step + horizon in own else -1 for step in past]
        expected = [-1] * len(padding) + expected if every_step else expected[-1]
        assert labels[row, ..., 0].nan_to_num(-1).tolist() == expected


def test_a_stride_counts_back_from_the_last_label():
    table = pd.DataFrame({"user": [0] * 8 + [1] * 3, "run": 0, "t": range(11)})
    assert examples_of(table, stride=3, length=2, horizon=1).indices.tolist() == [0, 3, 6, 9]


def test_memory_does_not_grow_with_the_length():
    table = pd.DataFrame({"user": 0, "run": 0, "t": range(2000)})

    def size(length):
        held = vars(examples_of(table, length=length, horizon=0)).values()
        return sum(value.nbytes for value in held if isinstance(value, torch.Tensor))

    assert size(1000) == size(2)


@pytest.mark.parametrize("name", MODELS)
def test_a_step_sees_neither_later_steps_nor_padding(name):
    torch.manual_seed(0)
    network = build_network(
        Model(name=name, hidden=[8, 8]), Shape(2, [4], 1, length=9, every_step=True)
    ).eval()
    numbers, categories = torch.randn(1, 9, 2), torch.randint(4, (1, 9, 1))
    whole = network(Inputs(numbers, categories, torch.ones(1, 9)))
    # The first five steps again, behind four of padding.
    mask = torch.tensor([[0.0] * 4 + [1.0] * 5])
    short = network(Inputs(numbers.roll(4, 1), categories.roll(4, 1), mask))
    torch.testing.assert_close(short[..., 4:, :], whole[..., :5, :])


@pytest.mark.parametrize("model", [*MODELS, "mlp"])
def test_a_model_learns_exports_and_predicts_in_input_order(job, model):
    table = series()
    assert write(job, table, model).run().metrics["y"]["r2"].value > 0.9
    scores = job.predict(table.drop(columns="y"))
    pd.testing.assert_frame_equal(scores[["user", "t"]], table[["user", "t"]])
    assert scores.y_pred.corr(table.y) > 0.95
    for steps in (5, 2):  # a whole window, and a short history
        rows = table[(table.user == 3) & (table.t < steps)].sort_values("t")
        assert list(job.predict(rows).y_pred) == pytest.approx(
            list(scores.y_pred[rows.index]), abs=1e-5
        )
        [y_pred] = job.onnx(rows.set_index("t").reindex(range(steps - 5, steps)), length=5)
        assert y_pred.tolist() == [[pytest.approx(scores.y_pred[rows.index[-1]], abs=1e-5)]]


@pytest.mark.parametrize(("task", "shape"), [("regression", (2, 35)), ("multiclass", (2, 35, 3))])
def test_35_days_in_and_35_values_out(job, task, shape):
    table = series()
    if task == "multiclass":
        table["y"] = np.digitize(table.y, [0, 1])
    result = write(job, table, "tcn", task, length=35, predict="every").run()
    assert result.outcome == "promoted"
    rows = table[(table.user < 2) & (table.t < 35)].sort_values(["user", "t"])
    [y_pred] = job.onnx(rows, length=35)
    assert y_pred.shape == shape
    values = y_pred.argmax(-1) if task == "multiclass" else y_pred
    np.testing.assert_allclose(values.ravel(), job.predict(rows).y_pred, atol=1e-4)


def test_a_forecast_uses_the_past_and_is_compared_with_naive_ones(job):
    table = series()[["user", "t"]]
    table["y"] = np.sin(table.t * 0.9 + table.user) + table.user % 3
    result = write(job, table, horizon=2).run()
    test = job.split("test")
    own = test.groupby("user").y
    naive = {"last_value": test.y, "user_mean": own.transform(lambda y: y.expanding().mean())}
    for name, forecast in naive.items():
        rmse = ((own.shift(-2) - forecast) ** 2).mean() ** 0.5
        assert result.baselines["y"][name]["rmse"] == pytest.approx(rmse)
        assert result.metrics["y"]["rmse"].value < rmse / 2
    assert "live" in job.run("window.length=7").baselines["y"]
    assert "another horizon" in job.run("window.horizon=1").reason


@pytest.mark.parametrize("predict", ["last", "every"])
def test_noise_cannot_be_forecast_from_itself(job, predict):
    table = series().assign(y=lambda rows: rows.x)[["user", "t", "y"]]
    assert write(job, table, horizon=1, predict=predict).run().metrics["y"]["r2"].value < 0.05


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("window: {length: 3}\nfeatures: {numeric: y}", "window.horizon of 1 or more"),
        ("model: {name: gru}", "Add window"),
        ("model: {name: mlp}\nwindow: {length: 3, predict: every}", "would see later steps"),
        ("window: {length: 3, max_gap: 2h}", "Set data.time"),
        ("window: {length: 3, max_gap: 2m}", "unknown unit"),
    ],
)
def test_a_window_that_cannot_work_is_refused(extra, message):
    with pytest.raises(InputError, match=message):
        parse_spec(SPEC + extra)


def test_rows_are_put_in_order_across_files_and_buckets(job, location, monkeypatch):
    monkeypatch.setattr(external_sort, "CELLS_IN_BUCKET", 2000)
    monkeypatch.setattr(external_sort, "CELLS_IN_GROUP", 500)
    table = series().assign(run=lambda rows: rows.kind, t=lambda rows: rows.t // 3)
    job.write(table[:700], file="d/1.csv").write(table[700:], file="d/2.parquet")
    sections = {"data": {"time": "t", "sequence": "run"}, "window": {"length": 5}}
    job.store = location
    job.write(None, file="d", **sections).run()
    for _, rows in job.rows().groupby("user"):
        assert (np.diff(rows.index) == 1).all()
        expected = table[table.user == rows.user.iloc[0]].sort_values(["run", "t"], kind="stable")
        assert list(rows.x) == list(expected.x)
    assert len(job.rows()) == len(job.predict(table)) == len(table)


def test_gaps_and_equal_times_are_kept_and_counted(job, capsys):
    minutes = pd.to_timedelta([4320, 0, 1440, 1440] * 3, "min")
    table = pd.DataFrame(
        {"user": np.repeat([1, 2, 3], 4), "t": pd.Timestamp("2025-01-01") + minutes}
    )
    write(job, table.assign(x=table.index % 4, y=1), max_gap="36h").run(until="split-by-user")
    assert list(job.rows().x) == [1, 2, 3, 0] * 3
    output = capsys.readouterr().out
    assert all(
        f"3 {what}" in output for what in ("rows with the same", "gaps of", "gaps that start")
    )
    with pytest.raises(InputError, match="holds plain numbers"):
        write(job, series(), max_gap="3d").run()


def test_a_row_without_a_time_is_refused(job):
    table = series()
    table.loc[5, "t"] = None
    with pytest.raises(InputError, match="no value in the time column 't'"):
        write(job, table).run()
