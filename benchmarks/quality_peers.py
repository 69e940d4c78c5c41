"""Trains one peer on userfold's splits, and prints its loss on the test users.

AutoGluon needs older libraries than userfold, so this imports nothing from the project.
"""

import sys
import tempfile
import time
from typing import Any, NamedTuple

import numpy as np
import pandas as pd


class Data(NamedTuple):
    """The first level of each index is the split. Classes are numbered from 0."""

    x: pd.DataFrame
    y: pd.Series
    task: str
    seconds: float


def lightgbm_predictions(data: Data) -> np.ndarray:
    import lightgbm

    x, y = data.x, data.y
    classes = {"num_class": int(y.max()) + 1} if data.task == "multiclass" else {}
    booster = lightgbm.train(
        {"objective": data.task, "learning_rate": 0.05, "verbose": -1, **classes},
        lightgbm.Dataset(x.loc["train"], y.loc["train"]),
        num_boost_round=10_000,
        valid_sets=[lightgbm.Dataset(x.loc["val"], y.loc["val"])],
        callbacks=[lightgbm.early_stopping(50, verbose=False)],
    )
    return np.asarray(booster.predict(x.loc["test"]))


class _Deadline:
    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds

    def after_iteration(self, info: Any) -> bool:
        return time.monotonic() < self._end


def catboost_predictions(data: Data) -> np.ndarray:
    import catboost

    categories = list(data.x.select_dtypes("category"))
    x, y = data.x.assign(**{name: data.x[name].cat.codes for name in categories}), data.y
    is_regression = data.task == "regression"
    model_class = catboost.CatBoostRegressor if is_regression else catboost.CatBoostClassifier
    model = model_class(cat_features=categories, verbose=False, allow_writing_files=False)
    model.fit(
        x.loc["train"],
        y.loc["train"],
        eval_set=(x.loc["val"], y.loc["val"]),
        early_stopping_rounds=100,
        callbacks=[_Deadline(data.seconds)],
    )
    return model.predict(x.loc["test"]) if is_regression else model.predict_proba(x.loc["test"])


def autogluon_predictions(data: Data) -> np.ndarray:
    from autogluon.tabular import TabularPredictor

    rows, is_regression = data.x.assign(label=data.y), data.task == "regression"
    metric = "root_mean_squared_error" if is_regression else "log_loss"
    with tempfile.TemporaryDirectory() as folder:
        predictor = TabularPredictor("label", data.task, metric, path=folder, verbosity=0)
        predictor.fit(rows.loc["train"], tuning_data=rows.loc["val"], time_limit=data.seconds)
        predict = predictor.predict if is_regression else predictor.predict_proba
        return np.asarray(predict(rows.loc["test"]))


def main() -> None:
    peer, splits, user, target, task, seconds = sys.argv[1:]
    parts = {name: pd.read_parquet(f"{splits}/{name}") for name in ("train", "val", "test")}
    rows = pd.concat(parts).drop(columns=user)
    y = rows.pop(target)
    if task != "regression":
        y = y.astype("category").cat.codes
    x = rows.astype(dict.fromkeys(rows.select_dtypes(exclude=["number", "bool"]), "category"))
    peers = {
        "lightgbm": lightgbm_predictions,
        "catboost": catboost_predictions,
        "autogluon": autogluon_predictions,
    }
    y_pred, y_true = peers[peer](Data(x, y, task, float(seconds))), y.loc["test"].to_numpy()
    if task == "regression":
        print(np.mean((y_pred - y_true) ** 2) ** 0.5)
        return
    probabilities = np.c_[1 - y_pred, y_pred] if y_pred.ndim == 1 else y_pred
    print(-np.log(probabilities[np.arange(len(y_true)), y_true]).mean())


if __name__ == "__main__":
    main()
