"""The captured step. `make test-gpu` captures real graphs, and a CPU replays torch's operators."""

import shutil
import signal
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from support.data import for_task
from support.gpu import MetaAsGpu, capture_on_cpu
from support.logs import NEXT, baskets, orders, write_log
from support.messages import assert_names

from userfold.core.errors import Failure
from userfold.core.nn.predictor import Predictor
from userfold.core.spec import feasibility
from userfold.core.spec.model import SEQUENCE_MODELS, TABLE_MODELS
from userfold.core.store import open_store
from userfold.core.tasks import TASKS
from userfold.core.training import cuda_graph, learner
from userfold.core.training.cuda_graph import CapturedStep

TABLE = for_task("regression", users=30, rows=600)
DROPOUT = {"name": "tabm", "hidden": [8], "members": 2, "dropout": 0.2}
#: Each step has another learning rate, and the weight average moves at every fourth.
SETTINGS = {"epochs": 1, "steps_per_epoch": 33, "batch_size": 16, "warmup_steps": 2}
SETTINGS |= {"schedule": "cosine"}
SHORT = SETTINGS | {"steps_per_epoch": 8}


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request, monkeypatch):
    if request.param == "cpu":
        monkeypatch.setattr(cuda_graph, "supports_graphs", lambda device: True)
        monkeypatch.setattr(cuda_graph, "capture", capture_on_cpu)
    return request.param


def train(job, device, *overrides, **options):
    job.run(f"train.device={device}", *overrides, until="train", **options)
    return job.summary("train")


def assert_capture_changes_nothing(job, device):
    eager, expected = train(job, device), job.weights()
    captured = train(job, device, "train.cuda_graph=true")
    assert (eager["cuda_graph"], captured["cuda_graph"]) == (False, True)
    tolerance = 1e-4 if device == "cpu" else 2e-3  # some CUDA kernels add in no fixed order
    torch.testing.assert_close(job.weights(), expected, rtol=0, atol=tolerance)
    losses = [summary["history"][-1]["train_loss"] for summary in (eager, captured)]
    assert losses[1] == pytest.approx(losses[0], rel=10 * tolerance)


@pytest.mark.parametrize("name", [*TABLE_MODELS, *SEQUENCE_MODELS])
def test_every_model_learns_the_same_when_captured(job, device, name):
    window = {"window": {"length": 3, "predict": "every"}} if name in SEQUENCE_MODELS else {}
    model = {"name": name} | ({} if name == "linear" else {"hidden": [8], "dropout": 0.2})
    job.write(TABLE, model=model, train=SHORT | {"clip_norm": 0.5}, **window)
    assert_capture_changes_nothing(job, device)


def with_target(table, **target):
    targets = [{"column": "y"} | target]
    return lambda job, **sections: job.write(table, targets=targets, **sections)


def with_dates_and_windows(job, **sections):
    table = TABLE.assign(day=pd.date_range("2024-01-01", periods=len(TABLE)), x=TABLE.x.shift())
    job.write(table, window={"length": 3}, features={"transform": "quantile"}, **sections)


def with_long_sequences(job, **sections):
    """They are read by self-attention, and have followers."""
    log = pd.DataFrame({"user": np.arange(30).repeat(60), "at": np.tile(np.arange(60), 30)})
    log["y"] = [f"p{number}" for number in np.random.default_rng(0).integers(12, size=len(log))]
    job.write(log, "items", data={"time": "at"}, history={"events": 24}, **sections)


#: For each task and each kind of input, what writes a job with it.
JOBS = {
    "regression": with_target(TABLE, task="regression", interval=0.8),
    "amount": with_target(
        TABLE.assign(y=TABLE.y - 85), task="regression", interval=0.8, link="log"
    ),
    "binary": with_target(for_task("binary"), task="binary"),
    "multiclass": with_target(for_task("multiclass"), task="multiclass"),
    "time_to_event": with_target(
        TABLE.assign(died=TABLE.index % 3 > 0), task="time_to_event", observed="died"
    ),
    "items": partial(write_log, log=baskets(60), targets=[NEXT]),
    "item sequences": with_long_sequences,
    "events": partial(write_log, log=orders(users=60), history={"events": 4}),
    "windows": with_dates_and_windows,
}


@pytest.mark.parametrize("case", list(TASKS | JOBS))
def test_every_task_learns_the_same_when_captured(job, device, case):
    JOBS[case](job, model=DROPOUT, train=SHORT)
    assert_capture_changes_nothing(job, device)


@pytest.mark.parametrize("case", list(TASKS | JOBS))
@pytest.mark.filterwarnings("ignore:.*copying from a non-meta parameter")
def test_eager_training_and_evaluation_stay_on_the_device(job, case, monkeypatch):
    def move_to_meta(models, training):
        for model in models:
            model.predictor.to("meta")

    def watched_scores(self, inputs, *rest):
        devices.add(inputs.numbers.device.type)
        return scores(self, inputs, *rest)

    devices, scores, meta = set(), Predictor.scores, torch.device("meta")
    monkeypatch.setattr(Predictor, "scores", watched_scores)
    monkeypatch.setattr("userfold.components.train.training.choose_device", lambda *_: meta)
    monkeypatch.setattr("userfold.core.gate.evaluator.use_gpu_if_trained_on_one", move_to_meta)
    JOBS[case](job, model=DROPOUT, train={"epochs": 1, "steps_per_epoch": 1})
    with MetaAsGpu():
        job.run(until="evaluate")
    assert devices == {"meta"}


@pytest.mark.parametrize("case", ["items", "item sequences", "events"])
def test_every_parameter_gets_a_gradient_as_several_processes_require(job, case, monkeypatch):
    def watched_step(self):
        has_gradient.extend(each.grad is not None for each in self.param_groups[0]["params"])

    has_gradient = []
    monkeypatch.setattr(learner.FusedAdam, "step", watched_step)
    JOBS[case](job, train={"epochs": 1, "steps_per_epoch": 1, "precision": "bf16"})
    job.run(until="train")
    assert has_gradient and all(has_gradient)


@pytest.mark.parametrize(
    "settings", [{}, {"average": False, "optimizer": "adam"}, {"precision": "fp16"}]
)
def test_settings_act_the_same_when_captured(job, device, settings, monkeypatch):
    if device == "cpu" and "precision" in settings:  # it is refused only for being slow
        monkeypatch.setattr(learner, "choose_precision", lambda *_: torch.float16)
        monkeypatch.setattr(feasibility, "_uses_fp16", lambda settings: False)
    job.write(TABLE, train=SETTINGS | {"learning_rate": 0.001} | settings)
    assert_capture_changes_nothing(job, device)


def test_the_stand_in_refuses_what_a_graph_cannot_hold():
    x = torch.ones(3)
    for step in (lambda: x.sum().item(), lambda: x[x > 0], x.unique, lambda: x.new_tensor([1])):
        with pytest.raises(AssertionError):
            capture_on_cpu(step)


def test_folds_side_by_side_resume_and_end_as_they_do_alone(job, device, monkeypatch):
    def weights():
        members = job.output("train").load_predictor(open_store(job.store)).members
        return [member.state_dict() for member in members]

    settings = SHORT | {"epochs": 2, "cuda_graph": True}
    job.write(TABLE, model=DROPOUT, split={"folds": 3}, train=settings)
    numbers, step = [], CapturedStep.step

    def watched_step(self, rows, number, learning_rate):
        numbers.append(number)
        if stops_at == len(numbers):
            signal.raise_signal(signal.SIGTERM)
        step(self, rows, number, learning_rate)

    monkeypatch.setattr(CapturedStep, "step", watched_step)
    stops_at = None
    with monkeypatch.context() as patch:
        patch.setattr("userfold.core.training.fit._MOST_AT_ONCE", 1)
        train(job, device)
    alone = weights()
    assert numbers == 3 * list(range(16))

    shutil.rmtree(job.store)
    numbers.clear()
    stops_at, handler = 37, signal.getsignal(signal.SIGTERM)
    with pytest.raises(Failure, match="checkpoint is saved"):
        train(job, device)
    assert numbers == [*3 * list(range(8)), *range(8, 16), *range(8, 13), 8]
    assert signal.getsignal(signal.SIGTERM) == handler
    train(job, device)
    assert len(numbers) == 3 * 16, "no step is taken twice"
    torch.testing.assert_close(weights(), alone, rtol=0, atol=0 if device == "cpu" else 2e-3)


@pytest.mark.parametrize(
    ("override", "reason"), [("train.optimizer=sgd", "sgd"), ("train.memory=10K", "streamed")]
)
def test_a_step_that_cannot_be_captured_runs_eagerly(job, device, override, reason, monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (20_000, 20_000))
    job.write(TABLE, train=SHORT | {"cuda_graph": True})
    assert not train(job, device, override)["cuda_graph"]
    [warning] = job.result.warnings
    assert_names(warning, "train.cuda_graph", reason)
