"""Training when an epoch is one step or a few, and warm starts that a cold start would beat."""

from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pyarrow as pa
import pytest
from sklearn.metrics import log_loss
from support.data import for_task
from support.logs import CHURN, orders, write_log

from userfold.core.nn.inference import predict_table
from userfold.core.spec.train import Train
from userfold.core.store import open_store
from userfold.core.tasks.regression import Regression
from userfold.core.training import fit as comparison
from userfold.core.training.learner import Learner
from userfold.core.training.schedule import learning_rate_at

ONE_STEP_EPOCHS = {"epochs": None, "batch_size": 1024}


def validation_losses(job):
    return [epoch["validation"]["loss"] for epoch in job.summary("train")["history"]]


def test_the_average_moves_in_every_epoch_of_one_step(job):
    job.write(for_task("regression", rows=300), train=ONE_STEP_EPOCHS | {"patience": 2})
    job.run(until="train")
    losses = validation_losses(job)
    assert len(set(losses)) == len(losses) and min(losses) < 0.2


def test_the_default_patience_and_length_follow_the_steps(job):
    job.write(for_task("regression", rows=300), train=ONE_STEP_EPOCHS)
    job.run("train.tolerance=9", until="train")
    assert job.summary("train")["epochs"] == 4 + 100  # the warm-up ends with the fifth epoch
    job.run("train.learning_rate=0.0001", "train.batch_size=52", until="train")
    assert job.summary("train")["history"][-1]["step"] == 500


def test_the_warm_up_is_short_by_default_and_does_not_use_up_the_patience(job):
    settings = Train(learning_rate=1)
    assert [learning_rate_at(4, settings, steps) for steps in (1, 2, 100)] == [1, 0.5, 0.25]
    slow_start = {"warmup_steps": 30, "patience": 3, "tolerance": 0.02}
    job.write(for_task("regression", rows=300), train=ONE_STEP_EPOCHS | slow_start)
    job.run(until="train")
    assert min(validation_losses(job)) < 0.3


def test_very_few_rows_start_cold_unless_the_live_model_saw_more(job):
    table = for_task("regression")
    job.write(table[:1200]).run()
    job.write(table[:1300]).run(until="train")
    assert not job.summary("train")["warm_started"]
    job.store += "-larger"
    job.write(table).run()
    job.write(table[:300], train={"epochs": 2}).run(until="train")
    assert job.summary("train")["warm_started"]


def after_reversal(job):
    """Makes a model live, and then gives it data on which it is wrong."""
    job.write(for_task("regression")).run()
    table = for_task("regression", seed=1)
    job.write(table.assign(y=200 - table.y), train={"epochs": 2, "learning_rate": 0.003})


@pytest.mark.parametrize("setting", ["auto", "true"])
def test_after_drift_the_better_cold_start_is_kept(job, monkeypatch, setting):
    monkeypatch.setattr(comparison, "_SMALL_DATA_ROWS", 0)  # so that only drift asks for it
    after_reversal(job)
    result = job.run(f"train.warm_start={setting}", until="train")
    kept = job.stored("train", "weights.safetensors")
    assert not job.summary("train")["warm_started"]
    assert any("cold start was kept" in text for text in result.warnings) == (setting == "true")
    job.run("train.epochs=0", f"train.resume={result.run}", until="train")
    assert job.stored("train", "weights.safetensors") == kept
    job.run("train.warm_start=false", until="train")
    assert job.stored("train", "weights.safetensors") == kept


def test_an_interrupted_comparison_resumes(job, monkeypatch):
    after_reversal(job)
    taken, step = [], Learner.step

    def crash_in_the_cold_start(self, batch, number, learning_rate):
        taken.append(number)
        if number == 25 and taken.count(number) == 2:
            raise KeyboardInterrupt
        step(self, batch, number, learning_rate)

    monkeypatch.setattr(Learner, "step", crash_in_the_cold_start)
    with pytest.raises(KeyboardInterrupt):
        job.run(until="train")
    job.run(until="train")
    assert taken.count(0) == 2 and not job.summary("train")["warm_started"]


def test_a_warm_start_that_gains_nothing_is_tried_cold(job, monkeypatch):
    monkeypatch.setattr(comparison, "_SMALL_DATA_ROWS", 0)
    table = for_task("regression")
    job.write(table[:-50]).run()
    job.write(table).run("train.learning_rate=1e-6", until="train")
    assert job.summary("train")["warm_started"]
    assert Path(job.result.artifacts["checkpoints"], "cold-start/latest").is_dir()


def session(loss, rmse, std, initial_loss=None):
    metrics = {"loss": loss, "y/rmse": rmse}
    target = SimpleNamespace(name="y", GATE_LOSS=Regression.GATE_LOSS, MONITOR="loss", std=std)
    return SimpleNamespace(
        early_stopping=SimpleNamespace(monitor="loss"),
        history=SimpleNamespace(best_validation=lambda: metrics, initial_loss=initial_loss),
        predictor=SimpleNamespace(schema=SimpleNamespace(targets=[target])),
    )


def test_a_warm_and_a_cold_start_are_compared_in_the_same_units():
    warm, cold = session(loss=0.25, rmse=2, std=4), session(loss=1, rmse=1, std=1)
    assert comparison.gain_of_cold_start(warm, cold) == 0.5


def test_a_warm_and_a_cold_ranker_are_compared_by_ndcg():
    def ranker(loss, ndcg):
        best = SimpleNamespace(validation={"loss": loss}, monitor_value=-ndcg)
        result = session(loss, rmse=1, std=1)
        result.history.best_epochs = lambda count: [best]
        result.early_stopping.monitor = "y/ndcg"
        result.predictor.schema.targets[0].MONITOR = "ndcg"
        return result

    assert comparison.gain_of_cold_start(ranker(loss=1, ndcg=0.25), ranker(loss=2, ndcg=0.5)) == 1


@pytest.mark.parametrize(("initial_loss", "is_kept"), [(1, True), (1.05, False)])
def test_a_near_tie_goes_to_the_warm_start_only_if_it_has_learned(initial_loss, is_kept):
    warm = session(loss=1, rmse=1, std=1, initial_loss=initial_loss)
    assert comparison.is_cold_start_kept(Train(), warm, gain=0.002) == is_kept


def test_early_stopping_judges_the_cutoffs_that_the_gate_does(job):
    result = write_log(job, orders(), targets=[CHURN]).run()
    validation = job.split("val")
    newest = validation[validation["at"] >= pd.Timestamp(job.evaluation().cutoffs[0], unit="s")]
    predictor = job.output("train").load_predictor(open_store(job.store))
    [y_pred] = predict_table(predictor, pa.Table.from_pandas(newest))
    assert len(newest) < len(validation) / 2
    assert result.validation["loss"] == pytest.approx(log_loss(newest.y, y_pred), rel=1e-4)
