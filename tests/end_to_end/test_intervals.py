"""Prediction intervals hold their level on new users, and follow the noise."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from userfold.core import InputError
from userfold.core.training.validation import conformal_quantile


def noisy_where_x_is_high(users, seed):
    random = np.random.default_rng(seed)
    user = np.repeat(np.arange(users), 8)
    x, z = random.uniform(-1, 1, (2, len(user)))
    noise = 0.5 * random.normal(size=users)[user] + random.normal(size=len(user))
    return pd.DataFrame({"user": user, "x": x, "z": z, "y": 50 + 5 * z + np.exp(x) * noise})


@pytest.mark.parametrize(("level", "model"), [(0.9, "tabm"), (0.5, "mlp")])
def test_intervals_cover_new_users_and_widen_with_the_noise(job, level, model):
    target = {"column": "y", "task": "regression", "interval": level}
    job.write(noisy_where_x_is_high(2000, 0), targets=[target], model={"name": model, "hidden": 32})
    result = job.run()
    fresh = noisy_where_x_is_high(3000, 1)
    scores = job.predict(fresh)
    is_covered = fresh.y.between(scores.y_low, scores.y_high)
    assert is_covered.mean() == pytest.approx(level, abs=0.03)
    widths = scores.y_high - scores.y_low
    assert widths[fresh.x > 0.5].mean() > 3 * widths[fresh.x < -0.5].mean()

    outputs = json.loads(job.bundle_file("signature.json").read_text())["outputs"]
    assert [output["name"] for output in outputs] == ["y_pred", "y_low", "y_high"]
    np.testing.assert_allclose(job.onnx(fresh)[2][:, 0], scores.y_high, rtol=1e-6)
    assert result.metrics["y"]["interval_width"].value == pytest.approx(widths.mean(), rel=0.05)
    assert "Interval coverage" in Path(result.artifacts["report"]).read_text()


def test_a_warm_start_can_add_an_interval(job):
    table = noisy_where_x_is_high(300, 0)
    job.write(table).run()
    job.run("targets.0.interval=0.9", "train.warm_start=true")
    assert job.summary("train")["warm_started"]
    assert job.evaluation().metrics["coverage"].value == pytest.approx(0.9, abs=0.08)


def test_a_user_with_many_rows_counts_as_one():
    users = np.r_[np.zeros(10_000, int), np.arange(1, 100)]
    scores = np.r_[np.zeros(10_000), np.arange(1, 100)]
    assert conformal_quantile(scores, users, 0.9) == 90


def test_only_regression_has_intervals(job):
    job.write("user,y\n", targets=[{"column": "y", "task": "binary", "interval": 0.9}])
    with pytest.raises(InputError, match="only to task: regression"):
        job.run()
