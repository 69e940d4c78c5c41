"""What a log covers, and where it has lost rows, on public logs and on generated ones."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from userfold.core.checks.log_values import LogValues
from userfold.core.checks.logs import LogSample, sample_table
from userfold.core.examples.coverage import TimeCounts, find_coverage
from userfold.core.examples.definitions import MAIN, Derivation, TableColumns
from userfold.core.examples.events import sort_events
from userfold.core.spec import parse_spec

DAY = 86_400
START = pd.Timestamp("2021-02-01").timestamp()
SPEC = """
name: a
data: {path: log.csv, user: user, time: at}
cutoffs: {every: 30d}
targets: [{column: y, task: binary, label: {aggregate: none, within: 90d}}]
"""


def open_log(users, times, *overrides, **columns):
    spec = parse_spec(SPEC, overrides)
    coverage = find_coverage(TimeCounts.of(times), True, spec.checks)
    events = sort_events(pa.table({"at": times, **columns}), users, times)
    keys = {MAIN: TableColumns(user="user", time="at")}
    derivation = Derivation(tables=keys, features=[], has_dates={})
    return LogSample(MAIN, sample_table(events, list(columns)), {MAIN: coverage}, derivation, spec)


def draw(rates, seed=0):
    """Returns the users and times of a log with so many rows a day."""
    random = np.random.default_rng(seed)
    days = np.repeat(np.arange(len(rates)), random.poisson(rates))
    return random.integers(200, size=len(days)), START + (days + random.random(len(days))) * DAY


def with_fall(start, stop, share, days=300):
    rates = np.full(days, 30.0)
    rates[start:stop] *= share
    return draw(rates)


def test_time_counts_do_not_depend_on_how_the_rows_are_cut():
    times = np.random.default_rng(0).permutation(np.r_[draw(np.full(300, 30))[1], np.nan, 0])
    pieces = map(TimeCounts.of, np.array_split(times, 7))
    assert TimeCounts.merge(pieces) == TimeCounts.of(times)
    assert sum(TimeCounts.of(times).rows) == len(times) - 1


@pytest.mark.parametrize(
    "days",
    [[665], [665] * 12, [314], [307], [-400], [310, 500, 900], [40_000], [*range(303, 600, 9)]],
)
def test_stray_rows_move_neither_end(days):
    users, times = with_fall(0, 0, 1)
    log = open_log(np.r_[users, users[: len(days)]], np.r_[times, START + DAY * np.array(days)])
    assert (log.coverage.start, log.coverage.end) == (times.min(), times.max())
    assert log.coverage.stray_rows == len(days) and not log.gaps()


@pytest.mark.parametrize(
    ("start", "stop", "share"),
    [
        (100, 103, 0),
        (100, 107, 0),
        (100, 130, 0),
        (278, 299, 0),
        (279, 300, 0.1),
        (150, 171, 0.3),
        (200, 300, 0.4),
    ],
)
def test_a_hole_or_a_fall_is_found_until_it_is_declared(start, stop, share):
    users, times = with_fall(start, stop, share)
    log = open_log(users, times)
    [gap] = log.gaps()
    assert (gap.after - START) / DAY == pytest.approx(start, abs=2)
    assert (gap.before - START) / DAY == pytest.approx(stop, abs=2)
    [problem] = log.describe_gaps([gap])
    period = problem.declaration.partition(": ")[2]
    for setting in ("quiet", "lost"):
        assert not open_log(users, times, f"checks.{setting}={period}").gaps()


def test_a_week_with_a_mistyped_year_is_a_hole_and_not_a_few_stray_rows():
    users, times = with_fall(0, 0, 1)
    assert open_log(users, np.where(times > START + 293 * DAY, times + 365 * DAY, times)).gaps()


def test_a_declared_closure_excuses_no_later_hole():
    rates = np.full(300, 30.0)
    rates[100:114] = rates[200:214] = 0
    [gap] = open_log(*draw(rates), "checks.quiet=2021-05-12/2021-05-25").gaps()
    assert (gap.after - START) // DAY == 199


def test_lost_months_do_not_excuse_each_other():
    days = np.arange(300)
    assert len(open_log(*draw(30 * ((days // 30 % 2 == 0) | (days > 260)))).gaps()) == 4


def test_a_robot_hides_no_hole():
    users, times = with_fall(100, 121, 0)
    beats = START + np.arange(0, 300 * DAY, 1800)
    assert open_log(np.r_[users, np.full(len(beats), 200)], np.r_[times, beats]).gaps()


def test_a_lasting_loss_that_begins_before_christmas_is_found():
    assert open_log(*with_fall(314, 400, 0.3, days=400)).gaps()


DAYS = np.arange(800)
HEALTHY = {
    "closed at weekends": 60 * (DAYS % 7 < 5),
    "closed at Easter": 30 * ~np.isin(DAYS, [60, 61, 62, 63]),
    "closed over Christmas": 30 * ~((DAYS % 365 >= 322) & (DAYS % 365 < 340)),
    "one delivery a week": 300 * (DAYS % 7 == 3),
    "one delivery a month": 500 * (DAYS % 30 == 0),
    "a row a day": np.ones(800),
    "seasons": 40 * (1 + 0.8 * np.sin(DAYS / 58)),
    "a peak": np.where((DAYS > 280) & (DAYS < 310), 120, 30),
    "fading out": 300 * 0.5 ** (DAYS / 60),
    "growing": 0.2 * 2 ** (DAYS / 80),
    "campaigns": 10 + 150 * (DAYS % 45 < 4),
    "noisy weeks": 40 * np.random.default_rng(0).lognormal(0, 0.25, 120)[DAYS // 7],
}


@pytest.mark.parametrize("shape", HEALTHY)
def test_a_healthy_log_has_no_finding_wherever_it_ends(shape):
    users, times = draw(HEALTHY[shape])
    for end in START + DAY * np.arange(130, 800, 37):
        log = open_log(users[times < end], times[times < end])
        assert not log.gaps() and not log.coverage.stray_rows


def test_a_closure_in_every_summer_is_explained_by_the_one_before():
    users, times = draw(30 * ~((DAYS % 365 >= 180) & (DAYS % 365 < 205)))
    is_first_year = times < START + 365 * DAY
    assert open_log(users[is_first_year], times[is_first_year]).gaps()
    assert not open_log(users, times).gaps()


@pytest.mark.parametrize("factor", [100, 0.01, 10])
@pytest.mark.parametrize("start", [100, 293])
def test_a_week_in_other_units_is_found_wherever_it_lies(factor, start):
    users, times = with_fall(0, 0, 1)
    amounts = np.random.default_rng(0).lognormal(3, 0.8, len(users))
    assert not LogValues(open_log(users, times, amount=amounts)).other_units({})
    amounts[((times - START) // DAY - start) // 7 == 0] *= factor
    [problem] = LogValues(open_log(users, times, amount=amounts)).other_units({})
    assert (problem.check, problem.column) == ("units", "amount")


@pytest.mark.parametrize(
    ("file", "user", "time", "numbers"),
    [
        ("cdnow/transactions.csv", "customer_id", "date", ["number_of_cds", "dollar_value"]),
        (
            "online-retail/transactions.parquet",
            "CustomerID",
            "InvoiceDate",
            ["Quantity", "UnitPrice"],
        ),
    ],
)
def test_public_logs_pass_in_any_week_and_not_with_three_weeks_lost(
    public, file, user, time, numbers
):
    read = pd.read_csv if file.endswith(".csv") else pd.read_parquet
    rows = read(public / f"data/{file}").dropna(subset=user)
    users = pd.factorize(rows[user])[0]
    times = pd.to_datetime(rows[time]).astype("datetime64[s]").to_numpy().astype(np.float64)

    def open_part(mask):
        columns = {name: rows[name].to_numpy(np.float64)[mask] for name in numbers}
        return open_log(users[mask], times[mask], **columns)

    for end in np.linspace(times.min() + 30 * DAY, times.max() + 1, 15):
        log = open_part(times < end)
        assert not log.gaps() and not log.coverage.stray_rows
        assert not LogValues(log).other_units({}) and not LogValues(log).new_rows([], {})
    assert open_part((times < end - 30 * DAY) | (times > end - 9 * DAY)).gaps()
