import numpy as np
import pandas as pd
import pytest
from support.tables import open_source

from userfold.core.io import repeated_rows
from userfold.core.io.parts import may_share_times
from userfold.core.io.repeated_rows import SampleCache, find_repeated_rows
from userfold.core.io.source import Source
from userfold.core.io.users.forgotten_users import ForgottenUsers
from userfold.core.spec.data import Data


def make_log(rows=3000, users=200, days=300, amounts=5000, seed=0):
    random = np.random.default_rng(seed)
    day = np.sort(random.integers(days, size=rows))
    return pd.DataFrame(
        {
            "user": random.integers(users, size=rows),
            "at": pd.Timestamp("2023-01-01") + pd.to_timedelta(day, "D"),
            "amount": random.integers(amounts, size=rows) / 100,
        }
    )


def check(folder, files, columns=None, cache=None):
    for name, rows in files.items():
        path = folder / name
        path.parent.mkdir(exist_ok=True)
        rows.to_parquet(path, index=False) if "parquet" in name else rows.to_csv(path, index=False)
    source = open_source(Data(path=str(folder), user="user"), ["user"])
    source.infer_schema(columns, ids="user")
    return find_repeated_rows(source, "user", "at", cache)


LOG = make_log()
TABLE = LOG.drop(columns="at")
COARSE_LOG = make_log(users=30, days=40, amounts=2)
COARSE_TABLE = COARSE_LOG.drop(columns="at")
WEEK = (LOG["at"] - LOG["at"].min()).dt.days / 7


def in_turn(rows, count):
    return {f"{number}.csv": rows[number::count] for number in range(count)}


REPEATED = {
    "a file twice": ({"a.csv": LOG, "b.csv": LOG}, 3000),
    "overlapping exports": ({"a.csv": LOG[:2000], "b.csv": LOG[1500:]}, 500),
    "another format and order": (
        {
            "a.csv": LOG[:2000],
            "b.parquet": LOG[1500:].iloc[::-1, ::-1].astype({"amount": "float32"}),
        },
        500,
    ),
    "a new column": ({"a.csv": LOG[:2000], "b.csv": LOG[1500:].assign(shop="x")}, 500),
    "a few days again": ({"a.csv": LOG, "b.csv": LOG[WEEK.between(10, 10.3)]}, None),
    "some users again": ({"a.csv": LOG, "b.csv": LOG[LOG.user < 5]}, (LOG.user < 5).sum()),
    "weeks with both ends": (
        {f"{week}.csv": LOG[WEEK.between(week, week + 1)] for week in range(8)},
        None,
    ),
    "folders by delivery date": ({"on=2024-01-01/a.csv": LOG, "on=2024-01-02/a.csv": LOG}, 3000),
    "many small files": (in_turn(LOG, 120) | {"copy.csv": LOG[7::120]}, 25),
    "overlapping pages of a table": ({"a.csv": TABLE[:1700], "b.csv": TABLE[1500:]}, None),
    "a coarse table twice": ({"a.csv": COARSE_TABLE, "b.csv": COARSE_TABLE[::-1]}, 3000),
    "a coarse log's overlap": (
        {
            "a.csv": COARSE_LOG[COARSE_LOG["at"] < "2023-01-25"],
            "b.csv": COARSE_LOG[COARSE_LOG["at"] >= "2023-01-20"],
        },
        None,
    ),
}
WITH_EQUAL_LINES = pd.concat([LOG, LOG[::50]]).sort_values(["at", "user"])
HEALTHY = {
    "equal lines in one file": {"a.csv": pd.concat([LOG[:1500]] * 2), "b.csv": LOG[1500:]},
    "days cut in the middle": {f"{n}.csv": COARSE_LOG[n : n + 250] for n in range(0, 3000, 250)},
    "a coarse log in shards": in_turn(COARSE_LOG, 4),
    "a coarse log in tiny shards": in_turn(COARSE_LOG, 150),
    "shards that part equal lines": in_turn(WITH_EQUAL_LINES, 2),
    "a coarse table": in_turn(COARSE_TABLE, 3),
    "a coarse row a user in each file": {
        f"{seed}.csv": make_log(300, amounts=3, seed=seed).assign(user=range(300))[
            ["user", "amount"]
        ]
        for seed in range(4)
    },
    "folders by kind": {"kind=view/a.csv": LOG, "kind=click/a.csv": LOG[::3]},
    "long codes": {f"{n}.parquet": LOG.assign(order=2**60 + n) for n in range(2)},
}


@pytest.mark.parametrize("case", REPEATED)
def test_rows_that_files_repeat_are_found(tmp_path, case):
    files, rows = REPEATED[case]
    message = check(tmp_path, files)
    assert "would count twice" in message
    assert sum(f"{tmp_path}/{name}" in message for name in files) == 2
    assert rows is None or f"the same {rows:,} rows" in message


@pytest.mark.parametrize("case", HEALTHY)
def test_rows_that_are_equal_by_chance_pass(tmp_path, case):
    assert check(tmp_path, HEALTHY[case]) is None


def test_a_column_that_is_not_read_tells_rows_apart(tmp_path):
    files = {f"{shop}.csv": LOG.assign(shop=shop) for shop in "ab"}
    assert check(tmp_path, files, columns=["user", "at"]) is None
    assert "3,000 rows" in check(tmp_path, {"c.csv": files["a.csv"]}, columns=["user", "at"])


def test_a_sample_estimates_the_overlap(tmp_path, monkeypatch):
    monkeypatch.setattr(repeated_rows, "_ROWS_SAMPLED", 1000)
    message = check(tmp_path, {"a.csv": LOG[:2000], "b.csv": LOG[1000:]})
    assert 800 < int(message.split("about ")[1].split()[0].replace(",", "")) < 1200


def test_only_keys_of_new_files_are_read_unless_they_recur(tmp_path, monkeypatch):
    reads, group_tables, samples = [], Source.group_tables, {}
    cache = SampleCache(samples, samples, ForgottenUsers())

    def record(source, group, columns):
        reads.append((group[0].file.uri[-5:], len(columns)))
        return group_tables(source, group, columns)

    monkeypatch.setattr(Source, "group_tables", record)
    assert check(tmp_path, {"a.csv": LOG[WEEK < 20]}, cache=cache) is None
    assert reads == []
    assert check(tmp_path, {"b.csv": LOG[(WEEK >= 20) & (WEEK < 30)]}, cache=cache) is None
    reads.clear()
    assert check(tmp_path, {"c.csv": LOG[WEEK >= 30]}, cache=cache) is None
    assert reads == [("c.csv", 2)]
    assert "a.csv and" in check(tmp_path, {"d.csv": LOG[WEEK < 2]}, cache=cache)


SECONDS = LOG.assign(at=LOG["at"].dt.as_unit("s").astype("int64"))
EARLY, LATE = WEEK < 20, WEEK >= 20


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ([LOG[EARLY], LOG[LATE]], []),
        ([SECONDS[EARLY], SECONDS[LATE], SECONDS[:0]], []),
        ([LOG[WEEK < 10], LOG[WEEK.between(10, 20)], LOG[LATE]], [1, 2]),
        ([LOG, LOG[WEEK < 1], LOG[WEEK > 30]], [0, 1, 2]),
        ([SECONDS, SECONDS.assign(at=SECONDS["at"] * 1000)], [0, 1]),
        ([SECONDS[EARLY], LOG[LATE]], [0, 1]),
        ([LOG[EARLY], LOG[LATE].assign(at=lambda rows: rows["at"].where(WEEK < 0))], [0, 1]),
    ],
)
def test_only_files_whose_times_may_meet_need_comparing(tmp_path, files, expected):
    for number, rows in enumerate(files):
        rows.to_parquet(tmp_path / f"{number}.parquet", index=False)
    source = open_source(Data(path=str(tmp_path), user="user", time="at"), ["user", "at"])
    source.infer_schema(ids="user")
    assert may_share_times(source.groups, "at") == expected
    with_spans = find_repeated_rows(source, "user", "at")
    for part in source.parts:
        part.time_span = None
    assert with_spans == find_repeated_rows(source, "user", "at")
