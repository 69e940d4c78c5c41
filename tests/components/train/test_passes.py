"""One pass over a user's events gives each example what it gets alone, and true free labels."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from support.job import Job
from support.logs import CHURN, SPEND, day, orders, write_log

from userfold.core.examples.views import LATER_EVENTS
from userfold.core.nn.examples import Examples
from userfold.core.nn.passes import FreeLabelLoss
from userfold.core.store import open_store
from userfold.core.training.validation import score_events

SALES = CHURN | {"label": CHURN["label"] | {"where": {"kind": ["sale"]}}}
HISTORIES = {
    "rows": {"events": 80},
    "buckets": {"events": 64, "bucket": "5d"},
    "cut": {"events": 4},
}
LOG = orders(users=60)


@pytest.fixture(scope="module", params=HISTORIES)
def trained(request, tmp_path_factory):
    job = Job(tmp_path_factory.mktemp("passes"))
    sections = {"history": HISTORIES[request.param], "targets": [SALES], "train": {"epochs": 1}}
    write_log(job, LOG, **sections).run(until="train")
    model = job.output("train").load_predictor(open_store(job.store))
    rows = job.split("train")
    table = pa.Table.from_pandas(rows)
    passes = Examples.encode(table, model.schema, model.preprocess, in_passes=True).passes
    return request.param, model, rows, passes


@torch.no_grad()
def test_examples_in_a_pass_get_the_vectors_that_they_get_alone(trained):
    kind, model, rows, passes = trained
    encoder = model.causal_encoder
    alone = Examples.encode(pa.Table.from_pandas(rows), model.schema, model.preprocess)
    [batch] = alone.batches(alone.count, alone.indices)
    is_example = passes.weights[..., 0] > 0
    vectors = encoder.read(encoder.states(passes.events), passes.moments)[is_example]
    torch.testing.assert_close(vectors, encoder.embedding(batch.inputs.events))
    torch.testing.assert_close(passes.labels[is_example], batch.labels)
    assert (len(passes.mask) == rows.user.nunique()) == (kind != "cut")


@torch.no_grad()
def test_validation_in_passes_scores_a_sample_of_the_labelled_rows_as_alone(trained):
    kind, model, rows, _ = trained
    label = rows[SALES["column"]]
    rows = rows.assign(**{label.name: label.astype("Float64").mask(rows.index % 3 == 1)})
    table, cpu = pa.Table.from_pandas(rows), torch.device("cpu")

    def encode(in_passes):
        settings = (model.schema, model.preprocess, 1)
        shards = [
            Examples.encode(part, *settings, in_passes=in_passes)
            for part in (table[:50], table[50:])
        ]
        examples = Examples.join(shards, len(table), cpu)
        examples.indices = examples.indices[::2]
        return examples

    shared, alone = encode(in_passes=True), encode(in_passes=False)
    assert (shared.passes.mask.shape[1] < model.schema.events.length) == (kind != "cut")
    [batch] = alone.batches(alone.count, alone.indices)
    expected = model.causal_encoder(batch.inputs.events)
    assert expected.scores.std() > 1e-4
    torch.testing.assert_close(score_events(model, shared), expected)


def test_free_labels_are_what_the_log_holds_after_each_tick(trained):
    kind, model, rows, passes = trained
    labels = model.schema.events.passes.free_labels
    moments, totals, is_used = FreeLabelLoss(labels).targets(passes)
    examples_so_far = (passes.weights[..., 0] > 0).sum(1).cumsum(0).numpy()
    newest = rows.iloc[examples_so_far - 1]
    assert (labels.stride > 1) == (kind == "cut")
    checked = []
    for index, (user, time) in enumerate(zip(newest.user, newest["at"], strict=True)):
        own = LOG[LOG.user == int(user)]
        days = (own["at"] - time.tz_localize(None)).dt.days.to_numpy()
        end = 30 if time == rows["at"].max() else 0
        if kind == "cut" and end:
            continue  # its pass goes on only if no step is cut off by then
        for tick, span in is_used[index].nonzero().tolist():
            start = end - (tick + 1) * labels.stride * labels.tick
            stop = start + labels.spans[span] * labels.tick
            is_within = (days >= start) & (days < stop)
            expected = [is_within.any(), (is_within & (own.kind == "sale")).any()]
            assert stop <= end and (totals[index, tick, span, :2] > 0).tolist() == expected
            if kind == "rows":
                past = days[days < start]
                assert moments[index, tick].tolist() == [len(past), start - past.max()]
            checked.append(expected)
    assert len(checked) > 100 and len(np.unique(checked, axis=0)) == 3


@pytest.mark.parametrize(
    "sections",
    [{"split": {"holdout": "30d"}}, {"data": {"label_delay": "20d"}}, {}],
    ids=["holdout", "label_delay", "other users"],
)
def test_no_row_that_training_may_not_see_changes_the_weights(tmp_path, sections):
    def weights(name, log):
        (tmp_path / name).mkdir()
        job = Job(tmp_path / name)
        history, train = {"events": 64, "bucket": "5d"}, {"epochs": 1}
        write_log(job, log, history=history, train=train, **sections).run(until="train")
        return job, job.weights()

    job, expected = weights("first", LOG)
    rows = job.split("train")
    assert rows[LATER_EVENTS].notna().any()
    end_of_labels = rows["at"].max().tz_localize(None) + pd.Timedelta(days=30)
    if sections:
        assert end_of_labels <= day(280)
        is_hidden = LOG["at"] >= end_of_labels
    else:
        is_hidden = LOG.user.isin(job.split("test").user.astype(int))
    changed = LOG.assign(amount=LOG.amount.where(~is_hidden, LOG.amount + 1))
    torch.testing.assert_close(weights("second", changed)[1], expected, rtol=0, atol=0)


def test_a_resumed_run_ends_with_the_same_weights(tmp_path):
    jobs = []
    for name, lengths in {"whole": [2], "resumed": [1, 2]}.items():
        (tmp_path / name).mkdir()
        jobs.append(job := write_log(Job(tmp_path / name), LOG, history={"events": 8}))
        job.run(f"train.epochs={lengths[0]}", until="train")
        for epochs in lengths[1:]:
            resume = f"train.resume={job.result.run}"
            job.run(f"train.epochs={epochs}", resume, until="train")
    torch.testing.assert_close(jobs[1].weights(), jobs[0].weights(), rtol=0, atol=0)


def test_other_tasks_folds_and_warm_starts_work_with_passes(job):
    comeback = {"aggregate": "first", "within": "45d"}
    targets = [
        CHURN,
        SPEND | {"interval": 0.8},
        {"column": "comeback", "task": "time_to_event", "label": comeback},
    ]
    sections = {"history": {"events": 12, "bucket": "15d"}, "split": {"folds": 2}}
    train = {"epochs": 4, "warm_start": True}
    log = orders(users=200)
    write_log(job, log, targets=targets, train=train, **sections).run()
    members = job.registry().bundle(1).torch_model.members
    assert all(member.causal_encoder.head.weight.any() for member in members)
    assert job.predict(log).filter(like="_pred").notna().all(axis=None)
    result = job.run("train.epochs=1", until="train")
    assert not [text for text in result.warnings if "starts cold" in text]
