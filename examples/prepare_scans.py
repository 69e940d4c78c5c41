"""Generates small noisy images, half of them striped, and a table that lists them."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

if __name__ == "__main__":
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent / "data" / "scans"
    folder.mkdir(parents=True, exist_ok=True)
    random, rows = np.random.default_rng(0), []
    for number in range(300):
        striped, image = random.integers(2), random.integers(160, size=(12, 12), dtype=np.uint8)
        image[::2] += np.uint8(90 * striped)
        np.save(folder / f"{number}.npy", image)
        rows.append({"patient": number // 3, "file": f"{number}.npy", "striped": striped})
    pd.DataFrame(rows).to_csv(folder / "scans.csv", index=False)
