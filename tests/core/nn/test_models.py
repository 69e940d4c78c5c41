"""These tests cover the built-in models, several targets, and users' own classes."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score
from support.data import for_task, visits
from support.job import ROOT, cli, redone

from userfold.core import InputError, Inputs, Shape
from userfold.core.nn.building import build_network
from userfold.core.spec.model import TABLE_MODELS, Model
from userfold.core.store import open_store


@pytest.mark.parametrize("name", TABLE_MODELS)
@pytest.mark.parametrize(("task", "metric"), [("regression", "r2"), ("multiclass", "accuracy")])
def test_each_model_learns_and_exports(job, name, task, metric):
    table = for_task(task)
    table.loc[::40, "x"] = None
    result = job.write(table, task, model={"name": name, "init": "xavier"}).run(
        f"train.epochs={30 if name == 'linear' else 6}"
    )
    assert result.metrics["y"][metric].value > 0.75


@pytest.mark.parametrize("name", TABLE_MODELS)
@pytest.mark.parametrize(
    "features", [{"numeric": "x"}, {"categorical": "colour"}, {"binary": "flag"}]
)
def test_one_kind_of_feature_is_enough(job, name, features):
    job.write(for_task("regression"), features=features, model={"name": name})
    assert job.run().metrics["y"]["r2"].value > 0.05


def test_the_default_finds_a_narrow_band_that_a_plain_mlp_misses(job):
    table = for_task("regression", rows=6000)
    table["y"] = (table.x % 0.8 < 0.4).astype(int)
    job.write(table, "binary", model={}, train={"learning_rate": 0.002})
    assert job.run().metrics["y"]["roc_auc"].value > 0.95
    assert job.run("model.name=mlp").metrics["y"]["roc_auc"].value < 0.8


def test_tabm_members_equal_scaling_the_activations():
    torch.manual_seed(0)
    shape = Shape(numbers=3, categories=[], outputs=2)
    network = build_network(Model(name="tabm", hidden=[5, 4], members=3), shape)
    for weights in network.parameters():
        weights.data.normal_()
    x = torch.randn(7, 3)
    for member, scores in enumerate(network(Inputs(x, torch.zeros(7, 0)))):
        hidden = x
        for layer in network.layers:
            inner = (
                (hidden * layer.before[member]) @ layer.shared.weight.t() * layer.after[member].t()
            )
            hidden = (inner + layer.bias[member].t() + layer.shared.bias).relu()
        torch.testing.assert_close(
            scores, (network.heads[member] @ hidden.t() + network.offsets[member]).t()
        )


def test_xavier_is_orthogonal_for_recurrent_layers():
    shape = Shape(numbers=3, categories=[], outputs=1, length=4)
    network = build_network(Model(name="gru", hidden=[64], init="xavier"), shape)
    [recurrent] = [v for name, v in network.named_parameters() if name.endswith("weight_hh_l0")]
    torch.testing.assert_close(recurrent.t() @ recurrent, torch.eye(64), atol=1e-4, rtol=0)
    dense = network.mix
    assert dense.weight.std().item() == pytest.approx(
        (2 / sum(dense.weight.shape)) ** 0.5, rel=0.05
    )
    assert not dense.bias.any()


def funnel():
    random = np.random.default_rng(0)
    table = visits(users=100, rows=8000)[["user", "x", "flag"]]
    opened = random.random(len(table)) < np.where(table.x > 0, 0.8, 0.3)
    engaged = random.random(len(table)) < np.where(table.flag, 0.9, 0.2)
    return table.assign(opened=opened, engaged=np.where(opened, engaged, np.nan))


FUNNEL = [
    {"column": "opened", "task": "binary"},
    {"column": "engaged", "task": "binary", "given": "opened"},
]


def test_a_conditional_target_multiplies_probabilities_and_a_score_weighs_them(job):
    table = funnel()
    job.write(table, targets=FUNNEL, score={"opened": 1, "engaged": 5}).run()
    scores = job.predict(table)
    assert (scores.engaged_pred <= scores.opened_pred).all()
    given_opened = (scores.engaged_pred / scores.opened_pred).groupby(table.flag).mean()
    assert list(given_opened) == pytest.approx([0.2, 0.9], abs=0.04)
    np.testing.assert_allclose(
        scores.score, scores.opened_pred + 5 * scores.engaged_pred, rtol=1e-5
    )
    np.testing.assert_allclose(job.onnx(table)[2][:, 0], scores.score)
    test = job.split("test")
    joint = roc_auc_score(test.engaged.fillna(0), job.predict(test).engaged_pred)
    assert job.result.metrics["engaged"]["roc_auc"].value == pytest.approx(joint, abs=1e-4)


def test_a_veto_is_the_same_as_negative_labels(job):
    table = funnel()
    vetoed = table.x > 1
    job.write(table.assign(disliked=vetoed), targets=FUNNEL, data={"veto": "disliked"})
    job.run("train.batch_size=64")
    metrics, scores = job.result.metrics, job.predict(table)
    assert scores.opened_pred[table.x > 1.5].mean() < 0.1 and "disliked" not in job.stats()
    table.loc[vetoed, ["opened", "engaged"]] = [False, 0]
    job.write(table, targets=FUNNEL)
    assert job.run("train.batch_size=64", "train.warm_start=false").metrics == metrics


def test_rows_count_by_their_weight(job):
    table = for_task("regression", rows=4000).assign(y=lambda rows: rows.index % 2 * 10.0)
    table["w"] = np.where(table.y > 0, 4, 1)
    job.write(table, data={"weight": "w"}).run()
    assert job.predict(table.drop(columns="w")).y_pred.mean() == pytest.approx(8, abs=0.4)
    with pytest.raises(InputError, match="'w' has missing or negative"):
        job.write(table.assign(w=-table.w), data={"weight": "w"}).run()


def test_a_target_counts_by_its_weight(job):
    table = for_task("regression").assign(y=lambda rows: rows.x, z=lambda rows: rows.flag * 1.0)
    targets = [{"column": name, "task": "regression"} for name in "yz"]
    job.write(table, targets=targets, model={"name": "mlp", "hidden": 1}, train={"epochs": 15})
    for index, (favoured, other) in enumerate(["yz", "zy"]):  # one unit can serve only one
        metrics = job.run(f"targets.{index}.weight=50").metrics
        assert metrics[favoured]["r2"].value > 0.7 > metrics[other]["r2"].value


@pytest.fixture
def own_code(job, request):
    """The example's classes beside the job's spec, under a name that no other test imported."""
    name = f"mine_{abs(hash(request.node.name))}"
    shutil.copy(ROOT / "examples/custom_models.py", job.folder / f"{name}.py")
    return name


def test_a_custom_model_and_loss_are_used_and_an_edit_retrains(job, own_code):
    table = for_task("regression", rows=4000)
    target = {"column": "y", "task": "regression", "loss": f"{own_code}:Pinball"}
    model = {"name": f"{own_code}:Gated", "options": {"width": 8}}
    job.write(table, targets=[target | {"loss_options": {"quantile": 0.9}}], model=model).run()
    assert 0.85 < (table.y < job.predict(table).y_pred).mean() < 0.99
    assert redone(job.run()) == []
    with (job.folder / f"{own_code}.py").open("a") as file:
        file.write("# edited\n")
    assert redone(job.run()) == ["train", "evaluate", "export"]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model={name: 'absent:Net'}", "no module 'absent'"),
        ("model={name: 'MINE:Gatd'}", "Did you mean 'Gated'"),
        ("model={name: 'MINE:Gated', options: {depth: 2}}", "unexpected keyword argument 'depth'"),
        ("model={name: linear, hidden: 4}", "model.hidden does not apply to linear"),
        ("model.name=tabn", "Did you mean 'tabm'"),
        ("targets.0.loss=torch.nn:L1Loss", "reduction: none"),
    ],
)
def test_a_wrong_class_is_explained(job, own_code, override, message):
    with pytest.raises(InputError, match=message):
        job.write(for_task("regression")).run(override.replace("MINE", own_code))


@pytest.mark.slow
def test_the_image_example_with_its_objects_on_minio(bucket, tmp_path):
    subprocess.run([sys.executable, ROOT / "examples/prepare_scans.py", tmp_path], check=True)
    store = open_store(bucket)
    for file in tmp_path.iterdir():
        store.write(f"scans/{file.name}", file.read_bytes())
    table = f"{bucket}/scans/scans.csv"
    places = [f"--set=data.path={table}", f"--set=data.samples.root={bucket}/scans"]
    done = cli("run", ROOT / "examples/custom_images.yaml", *places, "--json", cwd=tmp_path)
    assert json.loads(done.stdout)["metrics"]["striped"]["roc_auc"]["value"] > 0.95

    cli("predict", "scans", table, "-o", "out.csv", cwd=tmp_path)
    y_true, scores = pd.read_csv(tmp_path / "scans.csv"), pd.read_csv(tmp_path / "out.csv")
    assert roc_auc_score(y_true.striped, scores.striped_pred) > 0.95
    y_true.assign(file="gone.npy").to_csv(tmp_path / "gone.csv", index=False)
    refusal = cli("predict", "scans", "gone.csv", "-o", "out.csv", cwd=tmp_path, status=2)
    assert "scans/gone.npy does not exist" in refusal.stderr
