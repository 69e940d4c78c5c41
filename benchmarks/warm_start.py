"""Counts the epochs that a warm start saves after the data has grown by a quarter."""

import argparse
import json
import shutil
from pathlib import Path

from measuring import USERFOLD, measure
from tables import load_table, write_job


def train(spec: Path, store: Path, *settings: str) -> list[float]:
    """Runs the pipeline, and returns the validation loss after each epoch."""
    flags = [f"--set={setting}" for setting in settings]
    run = json.loads(measure(USERFOLD, "run", spec, "--store", store, "--json", *flags).output)
    record = json.loads(Path(run["artifacts"]["spec"]).with_name("train.json").read_text())
    return [epoch["validation"]["loss"] for epoch in record["output"]["summary"]["history"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path(".benchmarks"))
    parser.add_argument("--tables", nargs="+", default=["InstEval", "nlswork", "rwm5yr"])
    options = parser.parse_args()
    print("table      start  epochs run  best  its loss  first within 0.5% of cold's best")
    for name in options.tables:
        rows = load_table(name)
        spec = write_job(name, rows, options.folder)
        store = options.folder / "warm-store"
        earlier = spec.with_name("earlier.parquet").absolute()
        rows.sample(frac=0.8, random_state=0).to_parquet(earlier, index=False)
        shutil.rmtree(store, ignore_errors=True)
        train(spec, store, f"data.path={earlier}")
        warm = train(spec, store)
        cold = train(spec, store, "train.warm_start=false")
        for start, losses in (("cold", cold), ("warm", warm)):
            best = min(losses)
            threshold = 1.005 * min(cold)
            good_epochs = [epoch for epoch, loss in enumerate(losses, 1) if loss <= threshold]
            first_good_epoch = good_epochs[0] if good_epochs else "never"
            figures = f"{len(losses):10}{losses.index(best) + 1:6}{best:10.4f}"
            print(f"{name:<11}{start:<7}{figures}  {first_good_epoch}", flush=True)


if __name__ == "__main__":
    main()
