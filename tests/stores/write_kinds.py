"""Writes kinds/VERSION.tar.xz: a job of each kind that `write_store.py` leaves out.

Run it with that release's userfold. Each job is a folder with its spec, data and store, the rows
that it was given to score, and the scores and metrics that the release gave.
"""

import json
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

sys.path.append(str(Path(__file__).parents[1]))
from support.data import visits
from support.job import cli
from support.logs import CHURN, NEXT, SPEND, baskets, orders

from userfold.core import load_spec
from userfold.pipelines import run_pipeline


def intervals_and_given():
    table = visits(rows=900)
    targets = [
        {"column": "amount", "task": "regression", "interval": 0.8},
        {"column": "bought", "task": "binary"},
        {"column": "again", "task": "binary", "given": "bought"},
    ]
    table = table.drop(columns="size").assign(again=table.bought * (table.x > 0.5))
    return {"data": table}, table[:40], {"targets": targets, "score": {"bought": 1, "again": 2}}


def horizons():
    random, day = np.random.default_rng(0), np.tile(np.arange(40), 24)
    table = pd.DataFrame({"user": np.repeat(np.arange(24), 40), "t": day})
    table["price"] = random.normal(size=len(table)).round(3)
    table["y"] = (4 * np.sin(day * 2 * np.pi / 7) - 2 * table.price).round(3)
    sections = {
        "data": {"time": "t"},
        "targets": [{"column": "y", "task": "regression", "interval": 0.8}],
        "features": {"exclude": ["t"]},
        "window": {"length": 8, "horizon": [1, 3], "known": ["price"]},
    }
    return {"data": table}, table[:80], sections


def labelled_history():
    random = np.random.default_rng(0)
    user, genre = random.integers(60, size=1500), random.integers(3, size=1500)
    taste = random.normal(size=(60, 3)) + 2 * random.normal(size=(60, 1))
    table = pd.DataFrame({"user": user, "t": random.integers(100, size=1500)})
    table["genre"] = np.array(["drama", "comedy", "horror"])[genre]
    table["y"] = taste[user, genre].round(3)
    plays = pd.DataFrame({"user": user[:500], "t": random.integers(100, size=500)})
    plays["minutes"] = random.gamma(3, size=500).round(2)
    sections = {
        "data": {"time": "t", "label_delay": 5},
        "targets": [{"column": "y", "task": "regression"}],
        "history": {"spans": [20], "logs": [{"path": "plays.csv", "time": "t"}]},
    }
    return {"data": table, "plays": plays}, table[table.user < 4], sections


def cutoffs_with_attributes():
    log = orders(users=700, days=240)
    people = pd.DataFrame({"user": range(700), "plan": ["free", "paid"] * 350})
    sections = {
        "data": {"time": "at"},
        "targets": [CHURN, SPEND],
        "cutoffs": {"every": "15d"},
        "history": {"spans": ["30d"], "events": 0},
        "attributes": [{"path": "people.csv"}],
        "gate": {"tolerance": 0.1},  # so small a model does not beat recency
    }
    return {"data": log, "people": people}, log, sections


def shaped_events():
    log = orders(users=450, days=180)
    kinds = pd.DataFrame({"kind": ["sale", "refund"], "sign": [1, -1]})
    comeback = {"aggregate": "first", "within": "30d"}
    sections = {
        "data": {
            "time": "at",
            "join": [{"path": "kinds.csv", "key": "kind"}],
            "derive": {"net": "amount * sign"},
            "filter": "amount > 5",
        },
        "targets": [CHURN, {"column": "comeback", "task": "time_to_event", "label": comeback}],
        "cutoffs": {"every": "15d"},
        "history": {"spans": ["30d"], "max_features": 8, "events": 4},
        "gate": {"tolerance": 0.1},
    }
    return {"data": log, "kinds": kinds}, log, sections


def next_items():
    log = baskets()
    sections = {"data": {"time": "at"}, "targets": [NEXT], "cutoffs": {"every": "30d"}}
    return {"data": log}, log, sections


KINDS = (
    intervals_and_given,
    horizons,
    labelled_history,
    cutoffs_with_attributes,
    shaped_events,
    next_items,
)


def write_job(folder, tables, rows, sections):
    folder.mkdir()
    for name, table in (tables | {"rows": rows}).items():
        table.to_csv(folder / f"{name}.csv", index=False)
    sections["data"] = {"path": "data.csv", "user": "user"} | sections.get("data", {})
    sections |= {"name": "job", "model": {"name": "mlp", "hidden": [8]}}
    sections["train"] = {"epochs": 12, "learning_rate": 0.01}
    (folder / "spec.yaml").write_text(json.dumps(sections))
    result = run_pipeline(load_spec(folder / "spec.yaml"), str(folder / "store"))
    assert result.outcome == "promoted", result.reason
    cli("predict", "job", "rows.csv", "-o", "expected.csv", "--store", "store", cwd=folder)
    losses = {
        target: {
            name: metrics[name].value for name in ("rmse", "log_loss", "ndcg") if name in metrics
        }
        for target, metrics in result.metrics.items()
    }
    (folder / "losses.json").write_text(json.dumps(losses))


if __name__ == "__main__":
    archive = Path(__file__).with_name("kinds") / f"{sys.argv[1]}.tar.xz"
    archive.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        for kind in KINDS:
            write_job(Path(scratch, kind.__name__), *kind())
        with tarfile.open(archive, "x:xz") as packed:
            packed.add(scratch, ".")
