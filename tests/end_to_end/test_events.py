"""Models that read the events themselves, and embeddings."""

import json

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pytest
import torch
from support.job import Job, files_holding
from support.logs import orders, write_log
from support.messages import assert_names

from userfold.core import InputError, load_model, load_spec
from userfold.core.examples.views import EVENTS, EVENTS_TITLE
from userfold.core.nn.inference import predict_table
from userfold.core.serving.server.live_model import LoadedVersion
from userfold.core.serving.server.protocol import InferenceRequest
from userfold.core.training.warm_start import warm_start_from

OWN_CLASS = """
import torch
from torch import nn

class Reader(nn.Module):
    def __init__(self, shape):
        super().__init__()
        assert shape.events.length == 3 and shape.events.columns == ["kind"]
        self.head = nn.Linear(shape.events.numbers + 1, shape.outputs)

    def forward(self, inputs):
        events = inputs.events
        return self.head(torch.cat([events.numbers[:, -1], events.mask[:, :1]], -1))
"""


def order_decides(users=1200):
    """Everyone has the same rows but for their order, which no aggregate shows."""
    random = np.random.default_rng(0)
    pages = np.array([f"page{number}" for number in range(8)])
    pages_seen = random.permuted(np.tile(pages, (users, 1)), axis=1)
    visits = pd.DataFrame(
        {
            "user": np.repeat(np.arange(users), 8),
            "step": np.tile(np.arange(8), users),
            "page": pages_seen.ravel(),
            "secret": random.random(8 * users),
        }
    )
    is_later = (pages_seen == "page6").argmax(1) > (pages_seen == "page7").argmax(1)
    return visits, pd.DataFrame({"user": np.arange(users), "y": is_later * 1})


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    job = Job(tmp_path_factory.mktemp("events"))
    write_log(job, orders(users=200), history={"events": 6}, scoring={"embedding": True}).run()
    return job


def one_cutoff(job):
    examples = job.rows()
    cutoff = examples["at"].sort_values().iloc[len(examples) // 2]
    return cutoff, examples[examples["at"] == cutoff].sort_values("user")


def test_the_graph_takes_padded_events_and_scores_them_as_predict_does(trained):
    cutoff, examples = one_cutoff(trained)
    feed = {}
    for item in json.loads(trained.bundle_file("signature.json").read_text())["inputs"]:
        if length := item.get("events"):
            padding, dtype = ("", object) if item["dtype"] == "string" else (np.nan, float)
            fields = [[step[item["column"]] for step in steps] for steps in examples[EVENTS]]
            padded = [[padding] * (length - len(values)) + values for values in fields]
            feed[item["name"]] = np.array(padded, dtype)
        else:
            feed[item["name"]] = examples[[item["column"]]].to_numpy(float, na_value=np.nan)
    assert feed["events_kind"].shape == (len(examples), 6)
    expected = onnxruntime.InferenceSession(trained.bundle_file("model.onnx")).run(None, feed)[0]

    log = orders(users=200)
    for given in (log, log[log["at"] < cutoff].sample(frac=1, random_state=0)):
        scores = trained.predict(given, as_of=str(cutoff)).sort_values("user")
        np.testing.assert_allclose(scores.y_pred, expected[:, 0], atol=1e-6)

    # The server takes the same tensors, or the raw rows.
    served = LoadedVersion(trained.registry(), 1)
    np.testing.assert_allclose(served.graph.infer(feed)["y_pred"], expected, atol=1e-6)
    rows = {name: cells.to_numpy(object) for name, cells in log.astype(str).items()}
    outputs = served.infer(InferenceRequest(None, {"as_of": str(cutoff)}, rows, ["y_pred"]))
    served_scores = np.sort(np.ravel(outputs["outputs"][0]["data"]))
    np.testing.assert_allclose(served_scores, np.sort(expected[:, 0]), atol=1e-6)


def test_the_events_have_an_importance_and_can_be_a_reason(trained):
    assert EVENTS_TITLE in trained.result.importance["y"]
    count = len(trained.result.importance["y"]) - 1
    scores = load_model("job", trained.store).predict(orders(users=200), explain=count)
    assert (scores.filter(like="reason_") == EVENTS_TITLE).any(axis=None)


def test_predict_score_and_python_give_the_same_embeddings(trained, command):
    output = trained.folder / "vectors.parquet"
    data = trained.folder / "data.csv"
    command("predict", "job", data, "-o", output, "--store", trained.store, "--embedding")
    vectors = np.stack(pd.read_parquet(output).embedding)
    assert vectors.shape[1] > 16 and len(np.unique(vectors, axis=0)) == len(vectors) == 200
    from_python = load_model("job", trained.store).predict(orders(users=200), embedding=True)
    np.testing.assert_allclose(np.stack(from_python.embedding), vectors, atol=1e-5)
    published = pd.read_parquet(trained.score().artifacts["scores"])
    np.testing.assert_allclose(np.stack(published.embedding), vectors, atol=1e-5)


def fields(job):
    return list(job.split("train")[EVENTS][0][0])


def write_visits(job, visits, labels):
    visits.to_csv(job.folder / "visits.csv", index=False)
    history = {"logs": [{"path": "visits.csv", "time": "step"}]}
    sections = {"history": history, "features": {"exclude": ["secret"]}, "train": {"epochs": 15}}
    return job.write(labels, "binary", **sections)


def test_by_default_it_learns_an_order_that_aggregates_miss_and_a_warm_start_keeps_it(job):
    result = write_visits(job, *order_decides()).run()
    assert result.metrics["y"]["roc_auc"].value > 0.9
    assert fields(job) == ["time_ago", "time_gap", "page", "time_in_log"]

    parent = job.registry().bundle(1).torch_model
    schema = parent.schema.model_copy(deep=True)
    schema.events.categorical[0].vocabulary.insert(0, "a new page")
    child = warm_start_from(parent, parent.model, schema, job.registry().bundle(1).stats).eval()
    rows = pa.Table.from_pandas(job.split("val"))
    np.testing.assert_allclose(predict_table(child, rows), predict_table(parent, rows), atol=1e-6)

    # The live model's events stay, although so few users are not even worth a trial.
    write_visits(job, *order_decides(users=300)).run(until="split-by-user")
    assert "page" in fields(job)


def test_by_default_events_that_do_not_help_are_left_out_of_the_model(job, monkeypatch):
    visits, labels = order_decides()
    labels["x"] = np.random.default_rng(1).normal(size=len(labels))
    labels["y"] = 1 * (labels.x > 0)
    result = write_visits(job, visits, labels).run("train.epochs=5")
    assert EVENTS in job.split("train") and result.metrics["y"]["roc_auc"].value > 0.9
    assert "events_page" not in job.bundle_file("signature.json").read_text()
    assert job.registry().bundle(1).derivation.events is None

    # On large data they are not even stored, unless a quick trial is sure of them.
    monkeypatch.setattr("userfold.core.examples.sequence_trial._MAX_CELLS_ON_TRIAL", 1000)
    job.run("history.max_features=50", until="split-by-user")
    assert EVENTS not in job.split("train")


def test_the_default_model_gains_from_a_rare_category_at_cutoffs(job):
    """Users leave after one of the rarer pages, of which the aggregates say nothing."""
    random = np.random.default_rng(0)
    log = orders(users=1000)
    pages = random.choice(20, len(log), p=[0.1] * 5 + [0.5 / 15] * 15)
    log["kind"] = [f"page{page}" for page in pages]
    is_farewell = pd.Series(pages >= 18)
    log = log[is_farewell.groupby(log.user).cumsum() == is_farewell]
    write_log(job, log, cutoffs={"every": "15d", "active": "30d"}, model={})
    result = job.run("train.epochs=null", "train.learning_rate=0.001", until="evaluate")
    assert result.importance["y"][EVENTS_TITLE] > 0.02


def test_events_stream_when_they_do_not_fit_and_forget_reaches_them(job, command):
    log = orders(users=150)
    log.loc[log.user == 7, "kind"] = "only of user seven"
    train = {"epochs": 1, "memory": "100K"}
    write_log(job, log, history={"events": 4}, train=train).run(until="train")
    assert job.summary("train")["streamed"]
    assert files_holding(job.store, "only of user seven")
    command("forget", "job", "7", "--store", job.store)
    assert not files_holding(job.store, "only of user seven")


def test_a_column_that_mirrors_the_future_is_left_out_of_the_events(job):
    log = orders(users=200)
    log["total"] = log.groupby("user").amount.transform("size")
    write_log(job, log, history={"events": 4}).run(until="split-by-user")
    assert fields(job) == ["time_ago", "time_gap", "amount", "kind", "time_in_log"]


def test_a_users_own_class_gets_the_events_at_cutoffs_and_with_folds(job):
    (job.folder / "event_reader.py").write_text(OWN_CLASS)
    sections = {"model": {"name": "event_reader:Reader"}, "code": ".", "split": {"folds": 2}}
    write_log(job, orders(users=150), history={"events": 3}, train={"epochs": 1}, **sections).run()
    inputs = json.loads(job.bundle_file("signature.json").read_text())["inputs"]
    assert "events_amount" in [item["name"] for item in inputs]
    assert job.predict(orders(users=150)).y_pred.nunique() > 50


@pytest.mark.parametrize(
    ("history", "names"),
    [
        ({"bucket": "7d"}, ["history.bucket", "history.events"]),
        ({"events": -1}, ["history.events"]),
    ],
)
def test_settings_that_cannot_work_are_refused(job, history, names):
    write_log(job, orders(users=5), history=history)
    with pytest.raises(InputError) as error:
        load_spec(job.spec_file)
    assert_names(str(error.value), *names)


def test_events_that_helped_stay_and_the_same_log_is_not_trained_on_again(job, monkeypatch):
    monkeypatch.setattr("userfold.core.training.loop.choose_event_share", lambda *_: 0.5)
    write_log(job, orders(users=800), cutoffs={"every": "60d"}).run()
    assert job.registry().bundle(1).schema.events.passes.is_optional
    resume, weights = f"train.resume={job.result.run}", job.weights()
    assert job.run().outcome == "unchanged"

    # Its checkpoint still fits, although the events are no longer on trial.
    job.run(resume, "train.epochs=0", until="train")
    assert not job.features()["events"]["passes"]["is_optional"]
    torch.testing.assert_close(job.weights(), weights)


def test_a_checkpoint_without_events_is_refused_with_the_setting_that_resumes_it(job):
    write_log(job, orders(users=800), cutoffs={"every": "120d"})
    resume = f"train.resume={job.run('history.events=0', until='train').run}"
    with pytest.raises(InputError, match=r"history\.events: 0"):
        job.run(resume, until="train")
