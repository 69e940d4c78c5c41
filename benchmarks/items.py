"""Measures `task: items` on three public logs, and scoring with a million items and users.

DATA has the folders online-retail, tafeng and amazon-beauty. See docs/benchmarks.md.
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from measuring import USERFOLD, measure

K = 10
SPAN = pd.Timedelta(days=28)


class Job:
    """Runs commands on logs with the columns `user`, `time` and `item`."""

    def __init__(self, folder: Path, options: argparse.Namespace) -> None:
        self.data: Path = options.data
        #: Settings are chosen on what comes one span or basket before the final one.
        self.is_validation: bool = options.validation
        self.rectools: str | None = options.rectools
        self.scored_users: int = options.users
        self._folder = folder
        self._overrides = [f"--set={override}" for override in options.set]

    def train(self, log: pd.DataFrame, **sections: Any) -> dict[str, Any]:
        folder = self._folder
        log.to_parquet(folder / "log.parquet", index=False)
        data = {"path": "log.parquet", "user": "user", "time": "time"}
        (folder / "spec.yaml").write_text(json.dumps({"name": "job", "data": data, **sections}))
        flags = ["--store", folder / "store", "--json", *self._overrides]
        usage = measure(USERFOLD, "run", folder / "spec.yaml", *flags)
        self.result = json.loads(usage.output)
        self._run_seconds = usage.seconds
        print(f"run: {usage.seconds:.0f} s, {usage.gibibytes:.2f} GiB")
        print(self.result["reason"], flush=True)
        return self.result

    def users(self, split: str) -> np.ndarray:
        folder = f"{self.result['artifacts']['splits']}/{split}"
        return pd.read_parquet(folder, columns=["user"]).user.astype(int).unique()

    def predict(self, log: pd.DataFrame, *flags: str) -> Path:
        file, output = self._folder / "new.parquet", self._folder / "scores.parquet"
        log.to_parquet(file, index=False)
        bundle = self.result["artifacts"]["bundle"]
        usage = measure(USERFOLD, "predict", bundle, file, "-o", output, *flags)
        print(f"predict: {usage.seconds:.0f} s, {usage.gibibytes:.2f} GiB")
        return output

    def rectools_lists(self, log: pd.DataFrame) -> pd.Series:
        """RecTools trains on the same log, for twice as long as our whole run took."""
        files = [self._folder / f"{name}.parquet" for name in ("log", "new", "rectools")]
        log.to_parquet(files[1], index=False)
        script = Path(__file__).with_name("items_peer.py")
        usage = measure(self.rectools, script, *files, 2 * self._run_seconds)
        print(f"RecTools: {usage.output.strip()}")
        return pd.read_parquet(files[2]).sort_values("rank").groupby("user_id").item_id.agg(list)


def lists_by_user(scores: pd.DataFrame, target: str) -> pd.Series:
    return pd.Series(scores[f"{target}_pred"].to_numpy(), scores.user.astype(int))


def report(title: str, lists: pd.Series, truth: pd.DataFrame) -> None:
    """Judges the users who have both a list and an item in `truth`."""
    labels = truth.item.astype(str).groupby(truth.user).agg(set)
    discounts, rows = 1 / np.log2(np.arange(K) + 2), []
    for user in labels.index.intersection(lists.index):
        hits, size = [str(item) in labels[user] for item in lists[user][:K]], len(labels[user])
        rows.append([discounts[: len(hits)] @ hits / discounts[:size].sum(), sum(hits) / size])
    ndcg, recall = np.mean(rows, axis=0)
    print(f"{title:<48}NDCG@10 {ndcg:.4f}  recall@10 {recall:.4f}  {len(rows):,} users")


def buying_again(past: pd.DataFrame, weights: pd.Series) -> pd.Series:
    """Ranks each user's items by their weighted counts, and then everyone's."""
    popularity = weights.groupby(past.item).sum() / weights.sum()
    counts = weights.groupby([past.user, past.item]).sum().rename("weight").reset_index()
    counts["popularity"] = counts.item.map(popularity)
    own = counts.sort_values(["weight", "popularity"], ascending=False).groupby("user").item
    popular = list(popularity.nlargest(K).index)
    return own.agg(lambda items: list(dict.fromkeys([*items[:K], *popular])))


def next_span(within: object) -> list[dict[str, Any]]:
    label = {"aggregate": "items", "of": "item", "within": within}
    return [{"column": "next", "task": "items", "label": label}]


def retail(job: Job) -> None:
    """Trains on the log without its last 28 days, and is judged on those."""
    rows = pd.read_parquet(job.data / "online-retail/transactions.parquet")
    rows = rows[rows.CustomerID.notna() & (rows.Quantity > 0)].astype({"CustomerID": int})
    names = {"CustomerID": "user", "InvoiceDate": "time", "StockCode": "item"}
    log = rows.rename(columns=names)[[*names.values(), "Quantity", "UnitPrice"]]
    now = log.time.max().ceil("D") - SPAN * (2 if job.is_validation else 1)
    past, truth = log[log.time < now], log[log.time.between(now, now + SPAN, "left")]
    job.train(past, cutoffs={"every": "14d"}, targets=next_span("28d"))
    lists = {"userfold": lists_by_user(pd.read_parquet(job.predict(past)), "next")}
    for days in (30, 60, 120, 240):
        weights = 0.5 ** ((now - past.time) / pd.Timedelta(days=days))
        lists[f"buying again, half-life {days}d"] = buying_again(past, weights)
    is_unseen = ~truth.user.isin(job.users("train"))
    for users, own_truth in {"all": truth, "unseen": truth[is_unseen]}.items():
        for name, own_lists in lists.items():
            report(f"retail, {users}: {name}", own_lists, own_truth)


def tafeng(job: Job) -> None:
    """Is judged on the last basket of the test users, who are 20% of all."""
    log = pd.read_parquet(job.data / "tafeng/baskets.parquet")
    log = log.set_axis(["user", "time", "item"], axis=1)
    split = {"train": 0.72, "val": 0.08, "test": 0.2}
    cutoffs = {"every": 1, "active": 1, "newest": 1000}  # a user's times are their baskets' numbers
    job.train(log, cutoffs=cutoffs, targets=next_span(1), split=split, checks={"gaps": "off"})
    log = log[log.user.isin(job.users("val" if job.is_validation else "test"))]
    log = log.assign(time=log.time - log.groupby("user").time.transform("max"))
    past, truth = log[log.time < 0], log[log.time == 0]
    scores = pd.read_parquet(job.predict(past, "--as-of=0"))
    report("tafeng: userfold", lists_by_user(scores, "next"), truth)
    report("tafeng: buying again", buying_again(past, pd.Series(1.0, past.index)), truth)


def beauty(job: Job) -> None:
    """Each user's last item is the test, the one before it validation, and the rest training.

    All items are ranked, less those that the user has had.
    """
    log = pd.read_parquet(job.data / "amazon-beauty/events.parquet")
    log = log.set_axis(["user", "time", "item"], axis=1)
    rows_to_end = log.groupby("user").time.transform("max") - log.time
    job.train(
        log[rows_to_end >= 2],
        history={},
        targets=[{"column": "item", "task": "items", "k": 2 * K}],
        split={"train": 0.97, "val": 0.02, "test": 0.01},
    )
    judged = 1 if job.is_validation else 0
    log, is_judged = log[rows_to_end >= judged], rows_to_end[rows_to_end >= judged] == judged
    hidden = log.assign(item=log.item.astype("Int64").mask(is_judged))
    scores = pd.read_parquet(job.predict(hidden))[is_judged.to_numpy()]
    seen = log.item[~is_judged].astype(str).groupby(log.user).agg(set)
    lists = lists_by_user(scores, "item")
    unseen = {user: [item for item in own if item not in seen[user]] for user, own in lists.items()}
    report("beauty: userfold", pd.Series(unseen), log[is_judged])
    if job.rectools:
        report("beauty: RecTools", job.rectools_lists(log[~is_judged]), log[is_judged])


def routines(users: int, length: int, items: int = 8) -> pd.DataFrame:
    """Each item follows from the one seven before it or, after a pause, from the last one.

    A fifth of the items are random. With so few items, their counts hardly show their order.
    """
    random = np.random.default_rng(0)
    plays = random.integers(items, size=(users, length))
    is_pause = random.random(plays.shape) < 0.15
    for step in range(7, length):
        usual = (np.where(is_pause[:, step], plays[:, step - 1], plays[:, step - 7]) + 1) % items
        plays[:, step] = np.where(random.random(users) < 0.8, usual, plays[:, step])
    times = (random.integers(1, 5, plays.shape) * np.where(is_pause, 50, 1)).cumsum(1)
    columns = {"user": np.arange(users).repeat(length), "time": times, "item": plays}
    return pd.DataFrame({name: values.ravel() for name, values in columns.items()})


def long_sequences(job: Job) -> None:
    """With 20 events, the model still sees what decides an item, but has no self-attention."""
    log, target = routines(users=150, length=80), {"column": "item", "task": "items", "k": 1}
    for events in (20, 32):
        train = {"epochs": 6, "warm_start": False}
        result = job.train(log, history={"events": events}, targets=[target], train=train)
        print(f"{events} events: first guess right: {result['metrics']['item']['recall']}")


def scale(job: Job, items: int, scored_users: list[int]) -> None:
    """Shows the peak memory of scoring, as the users grow."""
    random = np.random.default_rng(0)

    def random_log(users: int, per_user: int) -> pd.DataFrame:
        """Each user has a row at time 0, `per_user` rows at time 1, and a row at time 2."""
        user = np.arange(users).repeat(per_user + 2)
        time = np.tile(np.r_[0, np.ones(per_user, int), 2], users)
        item = random.permutation(len(user)) % items
        return pd.DataFrame({"user": user, "time": time, "item": item})

    job.train(
        random_log(users=2_200, per_user=items // 1100),  # each item comes about twice
        cutoffs={"every": 1},
        history={"events": 16},
        targets=next_span(1),
        split={"train": 0.98, "val": 0.01, "test": 0.01},
        train={"epochs": 1, "steps_per_epoch": 2},
        checks={"gaps": "off"},
    )
    for users in scored_users:
        print(f"{users:,} users")
        job.predict(random_log(users, per_user=2), "--as-of=3")


def million_items(job: Job) -> None:
    scale(job, items=1_100_000, scored_users=[1000, 5000])


def million_users(job: Job) -> None:
    scale(job, items=11_000, scored_users=[250_000, 1_000_000])


def million_both(job: Job) -> None:
    scale(job, items=1_100_000, scored_users=[job.scored_users])


def main() -> None:
    usual = [retail, tafeng, beauty, long_sequences, million_items, million_users]
    cases = {case.__name__: case for case in [*usual, million_both]}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", metavar="DATA", type=Path)
    parser.add_argument("--cases", nargs="+", choices=cases, default=list(cases)[: len(usual)])
    parser.add_argument("--users", type=int, default=1_000_000, help="that million_both scores")
    parser.add_argument("--validation", action="store_true", help="leave the final figures unseen")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument(
        "--rectools", metavar="PYTHON", help="a Python with rectools[torch] and pyarrow<20"
    )
    parser.add_argument("--folder", type=Path, help="keep the runs here")
    options = parser.parse_args()
    for name in options.cases:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(options.folder or scratch, name)
            folder.mkdir(parents=True, exist_ok=True)
            cases[name](Job(folder, options))


if __name__ == "__main__":
    main()
