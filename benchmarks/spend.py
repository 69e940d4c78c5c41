"""Forecasts every customer's spend in the last span of a log, beside three other methods.

All models learn from the rows before that span. DATA has the folders cdnow, online-retail and
complete-journey. See docs/benchmarks.md.
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import lightgbm
import numpy as np
import pandas as pd
from history_baselines import bg_nbd_purchases, purchase_features
from history_quality import predict, read_split, run
from measuring import USERFOLD, measure
from scipy.optimize import minimize
from scipy.special import betaln, gammaln
from sklearn.metrics import root_mean_squared_error


class Log(NamedTuple):
    file: str
    user: str
    time: str
    amount: str
    days: int
    churn: bool = False  # whether the model predicts churn too


LOGS = {
    "cdnow": Log("cdnow/transactions.csv", "customer_id", "date", "dollar_value", 90),
    "retail": Log(
        "online-retail/transactions.parquet", "CustomerID", "InvoiceDate", "amount", 90, churn=True
    ),
    "grocery": Log(
        "complete-journey/transactions.parquet",
        "household_id",
        "transaction_timestamp",
        "sales_value",
        28,
    ),
}
TWEEDIE_POWERS = (1.1, 1.3, 1.5)


def read_log(log: Log, file: Path) -> pd.DataFrame:
    """This is for the true spend and the peers. userfold reads the file as it was published."""
    if file.suffix == ".csv":
        return pd.read_csv(file, parse_dates=[log.time])
    rows = pd.read_parquet(file)
    return rows if log.amount in rows else rows.assign(amount=rows.Quantity * rows.UnitPrice)


def spend_between(orders: pd.DataFrame, start: pd.Timestamp, end: pd.Timestamp) -> pd.Series:
    """Returns the spend of every customer of the log."""
    return (
        orders.amount.where(orders.time.between(start, end, "left"), 0).groupby(orders.user).sum()
    )


def tweedie_lightgbm(
    train: tuple[pd.DataFrame, np.ndarray], val: tuple[pd.DataFrame, np.ndarray], x: pd.DataFrame
) -> np.ndarray:
    """Chooses the power and the number of trees by the RMSE on validation users."""
    # The objective refuses negative labels.
    train_set, val_set = (lightgbm.Dataset(x.to_numpy(float), y.clip(0)) for x, y in (train, val))
    settings = {"objective": "tweedie", "metric": "rmse", "learning_rate": 0.05, "verbose": -1}
    boosters = [
        lightgbm.train(
            settings | {"tweedie_variance_power": power},
            train_set,
            num_boost_round=10_000,
            valid_sets=[val_set],
            callbacks=[lightgbm.early_stopping(50, verbose=False)],
        )
        for power in TWEEDIE_POWERS
    ]
    best = min(boosters, key=lambda booster: booster.best_score["valid_0"]["rmse"])
    return best.predict(x.to_numpy(float))


def maximise(log_likelihood: Callable[..., np.ndarray], start: list[float]) -> np.ndarray:
    """Returns the positive parameters with the highest mean log-likelihood."""
    result = minimize(
        lambda logs: -log_likelihood(*np.exp(logs)).mean(),
        np.log(start),
        method="L-BFGS-B",
        bounds=[(-10, 12)] * len(start),
    )
    return np.exp(result.x)


def bg_nbd_gamma_gamma(orders: pd.DataFrame, as_of: pd.Timestamp, days: int) -> pd.Series:
    """Multiplies the expected days with a purchase by the expected spend on such a day.

    The models are those of Fader, Hardie and Lee, 2005, fitted to all customers.
    """
    past = orders[orders.time < as_of]
    daily = past.groupby(["user", past.time.dt.floor("D")]).amount.sum().reset_index()
    by_user = daily[daily.amount > 0].groupby("user")
    week = pd.Timedelta(days=7)
    count = by_user.size()
    last = (by_user.time.max() - by_user.time.min()) / week
    age = (as_of - by_user.time.min()) / week
    x, t_x, t = (values.to_numpy(float) for values in (count - 1, last, age))

    def purchases_likelihood(r: float, alpha: float, a: float, b: float) -> np.ndarray:
        if_alive = betaln(a, b + x) - (r + x) * np.log(alpha + t)
        if_gone = betaln(a + 1, b + np.maximum(x, 1) - 1) - (r + x) * np.log(alpha + t_x)
        either = np.logaddexp(if_alive, np.where(x > 0, if_gone, -np.inf))
        return gammaln(r + x) - gammaln(r) + r * np.log(alpha) - betaln(a, b) + either

    # Returns are taken off the total, but are no purchases.
    total = daily.groupby("user").amount.sum()[count.index].clip(lower=0.01)
    n, z = count.to_numpy(float), total.to_numpy()

    def spend_likelihood(p: float, q: float, v: float) -> np.ndarray:
        return q * np.log(v) + p * n * np.log(z) - (p * n + q) * np.log(v + z) - betaln(p * n, q)

    parameters = maximise(purchases_likelihood, [0.5, 5, 0.8, 2.5])
    p, q, v = maximise(spend_likelihood, [2, 3, float(np.median(z / n))])
    purchases = bg_nbd_purchases(parameters, count - 1, last, age, days / 7)
    return purchases * p * (v + total) / (p * count + q - 1)


def compare(name: str, data: Path, folder: Path, seeds: int, has_peers: bool) -> None:
    log, file = LOGS[name], data.resolve() / LOGS[name].file
    rows = read_log(log, file)
    orders = rows[[log.user, log.time, log.amount]].set_axis(["user", "time", "amount"], axis=1)
    orders = orders.dropna().astype({"user": float})
    span = pd.Timedelta(days=log.days)
    as_of = (orders.time.max() - span).floor("D")
    users = pd.Index(orders.user[orders.time < as_of].unique())
    y_true = spend_between(orders, as_of, as_of + span)[users]

    def report(method: str, y_pred: pd.Series, remark: str = "") -> None:
        y_pred = y_pred.reindex(users, fill_value=0)
        rmse, ratio = root_mean_squared_error(y_true, y_pred), y_pred.sum() / y_true.sum()
        print(f"{name:<9}{method:<24}RMSE {rmse:9.2f}   total {ratio:.2f}   {remark}", flush=True)

    flags = ["--user", log.user, "--time", log.time, "--sum", log.amount]
    flags += ["--churn" if log.churn else "--within", f"{log.days}d"]
    measure(USERFOLD, "init", file, *flags, "-o", folder / "spec.yaml")
    for seed in range(seeds):
        result = run(folder, None, f"cutoffs.until={as_of:%Y-%m-%d}", f"train.seed={seed}")
        scores = predict(result, folder, file, f"--as-of={as_of:%Y-%m-%d}")
        y_pred = scores[f"{log.amount}_next_{log.days}d_pred"]
        y_pred.index = scores[log.user].astype(float)
        report(f"userfold, seed {seed}", y_pred, result["outcome"])
    if not has_peers:
        return

    def examples(split: str) -> tuple[pd.DataFrame, np.ndarray]:
        keys, x, y = read_split(result, split, [log.user, log.time]), [], []
        for cutoff, ids in (
            keys[log.user].astype(float).groupby(keys[log.time].dt.tz_localize(None))
        ):
            if cutoff + span <= as_of:
                x.append(purchase_features(baskets, cutoff).loc[ids])
                y.append(spend_between(baskets, cutoff, cutoff + span)[ids])
        return pd.concat(x), np.concatenate(y)

    baskets = orders.groupby(["user", "time"], as_index=False).amount.sum()
    report("last span", spend_between(orders, as_of - span, as_of))
    x = purchase_features(baskets, as_of)
    y_pred = tweedie_lightgbm(examples("train"), examples("val"), x)
    report("LightGBM, Tweedie", pd.Series(y_pred, x.index))
    report("BG/NBD, Gamma-Gamma", bg_nbd_gamma_gamma(orders, as_of, log.days))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", metavar="DATA", type=Path)
    parser.add_argument("--logs", nargs="+", choices=LOGS, default=list(LOGS))
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--no-peers", action="store_true")
    options = parser.parse_args()
    for name in options.logs:
        with tempfile.TemporaryDirectory() as folder:
            compare(name, options.data, Path(folder), options.seeds, not options.no_peers)


if __name__ == "__main__":
    main()
