import numpy as np
import pandas as pd
import pytest
import torch
from support.data import for_task

from userfold.core import InputError
from userfold.core.features.calendar import calendar_parts
from userfold.core.features.schema import FeatureSchema
from userfold.core.nn.preprocess import Preprocess


def signed_log(x):
    return np.sign(x) * np.log1p(abs(x))


def zscore(x):
    return (x - x.mean()) / x.std()


EXPECTED = {
    "zscore": zscore,
    "minmax": lambda x: (x - x.min()) / (x.max() - x.min()),
    "robust": lambda x: (x - x.median()) / (x.quantile(0.75) - x.quantile(0.25)),
    "quantile": lambda x: (x.rank(pct=True) - 0.5) * 12**0.5,
    "signed_log": signed_log,
    "clip": lambda x: x.clip(*x.quantile([0.01, 0.99], interpolation="nearest")),
    "none": lambda x: x,
    "signed_log zscore": lambda x: zscore(signed_log(x)),
    "clip minmax": lambda x: EXPECTED["minmax"](EXPECTED["clip"](x)),
}


def test_each_transform_does_what_it_says_and_is_exported(job):
    table = for_task("regression")
    table = table.assign(**dict.fromkeys(EXPECTED, table.x * 5 + table.x**3))
    chains = {name: name.split() for name in EXPECTED if name != "robust"}
    settings = {"numeric": list(EXPECTED), "transform": "robust", "transforms": chains}
    job.write(table, features=settings).run()  # export compares ONNX with torch
    train = job.split("train")[list(EXPECTED)]
    transformed = Preprocess(FeatureSchema(**job.features()).numbers)(
        torch.tensor(train.to_numpy())
    ).numpy()
    for column, (name, expected) in zip(transformed.T, EXPECTED.items(), strict=True):
        errors = np.abs(column - expected(train[name])) / expected(train[name]).std()
        assert errors.mean() < (1e-6 if name in ("zscore", "minmax", "signed_log") else 0.03), name


def test_a_transform_needs_a_numeric_feature(job):
    job.write(for_task("regression"), features={"transforms": {"colour": "clip"}})
    with pytest.raises(InputError, match=r"'colour' .* is not a numeric feature"):
        job.run()


def test_calendar_parts_agree_with_pandas():
    seconds = np.random.default_rng(0).integers(-3e9, 5e9, 20_000)
    at = pd.to_datetime(seconds, unit="s")
    turns = [seconds % 86_400 / 86_400, at.day_of_week / 7, (at.day - 1) / 31, (at.month - 1) / 12]
    angles = 2 * np.pi * np.stack(turns, 1)
    parts = calendar_parts(torch.tensor(seconds[:, None]).double())
    np.testing.assert_allclose(parts, np.hstack([np.sin(angles), np.cos(angles)]), atol=1e-5)


def test_the_exported_model_knows_the_weekend(job):
    table = for_task("regression")
    seconds = np.random.default_rng(0).integers(1.7e9, 1.73e9, len(table))
    at = pd.to_datetime(seconds, unit="s")
    table = table.assign(at=at, y=(at.day_of_week >= 5).astype(int))
    job.write(table, "binary", features={"numeric": "at"}).run()
    [probability] = job.onnx(table.assign(at=seconds))
    assert ((probability[:, 0] > 0.5) == table.y).mean() > 0.98
    assert job.run("features.calendar=[]").metrics["y"]["roc_auc"].value < 0.65


@pytest.mark.parametrize("task", ["regression", "binary", "multiclass"])
def test_giveaways_and_ids_are_warned_of(job, task):
    table = for_task(task)
    table = table.assign(
        copy=table.y,
        row=table.index,
        order=[f"o{row}" for row in table.index],
        email=table.user.map("{}@example.com".format),
    )
    warnings = job.write(table, task).run(until="compute-stats").warnings
    looks_like_id = {warning.split("'")[1]: "looks like an id" in warning for warning in warnings}
    assert looks_like_id == {"copy": False, "row": True, "order": True, "email": True}


def test_motor_updrs_gives_parkinsons_away(job, public):
    data = {"path": str(public / "data/parkinsons/parkinsons_updrs.data"), "user": "subject#"}
    job.write(None, data=data, targets=[{"column": "total_UPDRS", "task": "regression"}])
    assert any(w.startswith("'motor_UPDRS' alone") for w in job.run(until="compute-stats").warnings)
