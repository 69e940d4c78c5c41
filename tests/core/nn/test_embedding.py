"""The embedding of numbers, and its peaks at frequent values."""

import numpy as np
import pandas as pd
import torch

from userfold.core.nn.networks.embedding import PiecewiseLinearEmbedding


def test_a_peak_moves_only_its_own_value_and_only_if_that_is_frequent():
    percentiles = [0.0, 1.0, 2.0, 2.0, 3.0, 4.0]
    embedding = PiecewiseLinearEmbedding([percentiles], bins=5, width=1, peaks=True)
    values = torch.arange(5.0)[:, None]
    before = embedding(values)
    embedding.peaks.data.fill_(1)
    assert ((embedding(values) - before).abs() > 1e-5).flatten().tolist() == [0, 0, 1, 0, 0]


def test_peaks_learn_the_prices_that_stand_out(job):
    rng = np.random.default_rng(0)
    level = rng.integers(30, size=3000)
    y = rng.normal(size=30)[level] + 0.1 * rng.normal(size=3000)
    table = pd.DataFrame({"user": np.arange(3000) // 5, "price": 0.5 + level / 100, "y": y})
    job.write(table, model={"name": "tabm", "members": 2, "hidden": [16]}, train={"epochs": 3})

    def loss(*overrides):
        job.run(*overrides, until="train")
        return job.summary("train")["history"][-1]["validation"]["loss"]

    assert loss() < 0.7 * loss("model.peaks=false")
