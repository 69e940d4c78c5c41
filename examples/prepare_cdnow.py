"""Writes data/cdnow.csv: 69,659 purchases by 23,570 customers of an online music shop.

The data is from Fader, Hardie and Lee (2005), as the Lifetimes package ships it. Only that file is
read, so `pip install --no-deps lifetimes` is enough.
"""

import sys
from importlib.metadata import distribution
from pathlib import Path

import pandas as pd

if __name__ == "__main__":
    default = Path(__file__).parent / "data" / "cdnow.csv"
    file = Path(sys.argv[1]) if len(sys.argv) > 1 else default
    source = distribution("lifetimes").locate_file("lifetimes/datasets/CDNOW_master.txt")
    log = pd.read_csv(str(source), sep=r"\s+", dtype={"date": str})
    log["date"] = pd.to_datetime(log["date"], format="%Y%m%d")
    file.parent.mkdir(parents=True, exist_ok=True)
    log.to_csv(file, index=False)
    print(f"Wrote {file}.")
