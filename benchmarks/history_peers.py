"""Computes, in other tools, the features that userfold chose for `history_speed.py`'s log.

python benchmarks/history_peers.py polars|featuretools LOG SPLITS OUTPUT
"""

import json
import sys
from pathlib import Path
from typing import Any

DAY = 86_400
CUTOFFS = [(660 + month) * 30 * DAY for month in range(1, 13)]
SPAN_DAYS = (7, 30, 90)
SEGMENT_ENDS = sorted({time - days * DAY for time in CUTOFFS for days in (-30, 0, *SPAN_DAYS)})
NUMBERS = ("amount", "quantity", "discount")
KINDS = ("view", "cart", "buy", "return")
USER_GROUPS = 20  # sorting a share of the users at a time is quicker, and takes less memory


def zero_if_empty(features: list[dict[str, Any]]) -> list[str]:
    """Returns the columns that are 0, and not missing, for a span with no rows."""
    totals = ("count", "active_days", "sum", "distinct")
    names = [feature["name"] for feature in features if feature["aggregate"] in totals]
    return [*names, "spend", "spend_previous"]


def with_polars(log: str, features: list[dict[str, Any]], output: str) -> None:
    """Reduces each user's rows between two ends of spans once, and then combines those segments.

    It relies on the log being in time order, and on every span being whole days.
    """
    import polars as pl

    col = pl.col
    rows = pl.scan_parquet(f"{log}/*.parquet").with_columns(
        col("user").cast(pl.Int32),
        col("time").dt.epoch("s"),
        col("kind").cast(pl.Enum(KINDS)),
        group=(col("user") % USER_GROUPS).cast(pl.UInt8),
    )
    groups = rows.collect(engine="streaming").partition_by("group", include_key=False)
    examples = []
    while groups:
        ordered = groups.pop().lazy().sort("user", maintain_order=True)
        segments = reduce_segments(ordered, pl.Series(SEGMENT_ENDS)).collect().lazy()
        examples += pl.collect_all(combine_segments(segments, time, features) for time in CUTOFFS)
    pl.concat(examples).write_parquet(output, compression="snappy")


def reduce_segments(rows: Any, ends: Any) -> Any:
    import polars as pl

    col = pl.col
    is_first = (col("user") != col("user").shift()).fill_null(True)
    row = pl.int_range(pl.len())
    rows = rows.with_columns(
        segment=pl.lit(ends).search_sorted(col("time"), side="right"),
        position=row - pl.when(is_first).then(row).forward_fill(),
        gap=pl.when(~is_first).then(col("time").diff()),
        new_day=is_first | ((col("time") // DAY).diff() != 0),
    )
    aggregates = [
        col("user").first(),
        pl.len().alias("n"),
        col("new_day").sum(),
        col("time").first().alias("first_time"),
        col("time").last().alias("last_time"),
        col("position").first(),
        col("gap").max().alias("gap_max"),
        col("gap").filter(col("gap") > 0).last().alias("gap_last"),
    ]
    for name in NUMBERS:
        x = col(name)
        parts = {"sum": x.sum(), "squares": (x * x).sum(), "moment": (x * col("position")).sum()}
        parts |= {"min": x.min(), "max": x.max(), "first": x.first(), "last": x.last()}
        for size in (3, 10):
            rows = rows.with_columns(mean_of_last(x, size).alias(f"{name}_last{size}"))
            aggregates.append(col(f"{name}_last{size}").last())
        aggregates += [part.alias(f"{name}_{suffix}") for suffix, part in parts.items()]
    for kind in KINDS:
        is_kind = col("kind") == kind
        rows = rows.with_columns(mean_of_last(is_kind, 10).alias(f"{kind}_last10"))
        aggregates += [
            col(f"{kind}_last10").last(),
            is_kind.sum().alias(f"{kind}_sum"),
            pl.when(is_kind).then(col("time")).max().alias(f"{kind}_time"),
        ]
    key = (col("user").cast(pl.Int64) * 64 + col("segment")).set_sorted().alias("key")
    return rows.group_by(key, maintain_order=True).agg(aggregates)


def mean_of_last(values: Any, size: int) -> Any:
    import polars as pl

    count = pl.min_horizontal(pl.col("position") + 1, size)
    totals = values.cum_sum()
    before = (totals - values).gather(pl.int_range(pl.len()) - count + 1)
    return (totals - before) / count


def combine_segments(segments: Any, cutoff: int, features: list[dict[str, Any]]) -> Any:
    import polars as pl

    col = pl.col
    in_label = col("first_time").is_between(cutoff, cutoff + 30 * DAY, "left")
    labels = segments.filter(in_label).group_by("user").agg(spend=col("amount_sum").sum())
    examples = None
    for days in (None, *SPAN_DAYS):
        start = cutoff - days * DAY if days else 0
        own = [
            feature for feature in features if feature["span"]["duration"] == (days and f"{days}d")
        ]
        expressions = [
            feature_expression(feature, cutoff).alias(feature["name"]) for feature in own
        ]
        if days == 30:
            expressions.append(col("amount_sum").sum().alias("spend_previous"))
        in_span = segments.filter(col("first_time").is_between(start, cutoff, "left"))
        values = in_span.group_by(col("user").set_sorted()).agg(expressions)
        examples = values if examples is None else examples.join(values, "user", "left")
    return examples.join(labels, "user", "left").with_columns(
        col(zero_if_empty(features)).fill_null(0), cutoff=cutoff
    )


def feature_expression(feature: dict[str, Any], cutoff: int) -> Any:
    import polars as pl

    col = pl.col
    name, aggregate = feature["category"] or feature["column"], feature["aggregate"]
    if feature["span"]["rows"]:
        return col(f"{name}_last{feature['span']['rows']}").last()
    if feature["where"]:
        return (cutoff - col(f"{feature['where'][1]}_time").max()) / DAY
    n, days = col("n").sum().cast(pl.Float64), col("new_day").sum()
    first, last, total = col("first_time").min(), col("last_time").max(), col(f"{name}_sum").sum()
    variance = (col(f"{name}_squares").sum() - total * total / n) / (n - 1)
    covariance = col(f"{name}_moment").sum() - (col("position").first() + (n - 1) / 2) * total
    return {
        "count": n,
        "recency": (cutoff - last) / DAY,
        "tenure": (cutoff - first) / DAY,
        "active_days": days,
        "gap_mean": pl.when(days > 1).then((last - first) / DAY / (days - 1)),
        "gap_max": col("gap_max").max() / DAY,
        "gap_last": col("gap_last").drop_nulls().last() / DAY,
        "sum": total,
        "mean": total / n,
        "share": total / n,
        "min": col(f"{name}_min").min(),
        "max": col(f"{name}_max").max(),
        "first": col(f"{name}_first").first(),
        "last": col(f"{name}_last").last(),
        "std": pl.when(n > 1).then(variance.clip(0).sqrt()),
        "trend": pl.when(n > 1).then(12 * covariance / (n * (n + 1))),
        "distinct": sum((col(f"{kind}_sum").sum() > 0).cast(pl.Int8) for kind in KINDS),
    }[aggregate]


def with_featuretools(log: str, features: list[dict[str, Any]], output: str) -> None:
    """Computes about as many features, but not the same ones: it has no gaps or last rows."""
    import featuretools
    import pandas as pd

    rows = pd.read_parquet(log).astype({"time": "datetime64[ns]", "kind": "category"})
    tables = featuretools.EntitySet()
    tables.add_dataframe(rows, "events", index="row", make_index=True, time_index="time")
    tables.normalize_dataframe("events", "users", "user")
    tables.add_last_time_indexes()
    times = pd.DataFrame({"time": pd.to_datetime(CUTOFFS, unit="s")})
    cutoffs = rows[["user"]].drop_duplicates().merge(times, how="cross")
    primitives = ["count", "sum", "mean", "min", "max", "std", "first", "last", "num_unique"]
    matrices = []
    for days in (None, *SPAN_DAYS):
        matrix, _ = featuretools.dfs(
            entityset=tables,
            target_dataframe_name="users",
            cutoff_time=cutoffs,
            training_window=f"{days} days" if days else None,
            agg_primitives=primitives,
            trans_primitives=[],
            max_depth=1,
            include_cutoff_time=False,
        )
        matrices.append(matrix.add_suffix(f" {days}").reset_index(drop=True))
    pd.concat(matrices, axis=1).to_parquet(output)


if __name__ == "__main__":
    peer, log, splits, output = sys.argv[1:]
    features = json.loads(Path(splits, "_history.json").read_text())["features"]
    {"polars": with_polars, "featuretools": with_featuretools}[peer](log, features, output)
