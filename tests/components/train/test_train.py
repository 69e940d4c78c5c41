import pytest
import torch
from support.data import for_task, visits

from userfold.core import InputError

GOOD = {"regression": ("r2", 0.9), "binary": ("roc_auc", 0.95), "multiclass": ("accuracy", 0.78)}
without_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU is visible")


@pytest.mark.parametrize("task", GOOD)
def test_each_task_is_learned_despite_missing_values(job, task):
    table = for_task(task).astype({"flag": "boolean"})
    for offset, column in enumerate(["x", "colour", "flag", "y"]):
        table[column] = table[column].mask(table.index % 100 == offset)
    result = job.write(table, task).run()
    metric, floor = GOOD[task]
    assert result.metrics["y"][metric].value > floor
    assert any("train rows have no label" in warning for warning in result.warnings)


def test_several_targets_share_a_model(job):
    tasks = {"amount": "regression", "bought": "binary", "size": "multiclass"}
    table = visits()
    table.loc[::2, "amount"] = None
    job.write(table, targets=[{"column": name, "task": task} for name, task in tasks.items()]).run()
    for name, task in tasks.items():
        assert job.result.metrics[name][GOOD[task][0]].value > GOOD[task][1]
    columns = ["user", "amount_pred", "bought_pred", "size_pred"]
    columns += [f"size_prob_{name}" for name in ("large", "medium", "small")]
    assert list(job.predict(table)) == columns


def test_training_stops_early_and_keeps_the_best_epoch(job):
    job.write(for_task("regression", rows=600), train={"epochs": 500, "patience": 3}).run()
    summary = job.summary("train")
    assert summary["epochs"] == summary["best_epoch"] + 3 < 500
    val = job.split("val")
    loss = ((job.predict(val).y_pred - val.y) ** 2).mean() / job.stats()["y"]["std"] ** 2
    assert loss == pytest.approx(
        min(epoch["validation"]["loss"] for epoch in summary["history"]), rel=1e-4
    )


def test_the_seed_decides_the_weights(job):
    def weights(seed):
        job.run(f"train.seed={seed}", force=True)
        return job.bundle_file("weights.safetensors").read_bytes()

    job.write(for_task("binary"), "binary", train={"epochs": 1})
    assert weights(0) == weights(0) != weights(1)


def test_a_diverging_loss_is_explained(job):
    with pytest.raises(InputError, match=r"diverged.*train.learning_rate"):
        job.write(for_task("regression")).run("train.learning_rate=1e30")


@without_gpu
@pytest.mark.parametrize(("device", "gpus"), [("cuda", "0"), ("auto", "1")])
def test_a_requested_gpu_must_be_there(job, device, gpus):
    with pytest.raises(InputError, match="A GPU was requested, but"):
        job.write(for_task("regression")).run(f"train.device={device}", gpus=gpus)


def test_a_requested_gpu_is_not_left_idle(job):
    with pytest.raises(InputError, match=r"train.device is cpu"):
        job.write(for_task("regression")).run("train.device=cpu", gpus="1")
