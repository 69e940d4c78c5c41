"""Splits by user, writes the splits, and computes mean, std, min and max, in other tools.

python benchmarks/data_peers.py polars|duckdb|pandas INPUT OUTPUT snappy|uncompressed
"""

import sys
from pathlib import Path

COLUMNS = [*(f"f{index:02}" for index in range(18)), "y"]
BOUNDS = {"train": (0, 69), "val": (70, 84), "test": (85, 99)}


def with_polars(source: str, output: Path, compression: str) -> None:
    import polars as pl

    events = pl.scan_parquet(f"{source}/*.parquet")
    hash_bucket = pl.col("user").hash(1312) % 100
    splits = {
        name: events.filter(hash_bucket.is_between(*bounds)) for name, bounds in BOUNDS.items()
    }
    aggregates = ("mean", "std", "min", "max")
    stats = splits["train"].select(
        getattr(pl.col(COLUMNS), function)().name.suffix(function) for function in aggregates
    )
    sinks = [
        rows.sink_parquet(
            output / f"{name}.parquet",
            compression=compression,
            statistics=False,
            maintain_order=False,
            lazy=True,
        )
        for name, rows in splits.items()
    ]
    pl.collect_all([*sinks, stats], engine="streaming")  # one pass for all four


def with_duckdb(source: str, output: Path, compression: str) -> None:
    import duckdb

    database = duckdb.connect(
        config={"autoinstall_known_extensions": False, "preserve_insertion_order": False}
    )
    events = database.read_parquet(f"{source}/*.parquet")
    for name, (low, high) in BOUNDS.items():
        rows = events.filter(f'hash("user") % 100 between {low} and {high}')
        rows.write_parquet(str(output / f"{name}.parquet"), compression=compression)
    aggregates = [
        f"{function}({name})" for function in ("avg", "stddev", "min", "max") for name in COLUMNS
    ]
    database.read_parquet(str(output / "train.parquet")).aggregate(", ".join(aggregates)).fetchall()


def with_pandas(source: str, output: Path, compression: str) -> None:
    import pandas as pd
    from sklearn.model_selection import GroupShuffleSplit

    def split_by_user(rows: pd.DataFrame, share: float) -> list[pd.DataFrame]:
        splitter = GroupShuffleSplit(1, train_size=share, random_state=0)
        return [rows.iloc[part] for part in next(splitter.split(rows, groups=rows["user"]))]

    train, rest = split_by_user(pd.read_parquet(source), 0.7)
    for name, rows in zip(BOUNDS, [train, *split_by_user(rest, 0.5)], strict=True):
        rows.to_parquet(
            output / f"{name}.parquet", compression=compression.replace("uncompressed", "none")
        )
    train[COLUMNS].agg(["mean", "std", "min", "max"])


if __name__ == "__main__":
    peer, source, output, compression = sys.argv[1:]
    Path(output).mkdir(parents=True)
    peers = {"polars": with_polars, "duckdb": with_duckdb, "pandas": with_pandas}
    peers[peer](source, Path(output), compression)
