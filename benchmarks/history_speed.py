"""Times the derivation of features and labels at 12 cut-offs, beside other tools."""

import argparse
import json
import shutil
import statistics
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from measuring import USERFOLD, measure

FILES = 10
DAY = 86_400
FIRST_DAY = 660 * 30  # a multiple of the time between cut-offs
DAYS = 391  # which is 12 cut-offs, with a month before them and a label's month after
KINDS = np.array(["view", "cart", "buy", "return"])
HERE = Path(__file__).parent
PEERS = {
    "polars": [HERE / "history_peers.py", "polars"],
    "duckdb": [HERE / "history_duckdb.py"],
    "featuretools": [HERE / "history_peers.py", "featuretools"],
}


def purchase_log(folder: Path, rows: int, users: int) -> Path:
    """Returns the folder of a log in time order, and writes any files that it lacks."""
    folder = folder / f"purchases-{rows}-{users}"
    folder.mkdir(parents=True, exist_ok=True)
    size = rows // FILES
    for part in range(FILES):
        if (folder / f"part-{part}.parquet").exists():
            continue
        rng = np.random.default_rng(part)
        seconds = FIRST_DAY * DAY + (part + np.sort(rng.random(size))) * DAYS * DAY / FILES
        columns = {
            "user": rng.integers(users, size=size),
            "time": pa.array(seconds.astype(np.int64) * 1000, pa.timestamp("ms")),
            "amount": rng.gamma(2, 20, size).round(2),
            "quantity": 1 + rng.poisson(2, size),
            "discount": rng.random(size).round(2),
            "kind": pa.array(KINDS).take(rng.choice(4, size, p=[0.6, 0.2, 0.15, 0.05])),
        }
        pq.write_table(pa.table(columns), folder / "_draft")
        (folder / "_draft").rename(folder / f"part-{part}.parquet")
    return folder


def write_spec(folder: Path, log: Path) -> Path:
    label = {"aggregate": "sum", "of": "amount", "within": "30d"}
    spec = {
        "name": "purchases",
        "data": {"path": str(log), "user": "user", "time": "time"},
        "cutoffs": {"every": "30d"},
        "history": {"spans": ["7d", "30d", "90d"]},
        "targets": [{"column": "spend", "task": "regression", "label": label}],
    }
    (folder / "spec.yaml").write_text(json.dumps(spec))
    return folder / "spec.yaml"


def check_same_examples(splits: str, peer: str, peer_output: Path) -> None:
    """Fails unless the peer computed the same values for the test users."""
    ours = pd.read_parquet(f"{splits}/test").sort_values(["user", "time"])
    theirs = pd.read_parquet(peer_output, filters=[("user", "in", ours.user.unique())])
    theirs = theirs.sort_values(["user", "cutoff"])
    for name in ours.columns.drop(["user", "time"]):
        np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-5, atol=1e-5, err_msg=name)
    print(f"{ours.time.nunique()} cut-offs; all {len(ours.columns) - 4} features agree with {peer}")


def compare(folder: Path, log: Path, peers: list[str], rounds: int, python: str) -> None:
    store, peer_output = folder / "output", folder / "peer.parquet"
    run = [USERFOLD, "run", write_spec(folder, log), "--until=split-by-user", "--json"]
    results = defaultdict(list)
    for _ in range(rounds):
        shutil.rmtree(store, ignore_errors=True)
        results["userfold"].append(measure(*run, "--store", store))
        splits = json.loads(results["userfold"][-1].output)["artifacts"]["splits"]
        for peer in peers:
            results[peer].append(measure(python, *PEERS[peer], log, splits, peer_output))
            if peer != "featuretools" and len(results[peer]) == 1:
                check_same_examples(splits, peer, peer_output)
    shutil.rmtree(store)
    for name, measurements in results.items():
        median = statistics.median(result.seconds for result in measurements)
        each = ", ".join(f"{result.seconds:.1f}" for result in measurements)
        memory = max(result.gibibytes for result in measurements)
        print(f"{name:<16}{median:6.1f} s ({each})  {memory:.2f} GiB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path(".benchmarks"))
    parser.add_argument("--rows", type=int, nargs="+", default=[5_000_000, 50_000_000])
    parser.add_argument("--users", type=int, default=100_000)
    parser.add_argument("--peers", nargs="*", default=["polars", "duckdb"], choices=list(PEERS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--python", default=sys.executable, help="The Python that has the peers.")
    options = parser.parse_args()
    folder = options.folder.absolute()
    for rows in options.rows:
        print(f"\n{rows:,} rows of {options.users:,} users: median seconds (each), and peak memory")
        log = purchase_log(folder, rows, options.users)
        compare(folder, log, options.peers, options.rounds, options.python)


if __name__ == "__main__":
    main()
