"""Times `join`, `derive` and `filter` on a synthetic log, beside DuckDB and Polars on one thread.

python benchmarks/shaping.py --rows 20000000
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

os.environ["POLARS_MAX_THREADS"] = "1"

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from userfold.core.io.input_files import find_inputs
from userfold.core.io.source import Source
from userfold.core.spec.data import Data

PRODUCTS = 20_000


def write_tables(folder: Path, rows: int) -> None:
    random = np.random.default_rng(0)
    codes = pa.array([f"P{number}" for number in range(PRODUCTS)])
    products = {"product": codes, "price": random.gamma(2, 5, PRODUCTS).round(2)}
    pq.write_table(pa.table(products), folder / "products.parquet")
    log = {
        "user": random.integers(rows // 50, size=rows),
        "time": np.sort(random.integers(16 * 10**14, 17 * 10**14, rows)).astype("datetime64[us]"),
        "product": codes.take(random.integers(PRODUCTS, size=rows)),
        "quantity": random.integers(-1, 10, rows),
    }
    pq.write_table(pa.table(log), folder / "log.parquet")


def read(file: Path, **shaping: object) -> float:
    """Infers the types and counts the users in one pass, and reads all columns in another."""
    data = Data.model_validate({"path": str(file), "user": "user"} | shaping)
    inputs = find_inputs(data)
    source = Source(inputs.files, data, ["user"], inputs.lookup_files)
    source.infer_schema(ids="user")
    tables = (table for part in source.parts for table in source.tables(part))
    return sum(pc.sum(table["amount"]).as_py() for table in tables)


def with_userfold(folder: Path) -> float:
    return read(
        folder / "log.parquet",
        join={"path": str(folder / "products.parquet"), "key": "product"},
        derive={"amount": "quantity * price"},
        filter="quantity > 0",
    )


def with_duckdb(folder: Path) -> pa.Table:
    """It does not keep the order of the rows."""
    query = (
        "SELECT *, quantity * price AS amount FROM read_parquet(?) AS log "
        "LEFT JOIN read_parquet(?) AS products USING (product) WHERE quantity > 0"
    )
    files = [str(folder / "log.parquet"), str(folder / "products.parquet")]
    return duckdb.connect(config={"threads": 1}).sql(query, params=files).to_arrow_table()


def with_polars(folder: Path) -> pl.DataFrame:
    products = pl.scan_parquet(folder / "products.parquet")
    rows = pl.scan_parquet(folder / "log.parquet")
    rows = rows.join(products, on="product", how="left", maintain_order="left")
    rows = rows.with_columns(amount=pl.col("quantity") * pl.col("price"))
    return rows.filter(pl.col("quantity") > 0).collect()


def report(method: str, total_amount: Callable[[], float], repeats: int) -> None:
    seconds = []
    for _ in range(repeats):
        started = time.process_time()
        total = total_amount()
        seconds.append(time.process_time() - started)
    print(f"{method:<36}{min(seconds):6.2f} CPU-seconds   total amount {total:,.0f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=3_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_tables(folder, options.rows)
        pq.write_table(with_duckdb(folder), folder / "shaped.parquet")
        methods = {
            "userfold, rows shaped beforehand": lambda: read(folder / "shaped.parquet"),
            "userfold, shaping them": lambda: with_userfold(folder),
            "DuckDB, shaping alone": lambda: pc.sum(with_duckdb(folder)["amount"]).as_py(),
            "Polars, shaping alone": lambda: float(with_polars(folder)["amount"].sum()),
        }
        for method, total_amount in methods.items():
            report(method, total_amount, options.repeats)


if __name__ == "__main__":
    main()
