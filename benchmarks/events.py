"""Compares models that read events with the aggregates alone, and embeddings with RFM.

DATA has the folders cdnow, online-retail and physionet2012. See docs/benchmarks.md.
With `--variants default`, it also runs on release 0.2.0.
"""

import argparse
import json
import resource
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from history_quality import CHURN_SPAN, cdnow_log, physionet_spec, predict, retail_log, run
from measuring import USERFOLD, measure
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

TASKS = ["cdnow", "retail", "physionet"]
VARIANTS = {"default": [], "aggregates": ["history.events=0"]}
PURCHASE_LOGS = {
    "cdnow": ("cdnow/transactions.csv", "customer_id", "date", cdnow_log),
    "retail": ("online-retail/transactions.parquet", "CustomerID", "InvoiceDate", retail_log),
}


def timed_run(folder: Path, spec: dict[str, Any] | None, *overrides: str) -> dict[str, Any]:
    """Adds the run's CPU seconds, and whether its model reads events."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    result = run(folder, spec, *overrides)
    result["cpu_seconds"] = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    features = Path(result["artifacts"]["bundle"], "features.json")
    return result | {"reads_events": "events" in json.loads(features.read_text())}


def churn(
    task: str, data: Path, folder: Path, runs: list[list[str]], probe: bool
) -> Iterator[tuple[float, dict[str, Any]]]:
    """Trains on labels that end by the last possible date, and scores all customers there."""
    name, user, time, read_log = PURCHASE_LOGS[task]
    file, log = data / name, read_log(data)
    flags = ["--user", user, "--time", time, "--churn", "90d", "-o", folder / "spec.yaml"]
    measure(USERFOLD, "init", file, *flags)
    as_of = (log.time.max() - CHURN_SPAN).floor("D")
    future = log[log.time.between(as_of, as_of + CHURN_SPAN, "left")]
    for number, overrides in enumerate(runs):
        result = timed_run(folder, None, f"cutoffs.until={as_of:%Y-%m-%d}", *overrides)
        embedding = ["--embedding"] if probe and not number else []
        scores = predict(result, folder, file, f"--as-of={as_of:%Y-%m-%d}", *embedding)
        scores.index = pd.Index(scores[user].astype(float))
        if embedding:
            linear_probes(scores.embedding, log[log.time < as_of], future, as_of)
        yield float(roc_auc_score(~scores.index.isin(future.user), scores.churned_pred)), result


def linear_probes(
    embeddings: pd.Series, past: pd.DataFrame, future: pd.DataFrame, as_of: pd.Timestamp
) -> None:
    """Predicts labels that the model was not trained for, from a span that it has not seen."""
    users, by_user = embeddings.index, past.groupby("user")
    recency = (as_of - by_user.time.max()) / pd.Timedelta(days=1)
    rfm = pd.concat([recency, by_user.time.nunique(), by_user.amount.sum()], axis=1).loc[users]
    inputs = {"embedding": np.stack(embeddings.to_list()), "RFM": np.arcsinh(rfm.to_numpy())}
    spend = future.groupby("user").amount.sum().reindex(users, fill_value=0)
    buys = future[future.amount > 0].groupby("user").amount.mean().reindex(users).dropna()
    labels = {
        "is among the top tenth in spend": spend > spend.quantile(0.9),
        "returns something": pd.Series(users.isin(future.user[future.amount < 0]), users),
        "if a buyer, has lines above the median amount": buys > buys.median(),
    }
    linear = LogisticRegressionCV(Cs=[1e-3, 1e-2, 1e-1, 1], cv=3, scoring="roc_auc", max_iter=500)
    model = make_pipeline(StandardScaler(), linear)
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    for title, label in labels.items():
        if label.any():
            rows = users.get_indexer(label.index)
            for name, x in inputs.items():
                auc = cross_val_score(model, x[rows], label, cv=folds, scoring="roc_auc").mean()
                print(f"  {title}: {name} {auc:.4f}", flush=True)


def physionet(
    data: Path, folder: Path, runs: list[list[str]]
) -> Iterator[tuple[float, dict[str, Any]]]:
    spec = physionet_spec(data, folder)
    for overrides in runs:
        result = timed_run(folder, spec, *overrides)
        yield result["metrics"]["In-hospital_death"]["roc_auc"]["value"], result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", metavar="DATA", type=Path)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2], help="of the splits")
    parser.add_argument("--probe", action="store_true", help="on the first split's embeddings")
    options = parser.parse_args()
    for task in options.tasks:
        for variant in options.variants:
            runs = [[f"split.seed={seed}", *VARIANTS[variant]] for seed in options.seeds]
            with tempfile.TemporaryDirectory() as name:
                data, folder = options.data.absolute(), Path(name)
                if task == "physionet":
                    results = physionet(data, folder, runs)
                else:
                    results = churn(task, data, folder, runs, options.probe)
                aucs = []
                for auc, result in results:
                    aucs.append(auc)
                    reads = "with events" if result["reads_events"] else "aggregates alone"
                    seconds = result["cpu_seconds"]
                    print(f"{task}, {variant}: {auc:.4f}, {reads}, {seconds:.0f} CPU s", flush=True)
            print(f"{task}, {variant}: mean ROC AUC {np.mean(aucs):.4f}", flush=True)


if __name__ == "__main__":
    main()
