"""Compares userfold's default settings with LightGBM, on the same split by user."""

import argparse
import json
import shutil
import time
from pathlib import Path

import lightgbm
import pandas as pd
from measuring import USERFOLD, measure
from sklearn.metrics import roc_auc_score, root_mean_squared_error
from tables import TABLES, Table, load_table


def write_job(name: str, folder: Path) -> Path:
    """Writes a table, and a spec that names only its columns. Returns the spec's path."""
    table = TABLES[name]
    folder.mkdir(parents=True, exist_ok=True)
    load_table(name).to_parquet(folder / f"{name}.parquet", index=False)
    spec = {
        "name": name,
        "data": {"path": f"{name}.parquet", "user": table.user},
        "targets": [{"column": table.target, "task": table.task}],
    }
    (folder / f"{name}.yaml").write_text(json.dumps(spec))
    return folder / f"{name}.yaml"


def lightgbm_score(table: Table, splits: str, scored_split: str = "test") -> float:
    """Trains LightGBM on userfold's splits, and returns its ROC AUC or RMSE on one of them."""
    parts = {name: pd.read_parquet(f"{splits}/{name}") for name in ("train", "val", "test")}
    rows = pd.concat(parts).drop(columns=table.user)
    y = rows.pop(table.target).astype(float)
    text_columns = rows.select_dtypes(exclude=["number", "bool"])
    x = rows.astype(dict.fromkeys(text_columns, "category"))
    booster = lightgbm.train(
        {"objective": table.task, "learning_rate": 0.05, "verbose": -1},
        lightgbm.Dataset(x.loc["train"], y.loc["train"]),
        num_boost_round=10_000,
        valid_sets=[lightgbm.Dataset(x.loc["val"], y.loc["val"])],
        callbacks=[lightgbm.early_stopping(50, verbose=False)],
    )
    metric = roc_auc_score if table.task == "binary" else root_mean_squared_error
    return float(metric(y.loc[scored_split], booster.predict(x.loc[scored_split])))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path(".benchmarks"))
    parser.add_argument("--tables", nargs="+", default=list(TABLES), choices=list(TABLES))
    options = parser.parse_args()
    store = options.folder / "quality-store"
    print("table       metric   userfold  seconds  LightGBM  seconds")
    for name in options.tables:
        table = TABLES[name]
        shutil.rmtree(store, ignore_errors=True)
        run = measure(USERFOLD, "run", write_job(name, options.folder), "--store", store, "--json")
        result = json.loads(run.output)
        metric = "roc_auc" if table.task == "binary" else "rmse"
        score = result["metrics"][table.target][metric]["value"]
        started = time.perf_counter()
        baseline = lightgbm_score(table, result["artifacts"]["splits"])
        seconds = time.perf_counter() - started
        print(
            f"{name:<12}{metric:<8}{score:9.4f}{run.seconds:9.0f}{baseline:10.4f}{seconds:9.0f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
