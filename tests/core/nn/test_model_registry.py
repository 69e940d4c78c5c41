"""A built-in model needs nothing but its entry in the registry."""

import subprocess
import sys

import pytest
from support.data import for_task
from torch import nn

from userfold.core import InputError
from userfold.core.nn.networks.architecture import Architecture
from userfold.core.nn.networks.axes import Axis, embedded_names, embedding_axes
from userfold.core.nn.networks.embedding import FeatureEmbedding
from userfold.core.nn.networks.registry import ARCHITECTURES
from userfold.core.nn.predictor import Predictor
from userfold.core.store import open_store


class Toy(nn.Module):
    def __init__(self, shape, hidden, gain=1.0):
        super().__init__()
        self.embed = FeatureEmbedding(shape)
        self.first = nn.Linear(self.embed.width, hidden[0])
        self.head = nn.Linear(hidden[0], shape.outputs)
        self.gain = gain

    def forward(self, inputs):
        return self.gain * self.head(self.first(self.embed(inputs)).tanh())


class ToyArchitecture(Architecture):
    name = "toy"
    settings = ("hidden", "options")

    def defaults(self, facts):
        return {"hidden": [12]}

    def build(self, shape, /, **settings):
        return Toy(shape, **settings)

    def warm_start_axes(self, network, names):
        return embedding_axes(network.embed, names) | {
            "first.weight": {1: Axis(embedded_names(network.embed, names), zero_new=True)},
            "head.weight": {0: names.output_axis()},
            "head.bias": {0: names.output_axis()},
        }


@pytest.fixture(autouse=True)
def register_toy(monkeypatch):
    monkeypatch.setitem(ARCHITECTURES, "toy", ToyArchitecture())


@pytest.mark.parametrize("window", [None, {"length": 2}])
def test_a_registered_model_trains_warm_starts_and_exports(job, window):
    table = for_task("regression", users=150, rows=4500)
    sections = {"model": {"name": "toy", "options": {"gain": 2}}, "window": window}
    job.write(table[:3000].drop(columns="flag"), **sections).run()
    predictor = Predictor.load(open_store(job.store), job.output("train").folder)
    assert predictor.model.hidden == [12]
    assert [layer.gain for layer in predictor.modules() if isinstance(layer, Toy)] == [2]

    result = job.write(table, **sections).run()
    assert job.summary("train")["warm_started"] and result.outcome == "promoted"
    assert job.predict(table).y_pred.corr(table.y) > 0.95


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.dropout=0.1", "model.dropout does not apply to toy"),
        ("model.name=toyy", "Did you mean 'toy'"),
        ("window={length: 3, predict: every}", "would see later steps"),
    ],
)
def test_the_spec_checks_a_registered_model(job, override, message):
    with pytest.raises(InputError, match=message):
        job.write(for_task("regression"), model={"name": "toy"}).run(override)


def test_the_registry_does_not_import_torch():
    code = "import sys, userfold.core.nn.networks.registry; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
