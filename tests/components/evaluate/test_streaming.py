"""Checks that evaluate works a piece at a time, and that the size of the pieces changes nothing."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from support.data import visits

from userfold.core import load_spec
from userfold.core.gate import spool
from userfold.core.gate.evaluator import score_models, trained_models
from userfold.core.inference import predict
from userfold.core.runs.outputs.split_reader import Splits
from userfold.core.store import open_store


def scorer(job):
    """Returns a function that scores the last run's model beside version 1."""
    store = open_store(job.store)
    splits = Splits(store, job.output("split-by-user"))
    predictor = job.output("train").load_predictor(store)
    versions = {"live": job.registry().bundle(1)}
    models = trained_models(splits, predictor)
    return lambda: score_models(splits, load_spec(job.spec_file), models, versions)[0]


def flatten(value, path=""):
    """Returns the numbers in nested lists and dictionaries, by their path."""
    if isinstance(value, list | tuple):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        return {} if isinstance(value, str | None) else {path: value}
    leaves = {}
    for key, item in value.items():
        leaves |= flatten(item, f"{path}/{key}")
    return leaves


def peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_series_that_are_cut_into_pieces_get_the_same_scores(job, monkeypatch):
    table = visits(users=30, rows=1800).sort_values("user", kind="stable")
    table["time"] = table.groupby("user").cumcount()
    labels = ["amount", "bought", "size"]
    table[labels] = table.groupby("user")[labels].shift(2)  # so that they can be forecast
    table.loc[table.index % 5 == 0, "amount"] = np.nan
    tasks = ["regression", "binary", "multiclass"]
    job.write(
        table.assign(user="u" + table.user.astype(str), weight=1 + table.index % 3),
        data={"time": "time", "weight": "weight"},
        targets=[{"column": name, "task": task} for name, task in zip(labels, tasks, strict=True)],
        window={"length": 4, "horizon": 2},
        split={"holdout": 10},
        evaluate={"slices": ["colour", "x"]},
        train={"epochs": 12},
    )
    assert job.run().outcome == "promoted"
    monkeypatch.setattr("userfold.core.evaluation.bootstrap._MAX_RESAMPLES", 10)
    score = scorer(job)
    whole = score()

    monkeypatch.setattr(predict, "_MAX_ROWS_PER_PIECE", 7)
    monkeypatch.setattr("userfold.core.metrics.weighting._ROWS_PER_BLOCK", 100)
    monkeypatch.setattr(spool, "_MAX_BYTES_IN_MEMORY", 1)
    for column, evaluation in score().items():
        assert "live" in evaluation.baselines and "known_users_later" in evaluation.views
        expected = flatten(whole[column].model_dump())
        assert flatten(evaluation.model_dump()) == pytest.approx(expected, rel=1e-4, abs=1e-5)


def test_memory_does_not_grow_with_rows_times_classes(job, monkeypatch):
    rows, classes = 24_000, 300
    random = np.random.default_rng(0)
    group = random.integers(2, size=rows)
    table = pd.DataFrame({"user": np.arange(rows) % 40, "x": group})
    table["y"] = 2 * random.integers(classes // 2, size=rows) + group
    job.write(table, "multiclass", split={"train": 0.3, "val": 0.1, "test": 0.6})
    assert job.run().outcome == "promoted"

    monkeypatch.setattr(predict, "_CELLS_PER_PIECE", 50_000)
    all_probabilities = len(job.split("test")) * classes * 4  # in bytes, for one model
    assert peak_bytes(scorer(job)) < all_probabilities / 3
