"""Times the data steps on a log, and again after 5% more of it, against a fresh run."""

import argparse
import hashlib
import json
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from measuring import USERFOLD, measure

FILES = 20
DAY = 86_400
FIRST_DAY, DAYS_IN_FILE = 19_607, 28
ROWS_PER_USER = 200
KINDS = pa.array(["view", "cart", "buy", "return"])
STEPS = ("split-by-user", "compute-stats")
SPEND = {"aggregate": "sum", "of": "amount", "within": "28d"}
DEFAULTS = {
    "cutoffs": {"every": "28d"},
    "targets": [{"column": "spend", "task": "regression", "label": SPEND}],
}
SECTIONS = {
    "defaults": DEFAULTS,
    "cutoffs": DEFAULTS | {"history": {"spans": ["7d", "28d", "90d"], "max_features": 40}},
    "windows": {"window": {"length": 16}, "targets": [{"column": "amount", "task": "regression"}]},
}


def write_period(folder: Path, rows: int, number: int, late_days: float = 0) -> Path:
    """Writes four weeks of a log of `rows`. A thousandth of them may be up to `late_days` old."""
    rng, size = np.random.default_rng(number), rows // FILES
    days = FIRST_DAY + (number + np.sort(rng.random(size))) * DAYS_IN_FILE
    days[: size // 1000] -= rng.random(size // 1000) * late_days
    columns = {
        "user": rng.integers(rows // ROWS_PER_USER, size=size),
        "time": pa.array((days * DAY).astype(np.int64) * 1000, pa.timestamp("ms")),
        "amount": rng.gamma(2, 20, size).round(2),
        "kind": KINDS.take(rng.choice(4, size, p=[0.6, 0.2, 0.15, 0.05])),
    }
    folder.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), file := folder / f"part-{number:02}.parquet")
    return file


def write_spec(folder: Path, log: Path, kind: str) -> Path:
    data = {"path": str(log), "user": "user", "time": "time"}
    (folder / "spec.yaml").write_text(json.dumps({"name": kind, "data": data} | SECTIONS[kind]))
    return folder / "spec.yaml"


class Run(NamedTuple):
    seconds: float  # of the two steps
    cpu_seconds: float  # of the whole command
    gibibytes: float
    artifacts: dict[str, str]


def run(spec: Path, store: Path, *options: str) -> Run:
    measured = measure(
        USERFOLD, "run", spec, "--until", STEPS[-1], "--json", "--store", store, *options
    )
    result = json.loads(measured.output)
    seconds = sum(result["steps"][step]["seconds"] for step in STEPS)
    return Run(seconds, measured.cpu_seconds, measured.gibibytes, result["artifacts"])


def megabytes(folder: Path) -> float:
    """Counts a file with several hard links once."""
    files = [file.stat() for file in folder.rglob("*") if file.is_file()]
    return sum({status.st_ino: status.st_size for status in files}.values()) / 1e6


def checksums(of_run: Run) -> dict[str, str]:
    """Hashes the statistics, and each file of examples."""
    splits = Path(of_run.artifacts["splits"])
    files = {str(file.relative_to(splits)): file for file in splits.glob("*/*.parquet")}
    files["stats"] = Path(of_run.artifacts["stats"])
    return {name: hashlib.sha256(file.read_bytes()).hexdigest() for name, file in files.items()}


def compare(folder: Path, rows: int, kind: str, late_days: float) -> None:
    log, store = folder / "log", folder / "store"
    spec = write_spec(folder, log, kind)
    first = run(spec, store)
    first_size = megabytes(store)
    new_file = write_period(log, rows, FILES, late_days)
    second = run(spec, store)
    print(f"\n{kind}, {rows:,} rows")
    for name, each in (("first run", first), ("5% more", second)):
        print(
            f"{name:<10}{each.seconds:7.1f} s{each.cpu_seconds:7.1f} CPU s{each.gibibytes:6.2f} GiB"
        )
    cpu_ratio = second.cpu_seconds / first.cpu_seconds
    print(f"ratio     {second.seconds / first.seconds:7.2f}  {cpu_ratio:7.2f}")
    print(
        f"the store has {first_size:,.0f} MB, and grows by {megabytes(store) / first_size - 1:.0%}"
    )
    ours = checksums(second)
    shutil.rmtree(store)
    assert len(ours) > 3 and ours == checksums(run(spec, store))
    print(f"all {len(ours)} files equal those of a fresh run", flush=True)
    new_file.unlink()
    shutil.rmtree(store)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path(".benchmarks"))
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--kinds", nargs="+", default=list(SECTIONS), choices=list(SECTIONS))
    parser.add_argument("--late-days", type=float, default=2, help="How old late events may be.")
    options = parser.parse_args()
    folder = options.folder.absolute() / "incremental"
    shutil.rmtree(folder, ignore_errors=True)
    for number in range(FILES):
        write_period(folder / "log", options.rows, number)
    for kind in options.kinds:
        compare(folder, options.rows, kind, options.late_days)
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
