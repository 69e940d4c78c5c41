"""Scores the default window model on C-MAPSS FD001's official test set, over three seeds."""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

import pandas as pd
from measuring import USERFOLD, measure
from sklearn.metrics import root_mean_squared_error

EXAMPLES = Path(__file__).parents[1] / "examples"
sys.path.append(str(EXAMPLES))
from prepare_cmapss import prepare  # noqa: E402


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="the folder with train_FD001.txt and the others")
    parser.add_argument("--set", action="append", default=[], help="as for `userfold run`")
    options = parser.parse_args()
    rmses = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        prepare(options.source, folder)
        for seed in range(3):
            settings = [f"data.path={folder}/train.csv", f"train.seed={seed}", *options.set]
            flags = [f"--store={folder}/store", "--json", *(f"--set={text}" for text in settings)]
            run = measure(USERFOLD, "run", EXAMPLES / "cmapss.yaml", *flags)
            bundle = json.loads(run.output)["artifacts"]["bundle"]
            measure(USERFOLD, "predict", bundle, folder / "test.csv", "-o", folder / "scores.csv")
            scores = pd.read_csv(folder / "scores.csv").join(pd.read_csv(folder / "test.csv").rul)
            last_cycles = scores.groupby("unit").last()
            rmses.append(root_mean_squared_error(last_cycles.rul, last_cycles.rul_pred))
            print(f"seed {seed}: RMSE {rmses[-1]:.2f} in {run.seconds:.0f} s", flush=True)
    print(f"mean: {statistics.mean(rmses):.2f}")


if __name__ == "__main__":
    main()
