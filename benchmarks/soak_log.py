"""Plays a year of a purchase log, in which faults of random kinds and sizes come at random weeks.

Each week it trains and scores. A fault is in that week's delivery alone, and is mended by the next.
Published scores are compared with what the same version gives on the clean log. A new version is
compared with the one before it on other customers, over the month that follows.
"""

import shutil
import warnings
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import yaml
from sklearn.metrics import log_loss

from userfold.core import InputError, load_model, load_spec
from userfold.pipelines import run_pipeline
from userfold.pipelines.local_run.pipelines import run_scoring

START = pd.Timestamp("2023-01-02")
DAY = pd.Timedelta(days=1)
WEEKS_OF_HISTORY = 30
SHARE_OF_FAULTY_WEEKS = 0.45
TOLERANCE = 0.02  # the gate's default
#: A set of scores is wrong if they differ from the clean log's by this much on average.
MAX_MEAN_ERROR = 0.01
LABEL = {"aggregate": "none", "within": "28d", "where": {"channel": ["web", "shop"]}}
SPEC = {
    "name": "soak",
    "data": {"path": "log", "user": "customer", "time": "at"},
    "cutoffs": {"every": "14d"},
    "attributes": [{"path": "customers.csv"}, {"path": "plans.csv", "time": "valid_from"}],
    "targets": [{"column": "churned", "task": "binary", "label": LABEL}],
    "model": {"name": "mlp", "hidden": [32]},
}


class Delivery(NamedTuple):
    files: list[pd.DataFrame]  # of the log
    customers: pd.DataFrame
    plans: pd.DataFrame

    @property
    def log(self) -> pd.DataFrame:
        return self.files[0]

    def with_log(self, log: pd.DataFrame) -> "Delivery":
        return self._replace(files=[log])

    def write(self, folder: Path) -> None:
        shutil.rmtree(folder / "log", ignore_errors=True)
        (folder / "log").mkdir(parents=True)
        for number, rows in enumerate(self.files):
            rows.to_csv(folder / f"log/{number}.csv", index=False)
        self.customers.to_csv(folder / "customers.csv", index=False)
        self.plans.to_csv(folder / "plans.csv", index=False)


class Shop:
    """Customers join, buy at their own rates and leave. Sundays are closed, and autumn is busy."""

    def __init__(self, customers: int, seed: int) -> None:
        random, days = np.random.default_rng(seed), 7 * (WEEKS_OF_HISTORY + 57)
        ids = np.array([f"c{seed}x{number}" for number in range(customers)])
        is_business = random.random(customers) < 0.3
        joined = np.maximum(random.uniform(-0.4, 1, customers), 0) * days
        left = joined + random.exponential(np.where(is_business, 500, 250))
        length = np.minimum(left, days) - joined
        rates = random.gamma(2, np.where(is_business, 0.06, 0.04))
        buyer = np.repeat(np.arange(customers), random.poisson(rates * length))
        day = joined[buyer] + random.random(len(buyer)) * length[buyer]
        season = 0.75 + 0.25 * np.cos((day - 320) * 2 * np.pi / 365)
        log = pd.DataFrame(
            {
                "customer": ids[buyer],
                "at": (START + pd.to_timedelta(day, "D")).floor("s"),
                "amount": (random.lognormal(3, 0.7, len(day)) * (1 + is_business[buyer])).round(2),
                "channel": random.choice(["web", "shop", "sample"], len(day), p=[0.55, 0.4, 0.05]),
            }
        )
        is_kept = (log["at"].dt.day_of_week < 6) & (random.random(len(log)) < season)
        self.log = log[is_kept].sort_values("at", ignore_index=True)
        self._customers = pd.DataFrame({"customer": ids, "business": is_business})
        # A plan ends soon after its customer has left, so an end that lies ahead would leak.
        start, end = (
            START + pd.to_timedelta(np.floor(times), "D") for times in (joined, left + 10)
        )
        paid = pd.DataFrame({"customer": ids, "plan": "paid", "valid_from": start, "valid_to": end})
        self._plans = pd.concat([paid, paid.assign(plan="free", valid_from=end, valid_to=pd.NaT)])

    def delivery(self, now: pd.Timestamp) -> Delivery:
        log, plans = self.log[self.log["at"] < now], self._plans[self._plans.valid_from < now]
        plans = plans.assign(valid_to=plans.valid_to.where(plans.valid_to < now))
        return Delivery([log], self._customers[self._customers.customer.isin(log.customer)], plans)

    def churned(self, customers: pd.Series, now: pd.Timestamp) -> pd.Series:
        log = self.log[self.log.channel != "sample"]
        return ~customers.isin(log.customer[log["at"].between(now, now + 28 * DAY, "left")])


Fault = Callable[[Delivery, np.random.Generator], tuple[Delivery, str]]


def recent_days(log: pd.DataFrame, random: np.random.Generator, days: int) -> pd.Series:
    """Marks a stretch of days that ends in the last three weeks."""
    end = log["at"].max().ceil("D") - int(random.integers(21)) * DAY
    return log["at"].between(end - days * DAY, end, "left")


def stray_dates(clean: Delivery, random: np.random.Generator) -> tuple[Delivery, str]:
    count, days = int(random.integers(1, 6)), int(random.choice([14, 60, 365, 700]))
    strays = clean.log.sample(count, random_state=random)
    strays["at"] = clean.log["at"].max() + (days + random.integers(30, size=count)) * DAY
    return clean.with_log(pd.concat([clean.log, strays])), f"{count} rows {days} days late"


def hole(clean: Delivery, random: np.random.Generator) -> tuple[Delivery, str]:
    days, log = int(random.integers(4, 32)), clean.log
    is_last_day = log["at"] >= log["at"].max().floor("D")
    return clean.with_log(log[~recent_days(log, random, days) | is_last_day]), f"{days} days lost"


def fall(clean: Delivery, random: np.random.Generator) -> tuple[Delivery, str]:
    days, share, log = int(random.integers(7, 32)), random.uniform(0.5, 0.95), clean.log
    is_lost = recent_days(log, random, days) & (random.random(len(log)) < share)
    return clean.with_log(log[~is_lost]), f"{share:.0%} of {days} days lost"


def repeated_file(clean: Delivery, random: np.random.Generator) -> tuple[Delivery, str]:
    days = int(random.integers(2, 90))
    repeated = clean.log[recent_days(clean.log, random, days)]
    return clean._replace(files=[clean.log, repeated]), f"{days} days delivered twice"


def changing(column: str, change: Callable[[pd.Series], pd.Series], what: str) -> Fault:
    def fault(clean: Delivery, random: np.random.Generator) -> tuple[Delivery, str]:
        days, cells = int(random.integers(3, 22)), clean.log[column]
        cells = cells.mask(recent_days(clean.log, random, days), change(cells))
        return clean.with_log(clean.log.assign(**{column: cells})), f"{days} days {what}"

    return fault


def epoch_times(clean: Delivery, random: np.random.Generator) -> tuple[Delivery, str]:
    unit = str(random.choice(["s", "ms"]))
    times = clean.log["at"].astype(f"datetime64[{unit}]").astype("int64")
    return clean.with_log(clean.log.assign(at=times)), f"times in {unit} since 1970"


def shuffled(clean: Delivery, random: np.random.Generator) -> tuple[Delivery, str]:
    log, plans = (table.sample(frac=1, random_state=random) for table in (clean.log, clean.plans))
    return Delivery([log], clean.customers, plans), "lines in another order"


def totals_of_today(clean: Delivery, random: np.random.Generator) -> tuple[Delivery, str]:
    by_customer = clean.log.groupby("customer")
    last_order = by_customer["at"].max()
    columns = {
        "total_orders": by_customer.size(),
        "total_spend": by_customer.amount.sum().round(2),
        "last_order": last_order,
        "is_active": last_order > last_order.max() - 45 * DAY,
    }
    names = random.choice(list(columns), random.integers(1, 4), replace=False).tolist()
    table = clean.customers.join(pd.DataFrame(columns)[names], on="customer")
    return clean._replace(customers=table), f"today's {', '.join(names)}"


def late_status(clean: Delivery, random: np.random.Generator) -> tuple[Delivery, str]:
    days, share, log = int(random.integers(20, 60)), random.uniform(0.4, 1), clean.log
    is_last = ~log.customer.duplicated(keep="last") & (log["at"] < log["at"].max() - days * DAY)
    status = np.where(is_last & (random.random(len(log)) < share), "refunded", "paid")
    what = f"{share:.0%} of last orders refunded {days} days later"
    return clean.with_log(log.assign(status=status)), what


FAULTS: list[Fault] = [
    stray_dates,
    hole,
    fall,
    repeated_file,
    changing("amount", lambda cells: cells * 100, "in cents"),
    changing("customer", lambda cells: cells.str.upper(), "of upper-case ids"),
    changing("channel", lambda cells: cells.str.title(), "of Web for web"),
    epoch_times,
    shuffled,
    totals_of_today,
    late_status,
]


class LogSoak:
    def __init__(self, folder: Path, seed: int) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        (folder / "spec.yaml").write_text(yaml.safe_dump(SPEC))
        self._folder, self._store = folder, str(folder / "store")
        self._shop, self._other_shop = Shop(3000, 2 * seed), Shop(12_000, 2 * seed + 1)
        self._random = np.random.default_rng(seed)
        self._live = 0
        self.counts: Counter[str] = Counter()

    def play_year(self) -> None:
        print("week  run        score    error  change  fault")
        # The kinds take turns, so that one year has them all.
        faults = [FAULTS[i] for _ in range(5) for i in self._random.permutation(len(FAULTS))]
        for week in range(53):
            is_faulty = week > 0 and self._random.random() < SHARE_OF_FAULTY_WEEKS
            self._play(week, faults.pop() if is_faulty else None)

    def _play(self, week: int, fault: Fault | None) -> None:
        now = START + 7 * (WEEKS_OF_HISTORY + week) * DAY
        clean = self._shop.delivery(now)
        delivery, what = fault(clean, self._random) if fault else (clean, "")
        delivery.write(self._folder)
        spec = load_spec(self._folder / "spec.yaml")
        outcomes, findings, error, change = ["failed", "failed"], [], np.nan, np.nan
        try:
            run = run_pipeline(spec, self._store, progress=False)
            outcomes[0], findings = run.outcome, run.warnings
            if run.outcome == "promoted" and run.version:
                change = self._compare(run.version, now) if self._live else np.nan
                self._live = run.version
            scoring = run_scoring(spec, self._store, None, lambda event: None)
            outcomes[1], findings = scoring.outcome, [*findings, *scoring.warnings, *scoring.decay]
            if scoring.outcome == "scored":
                error = self._error(pd.read_parquet(scoring.artifacts["scores"]), clean)
        except InputError as failure:
            what += f" ({failure})"

        has_stopped = not {"stopped", "failed"}.isdisjoint(outcomes)
        self.counts["faulty weeks" if fault else "healthy weeks"] += 1
        self.counts["faulty weeks stopped" if fault else "healthy weeks stopped"] += has_stopped
        self.counts["healthy weeks with a warning"] += bool(findings) and not fault
        self.counts["sets published"] += outcomes[1] == "scored"
        self.counts["wrong sets published"] += bool(error > MAX_MEAN_ERROR)
        self.counts["models that went live"] += outcomes[0] == "promoted"
        self.counts["worse models that went live"] += bool(change > TOLERANCE)
        figures = f"{error:6.3f} {change:+7.1%}".replace("+nan%", "     ").replace("nan", "   ")
        remark = what if fault else " ".join([what, *findings])
        print(f"{week:4}  {outcomes[0]:<10} {outcomes[1]:<8}{figures}  {remark}", flush=True)

    def _predict(self, version: int, delivery: Delivery, as_of: str) -> pd.Series:
        """Raises InputError if the version needs a column that only a faulty delivery had."""
        folder = self._folder / "reference"
        delivery._replace(files=[]).write(folder)
        paths = [
            f"attributes.{i}.path={folder / name}.csv"
            for i, name in enumerate(["customers", "plans"])
        ]
        model = load_model(f"soak@{version}", self._store, [*paths, "checks.gaps=off"])
        with warnings.catch_warnings(action="ignore"):
            return model.predict(delivery.log, as_of).set_index("customer").churned_pred

    def _error(self, scores: pd.DataFrame, clean: Delivery) -> float:
        """A customer who is missing from either set counts as an error of 1."""
        try:
            right = self._predict(self._live, clean, "newest")
        except InputError:
            return 1.0
        return float((scores.set_index("customer").churned_pred - right).abs().fillna(1).mean())

    def _compare(self, version: int, now: pd.Timestamp) -> float:
        """Returns how much higher the version's log loss is than that of the one that was live."""
        delivery, losses = self._other_shop.delivery(now), []
        for number in (version, self._live):
            try:
                scores = self._predict(number, delivery, str(now))
            except InputError:
                return np.inf if number == version else -1.0
            losses.append(log_loss(self._other_shop.churned(scores.index.to_series(), now), scores))
        return losses[0] / losses[1] - 1


def play_log(folder: Path, seed: int) -> list[str]:
    """Returns the promises that were broken."""
    soak = LogSoak(folder, seed)
    soak.play_year()
    counts = soak.counts
    for name, count in counts.items():
        print(f"{count:4} {name}")
    limits = {
        "wrong sets published": 0,
        "worse models that went live": 0,
        "healthy weeks stopped": 0.01 * counts["healthy weeks"],
    }
    return [
        f"The log: {counts[name]} {name}" for name, most in limits.items() if counts[name] > most
    ]
