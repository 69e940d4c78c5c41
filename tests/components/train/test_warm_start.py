import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support.data import for_task, visits

from userfold.core.features.schema import FeatureSchema
from userfold.core.io.stats import Stats
from userfold.core.nn.inference import predict_table
from userfold.core.nn.predictor import Predictor
from userfold.core.spec.model import SEQUENCE_MODELS, TABLE_MODELS
from userfold.core.store import open_store
from userfold.core.training.warm_start import warm_start_from

TARGETS = [
    {"column": "amount", "task": "regression"},
    {"column": "bought", "task": "binary"},
    {"column": "size", "task": "multiclass"},
]
MODELS = [(name, None) for name in TABLE_MODELS]
MODELS += [(name, {"length": 4}) for name in (*SEQUENCE_MODELS, "mlp", "tabm", "linear")]


def grown(table):
    """Adds users, categories, gaps and features, shifts the values and reverses the columns."""
    random, more = np.random.default_rng(1), visits(users=90, seed=1)
    more = more.assign(x=(more.x + 0.3).mask(more.index % 9 == 0), amount=more.amount + 4)
    both = pd.concat([table, more.replace({"colour": {"blue": "amber"}})], ignore_index=True)
    both["noise"], both["member"] = random.normal(size=len(both)), random.random(len(both)) < 0.5
    both["shop"] = random.choice(list("abcdefghij"), len(both))
    both["joined"] = pd.to_datetime(random.integers(1.6e9, 1.7e9, len(both)), unit="s")
    return both[both.columns[::-1]]


def assert_starts_as_parent(job, first, second, **sections):
    job.write(first, file="data.parquet", **sections).run("train.epochs=1", until="train")
    store = open_store(job.store)
    parent = Predictor.load(store, job.output("train").folder)
    job.write(second, file="data.parquet", **sections | {"targets": sections["targets"][::-1]})
    job.run(until="compute-stats")
    stats = job.output("compute-stats")
    schema = store.load(stats.path("features.json"), FeatureSchema)
    child = warm_start_from(
        parent, parent.model, schema, store.load(stats.path("stats.json"), Stats)
    )
    assert len(schema.features) > len(parent.schema.features)
    rows = pa.Table.from_pandas(job.split("test"))
    before, after = predict_table(parent, rows), predict_table(child.eval(), rows)[::-1]
    for parent_output, child_output in zip(before, after, strict=True):
        assert parent_output.std() > 1e-3
        np.testing.assert_allclose(child_output, parent_output, rtol=0, atol=1e-5)


@pytest.mark.parametrize(("name", "window"), MODELS)
def test_additions_and_reordering_leave_the_parents_predictions(job, name, window):
    settings = {"targets": TARGETS, "model": {"name": name}, "window": window}
    assert_starts_as_parent(job, visits(), grown(visits()), **settings)


@pytest.mark.parametrize("name", ["tabm", "linear"])
@pytest.mark.parametrize("only", ["x", "colour"])
def test_also_when_a_kind_of_feature_is_wholly_new(job, name, only):
    first = visits()[["user", only, "amount"]]
    second = grown(visits()).drop(columns=["bought", "size"])
    assert_starts_as_parent(job, first, second, targets=TARGETS[:1], model={"name": name})


def test_new_data_starts_warm_and_learns_what_is_new(job):
    table = for_task("regression", users=150, rows=4500)
    job.write(table[:3000].drop(columns="flag")).run()
    result = job.write(table).run()
    assert job.summary("train")["warm_started"] and job.registry().live().warm_started
    assert result.metrics["y"]["rmse"].value < 0.7 * result.baselines["y"]["live"]["rmse"]
    assert job.run().outcome == "unchanged"
    job.run("train.seed=1")
    assert not job.summary("train")["warm_started"]


def test_a_removed_feature_and_a_changed_unit_still_start_ahead(job):
    table = for_task("regression")
    job.write(table.assign(noise=np.arange(len(table)) % 7)).run()
    train = {"epochs": 1, "learning_rate": 1e-4}
    job.write(table.assign(x=table.x * 1000 + 5e4), train=train, checks={"units": "warn"})
    warm = job.run().metrics["y"]["rmse"].value
    assert warm < 0.5 * job.run("train.warm_start=false").metrics["y"]["rmse"].value


def test_another_architecture_starts_cold_and_says_so(job):
    job.write(for_task("regression")).run()
    result = job.write(for_task("regression", seed=1)).run("model.hidden=[8]")
    assert any("starts cold" in text and "model.hidden is [16]" in text for text in result.warnings)
    assert not job.summary("train")["warm_started"]


def test_a_new_holdout_starts_cold_because_the_live_model_has_seen_that_period(job):
    table = for_task("regression").assign(t=range(1800))
    job.write(table, data={"time": "t"}, features={"exclude": ["t"]}).run()
    job.run("split.holdout=100", until="train")
    assert not job.summary("train")["warm_started"]


def test_new_ids_for_everyone_start_cold(job):
    table = for_task("regression")
    job.write(table).run()
    job.write(table.assign(user=7001 + 13 * table.user)).run("train.warm_start=true", until="train")
    assert not job.summary("train")["warm_started"]
