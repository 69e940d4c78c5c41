"""The hand-made features and the known rules that `history_quality.py` compares with."""

from collections.abc import Iterable

import lightgbm
import numpy as np
import pandas as pd
from scipy.special import hyp2f1

Examples = tuple[pd.DataFrame, np.ndarray]


def fit_lightgbm(train: Examples, val: Examples, objective: str = "binary") -> lightgbm.Booster:
    train_set, val_set = (lightgbm.Dataset(x.to_numpy(float), y) for x, y in (train, val))
    return lightgbm.train(
        {"objective": objective, "learning_rate": 0.05, "verbose": -1},
        train_set,
        num_boost_round=10_000,
        valid_sets=[val_set],
        callbacks=[lightgbm.early_stopping(50, verbose=False)],
    )


def purchase_features(log: pd.DataFrame, cutoff: pd.Timestamp) -> pd.DataFrame:
    """Returns recency, tenure, and the rows, days and money in each of five spans."""
    past = log[log.time < cutoff]
    past = past.assign(age=(cutoff - past.time) / pd.Timedelta(days=1), day=past.time.dt.floor("D"))
    features = past.groupby("user").age.agg(recency="min", tenure="max")
    for days in (7, 30, 90, 180, np.inf):
        by_user = past[past.age <= days].groupby("user")
        features[f"rows_{days}"] = by_user.size()
        features[f"days_{days}"] = by_user.day.nunique()
        features[f"amount_{days}"] = by_user.amount.sum()
    return features.fillna(0)


def measurement_features(events: pd.DataFrame) -> pd.DataFrame:
    """Returns ten aggregates of each parameter."""
    events = events.sort_values("minute", kind="stable")
    grouped = events.groupby(["RecordID", "parameter"], observed=True)
    features = grouped.value.agg(["count", "mean", "median", "std", "min", "max", "first", "last"])
    features["change"] = features["last"] - features["first"]
    features["last_minute"] = grouped.minute.max()
    wide = features.unstack()
    return wide.set_axis([f"{name}_{parameter}" for name, parameter in wide.columns], axis=1)


def last_ten_mean(events: pd.DataFrame, examples: pd.DataFrame) -> pd.Series:
    """Returns the mean value of each driver's last ten events, or else of all earlier events."""
    events = events.sort_values("date", kind="stable")
    means = []
    for driver, date in zip(examples.driverId, examples.date, strict=True):
        past = events[events.date < date]
        own = past.value[past.driverId == driver].tail(10)
        means.append(own.mean() if len(own) else past.value.mean())
    return pd.Series(means)


def bg_nbd_forecast(purchase_days: pd.DataFrame, cutoff: pd.Timestamp, weeks: int) -> pd.Series:
    """Returns each customer's expected purchases, with the published parameters for CDNOW."""
    times = purchase_days[purchase_days.time < cutoff].groupby("user").time
    week = pd.Timedelta(days=7)
    repeats = times.size() - 1
    last = (times.max() - times.min()) / week
    age = (cutoff - pd.Timedelta(days=1) - times.min()) / week
    return bg_nbd_purchases([0.243, 4.414, 0.793, 2.426], repeats, last, age, weeks)


def bg_nbd_purchases(
    parameters: Iterable[float], repeats: pd.Series, last: pd.Series, age: pd.Series, weeks: float
) -> pd.Series:
    """Returns the expected purchases, by equation 10 of Fader, Hardie and Lee, 2005."""
    r, alpha, a, b = parameters
    end = alpha + age + weeks
    series = hyp2f1(r + repeats, b + repeats, a + b + repeats - 1, weeks / end)
    if_alive = (
        (a + b + repeats - 1) / (a - 1) * (1 - ((alpha + age) / end) ** (r + repeats) * series)
    )
    odds_of_leaving = a / (b + repeats - 1) * ((alpha + age) / (alpha + last)) ** (r + repeats)
    return if_alive / (1 + (repeats > 0) * odds_of_leaving)
