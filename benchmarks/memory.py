"""The peak memory of training, evaluating and predicting on the 50-million-row event log."""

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
    events, store = event_log(folder, 50_000_000), folder / "memory-store"
    # Long enough to go through several loads of the stream.
    spec = write_spec(folder, events, model={"name": "mlp"}, train={"epochs": 8})
    # Each run reuses the steps before its last, so it measures that one.
    steps = ("compute-stats", "train", "evaluate", "export")
    commands = {step: ["run", spec, f"--until={step}"] for step in steps}
    commands["predict"] = ["predict", "events", events, "-o", store / "scores.parquet"]
    try:
        for name, command in commands.items():
            found = measure(USERFOLD, *command, "--store", store)
            print(f"{name:<14}{found.seconds:5.0f} s  {found.gibibytes:.2f} GiB", flush=True)
    finally:
        shutil.rmtree(store, ignore_errors=True)


if __name__ == "__main__":
    main()
