"""Compares userfold's default settings with LightGBM, CatBoost and AutoGluon, on the same users.

The loss is RMSE or log loss. Each peer gets userfold's training and validation users, and at most
as much time as userfold's whole run took.
"""

import argparse
import json
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from measuring import USERFOLD, measure
from tables import HELD_OUT, TABLES, Table, load_table, write_job

from userfold.core.inference.onnx_backend import OnnxBackend
from userfold.core.inference.predict import predict_all
from userfold.core.registry.versions import find_bundle

PEERS = Path(__file__).with_name("quality_peers.py")


def run(name: str, rows: pd.DataFrame, folder: Path, *overrides: str) -> dict[str, Any]:
    spec = write_job(name, rows, folder)
    flags = [f"--set={override}" for override in overrides]
    usage = measure(USERFOLD, "run", spec, "--store", folder / "store", "--json", *flags)
    return json.loads(usage.output) | {"seconds": usage.seconds}


def loss_of_bundle(table: Table, bundle_path: str, test_split: str) -> float:
    bundle, rows = find_bundle(bundle_path, "."), pq.read_table(test_split)
    y_true = bundle.schema.labels(rows)[:, 0]
    y_pred = predict_all(OnnxBackend(bundle), rows)[bundle.schema.output_names[0]]
    if table.task == "regression":
        return float(np.mean((y_pred[:, 0] - y_true) ** 2) ** 0.5)
    probabilities = np.c_[1 - y_pred, y_pred] if table.task == "binary" else y_pred
    return float(-np.log(probabilities[np.arange(len(y_true)), y_true.astype(int)]).mean())


def peer_loss(python: str, peer: str, table: Table, splits: str, seconds: float) -> float:
    arguments = [peer, splits, table.user, table.target, table.task, seconds]
    return float(measure(python, PEERS, *arguments).output.split()[-1])


def compare(name: str, folder: Path, options: argparse.Namespace) -> dict[str, float]:
    table = TABLES[name]
    result = run(name, load_table(name), folder / "one-split", *options.set)
    splits, seconds = result["artifacts"]["splits"], result["seconds"]
    losses = {"userfold": loss_of_bundle(table, result["artifacts"]["bundle"], f"{splits}/test")}
    for peer in ("lightgbm", "catboost"):
        losses[peer] = peer_loss(sys.executable, peer, table, splits, seconds)
    if options.autogluon:
        losses["autogluon"] = peer_loss(options.autogluon, "autogluon", table, splits, seconds)
    times = f"{seconds:.0f} s"
    if options.folds:  # The folds get no test user either, so that their average can be tested.
        rows = pd.concat(pd.read_parquet(f"{splits}/{split}") for split in ("train", "val"))
        folds = run(name, rows, folder / "folds", "split.folds=5", *options.set)
        losses["folds"] = loss_of_bundle(table, folds["artifacts"]["bundle"], f"{splits}/test")
        times += f", {folds['seconds']:.0f} s in folds"
    listed = "  ".join(f"{model} {loss:.5g}" for model, loss in losses.items())
    print(f"{name:<14}{listed}  ({times})", flush=True)
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", default=list(TABLES), choices=list(TABLES))
    parser.add_argument("--autogluon", metavar="PYTHON", help="A Python that has AutoGluon.")
    parser.add_argument("--folds", action="store_true", help="Also train five folds.")
    parser.add_argument("--set", action="append", default=[], help="Change a default.")
    options = parser.parse_args()
    changes = defaultdict(list)
    for name in options.tables:
        with tempfile.TemporaryDirectory() as folder:
            losses = compare(name, Path(folder), options)
        group = "held-out tables" if name in HELD_OUT else "tables to choose on"
        best_trees = min(losses["lightgbm"], losses["catboost"])
        changes[group, "userfold against the better trees"].append(
            losses["userfold"] / best_trees - 1
        )
        if options.autogluon:
            changes[group, "userfold against AutoGluon"].append(
                losses["userfold"] / losses["autogluon"] - 1
            )
    for (group, pair), values in changes.items():
        print(f"{group}, {pair}: {statistics.fmean(values):+.2%}, at worst {max(values):+.2%}")


if __name__ == "__main__":
    main()
