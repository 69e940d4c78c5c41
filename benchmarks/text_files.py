"""Times splitting and statistics on many small CSV files, and on one file of JSON Lines.

The time of the same command on one tiny file is subtracted, which leaves what the input costs.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from data import write_spec
from measuring import USERFOLD, measure

ROWS_IN_SMALL_FILE = 100


def events(rows: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    numbers = {name: rng.standard_normal(rows).round(4) for name in ("a", "b", "c", "d", "y")}
    keys = {"user": rng.integers(10_000, size=rows), "time": np.arange(rows)}
    return pd.DataFrame(keys | {"colour": rng.choice(["red", "green", "blue"], rows)} | numbers)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=5000)
    parser.add_argument("--lines", type=int, default=1_000_000)
    parser.add_argument("--commands", nargs="+", default=[USERFOLD], help="other installations")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "small").mkdir()
        rows = events(options.files * ROWS_IN_SMALL_FILE)
        for number, own_rows in rows.groupby(rows.index // ROWS_IN_SMALL_FILE):
            own_rows.to_csv(folder / f"small/{number:05}.csv", index=False)
        events(options.lines).to_json(folder / "events.jsonl", orient="records", lines=True)

        def seconds(command: str, data: str) -> float:
            shutil.rmtree(folder / "store", ignore_errors=True)
            flags = ["--until=compute-stats", f"--store={folder}/store"]
            return measure(command, "run", write_spec(folder, data), *flags).seconds

        for command in options.commands:
            fixed = min(seconds(command, "small/00000.csv") for _ in range(2))
            per_file = (seconds(command, "small") - fixed) / options.files
            per_line = (seconds(command, "events.jsonl") - fixed) / options.lines
            costs = f"{per_file * 1e3:.1f} ms a small file, {per_line * 1e6:.1f} µs a line of JSON"
            print(f"{command}: {fixed:.1f} s to start, {costs}", flush=True)


if __name__ == "__main__":
    main()
