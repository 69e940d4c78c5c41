"""Next items, at cut-offs and row by row."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from support.job import shared_between_tests
from support.logs import NEXT, baskets, day, write_log
from support.messages import assert_names

from userfold.core import load_spec
from userfold.core.errors import InputError
from userfold.core.features.schema import CategoryFeature, EventSchema, NumberFeature
from userfold.core.inference.scoring import score_files
from userfold.core.nn import item_ranker
from userfold.core.nn.networks.interface import EventInputs
from userfold.core.nn.predictor import Predictor
from userfold.core.registry.score_sets import ScoreSets
from userfold.core.registry.versions import find_bundle
from userfold.core.serving.server.raw_input_model import RawInputModel
from userfold.core.spec.model import Model
from userfold.core.store import open_store
from userfold.core.tasks.base import Ranking
from userfold.core.tasks.catalogue import item_keys
from userfold.core.tasks.item_rules import Followers, PastItems, own_most_frequent
from userfold.core.training.warm_start import CannotWarmStart, warm_start_from

OWN_CLASS = """
from torch import nn

class Context(nn.Linear):
    def __init__(self, shape):
        super().__init__(shape.numbers, shape.outputs)

    def forward(self, inputs):
        return super().forward(inputs.numbers)
"""
MONTH = pd.Timedelta(days=30)
SETTINGS = {"targets": [NEXT], "model": {}, "train": {"epochs": 12}, "cutoffs": {"every": "30d"}}


def metrics_by_hand(lists, labels):
    rows = []
    for ranked, right in zip(lists, labels, strict=True):
        gains = [1 / np.log2(rank + 2) for rank in range(len(ranked))]
        hits = [item in right for item in ranked]
        rows.append([np.dot(gains, hits) / sum(gains[: len(right)]), sum(hits) / len(right)])
    return np.mean(rows, axis=0)


def judged_by_hand(scores, log, start):
    span = log[log["at"].between(start, start + MONTH, "left")]
    labels = span.groupby("user")["product"].agg(set)
    scores = scores[scores.user.isin(labels.index)]
    return metrics_by_hand(scores.y_pred, labels[scores.user])


@shared_between_tests
def trained(job):
    """Every user also buys a product that nobody else has."""
    log = baskets()
    private = log.groupby("user").tail(8).drop_duplicates("user")
    private["product"] = "own" + private.user.astype(str)
    log = pd.concat([log, private]).sort_values("at", kind="stable")
    assert write_log(job, log, **SETTINGS).run().version == 1, job.result.reason
    return log


def test_the_gate_measures_what_predict_lists(job):
    log, evaluation = trained(job), job.evaluation()
    assert set(evaluation.baselines) == {"constant", "popular", "own_frequent", "follows_last"}
    best = max(rule["ndcg"] for rule in evaluation.baselines.values())
    assert evaluation.metrics["ndcg"].value > best
    assert "NDCG" in Path(job.result.artifacts["report"]).read_text()

    by_cutoff, sizes = [], []
    for cutoff in pd.to_datetime(evaluation.cutoffs, unit="s"):
        scores = job.predict(log, as_of=str(cutoff))
        scores = scores[scores.user.isin(job.users()["test"])]
        by_cutoff.append(judged_by_hand(scores, log, cutoff))
        buyers = log.user[log["at"].between(cutoff, cutoff + MONTH, "left")]
        sizes.append(scores.user.isin(buyers).sum())
    measured = [evaluation.metrics[name].value for name in ("ndcg", "recall")]
    assert measured == pytest.approx(np.average(by_cutoff, 0, sizes), abs=1e-3)
    assert all(len(set(items)) == 5 for items in scores.y_pred)
    assert (np.diff(np.stack(scores.y_scores)) <= 0).all()
    catalogue = job.features()["targets"][0]["catalogue"]
    assert sorted(catalogue) == sorted(f"p{n}" for n in range(60))
    assert any("only one training user" in warning for warning in job.result.warnings)


def test_ndcg_chooses_the_best_epoch(job):
    trained(job)
    epochs = job.output("train").summary.history
    assert [epoch.monitor_value for epoch in epochs] == [-e.validation["y/ndcg"] for e in epochs]


def test_a_list_depends_on_neither_the_future_nor_the_order_of_lines(job):
    log = trained(job)
    scores = job.predict(log, as_of=str(day(120)))
    past = log[log["at"] < day(120)].sample(frac=1, random_state=0)
    pd.testing.assert_frame_equal(job.predict(past, as_of=str(day(120))), scores)

    bundle = find_bundle(job.result.artifacts["bundle"], job.store)
    rows = past[past.user == scores.user[0]].astype({"at": str})
    request = {
        name: np.asarray(cells, float if name == "user" else object) for name, cells in rows.items()
    }
    served, _ = RawInputModel(bundle).infer(request, str(day(120)))
    assert served["y_pred"].tolist() == [list(scores.y_pred[0])]

    files = [str(job.folder / name) for name in ("data.csv", "out.csv")]
    score_files(bundle, bundle.spec(), *files, str(day(120)), embedding=True)
    written = pd.read_csv(files[1])
    assert json.loads(written.y_pred[0]) == list(scores.y_pred[0])
    assert len(json.loads(written.embedding[0])) > 64
    with pytest.raises(InputError, match="list"):
        score_files(bundle, bundle.spec(), *files, reasons=1)


def test_items_come_and_go_between_versions(job):
    log = trained(job)
    live_ndcg = job.evaluation().metrics["ndcg"].value
    renamed = log.assign(product=log["product"].replace({"p0": "new0", "p11": "new11"}))
    renamed.to_csv(job.folder / "data.csv", index=False)
    job.run("train.warm_start=true", "train.epochs=1", "train.learning_rate=1e-6")
    assert job.summary("train")["warm_started"]
    evaluation = job.evaluation()
    assert 0.9 * live_ndcg < evaluation.baselines["live"]["ndcg"] < live_ndcg
    assert evaluation.metrics["ndcg"].value > 0.9 * live_ndcg
    catalogue = job.features()["targets"][0]["catalogue"]
    assert "new0" in catalogue and "p0" not in catalogue


def test_an_own_class_starts_cold_when_the_items_change_their_slots(job, monkeypatch):
    (job.folder / "item_context.py").write_text(OWN_CLASS)
    monkeypatch.syspath_prepend(job.folder)
    trained(job)
    bundle, model = job.registry().bundle(1), Model(name="item_context:Context")
    parent, schema = Predictor(model, bundle.schema), bundle.schema.model_copy(deep=True)
    warm_start_from(parent, model, schema, bundle.stats)
    schema.targets[0].catalogue = schema.targets[0].catalogue[::-1]
    schema.events.categorical[0].vocabulary = schema.targets[0].catalogue
    with pytest.raises(CannotWarmStart, match="order of popularity"):
        warm_start_from(parent, model, schema, bundle.stats)


def test_a_model_that_a_simple_rule_beats_is_rejected(job):
    write_log(job, baskets(), **SETTINGS).run("train.epochs=1", "train.learning_rate=1e-6")
    assert job.result.version is None and not job.registry().numbers()


def test_published_lists_are_judged_when_their_span_has_passed(job):
    log = trained(job)
    file = job.folder / "data.csv"
    log[log["at"] < day(160)].to_csv(file, index=False)
    job.score("checks.gaps=warn")
    log.to_csv(file, index=False)
    job.score("checks.gaps=warn")
    [record] = ScoreSets(open_store(job.store), "job").performance()
    assert record.targets["y"].metrics["ndcg"].value > 0.3


def walks(repeats, users=200, is_steady=False):
    """Each item is followed by one of two others. Without repeats, by one that is new."""
    random = np.random.default_rng(0)
    steps = random.choice([1, 2] if not repeats else [0, 1], (users, 12))
    if is_steady:  # each user keeps their first step, which the last item alone does not show
        steps[:] = steps[:, :1]
    products = (random.integers(40, size=(users, 1)) + steps.cumsum(1)) % 40
    log = pd.DataFrame({"user": np.arange(users).repeat(12), "y": products.ravel()})
    return log.assign(at=np.tile(np.arange(12), users), name=[f"name {n}" for n in log.y])


@pytest.mark.parametrize(("repeats", "split"), [(True, {}), (False, {"folds": 2})])
def test_the_next_row_is_learned_and_so_is_whether_items_repeat(job, repeats, split):
    log = walks(repeats)
    log.loc[[0, 12], "y"] = 99  # which no fold's training users share, unless both are among them
    job.write(log, "items", data={"time": "at"}, history={}, model={}, split=split)
    job.run("train.epochs=4", "targets.0.k=2")
    assert job.evaluation().metrics["recall"].value > 0.85, "a user's first row cannot be known"
    assert not job.features()["categorical"], "`name` gives the row's item away"
    if split:
        folds = [json.loads(job.bundle_file(f"fold-{n}/features.json").read_text()) for n in (1, 2)]
        assert min(fold["targets"][0]["counts"][-1] for fold in folds) == 0
    is_last = log["at"] == 11
    scores = job.predict(log.assign(y=log.y.mask(is_last).astype("Int64"), name=""))
    last_items = log.y[log["at"] == 10]
    pairs = zip(last_items, scores.y_pred[is_last], strict=True)
    steps = (0, 1) if repeats else (1, 2)
    assert np.mean([set(ids) == {str((y + n) % 40) for n in steps} for y, ids in pairs]) > 0.9


def test_rows_with_new_items_are_trained_on_and_compared(job):
    log = walks(repeats=False, is_steady=True)
    file = "weeks/1.csv"
    job.write(log, "items", file, data={"time": "at", "path": "weeks"}, history={}, model={})
    assert job.run("train.epochs=4").version == 1
    later = log.assign(at=log["at"] + 12, y=log.y.where(log.y > 8, log.y + 100))
    later.to_csv(job.folder / "weeks/2.csv", index=False)
    assert job.run("train.epochs=4").version == 2, job.result.reason
    assert job.evaluation().relative_loss["live"].high < 0


def test_init_drafts_both_forms_and_backtest_and_tune_run(tmp_path, command, monkeypatch):
    monkeypatch.chdir(tmp_path)
    baskets(150).to_csv("log.csv", index=False)
    init = ["init", "log.csv", "--user", "user", "--time", "at", "--items"]
    assert "--items" in command(*init, "prodcut", status=2)
    command(*init, "product", "-o", "rows.yaml")
    assert load_spec("rows.yaml").tasks == {"product": "items"}
    command(*init, "product", "--within", "30d", "--churn", "30d")
    quick = [
        "--set=model.name=mlp",
        "--set=train={epochs: 10, learning_rate: 0.01}",
        "--set=cutoffs.every=30d",
    ]
    printed = command("backtest", "spec.yaml", "--dates=1", "--json", *quick)
    [date] = json.JSONDecoder().raw_decode(printed)[0]["dates"]
    assert date["metrics"]["next"]["ndcg"]["value"] > date["baselines"]["next"]["constant"]["ndcg"]
    assert "own_frequent" in date["baselines"]["next"]
    command("tune", "rows.yaml", "--trials=1", "-o", "tuned.yaml", "--set=train.epochs=1")


@pytest.mark.parametrize(
    ("sections", "names"),
    [
        ({"targets": [{"column": "y", "task": "items"}]}, ["history"]),
        ({"targets": [NEXT], "cutoffs": {"every": 1}, "history": {"events": 0}}, ["events"]),
        ({"targets": [NEXT | {"task": "regression", "k": None}]}, ["task: items"]),
        ({"targets": [NEXT | {"label": {"aggregate": "count", "within": 1}}]}, ["aggregate"]),
        ({"targets": [NEXT, NEXT | {"column": "z"}], "cutoffs": {"every": 1}}, ["product"]),
        ({"targets": [NEXT | {"loss": "torch.nn:MSELoss"}]}, ["loss"]),
        ({"targets": [{"column": "y", "task": "binary", "k": 3}]}, ["items"]),
    ],
)
def test_what_cannot_work_is_refused(job, sections, names):
    with pytest.raises(InputError) as refusal:
        load_spec(job.write(None, data={"time": "at"}, **sections).spec_file)
    assert_names(str(refusal.value), *names)


def random_ranker(items, length):
    torch.manual_seed(0)
    age = NumberFeature(column="age", source="number", fill=5, chain=[], flag_missing=False)
    column = CategoryFeature(column="item", source="text", vocabulary=list(map(str, range(items))))
    shares = 1 / np.arange(1, items + 1)
    ranking = Ranking("item", np.log(shares / shares.sum()), np.zeros(items), 8, has_spans=False)
    ranker = item_ranker.ItemRanker(
        ranking, EventSchema(length=length, numeric=[age], categorical=[column]), 1
    )
    ranker.dropout.p = ranker.penalty = 0
    torch.nn.init.normal_(ranker.from_counts.weight, std=0.05)
    ages = torch.arange(length, 0.0, -1).expand(8, -1)
    slots = torch.randint(2, items, (8, length, 1))
    return ranker, EventInputs(ages[..., None], slots, ages, torch.ones(8, length))


@pytest.mark.parametrize(("items", "tolerance"), [(300, 1e-4), (20_000, 0.02)])
def test_the_sampled_softmax_agrees_with_the_full_one(items, tolerance):
    ranker, events = random_ranker(items, length=200)
    labels = torch.stack(
        [events.categories[:, -1, 0], torch.arange(2, 10), torch.zeros(8).long()], 1
    )
    sampled, full = (
        ranker.train(mode)(torch.zeros(8, 1), events).cross_entropy(labels)
        for mode in (True, False)
    )
    torch.testing.assert_close(sampled, full, rtol=0, atol=tolerance)


def test_the_simple_rules():
    def keys(*rows):
        return np.array([item_keys(pa.array(list(row))) for row in rows])

    pasts = [[(90, "a"), (80, "a"), (1, "b")], [(1, "a")], []]
    events = pa.array([[{"age": age, "item": item} for age, item in past] for past in pasts])
    past, [popular] = PastItems.of_events(events, "item"), keys("za")
    np.testing.assert_equal(own_most_frequent(past, np.inf, popular), keys("ab", "az", "za"))
    np.testing.assert_equal(own_most_frequent(past, 10, popular), keys("ba", "az", "za"))
    followers = Followers(past, keys("c", "d", "e"), popular)
    np.testing.assert_equal(followers.predict(past), keys("cz", "dz", "za"))
