"""Runs a small part of the gate's simulation, which `benchmarks/gate.py` runs in full."""

import runpy

import numpy as np
import pytest
from support.job import ROOT

simulation = runpy.run_path(ROOT / "benchmarks/gate.py")
SCENARIOS = simulation["SCENARIOS"]


@pytest.mark.parametrize("scenario", ["regression", "binary, 33% positive"])
def test_the_simulated_candidate_is_as_much_worse_as_stated(scenario):
    target, test = simulation["draw"](SCENARIOS[scenario], 100_000, 0.05, np.random.default_rng(0))
    sums = simulation["compare_losses"](target, test).loss_sums["live"]
    power = 0.5 if target.task == "regression" else 1
    assert (sums.candidate / sums.baseline) ** power == pytest.approx(1.05, abs=0.005)


def test_three_test_users_rarely_let_a_worse_model_in():
    assert simulation["promotion_rate"](SCENARIOS["regression"], 20, 0.05, trials=200) <= 0.02


def test_a_thousand_users_let_a_better_model_in():
    assert simulation["promotion_rate"](SCENARIOS["regression"], 1000, -0.05, trials=40) >= 0.9
