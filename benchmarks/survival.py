"""Compares `time_to_event` with Cox, a survival forest and pycox, on METABRIC and SUPPORT.

The test users are those of the published split. Each seed draws other validation users, which all
models get for early stopping or for their settings. scikit-survival computes both metrics from each
model's curves: Harrell's concordance of the expected time, and the integrated Brier score.
"""

import argparse
import importlib.util
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import yaml
from sksurv.ensemble import RandomSurvivalForest
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.metrics import concordance_index_censored, integrated_brier_score
from sksurv.util import Surv

from userfold.core import load_spec
from userfold.core.inference.onnx_backend import OnnxBackend
from userfold.core.inference.predict import predict_all
from userfold.core.registry.versions import find_bundle
from userfold.pipelines.local_run.pipelines import run_with_listener

#: Both metrics look at the times up to these, which are userfold's default horizons.
HORIZONS = {"metabric": 280, "support": 1900}
PYCOX_MODELS = ["LogisticHazard", "DeepHitSingle", "CoxPH", "CoxTime"]


class Splits(NamedTuple):
    train: pd.DataFrame
    val: pd.DataFrame
    test: pd.DataFrame
    times: np.ndarray

    def features(self, rows: pd.DataFrame) -> np.ndarray:
        train = self.train.filter(regex=r"^x\d")
        return ((rows[train.columns] - train.mean()) / train.std()).to_numpy(np.float32)

    def score(self, rows: pd.DataFrame, curves: np.ndarray) -> dict[str, float]:
        y = labels(rows)
        is_followed = (y["time"].min() <= self.times) & (self.times < y["time"].max())
        return {
            "concordance": concordance_index_censored(y["event"], y["time"], -curves.sum(1))[0],
            "brier": integrated_brier_score(y, y, curves[:, is_followed], self.times[is_followed]),
        }


def labels(rows: pd.DataFrame) -> np.ndarray:
    return Surv.from_arrays(rows.event == 1, rows.duration)


def load(name: str, seed: int, for_choosing: bool) -> Splits:
    table = pd.read_parquet(Path(os.environ["USERFOLD_TEST_DATA"], f"data/survival/{name}.parquet"))
    rest, test = table[table.split == "train"], table[table.split == "test"]
    if for_choosing:
        test = rest.sample(frac=0.2, random_state=seed)
        rest = rest.drop(test.index)
    val = rest.sample(frac=0.15, random_state=seed)
    return Splits(rest.drop(val.index), val, test, (np.arange(100) + 0.5) / 100 * HORIZONS[name])


def userfold(splits: Splits, overrides: list[str]) -> np.ndarray:
    users = {name: getattr(splits, name).user_id.tolist() for name in ("val", "test")}
    spec = {
        "name": "survival",
        "data": {"path": "rows.parquet", "user": "user_id"},
        "targets": [{"column": "duration", "task": "time_to_event", "observed": "event"}],
        "split": {"users": users},
    }
    with tempfile.TemporaryDirectory() as folder:
        pd.concat(splits[:3]).drop(columns="split").to_parquet(
            f"{folder}/rows.parquet", index=False
        )
        Path(folder, "spec.yaml").write_text(yaml.safe_dump(spec))
        job = load_spec(Path(folder, "spec.yaml"), overrides)
        run = run_with_listener(
            job, f"{folder}/store", None, False, lambda _: None, announces=False
        )
        bundle = find_bundle(run.artifacts["bundle"], folder)
        outputs = predict_all(OnnxBackend(bundle), pa.Table.from_pandas(splits.test))
        return bundle.schema.targets[0].survival_at(outputs["duration_survival"], splits.times)


def interpolate(curves: np.ndarray, own_times: np.ndarray, times: np.ndarray) -> np.ndarray:
    return np.array([np.interp(times, own_times, curve) for curve in curves])


def best_on_validation(splits: Splits, models: list, train: pd.DataFrame) -> np.ndarray:
    def curves(model: Any, rows: pd.DataFrame) -> np.ndarray:
        own = model.predict_survival_function(splits.features(rows), return_array=True)
        return interpolate(own, model.unique_times_, splits.times)

    models = [model.fit(splits.features(train), labels(train)) for model in models]
    best = min(
        models, key=lambda model: splits.score(splits.val, curves(model, splits.val))["brier"]
    )
    return curves(best, splits.test)


def cox(splits: Splits) -> np.ndarray:
    models = [CoxPHSurvivalAnalysis(alpha=alpha) for alpha in (0.1, 100)]
    return best_on_validation(splits, models, splits.train)


def forest(splits: Splits) -> np.ndarray:
    """Its cost grows with the number of distinct times, so each is raised to its percentile."""
    steps = np.quantile(splits.train.duration, np.arange(1, 101) / 100)
    train = splits.train.assign(duration=steps[np.searchsorted(steps, splits.train.duration)])
    models = [RandomSurvivalForest(100, min_samples_leaf=leaf, random_state=0) for leaf in (10, 25)]
    return best_on_validation(splits, models, train)


def pycox(splits: Splits, name: str) -> np.ndarray:
    """Uses the network and the training of pycox's example notebooks."""
    import torch
    import torchtuples as tt
    from pycox import models

    torch.manual_seed(0)
    np.random.seed(0)
    model_class = getattr(models, name)
    x, x_val, x_test = map(splits.features, splits[:3])
    y, y_val = (
        (rows.duration.to_numpy(np.float32, copy=True), rows.event.to_numpy(np.float32, copy=True))
        for rows in splits[:2]
    )
    layers = x.shape[1], [32, 32]
    if name == "CoxPH":
        model = model_class(tt.practical.MLPVanilla(*layers, 1, True, 0.1, output_bias=False))
    elif name == "CoxTime":
        transform = model_class.label_transform()
        y, y_val = transform.fit_transform(*y), transform.transform(*y_val)
        model = model_class(
            models.cox_time.MLPVanillaCoxTime(*layers, True, 0.1), labtrans=transform
        )
    else:
        transform = model_class.label_transform(20, scheme="quantiles")
        y, y_val = transform.fit_transform(*y), transform.transform(*y_val)
        network = tt.practical.MLPVanilla(*layers, transform.out_features, True, 0.1)
        model = model_class(network, duration_index=transform.cuts)
    model.optimizer = tt.optim.Adam(0.01)
    validation = tt.tuplefy(x_val, y_val)
    if name == "CoxTime":  # its loss draws random controls
        validation = validation.repeat(10).cat()
    with tempfile.TemporaryDirectory() as folder:
        stopping = tt.callbacks.EarlyStopping(file_path=f"{folder}/best.pt")
        model.fit(x, y, 256, 512, [stopping], verbose=False, val_data=validation)
    if name.startswith("Cox"):
        model.compute_baseline_hazards()
    curves = model.predict_surv_df(x_test)
    return interpolate(curves.to_numpy().T, curves.index.to_numpy(), splits.times)


def main() -> None:
    models: dict[str, Callable[[Splits], np.ndarray]] = {
        "userfold": lambda splits: userfold(splits, options.set),
        "cox": cox,
        "forest": forest,
    }
    if importlib.util.find_spec("pycox"):
        models |= {name: lambda splits, name=name: pycox(splits, name) for name in PYCOX_MODELS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", default=list(HORIZONS), choices=list(HORIZONS))
    parser.add_argument("--models", nargs="+", default=list(models), choices=list(models))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--set", action="append", default=[], help="Change a default.")
    parser.add_argument(
        "--for-choosing", action="store_true", help="Score on a fifth of the training users."
    )
    options = parser.parse_args()
    for table in options.tables:
        for name in options.models:
            started = time.process_time()
            draws = [load(table, seed, options.for_choosing) for seed in range(options.seeds)]
            scores = pd.DataFrame(draw.score(draw.test, models[name](draw)) for draw in draws)
            figures = [f"{key} {own.mean():.4f} ± {own.std():.4f}" for key, own in scores.items()]
            seconds = (time.process_time() - started) / options.seeds
            print(f"{table:<10}{name:<16}{'  '.join(figures)}  {seconds:.1f} CPU s", flush=True)


if __name__ == "__main__":
    main()
