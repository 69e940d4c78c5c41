"""Writes data/cmapss/{train,test}.csv from a folder with NASA's C-MAPSS FD001 files.

The engines are simulated (Saxena, Goebel, Simon and Eklund 2008). The label is the cycles left,
capped at 125 as is usual, because early life shows no wear.
"""

import sys
from pathlib import Path

import pandas as pd

COLUMNS = ["unit", "cycle", "op1", "op2", "op3", *(f"s{number}" for number in range(1, 22))]
CAP = 125


def prepare(source: Path, output: Path) -> None:
    output.mkdir(parents=True, exist_ok=True)
    # Training engines run until they fail. Test engines stop early, with this many cycles left.
    left_at_end = dict(enumerate(map(int, (source / "RUL_FD001.txt").read_text().split()), 1))
    for name in ("train", "test"):
        table = pd.read_csv(source / f"{name}_FD001.txt", sep=r"\s+", names=COLUMNS)
        left = table.groupby("unit")["cycle"].transform("max") - table["cycle"]
        if name == "test":
            left += table["unit"].map(left_at_end)
        table.assign(rul=left.clip(upper=CAP)).to_csv(output / f"{name}.csv", index=False)


if __name__ == "__main__":
    prepare(Path(sys.argv[1]), Path(__file__).parent / "data" / "cmapss")
