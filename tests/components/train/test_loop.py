"""Optimising, stopping, streaming and checkpoints."""

import json
import os
import signal
import subprocess
import sys
import time
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from support.data import for_task
from support.job import cli
from support.servers import wait_until
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from userfold.core import InputError, load_spec
from userfold.core.features.schema import FeatureSchema
from userfold.core.io.formats import columnar
from userfold.core.nn.defaults import with_defaults
from userfold.core.nn.loss import Loss
from userfold.core.nn.predictor import Predictor
from userfold.core.runs.outputs.split_reader import Splits
from userfold.core.spec.model import SEQUENCE_MODELS, TABLE_MODELS
from userfold.core.spec.train import Train
from userfold.core.store import open_store
from userfold.core.training import learner
from userfold.core.training.batches import BatchStream
from userfold.core.training.dataset import ExampleLoader
from userfold.core.training.history import StreamPosition
from userfold.core.training.schedule import learning_rate_at

DROPOUT = {"name": "tabm", "hidden": [16], "members": 2, "dropout": 0.2}


def weights(job):
    return job.stored("train", "weights.safetensors")


@pytest.fixture
def small_shards(monkeypatch):
    monkeypatch.setattr(columnar, "rows_in_chunk", lambda columns: 100)


@pytest.mark.parametrize(
    "settings",
    [
        {"optimizer": "adam", "schedule": "cosine", "weight_decay": 0},
        {"optimizer": "sgd", "schedule": "exponential", "clip_norm": 1},
        {"average": False, "precision": "bf16"},
    ],
    ids=str,
)
def test_other_settings_learn_too(job, settings):
    assert job.write(for_task("regression"), train=settings).run().metrics["y"]["r2"].value > 0.9


def test_the_learning_rate_warms_up_and_then_follows_its_schedule():
    def rates(schedule):
        settings = Train(learning_rate=1, warmup_steps=10, epochs=3, schedule=schedule, decay=0.5)
        return [learning_rate_at(step, settings, 10) for step in (0, 4, 10, 20, 30)]

    assert rates("constant") == [0.1, 0.5, 1, 1, 1]
    assert rates("exponential") == [0.1, 0.5, 1, 0.5, 0.25]
    assert rates("cosine") == pytest.approx([0.1, 0.5, 1, 0.5, 0])


def test_clipping_tames_a_learning_rate_that_diverges(job):
    job.write(for_task("regression"), train={"optimizer": "sgd", "learning_rate": 5})
    with pytest.raises(InputError, match="diverged"):
        job.run()
    assert job.run("train.clip_norm=0.002").metrics["y"]["r2"].value > 0.9


def test_any_metric_can_decide_and_the_best_epochs_keep_checkpoints(job):
    settings = {"monitor": "roc_auc", "keep_best": 2, "epochs": 50, "steps_per_epoch": 5}
    job.write(
        for_task("binary"), "binary", train=settings | {"patience": 3, "tolerance": 0.01}
    ).run()
    history = job.summary("train")["history"]
    assert [epoch["step"] for epoch in history] == list(range(5, 5 * len(history) + 1, 5))
    aucs = [epoch["validation"]["y/roc_auc"] for epoch in history]
    assert len(aucs) < 50 and max(aucs[-3:]) <= aucs[-4] + 0.01
    best = sorted(history, key=lambda epoch: -epoch["validation"]["y/roc_auc"])[:2]
    assert job.summary("train")["best_epoch"] == best[0]["number"]
    folders = {path.name for path in Path(job.result.artifacts["checkpoints"]).iterdir()}
    assert folders == {"latest", "tensorboard", *(f"epoch-{epoch['number']}" for epoch in best)}
    with pytest.raises(InputError, match="Did you mean 'roc_auc'"):
        job.run("train.monitor=rocauc")


def test_tensorboard_reads_the_logs_that_the_ui_links(job):
    job.write(for_task("binary"), "binary").run(until="train")
    [viewer] = json.loads(Path(job.artifacts["mlpipeline_ui_metadata"].path).read_text())["outputs"]
    logs = EventAccumulator(viewer["source"]).Reload()
    assert viewer["type"] == "tensorboard"
    assert {"train/loss", "train/learning_rate", "val/y/roc_auc"} <= set(logs.Tags()["scalars"])
    losses = [epoch["validation"]["loss"] for epoch in job.summary("train")["history"]]
    assert [event.value for event in logs.Scalars("val/loss")] == pytest.approx(losses)


def test_the_validation_seed_moves_validation_alone(job):
    def losses(seed):
        job.run(f"train.val_seed={seed}", until="train")
        history = job.summary("train")["history"]
        return [e["train_loss"] for e in history], [e["validation"]["loss"] for e in history]

    job.write(for_task("regression"), model=DROPOUT, train={"val_rows": 50, "epochs": 2})
    (train, val), (other_train, other_val) = losses(0), losses(1)
    assert train == other_train and val != other_val


def batch_stream(job, device="cpu"):
    job.run(until="compute-stats")
    spec, splits = (
        load_spec(job.spec_file),
        Splits(open_store(job.store), job.output("split-by-user")),
    )
    schema = FeatureSchema(**job.features())
    return (
        BatchStream(ExampleLoader(splits, schema, spec), spec, torch.device(device)),
        schema,
        spec,
    )


def test_streaming_mixes_shards_and_gives_each_row_once_a_pass(job, small_shards):
    table = for_task("regression").assign(x=lambda rows: rows.index)
    settings = {"memory": "40K", "batch_size": 1}
    job.write(table, file="d.parquet", features={"transform": "none"}, train=settings)
    stream, schema, _ = batch_stream(job)
    rows = (int(batch.inputs.numbers[0, 0]) for batch in stream.batches(StreamPosition()))
    first, second = list(islice(rows, schema.rows)), list(islice(rows, schema.rows))
    assert stream.is_streamed and first != second
    assert sorted(first) == sorted(second) == list(job.split("train").x)
    assert 2 < len({row // 100 for row in first[:200]}) < 9


class Killed(BaseException):
    pass


@pytest.mark.parametrize(
    "sections",
    [{}, {"train": {"memory": "60K"}}, {"window": {"length": 3}, "model": {"dropout": 0.2}}],
    ids=["resident", "streamed", "windows"],
)
def test_training_cut_off_anywhere_ends_with_the_same_weights(
    job, location, small_shards, monkeypatch, sections
):
    job.store = location
    settings = {"epochs": 3, "checkpoint_seconds": 0, "batch_size": 128} | sections.get("train", {})
    sections = {"model": DROPOUT} | sections | {"train": settings}
    job.write(for_task("regression"), file="d.parquet", **sections).run(until="train")
    expected, taken, step = weights(job), [], learner.Learner.step

    def interrupted_step(self, batch, number, learning_rate):
        if number in (1, 4, 9, 10, 20) and number not in taken:
            taken.append(number)
            raise Killed
        taken.append(number)
        step(self, batch, number, learning_rate)

    monkeypatch.setattr(learner.Learner, "step", interrupted_step)
    for folder in ("job/checkpoints", "job/steps/train"):
        open_store(job.store).delete(folder)
    for _ in range(5):
        with pytest.raises(Killed):
            job.run(until="train")
    job.run(until="train")
    assert weights(job) == expected
    assert taken == sorted(taken) and taken.count(0) == 1


@pytest.mark.slow
def test_real_signals_lose_nothing(job, tmp_path):
    settings = {"epochs": 4, "steps_per_epoch": 500, "checkpoint_seconds": 0.1}
    job.write(for_task("regression"), model=DROPOUT, train=settings)
    run = ["run", job.spec_file, "--until=train", "--store"]
    cli(*run, tmp_path / "calm")

    def latest():
        files = Path(job.store).glob("job/checkpoints/*/latest/checkpoint.safetensors")
        return [file.read_bytes() for file in files]

    for number, delay in [(signal.SIGKILL, 0.05), (signal.SIGTERM, 0.1), (signal.SIGKILL, 0.3)]:
        before, command = latest(), [Path(sys.executable).with_name("userfold"), *run, job.store]
        process = subprocess.Popen(
            command, start_new_session=True, stderr=subprocess.PIPE, text=True
        )
        wait_until(lambda before=before: latest() != before, "a checkpoint")
        time.sleep(delay)
        (os.killpg if number == signal.SIGKILL else os.kill)(process.pid, number)
        stderr = process.communicate(timeout=30)[1]
        assert process.returncode and (number == signal.SIGKILL or "checkpoint is saved" in stderr)
    assert "resumed at step" in cli(*run, job.store).stderr
    [calm], [stormy] = (
        tmp_path.glob(f"{s}/job/steps/train/*/*/weights*") for s in ("calm", "store")
    )
    assert calm.read_bytes() == stormy.read_bytes()


def test_resuming_by_name_and_exporting_without_training(job, monkeypatch):
    job.write(for_task("regression"), model=DROPOUT).run("train.epochs=4")
    whole, first = weights(job), job.run("train.epochs=2")
    half = weights(job)
    job.run("train.epochs=4", f"train.resume={first.artifacts['checkpoints']}/epoch-2")
    assert weights(job) == whole != half

    monkeypatch.delattr(learner.Learner, "step")
    job.run("train.epochs=0", f"train.resume={first.run}")
    assert job.bundle_file("weights.safetensors").read_bytes() == half
    with pytest.raises(InputError, match="another name, model, data or features"):
        job.run(f"train.resume={first.run}", "features.exclude=x")


def test_a_cut_checkpoint_is_not_taken_for_whole(job, capsys):
    folder = job.write(for_task("regression")).run(until="train").artifacts["checkpoints"]
    expected, file = weights(job), Path(folder, "latest/checkpoint.safetensors")
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(InputError, match="cut short"):
        job.run(f"train.resume={file}")
    open_store(job.store).delete("job/steps/train")
    job.run(until="train")
    assert weights(job) == expected and "starts afresh" in capsys.readouterr().out


@pytest.mark.parametrize("name", [*TABLE_MODELS, *SEQUENCE_MODELS])
def test_a_step_stays_on_its_device_and_reads_nothing_back(job, name):
    """Meta tensors have no values to read back, and refuse to mix with the CPU's."""
    window = {"window": {"length": 4, "predict": "every"}} if name in SEQUENCE_MODELS else {}
    job.write(
        for_task("multiclass"), "multiclass", model={"name": name}, train={"clip_norm": 1}, **window
    )
    stream, schema, spec = batch_stream(job, "meta")
    predictor = Predictor(with_defaults(spec.model, schema), schema).to("meta")
    model_learner = learner.Learner(
        predictor, Loss(spec, predictor.schema), spec.train, stream.batch_size
    )
    for number, batch in enumerate(islice(stream.batches(StreamPosition()), 2)):
        assert all(tensor is None or tensor.is_meta for tensor in (*batch.inputs, *batch[1:]))
        model_learner.step(batch, number, 0.1)
    assert model_learner.loss_sum.is_meta


@pytest.mark.parametrize(("features", "batch", "bin_rate"), [(20, 128, 0.004), (130, 64, 0.001)])
def test_a_short_wide_table_gets_small_batches_and_slower_bins(job, features, batch, bin_rate):
    """Adam's first step moves a weight by its learning rate, and the bins start at zero."""
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(3500, features))).add_prefix("x")
    train = {"epochs": 1, "steps_per_epoch": 1, "warmup_steps": 0, "learning_rate": 0.004}
    job.write(table.assign(user=table.index, y=table.x0 + table.x1), model={}, train=train)
    job.run(until="train")
    assert job.summary("train")["batch_size"] == batch
    steps = job.weights()["network.embed.numeric.steps"]
    assert steps.abs().max().item() == pytest.approx(bin_rate, rel=0.01)


def test_a_run_that_stopped_early_can_be_trained_on(job):
    first = job.write(for_task("regression"), train={"patience": 1, "tolerance": 9}).run()
    assert job.summary("train")["epochs"] == 2
    job.run(f"train.resume={first.run}")
    assert job.summary("train")["epochs"] == 3
