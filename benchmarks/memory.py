"""Measures the peak memory of each step and of `predict`, on a 50-million-row event log."""

import argparse
import shutil
from pathlib import Path

from data import write_spec
from event_log import event_log
from measuring import USERFOLD, measure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path(".benchmarks"))
    folder = parser.parse_args().folder.absolute()
    events = event_log(folder, 50_000_000)
    store = folder / "memory-store"
    # Eight epochs make the streaming loader refill its buffer several times.
    spec = write_spec(folder, events, model={"name": "mlp"}, train={"epochs": 8})
    # Each run reuses the steps before its last, so it measures that one.
    steps = ("compute-stats", "train", "evaluate", "export")
    commands = {step: ["run", spec, f"--until={step}"] for step in steps}
    commands["predict"] = ["predict", "events", events, "-o", store / "scores.parquet"]
    try:
        for name, command in commands.items():
            usage = measure(USERFOLD, *command, "--store", store)
            print(f"{name:<14}{usage.seconds:5.0f} s  {usage.gibibytes:.2f} GiB", flush=True)
    finally:
        shutil.rmtree(store, ignore_errors=True)


if __name__ == "__main__":
    main()
