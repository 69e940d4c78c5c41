"""Computes in DuckDB the features of `history_peers.py`, by the method of its Polars query.

python benchmarks/history_duckdb.py LOG SPLITS OUTPUT
"""

import json
import sys
from pathlib import Path
from typing import Any

import duckdb
from history_peers import (
    CUTOFFS,
    DAY,
    KINDS,
    NUMBERS,
    SEGMENT_ENDS,
    SPAN_DAYS,
    USER_GROUPS,
    zero_if_empty,
)

#: What each row contributes to the aggregates: its numbers, and a 0 or 1 for each kind.
VALUES = {name: name for name in NUMBERS} | {kind: f"(kind = '{kind}')::int" for kind in KINDS}


def ordered_rows_query(group: int) -> str:
    return f"""
        select *, row_number() over by_user - 1 as position, time - lag(time) over by_user as gap
        from events where user_group = {group}
        window by_user as (partition by user order by rowid)
    """


def segments_query() -> str:
    """Reduces each user's rows between two ends of spans."""
    days = range(SEGMENT_ENDS[0] // DAY, SEGMENT_ENDS[-1] // DAY + 1)
    segment_of_day = [sum(end <= day * DAY for end in SEGMENT_ENDS) for day in days]
    aggregates = [f"sum({value})::double as {name}_sum" for name, value in VALUES.items()]
    aggregates += [f"max(time) filter (kind = '{kind}') as {kind}_time" for kind in KINDS]
    for name in NUMBERS:
        aggregates += [
            f"sum({name} * {name})::double as {name}_squares",
            f"sum({name} * position)::double as {name}_moment",
            f"min({name}) as {name}_min, arg_min({name}, position) as {name}_first",
            f"max({name}) as {name}_max, arg_max({name}, position) as {name}_last",
        ]
    return f"""
        select user, count(*) as n, min(position) as position,
            min(time) as first_time, max(time) as last_time,
            count(*) filter (gap is null or time // {DAY} != (time - gap) // {DAY}) as new_day,
            max(gap) as gap_max, arg_max(gap, position) filter (gap > 0) as gap_last,
            {", ".join(aggregates)}
        from ordered
        group by user, {segment_of_day}[time // {DAY} - {days[0]} + 1]
    """


def feature_expression(feature: dict[str, Any]) -> str:
    name, aggregate = feature["category"] or feature["column"], feature["aggregate"]
    if feature["span"]["rows"]:
        return f"avg({VALUES[name]}) filter (age <= {feature['span']['rows']})"
    if feature["where"]:
        return f"(cutoff - max({feature['where'][1]}_time)) / {DAY}"
    n, total = "sum(n)::double", f"sum({name}_sum)"
    variance = f"(sum({name}_squares) - {total} * {total} / {n}) / ({n} - 1)"
    covariance = f"sum({name}_moment) - (min(position) + ({n} - 1) / 2) * {total}"
    return {
        "count": n,
        "recency": f"(cutoff - max(last_time)) / {DAY}",
        "tenure": f"(cutoff - min(first_time)) / {DAY}",
        "active_days": "sum(new_day)::double",
        "gap_mean": f"(max(last_time) - min(first_time)) / {DAY} / nullif(sum(new_day) - 1, 0)",
        "gap_max": f"max(gap_max) / {DAY}",
        "gap_last": f"arg_max(gap_last, position) / {DAY}",
        "sum": total,
        "mean": f"{total} / {n}",
        "share": f"{total} / {n}",
        "min": f"min({name}_min)",
        "max": f"max({name}_max)",
        "first": f"arg_min({name}_first, position)",
        "last": f"arg_max({name}_last, position)",
        "std": f"if({n} > 1, sqrt(greatest({variance}, 0)), null)",
        "trend": f"if({n} > 1, 12 * ({covariance}) / ({n} * ({n} + 1)), null)",
        "distinct": " + ".join(f"(sum({kind}_sum) > 0)::int" for kind in KINDS),
    }[aggregate]


def per_example(columns: list[str], source: str) -> str:
    return f"(select user, cutoff, {', '.join(columns)} from {source} group by user, cutoff)"


def segments_between(start: str, end: str) -> str:
    return f"segments join cutoffs on first_time >= {start} and first_time < {end}"


def examples_query(features: list[dict[str, Any]]) -> str:
    columns = {span: [] for span in (None, "last rows", *(f"{days}d" for days in SPAN_DAYS))}
    for feature in features:
        span = "last rows" if feature["span"]["rows"] else feature["span"]["duration"]
        columns[span].append(f'{feature_expression(feature)} as "{feature["name"]}"')
    columns[None].append("sum(n)::bigint as rows_before")
    columns["30d"].append("sum(amount_sum) as spend_previous")
    last_rows = """
        (select user, cutoff, age, rows_before - age as position from past, range(1, 11) ages(age))
        join ordered using (user, position)
    """
    label_span = segments_between("cutoff", f"cutoff + {30 * DAY}")
    parts = [
        per_example(columns["last rows"], last_rows),
        per_example(["sum(amount_sum) as spend"], label_span),
    ]
    for days in SPAN_DAYS:
        span = segments_between(f"cutoff - {days * DAY}", "cutoff")
        parts.append(per_example(columns[f"{days}d"], span))
    zeros = [f'coalesce("{name}", 0) as "{name}"' for name in zero_if_empty(features)]
    joins = " ".join(f"left join {part} using (user, cutoff)" for part in parts)
    return f"""
        with past as materialized {per_example(columns[None], segments_between("0", "cutoff"))}
        select * replace ({", ".join(zeros)}) from past {joins}
    """


def main(log: str, splits: str, output: str) -> None:
    features = json.loads(Path(splits, "_history.json").read_text())["features"]
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    database.execute(f"create table cutoffs as select unnest({CUTOFFS}) as cutoff")
    database.execute(f"""
        create table events as
        select user::int as user, epoch_ms(time) // 1000 as time, {", ".join(NUMBERS)},
            kind::enum{KINDS} as kind, (user % {USER_GROUPS})::tinyint as user_group
        from '{log}/*.parquet'
    """)
    database.execute("set preserve_insertion_order = false")
    for group in range(USER_GROUPS):
        database.execute(f"create or replace table ordered as {ordered_rows_query(group)}")
        database.execute(f"create or replace table segments as {segments_query()}")
        keep = "insert into examples" if group else "create table examples as"
        database.execute(f"{keep} {examples_query(features)}")
    database.table("examples").write_parquet(output, compression="snappy")


if __name__ == "__main__":
    main(*sys.argv[1:])
