"""Makes features by hand with pandas, trains LightGBM on them, and prints its loss.

`time_to_model.py` times this as a whole process, so it imports nothing from the project.
"""

import sys

import numpy as np
import pandas as pd
from history_baselines import fit_lightgbm, purchase_features
from lightgbm import Booster

SPAN = pd.Timedelta(days=90)
WINDOW = 30


def fit_by_user(x: pd.DataFrame, y: pd.Series, users: pd.Series, objective: str) -> Booster:
    """Stops early on a sixth of the users."""
    is_val = users.isin(users.drop_duplicates().sample(frac=1 / 6, random_state=0)).to_numpy()
    labels = y.to_numpy()
    return fit_lightgbm((x[~is_val], labels[~is_val]), (x[is_val], labels[is_val]), objective)


def churn(file: str, until: str) -> float:
    log, as_of = pd.read_parquet(file), pd.Timestamp(until)

    def examples(cutoff: pd.Timestamp) -> pd.DataFrame:
        rows = purchase_features(log, cutoff)
        buyers = log.user[log.time.between(cutoff, cutoff + SPAN, "left")]
        return rows.assign(churned=~rows.index.isin(buyers))

    cutoffs = pd.date_range(as_of - SPAN, log.time.min() + pd.Timedelta(days=30), freq="-14D")
    train, test = pd.concat(map(examples, cutoffs)), examples(as_of)
    y_train, y_true = train.pop("churned"), test.pop("churned")
    y_pred = fit_by_user(train, y_train, train.index.to_series(), "binary").predict(test)
    return -np.log(np.where(y_true, y_pred, 1 - y_pred)).mean()


def window_features(rows: pd.DataFrame) -> pd.DataFrame:
    """Returns each sensor's last value, and its mean, spread, extremes and trend in the window."""
    sensors = rows.drop(columns=["unit", "rul"])
    by_unit = sensors.groupby(rows.unit)
    summary = by_unit.rolling(WINDOW, min_periods=1).agg(["mean", "std", "min", "max"])
    recent = by_unit.rolling(WINDOW // 3, min_periods=1).mean()
    trend = recent - summary.xs("mean", axis=1, level=1)
    in_row_order = [part.droplevel(0).sort_index() for part in (summary, trend)]
    return pd.DataFrame(np.hstack([sensors, *in_row_order]))


def windows(folder: str) -> float:
    train, test = (pd.read_csv(f"{folder}/{name}.csv") for name in ("train", "test"))
    model = fit_by_user(window_features(train), train.rul, train.unit, "regression")
    is_last = ~test.unit.duplicated(keep="last")
    errors = model.predict(window_features(test)[is_last]) - test.rul[is_last]
    return np.mean(errors**2) ** 0.5


if __name__ == "__main__":
    print({"churn": churn, "windows": windows}[sys.argv[1]](*sys.argv[2:]))
