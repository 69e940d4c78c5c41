"""Measures the peak memory of each step and of `predict`, and of evaluate on its hardest inputs."""

import argparse
import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from data import write_spec
from event_log import FEATURES, event_log
from measuring import USERFOLD, Measurement, measure

TEST_USERS = list(range(20))
#: For each case: the task, the test rows to add, how many users they belong to, and the window.
EVALUATE_CASES = {
    "classes": ("multiclass", 1_500_000, len(TEST_USERS), None),
    "one-user": ("binary", 10_000_000, 1, None),
    "one-series": ("regression", 10_000_000, 1, {"length": 8, "horizon": 1}),
}


def report(name: str, usage: Measurement) -> None:
    print(f"{name:<26}{usage.seconds:5.0f} s  {usage.gibibytes:.2f} GiB", flush=True)


def measure_steps(folder: Path, scratch: Path) -> None:
    """Runs both pipelines and `predict` on a 50-million-row event log."""
    events = event_log(folder, 50_000_000)
    # Eight epochs make the streaming loader refill its buffer several times.
    spec = write_spec(scratch, events, model={"name": "mlp"}, train={"epochs": 8})
    # Each run reuses the steps before its last, so it measures that one.
    steps = ("compute-stats", "train", "evaluate", "export")
    commands = {step: ["run", spec, f"--until={step}"] for step in steps}
    commands["predict"] = ["predict", "events", events, "-o", scratch / "scores.parquet"]
    commands["score"] = ["score", spec]
    for name, command in commands.items():
        report(name, measure(USERFOLD, *command, "--store", scratch / "store"))


def write_rows(file: Path, task: str, rows: int, users: int, first_time: int) -> None:
    """Writes rows with 18 features, and a target that has 1,000 classes if it is multiclass."""
    rng = np.random.default_rng(first_time)
    x = {name: rng.standard_normal(rows, np.float32) for name in FEATURES}
    x["f00"] = np.sin(np.arange(rows) / 1000, dtype=np.float32)  # slow, so that it can be forecast
    signal = x["f00"] + 0.3 * rng.standard_normal(rows)
    labels = {
        "regression": signal,
        "binary": signal > 0,
        "multiclass": 500 * (signal > 0) + rng.integers(500, size=rows),
    }
    keys = {"user": rng.integers(users, size=rows), "time": first_time + np.arange(rows)}
    pq.write_table(pa.table(keys | x | {"y": labels[task]}), file)


def measure_evaluate(case: str, scratch: Path) -> None:
    """Promotes a model on a little data, adds many test rows, and measures the next evaluation."""
    task, rows, users, window = EVALUATE_CASES[case]
    data = scratch / "data"
    data.mkdir()
    spec = write_spec(
        scratch,
        data,
        targets=[{"column": "y", "task": task}],
        features={"numeric": FEATURES},
        window=window,
        split={"users": {"test": TEST_USERS}},
        model={"name": "mlp", "hidden": [16]},
        train={"epochs": 4, "learning_rate": 0.01},
    )
    run = [USERFOLD, "run", spec, "--store", scratch / "store"]
    write_rows(data / "first.parquet", task, rows=100_000, users=100, first_time=0)
    assert json.loads(measure(*run, "--json").output)["outcome"] == "promoted"
    write_rows(data / "second.parquet", task, rows, users, first_time=100_000)
    # With other settings than the live model's, evaluate reads the input files again for it.
    for name, options in {case: [], f"{case}, read again": ["--set=data.missing=-999"]}.items():
        measure(*run, *options, "--until=train")
        report(name, measure(*run, *options, "--until=evaluate"))


def main() -> None:
    cases = ["steps", *EVALUATE_CASES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path(".benchmarks"))
    parser.add_argument("--cases", nargs="+", choices=cases, default=cases)
    arguments = parser.parse_args()
    folder = arguments.folder.absolute()
    scratch = folder / "memory"
    for case in arguments.cases:
        scratch.mkdir(parents=True)
        try:
            if case == "steps":
                measure_steps(folder, scratch)
            else:
                measure_evaluate(case, scratch)
        finally:
            shutil.rmtree(scratch)


if __name__ == "__main__":
    main()
