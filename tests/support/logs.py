import numpy as np
import pandas as pd

START = pd.Timestamp("2024-01-01")
CHURN = {"column": "y", "task": "binary", "label": {"aggregate": "none", "within": "30d"}}
SPEND = {
    "column": "spend",
    "task": "regression",
    "label": {"aggregate": "sum", "of": "amount", "within": "30d", "where": {"kind": ["sale"]}},
}


def orders(users=400, days=300, seed=0):
    """Each user buys at a rate of their own, until they leave. Dates tie often."""
    random = np.random.default_rng(seed)
    first_days = random.integers(days, size=users) // 2
    lifetimes = random.exponential(days / 2, users) + 1
    counts = 1 + random.poisson(random.gamma(2, 0.04, users) * lifetimes)
    user = np.repeat(np.arange(users), counts)
    day = (first_days[user] + random.random(len(user)) * lifetimes[user]).astype(int)
    log = pd.DataFrame(
        {
            "user": user,
            "at": START + pd.to_timedelta(day, "D"),
            "amount": random.gamma(3, 5 + user % 7).round(2),
            "kind": random.choice(["sale", "refund"], len(user), p=[0.85, 0.15]),
        }
    )
    return log[day < days].sort_values("at", kind="stable", ignore_index=True)


NEXT = {
    "column": "y",
    "task": "items",
    "k": 5,
    "label": {"aggregate": "items", "of": "product", "within": "30d"},
}


def baskets(users=300, days=200, seed=0):
    """Each user buys favourites of their own, and in each month from the next range of five."""
    random = np.random.default_rng(seed)
    user = np.repeat(np.arange(users), 24)
    favourites = random.integers(60, size=(users, 3))[user, random.integers(3, size=len(user))]
    when = np.repeat(random.integers(days, size=len(user) // 2), 2)
    months = (when + (START - pd.Timestamp(0)).days) // 30  # as cut-offs are counted
    of_range = (user + months) % 12 * 5 + random.integers(5, size=len(user))
    products = np.where(random.random(len(user)) < 0.2, favourites, of_range)
    at = START + pd.to_timedelta(when, "D")
    log = pd.DataFrame({"user": user, "at": at, "product": [f"p{n}" for n in products]})
    return log.drop_duplicates().sort_values("at", kind="stable", ignore_index=True)


def write_log(job, log, **sections):
    defaults = {"cutoffs": {"every": "15d"}, "targets": [CHURN]}
    sections["data"] = {"time": "at"} | sections.get("data", {})
    return job.write(log, **(defaults | sections))


def day(number):
    return START + pd.Timedelta(days=number)
