"""Compares `history` at its default settings with hand-made features and with known rules.

DATA has the folders cdnow, online-retail, physionet2012 and formula1. See docs/benchmarks.md.
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from history_baselines import (
    bg_nbd_forecast,
    fit_lightgbm,
    last_ten_mean,
    measurement_features,
    purchase_features,
)
from measuring import USERFOLD, measure
from sklearn.metrics import mean_absolute_error, roc_auc_score, root_mean_squared_error

CHURN_SPAN = pd.Timedelta(days=90)
#: For each task: the label's column, its task, and the days that it covers.
FORMULA_1 = {
    "dnf": ("did_not_finish", "binary", 30),
    "top3": ("qualifying", "binary", 30),
    "position": ("position", "regression", 60),
}


def run(folder: Path, spec: dict[str, Any] | None, *overrides: str) -> dict[str, Any]:
    """Runs a spec, or else the folder's spec.yaml, in a new store."""
    if spec:
        (folder / "spec.yaml").write_text(json.dumps({"name": "job", **spec}))
    flags = [f"--set={override}" for override in overrides]
    store = tempfile.mkdtemp(dir=folder)
    usage = measure(USERFOLD, "run", folder / "spec.yaml", "--store", store, "--json", *flags)
    return json.loads(usage.output) | {"seconds": usage.seconds}


def predict(result: dict[str, Any], folder: Path, data: Path, *flags: str) -> pd.DataFrame:
    output = folder / "scores.parquet"
    measure(USERFOLD, "predict", result["artifacts"]["bundle"], data, "-o", output, *flags)
    return pd.read_parquet(output)


def read_split(result: dict[str, Any], name: str, columns: list[str]) -> pd.DataFrame:
    return pd.read_parquet(f"{result['artifacts']['splits']}/{name}", columns=columns)


def report(task: str, result: dict[str, Any], ours: float, peer: str, theirs: float) -> None:
    print(f"{task:<34}{ours:.4f} in {result['seconds']:3.0f} s   {peer} {theirs:.4f}", flush=True)


def churn(file: Path, user: str, time: str, log: pd.DataFrame, folder: Path) -> None:
    """Both models train on labels that end by the last possible date, and are scored there."""
    flags = ["--user", user, "--time", time, "--churn", "90d", "-o", folder / "spec.yaml"]
    measure(USERFOLD, "init", file, *flags)
    as_of = (log.time.max() - CHURN_SPAN).floor("D")
    result = run(folder, None, f"cutoffs.until={as_of:%Y-%m-%d}")
    scores = predict(result, folder, file, f"--as-of={as_of:%Y-%m-%d}")

    def examples(keys: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
        x, y = [], []
        for cutoff, users in keys[user].groupby(keys[time].dt.tz_localize(None)):
            x.append(purchase_features(log, cutoff).loc[users.astype(float)])
            buyers = log.user[log.time.between(cutoff, cutoff + CHURN_SPAN, "left")]
            y.append(~users.astype(float).isin(buyers))
        return pd.concat(x), np.concatenate(y)

    train, val = (examples(read_split(result, name, [user, time])) for name in ("train", "val"))
    x, y = examples(scores)
    peer = roc_auc_score(y, fit_lightgbm(train, val).predict(x))
    ours = roc_auc_score(y, scores.churned_pred)
    report(f"{file.parent.name} at {as_of:%Y-%m-%d}, AUC", result, ours, "LightGBM", peer)


def cdnow_log(data: Path) -> pd.DataFrame:
    log = pd.read_csv(data / "cdnow/transactions.csv", parse_dates=["date"])
    return log.set_axis(["user", "time", "quantity", "amount"], axis=1).astype({"user": float})


def cdnow(data: Path, folder: Path) -> None:
    churn(data / "cdnow/transactions.csv", "customer_id", "date", cdnow_log(data), folder)


def retail_log(data: Path) -> pd.DataFrame:
    rows = pd.read_parquet(data / "online-retail/transactions.parquet").dropna(subset="CustomerID")
    return pd.DataFrame(
        {
            "user": rows.CustomerID.astype(float),
            "time": rows.InvoiceDate.dt.tz_localize(None),
            "amount": rows.Quantity * rows.UnitPrice,
        }
    )


def retail(data: Path, folder: Path) -> None:
    file = data / "online-retail/transactions.parquet"
    churn(file, "CustomerID", "InvoiceDate", retail_log(data), folder)


def physionet_spec(data: Path, folder: Path) -> dict[str, Any]:
    data, label = data / "physionet2012", "In-hospital_death"
    outcomes = pd.read_csv(data / "outcomes.csv", usecols=["RecordID", label])
    outcomes.to_csv(folder / "deaths.csv", index=False)
    return {
        "data": {"path": "deaths.csv", "user": "RecordID"},
        "attributes": {"path": str(data / "patients.csv"), "exclude": ["set"]},
        "history": {"logs": [{"path": str(data / "events.parquet"), "time": "minute"}]},
        "targets": [{"column": label, "task": "binary"}],
    }


def physionet(data: Path, folder: Path) -> None:
    spec = physionet_spec(data, folder)
    data, label = data / "physionet2012", "In-hospital_death"
    patients = pd.read_csv(data / "patients.csv", index_col="RecordID").drop(columns="set")
    x = patients.join(measurement_features(pd.read_parquet(data / "events.parquet")))
    for seed in range(3):
        result = run(folder, spec, f"split.seed={seed}")
        splits = [
            read_split(result, name, ["RecordID", label]) for name in ("train", "val", "test")
        ]
        train, val, test = ((x.loc[rows.RecordID], rows[label].to_numpy()) for rows in splits)
        peer = roc_auc_score(test[1], fit_lightgbm(train, val).predict(test[0]))
        ours = result["metrics"][label]["roc_auc"]["value"]
        report(f"physionet, split {seed}, AUC", result, ours, "LightGBM", peer)


def formula1(data: Path, folder: Path) -> None:
    data = data / "formula1"
    logs = ("results", "qualifying", "driver_standings")
    results, qualifying = (
        pd.read_csv(data / f"{name}.csv", parse_dates=["date"], date_format="ISO8601")
        for name in logs[:2]
    )
    past_values = {
        "dnf": results.assign(value=results.statusId != 1),
        "top3": qualifying.assign(value=-qualifying.position),
        "position": results.assign(value=results.positionOrder),
    }
    for name, (label, task, days) in FORMULA_1.items():
        labels = pd.read_csv(data / f"labels-driver-{name}.csv", parse_dates=["date"])
        is_test = labels.pop("split") == "test"
        labels[~is_test].to_csv(folder / "known.csv", index=False)
        labels.to_csv(folder / "all.csv", index=False)
        spec = {
            "data": {"path": "known.csv", "user": "driverId", "time": "date"},
            "history": {
                "logs": [{"path": str(data / f"{log}.csv"), "time": "date"} for log in logs]
            },
            "targets": [{"column": label, "task": task}],
        }
        result = run(folder, spec, f"data.label_delay={days}d")
        scores = predict(result, folder, folder / "all.csv")[f"{label}_pred"][is_test]
        metric = roc_auc_score if task == "binary" else mean_absolute_error
        y = labels[label][is_test]
        rule = metric(y, last_ten_mean(past_values[name], labels[is_test]))
        title = f"formula1 {name}, {'AUC' if task == 'binary' else 'MAE'}"
        report(title, result, metric(y, scores), "last ten", rule)


def repeat_purchases(data: Path, folder: Path) -> None:
    """We learn from training users' labels in the same period, and BG/NBD from no label."""
    days = cdnow_log(data).drop_duplicates(["user", "time"])
    cutoff = pd.Timestamp("1997-10-01")
    counts = (days.time >= cutoff).groupby(days.user.astype(int)).sum()
    labels = pd.DataFrame({"customer_id": counts.index, "date": cutoff, "days": counts.to_numpy()})
    labels.to_csv(folder / "days.csv", index=False)
    spec = {
        "data": {"path": "days.csv", "user": "customer_id", "time": "date"},
        "history": {"logs": [{"path": str(data / "cdnow/transactions.csv"), "time": "date"}]},
        "targets": [{"column": "days", "task": "regression"}],
    }
    result = run(folder, spec)
    test = read_split(result, "test", ["customer_id", "days"])
    forecast = bg_nbd_forecast(days, cutoff, weeks=39)
    peer = root_mean_squared_error(test.days, forecast.loc[test.customer_id.astype(float)])
    ours = result["metrics"]["days"]["rmse"]["value"]
    report("cdnow purchase days, RMSE", result, ours, "BG/NBD", peer)
    print(f"BG/NBD on all customers: {root_mean_squared_error(counts, forecast):.4f}")


def main() -> None:
    tasks = {task.__name__: task for task in (cdnow, retail, physionet, formula1, repeat_purchases)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", metavar="DATA", type=Path)
    parser.add_argument("--tasks", nargs="+", choices=tasks, default=list(tasks))
    options = parser.parse_args()
    for name in options.tasks:
        with tempfile.TemporaryDirectory() as folder:
            tasks[name](options.data.absolute(), Path(folder))


if __name__ == "__main__":
    main()
