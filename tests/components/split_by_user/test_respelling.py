"""Respelled ids of known users stop a run. Users who really are new do not."""

import numpy as np
import pandas as pd
import pytest

from userfold.core import InputError

UNTIL = {"until": "compute-stats"}
NUMBERS = range(1, 61)
PADDED = [f"{n:04}" for n in NUMBERS]
PLAIN = [str(n) for n in NUMBERS]
NAMES = [a + b + "na" for a in "bcdfghjklm" for b in "aeiouy"]
DENSE = [123456789012345001 + 3 * n for n in NUMBERS]
LONG = np.random.default_rng(0).integers(10**17, 9 * 10**17, 60).tolist()


def each(template, values=NUMBERS):
    return [template.format(value) for value in values]


RESPELLINGS = {
    "zeros lost": (PADDED, PLAIN, "without their leading zeros"),
    "zeros added": (PLAIN, PADDED, "with leading zeros added"),
    "wider": (each("u{:03}"), each("u{:06}"), "other leading zeros"),
    "case": (NAMES, [name.upper() for name in NAMES], "in another case"),
    "prefix added": (PLAIN, each("cust-{}"), "prefix"),
    "prefix lost": (each("C{:04}"), PLAIN, "prefix"),
    "prefix changed": (each("u{}"), each("user_{}"), "prefix"),
    "namespace added": (NAMES, each("eu1:{}", NAMES), "prefix"),
    "domain lost": (each("{}@example.org", NAMES), NAMES, "suffix"),
    "apostrophe": (PADDED, each("'{:04}"), "punctuation"),
    "thousands": (each("77{:03}"), each("77,{:03}"), "punctuation"),
    "scientific": (LONG, each("{:.5E}", LONG), "scientific notation"),
    "float": (LONG, each("{!r}", map(float, LONG)), "rounding"),
    "dense floats": (DENSE, each("{:.0f}", map(float, DENSE)), "rounding"),
    "15 digits": (LONG, [user // 1000 * 1000 for user in LONG], "rounding"),
}
TURNOVER = {
    "numbers": (PLAIN, range(1000, 1060)),
    "prefixed": (each("u{:04}"), each("u{:04}", range(61, 121))),
    "cohorts": (each("w1-u{}"), each("w2-u{}")),
    "long": (LONG, [user + 12345 for user in LONG]),
    "always floats": ([float(user) for user in LONG], [float(user + 10**9) for user in LONG]),
}


def week(ids, number=0):
    random = np.random.default_rng(number)
    users = [str(user) for user in ids] * 3
    x = random.normal(size=len(users))
    return pd.DataFrame({"user": users, "x": x, "y": x + random.normal(size=len(users))})


@pytest.mark.parametrize("layout", ["one file", "weekly files"])
@pytest.mark.parametrize("kind", RESPELLINGS)
def test_a_respelling_is_named_until_it_is_mended(job, kind, layout, capsys):
    before, after, cause = RESPELLINGS[kind]
    second = "weeks/0.csv" if layout == "one file" else "weeks/1.csv"
    job.write(week(before), file="weeks/0.csv").write(None, file="weeks").run(**UNTIL)
    for number in (1, 2):  # a stopped run must not make the new spelling known
        job.write(week(after, number), file=second).write(None, file="weeks")
        result = job.run()
        assert (result.outcome, "train" in result.steps) == ("stopped", False)
        assert cause in result.reason
    assert str(after[40]) not in result.reason.replace("60", "")
    job.write(week(before, 3), file=second).write(None, file="weeks")
    assert not job.run(**UNTIL).reason


@pytest.mark.parametrize("layout", ["one file", "weekly files"])
@pytest.mark.parametrize("kind", TURNOVER)
def test_real_turnover_goes_on(job, kind, layout):
    before, after = TURNOVER[kind]
    job.write(week(before), file="weeks/0.csv").write(None, file="weeks").run(**UNTIL)
    job.write(week(after, 1), file="weeks/0.csv" if layout == "one file" else "weeks/1.csv")
    result = job.write(None, file="weeks").run(**UNTIL)
    assert not result.reason and "respelled" not in str(result.warnings)


def test_accepted_spellings_keep_their_users_splits(job):
    job.write(week(PADDED)).run(**UNTIL)
    before = {name: set(map(int, users)) for name, users in job.users().items()}
    result = job.write(week(PLAIN)).run("checks.ids=warn", **UNTIL)
    assert "without their leading zeros" in result.warnings[0] and not result.reason
    assert not job.write(week(PLAIN, 1)).run(**UNTIL).reason
    assert job.users() == before


@pytest.mark.parametrize("twins", [PLAIN[6:7], PLAIN])
def test_7_may_join_007(job, twins):
    job.write(week(PADDED)).run(**UNTIL)
    assert not job.write(week(PADDED + twins)).run(**UNTIL).reason
    assert job.rows().user.nunique() == 60 + len(twins)


def test_a_growing_file_whose_newest_rows_are_respelled_is_stopped(job):
    first = week(PADDED).assign(day=1)
    job.write(first, data={"time": "day"}).run(**UNTIL)
    job.write(pd.concat([first, week(PLAIN, 1).assign(day=2)]), data={"time": "day"})
    assert "leading zeros" in job.run().reason


def test_rounding_that_leaves_one_user_is_named(job):
    users = [123456789012345001 + n for n in NUMBERS]
    job.write(week(users)).run(**UNTIL)
    with pytest.raises(InputError, match="scientific notation"):
        job.write(week(each("{:.5E}", users))).run()


def test_ids_that_are_rounded_from_the_start_stop_the_first_run(job):
    assert "look rounded" in job.write(week(each("{:.5E}", LONG))).run(**UNTIL).reason
    assert not job.run("checks.ids=warn", **UNTIL).reason
    assert not job.write(week(each("{:.5E}", LONG), 1)).run(**UNTIL).reason
