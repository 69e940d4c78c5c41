"""A feature's kind does not flip from one run of a schedule to the next."""

import numpy as np
import pandas as pd
import pytest
from support.data import for_task
from support.job import redone

from userfold.core import InputError

TABLE = for_task("regression", rows=600)
STATS = {"until": "compute-stats"}


def write(job, cells, **sections):
    column = pd.Series(np.resize(np.array(cells, object), len(TABLE)))
    return job.write(TABLE.assign(a=column), **sections)


def kind(job):
    features = job.features()
    kinds = ("numeric", "binary", "categorical")
    return next(kind for kind in kinds if "a" in [item["column"] for item in features[kind]])


@pytest.mark.parametrize("labels", ["f m", "F M", "n s", "no maybe", "on hold", "t u"])
def test_a_common_label_that_spells_a_flag_is_a_label(job, labels):
    common, rare = labels.split()
    write(job, [common] * 18 + [rare]).run(**STATS)
    assert (kind(job), list(job.stats()["a"]["vocabulary"])) == ("categorical", [common, rare])


def test_a_typo_among_yes_and_no_is_still_an_error(job):
    with pytest.raises(InputError, match="'yse' is not a yes or no"):
        write(job, ["yes", "no"] * 9 + ["yse"]).run(**STATS)


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (["f"], ["f"] * 18 + ["m"], "categorical"),
        (["f", "m"], ["f"], "categorical"),
        (["y", "n", "u"], ["y", "n"] * 9 + ["u"], "categorical"),
        (["y", "n", "u"], ["y", "n"], "categorical"),
        (["true", "false", "other"], ["true", "false"], "categorical"),
        (["1", "2", "A"], ["1", "2"] * 9 + ["A"], "categorical"),
        (["1", "2", "A"], ["1", "2"], "categorical"),
        (["a", "b"], [None], "categorical"),
        ([0, 1, 2], [0, 1], "numeric"),
        ([7, 12], ["07", "12"], "numeric"),
        ([0, 1], [0.0, 1.0, None], "binary"),
        (["yes", "no"], ["no"], "binary"),
        (["yes", "no"], [None], "binary"),
        # These cannot keep their kind, or never had one.
        ([0, 1], [0, 1, 2], "numeric"),
        ([0, 1], [0, 0.5, 1], "numeric"),
        ([None], ["a", "b"], "categorical"),
        ([n / 7 if n % 5 else "junk" for n in range(600)], [0.5, 1.5], "numeric"),
    ],
)
def test_a_column_keeps_the_kind_of_the_last_run(job, before, after, expected):
    write(job, before).run(**STATS)
    write(job, after).run(**STATS)
    assert kind(job) == expected


@pytest.mark.parametrize(
    ("value", "message"), [(1.5, "line 3.*'n/k' is not a number"), ("2025-01-31", "held dates")]
)
def test_text_in_a_column_of_quantities_is_an_error(job, value, message):
    write(job, [value]).run(**STATS)
    with pytest.raises(InputError, match=message):
        write(job, [value, "n/k"]).run(**STATS)
    job.run("data.text=a", **STATS)
    assert kind(job) == "categorical"


def test_the_live_model_decides_and_the_spec_overrules_it(job):
    write(job, ["1", "2", "A"], train={"epochs": 20}).run()
    assert job.live() == 1
    write(job, [1, 2]).run("features.numeric=[a]", **STATS)
    assert kind(job) == "numeric"
    result = job.run(**STATS)
    assert kind(job) == "categorical"
    assert any("'a' stays categorical" in warning for warning in result.warnings)


def test_earlier_kinds_that_change_nothing_do_not_prevent_reuse(job):
    write(job, [0, 1]).run(**STATS)
    assert not redone(job.run(**STATS))
