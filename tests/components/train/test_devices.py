"""Training on each device. `make test-gpu` runs the CUDA half, and the CPU runs the same bodies."""

import math

import pytest
import torch
from support.data import for_task
from support.job import cli
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

from userfold.core import Shape
from userfold.core.io.formats import columnar
from userfold.core.nn.predictor import Predictor
from userfold.core.spec import feasibility
from userfold.core.spec.model import SEQUENCE_MODELS, TABLE_MODELS, Model
from userfold.core.training import learner
from userfold.core.training.devices import keep_recurrent_layers_in_fp32, useful_threads
from userfold.core.training.federated.simulation import SimulatedClients

TABLE = for_task("regression")
CUDA = pytest.param("cuda", marks=pytest.mark.cuda)
DTYPES = {"auto": "float32", "fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}

# cuDNN only warns when it has to repack a recurrent layer's weights at every call.
pytestmark = pytest.mark.filterwarnings("error:RNN module weights are not part")


@pytest.fixture(params=["cpu", CUDA])
def device(request, monkeypatch):
    choose = learner.choose_precision

    def choose_with_fp16(setting, *rest):
        """A CPU is refused fp16 because it is slow there, but its autocast and scaler work."""
        return torch.float16 if setting == "fp16" else choose(setting, *rest)

    if request.param == "cpu":
        monkeypatch.setattr(learner, "choose_precision", choose_with_fp16)
        monkeypatch.setattr(feasibility, "_uses_fp16", lambda settings: False)
    return request.param


def write(job, device, name, table=TABLE, task="regression", **train):
    window = {"window": {"length": 3}} if name in SEQUENCE_MODELS else {}
    model = {"name": name} if name else {}
    train = {"device": device} | train
    return job.write(table, task, "data.parquet", model=model, train=train, **window)


def validation_losses(job):
    return [epoch["validation"]["loss"] for epoch in job.summary("train")["history"]]


def assert_same_weights(job, expected):
    """Some CUDA kernels add in no fixed order, so only a CPU repeats itself exactly."""
    tolerance = 0 if job.summary("train")["device"] == "cpu" else 2e-3
    torch.testing.assert_close(job.weights(), expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("precision", DTYPES)
@pytest.mark.parametrize("name", [*TABLE_MODELS, *SEQUENCE_MODELS])
def test_every_model_learns_in_every_precision(job, device, name, precision):
    settings = {"epochs": 2, "steps_per_epoch": 10, "warmup_steps": 0, "learning_rate": 0.003}
    write(job, device, name, precision=precision, **settings).run(until="train")
    summary, (first, second) = job.summary("train"), validation_losses(job)
    assert (summary["device"], summary["precision"]) == (device, DTYPES[precision])
    assert second < first


@pytest.mark.parametrize(
    ("task", "metric", "floor"),
    [("regression", "r2", 0.9), ("binary", "roc_auc", 0.95), ("multiclass", "accuracy", 0.78)],
)
def test_the_default_model_is_exported_and_promoted(job, device, task, metric, floor):
    result = write(job, device, None, for_task(task), task).run(gpus=str(int(device == "cuda")))
    assert (result.outcome, job.summary("train")["device"]) == ("promoted", device)
    assert result.metrics["y"][metric].value > floor


@pytest.mark.cuda
def test_the_default_model_trains_without_a_compiler(job, monkeypatch):
    monkeypatch.delenv("TORCH_DISABLE_NATIVE_JIT")
    monkeypatch.setenv("CC", str(job.folder / "no-compiler"))
    monkeypatch.setenv("TRITON_CACHE_DIR", str(job.folder / "empty-cache"))
    write(job, "cuda", None)
    done = cli("run", job.spec_file, "--until=train", "--store", job.store)
    assert "tabm on cuda" in done.stdout + done.stderr


@pytest.mark.parametrize("precision", ["auto", "fp32"])
def test_only_training_steps_use_tf32(job, device, precision, monkeypatch):
    scores, seen = Predictor.scores, set()

    def watched(self, inputs, *rest):
        backends = torch.backends
        seen.add((self.training, backends.cuda.matmul.allow_tf32, backends.cudnn.allow_tf32))
        return scores(self, inputs, *rest)

    monkeypatch.setattr(Predictor, "scores", watched)
    if device == "cpu":  # the flags can be set and read without a GPU
        decide = learner.trains_with_tf32
        monkeypatch.setattr(
            learner, "trains_with_tf32", lambda setting, _: decide(setting, torch.device("cuda"))
        )
    write(job, device, "mlp", precision=precision, epochs=2).run(until="train")
    tf32 = precision == "auto"
    assert seen == {(True, tf32, tf32), (False, False, False)}


@pytest.mark.parametrize("name", ["gru", "lstm"])
def test_built_in_recurrent_layers_train_in_fp32_and_export(job, device, name, monkeypatch):
    kind = {"gru": nn.GRU, "lstm": nn.LSTM}[name]
    forward, seen = kind.forward, set()

    def watched(self, steps):
        outputs = forward(self, steps)
        if self.training:
            seen.add((torch.is_autocast_enabled(device), outputs[0].dtype))
        return outputs

    monkeypatch.setattr(kind, "forward", watched)
    result = write(job, device, name, precision="bf16", average=False).run()
    assert (seen, result.outcome) == ({(False, torch.float32)}, "promoted")


def test_a_recurrent_layer_takes_half_precision_inputs_and_keeps_its_keys(device):
    layer = nn.LSTM(2, 3, batch_first=True).to(device)
    steps = torch.randn(4, 5, 2, device=device).bfloat16()
    state = torch.randn(1, 4, 3, device=device).bfloat16()
    packed, keys = pack_padded_sequence(steps, [5, 4, 2, 1], True), list(layer.state_dict())
    expected, _ = layer(packed.float(), (state.float(), state.float()))
    keep_recurrent_layers_in_fp32(nn.Sequential(layer))
    with torch.autocast(device, torch.bfloat16):
        outputs, _ = layer(packed, hx=(state, state))
    torch.testing.assert_close(outputs.data, expected.data)
    assert list(layer.state_dict()) == keys


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_fp16_recovers_from_skipped_first_steps(job, device, optimizer, monkeypatch):
    scaler, empty_like = torch.GradScaler, torch.empty_like
    monkeypatch.setattr(
        torch, "GradScaler", lambda *args, **options: scaler(*args, init_scale=2.0**24, **options)
    )
    # Memory that was never set may hold anything, and here it holds the worst.
    monkeypatch.setattr(torch, "empty_like", lambda like: empty_like(like).fill_(math.nan))
    write(job, device, "mlp", precision="fp16", optimizer=optimizer).run(until="train")
    assert min(validation_losses(job)) < 0.15


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("tabm", {}),
        ("lstm", {"precision": "bf16"}),
        ("mlp", {"precision": "fp16", "optimizer": "sgd"}),
    ],
)
def test_a_resumed_run_ends_with_the_same_weights(job, device, name, settings):
    write(job, device, name, epochs=2, learning_rate=0.002, **settings).run(until="train")
    whole, half = job.weights(), job.run("train.epochs=1", until="train").run
    job.run(f"train.resume={half}", until="train")
    assert job.summary("train")["best_epoch"] == 2
    assert_same_weights(job, whole)


@pytest.mark.cuda
@pytest.mark.parametrize(("first", "second"), [("cpu", "cuda"), ("cuda", "cpu")])
def test_a_checkpoint_resumes_on_the_other_device(job, first, second):
    half = write(job, first, "tabm", epochs=1).run(until="train").run
    [before] = validation_losses(job)
    job.run(f"train.resume={half}", f"train.device={second}", "train.epochs=2", until="train")
    assert job.summary("train")["device"] == second
    assert before == validation_losses(job)[0] > validation_losses(job)[1]


@pytest.mark.parametrize("name", ["tabm", "tcn"])
def test_streamed_data_is_learned(job, device, name, monkeypatch):
    monkeypatch.setattr(columnar, "rows_in_chunk", lambda columns: 100)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (80_000, 80_000))
    write(job, device, name, memory="40K").run(until="train")
    assert job.summary("train")["streamed"] and min(validation_losses(job)) < 0.25


def test_a_simulated_federation_resumes_with_its_momentum(job, device, monkeypatch):
    federated = {"rounds": 3, "momentum": 0.5, "partition": {"by": "iid", "clients": 3}}
    write(job, device, "gru", epochs=None, optimizer="sgd", federated=federated).run(until="train")
    whole, fit, rounds_run = job.weights(), SimulatedClients.fit, []

    def interrupted_once(self, chosen, weights, number, learning_rate):
        rounds_run.append(number)
        if rounds_run == [1, 2]:
            raise KeyboardInterrupt
        return fit(self, chosen, weights, number, learning_rate)

    monkeypatch.setattr(SimulatedClients, "fit", interrupted_once)
    job.store += "-interrupted"
    with pytest.raises(KeyboardInterrupt):
        job.run(until="train")
    job.run(until="train")
    assert (rounds_run, job.summary("train")["device"]) == ([1, 2, 2, 3], device)
    assert_same_weights(job, whole)


@pytest.mark.slow
def test_two_processes_learn_what_one_does(job, device):
    if device == "cuda" and torch.cuda.device_count() < 2:
        pytest.skip("only one GPU is visible")
    write(job, device, "mlp", epochs=2, precision="fp32", optimizer="sgd").run(until="train")
    alone = job.weights()
    assert job.summary("train")["processes"] == 1
    job.run("train.processes=2", until="train", force=True)
    assert (job.summary("train")["processes"], job.summary("train")["device"]) == (2, device)
    torch.testing.assert_close(job.weights(), alone, rtol=0, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "precision"), [("tabm", "auto"), ("gru", "bf16")])
def test_a_compiled_model_learns(job, device, name, precision):
    write(job, device, name, precision=precision, compile=True).run(until="train")
    assert min(validation_losses(job)) < 0.25


@pytest.mark.parametrize(("batch_size", "threads"), [(64, 1), (2048, 2), (2**20, 4)])
def test_small_steps_take_fewer_threads(monkeypatch, batch_size, threads):
    calls = []
    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
    monkeypatch.setattr(torch, "set_num_threads", calls.append)
    model = Model(name="tabm", hidden=[128], members=4)
    with useful_threads(model, Shape(numbers=1, categories=[], outputs=1), batch_size):
        assert calls == [threads]
    assert calls == [threads, 4]
