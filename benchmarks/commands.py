"""Measures the CPU seconds of every command and of the Python API, on generated CSV files.

Training is cut to a few steps, so the figures show what surrounds it.
"""

import argparse
import resource
import socket
import subprocess
import tempfile
import time
import urllib.request
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from measuring import USERFOLD

DAY = 86_400
START = np.datetime64("2024-01-01", "s")
AS_OF = "2025-01-01"
ROWS_PER_USER = 20
SHORT_TRAINING = ["train.epochs=1", "train.steps_per_epoch=60", "train.batch_size=128"]
FEW_USERS = 100


def labels(prefix: str, numbers: np.ndarray) -> pa.Array:
    return pa.array([f"{prefix}{number}" for number in range(numbers.max() + 1)]).take(numbers)


def loans(rows: int) -> pa.Table:
    """Returns a labelled table with numbers, categories, a flag, a date and empty cells."""
    rng = np.random.default_rng(0)
    numbers = {f"x{index}": rng.standard_normal(rows).round(3) for index in range(8)}
    branch = rng.zipf(1.3, rows) % 300
    risk = 2 * numbers["x0"] + numbers["x1"] * numbers["x2"] + branch % 3 - 1
    return pa.table(
        {
            "user": labels("customer-", rng.integers(rows // ROWS_PER_USER, size=rows)),
            "time": START + np.sort(rng.integers(365 * DAY, size=rows)),
            **numbers,
            "income": pa.array(rng.lognormal(10, 1, rows).round(), mask=rng.random(rows) < 0.1),
            "branch": labels("branch ", branch),
            "purpose": labels("purpose ", rng.integers(6, size=rows)),
            "insured": pa.array(["no", "yes"]).take(rng.integers(2, size=rows)),
            "late": (risk + rng.logistic(size=rows) > 0).astype(int),
        }
    )


def orders(rows: int) -> pa.Table:
    """Returns a year's log, in which users come and go and buy at rates of their own."""
    rng = np.random.default_rng(0)
    users = rows // ROWS_PER_USER
    first, days = rng.uniform(-200, 365, users), rng.exponential(250, users)
    first, last = np.clip(first, 0, 365), np.clip(first + days, 0, 365)
    weights = (last - first) * rng.gamma(2, size=users)
    user = rng.choice(users, rows, p=weights / weights.sum())
    seconds = (rng.uniform(first[user], last[user]) * DAY).astype(int)
    columns = {
        "user": labels("customer-", user),
        "time": START + seconds,
        "product": labels("SKU-", rng.zipf(1.2, rows) % 5000),
        "channel": labels("channel ", rng.integers(4, size=rows)),
        "quantity": 1 + rng.poisson(1, rows),
        "amount": rng.lognormal(3, 1, rows).round(2),
    }
    return pa.table(columns).sort_by("time")


#: Each input has its generator, its number of rows, and what `init` is told to predict.
INPUTS = {
    "small-table": (loans, 5_000, "--target=late"),
    "large-table": (loans, 500_000, "--target=late"),
    "small-log": (orders, 20_000, "--churn=60d"),
    "large-log": (orders, 500_000, "--churn=60d"),
}


def write_input(name: str, folder: Path) -> None:
    """Writes `all.csv`, some users' rows to `few.csv`, and their ids to `few.txt`."""
    generate, rows, _ = INPUTS[name]
    table = generate(rows)
    few_users = pc.unique(table["user"])[:FEW_USERS]
    is_among_few = pc.is_in(table["user"], few_users)
    pyarrow.csv.write_csv(table, folder / "all.csv")
    pyarrow.csv.write_csv(table.filter(is_among_few), folder / "few.csv")
    (folder / "few.txt").write_text("\n".join(few_users.to_pylist()))


def commands(name: str) -> dict[str, list[str]]:
    """Returns the commands in an order in which each finds what it needs."""
    short = [f"--set={setting}" for setting in SHORT_TRAINING]
    spec = ["spec.yaml", *short]
    is_log = name.endswith("log")
    explain = ["--explain=3", f"--as-of={AS_OF}"] if is_log else ["--explain=3"]
    by_title = {
        "--help": ["--help"],
        "init": ["init", "all.csv", "--user=user", "--time=time", INPUTS[name][2]],
        "run": ["run", *spec],
        "run, unchanged": ["run", *spec],
        "score": ["score", *spec, "--data=all.csv"],
        "predict": ["predict", "all", "all.csv", "-o", "scores.parquet"],
        "predict --explain": ["predict", "all", "few.csv", "-o", "reasons.csv", *explain],
        "backtest": ["backtest", *spec, "--dates=1"],
        "tune": ["tune", *spec, "--trials=1", "-o", "best.yaml"],
        "models list": ["models", "list"],
        "runs list": ["runs", "list"],
        "compile": ["compile", "spec.yaml", "--set=data.path=s3://data/all.csv", "-o", "kfp.yaml"],
        "forget": ["forget", "all", "--users=few.txt"],
        "gc": ["gc", "--keep-runs=0"],
    }
    if not is_log:
        del by_title["backtest"]
    return by_title


def seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def time_command(arguments: list[str], folder: Path) -> float:
    before = seconds_of_children()
    result = subprocess.run([USERFOLD, *arguments], cwd=folder, capture_output=True, text=True)
    if result.returncode:
        raise SystemExit(f"userfold {' '.join(arguments)} failed:\n{result.stderr}")
    return seconds_of_children() - before


def time_server_start(folder: Path) -> float:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    before = seconds_of_children()
    command = [USERFOLD, "serve", "all", f"--port={port}"]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, cwd=folder, stdout=quiet, stderr=quiet) as server:
        while server.poll() is None:
            with suppress(OSError):
                urllib.request.urlopen(f"http://127.0.0.1:{port}/v2/models/all/ready").close()
                server.terminate()
                server.wait()
                return seconds_of_children() - before
            time.sleep(0.1)
    raise SystemExit("The server did not start.")


def time_call(call: Callable[[], object], repeats: int = 1) -> float:
    started = time.process_time()
    for _ in range(repeats):
        call()
    return (time.process_time() - started) / repeats


def time_python_api(
    name: str, folder: Path, wanted: Callable[[str], bool]
) -> Iterator[tuple[str, float]]:
    """Times calls in a process that has imported what they need, as a notebook's has."""
    from userfold.core import load_model, load_spec
    from userfold.pipelines import run_pipeline

    frame = pd.read_csv(folder / "all.csv", engine="pyarrow")
    if wanted("load_model"):
        model = load_model("all", folder / ".userfold")
        as_of = AS_OF if name.endswith("log") else None
        predict_one = partial(model.predict, frame.tail(1), as_of)
        warnings.simplefilter("ignore")
        predict_one()
        yield "load_model().predict, one row", time_call(predict_one, 10)
        yield "load_model().predict, all rows", time_call(lambda: model.predict(frame))
    if wanted("run_pipeline"):
        import torch  # noqa: F401

        spec = load_spec(folder / "spec.yaml", SHORT_TRAINING)
        store = folder / "python-store"
        yield (
            "run_pipeline",
            time_call(lambda: run_pipeline(spec, store, data=frame, progress=False)),
        )


def measure_input(name: str, only: list[str]) -> Iterator[tuple[str, float]]:
    def wanted(title: str) -> bool:
        return not only or title in only

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_input(name, folder)
        for title, arguments in commands(name).items():
            if wanted(title) or title in ("init", "run"):
                yield title, time_command(arguments, folder)
        if wanted("serve"):
            yield "serve, until ready", time_server_start(folder)
        yield from time_python_api(name, folder, wanted)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", nargs="*", default=list(INPUTS), help=f"Of {', '.join(INPUTS)}.")
    parser.add_argument("--only", nargs="+", default=[], help="Such as predict or load_model.")
    options = parser.parse_args()
    for name in options.inputs:
        print(f"\n{name}, {INPUTS[name][1]:,} rows: CPU seconds")
        for title, seconds in measure_input(name, options.only):
            print(f"{title:<32}{seconds:8.3f}", flush=True)


if __name__ == "__main__":
    main()
