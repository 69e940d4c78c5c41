"""Tests each data check, and its boundary, on statistics that are written out here."""

from types import SimpleNamespace

import numpy as np
import pytest
from support.messages import assert_names

from userfold.core.checks.findings import apply_actions
from userfold.core.checks.live_comparison import compare_with_live, measure_changes
from userfold.core.features.schema import CategoryFeature, FeatureSchema, NumberFeature
from userfold.core.io.stats import ColumnStats, Stats
from userfold.core.spec import parse_spec

SPEC = "name: a\ndata: {path: d.csv, user: u}\ntargets: [{column: y, task: binary}]\n"
ROWS = 10_000


def numbers(shift=0, missing=0, rows=ROWS):
    """Returns the statistics of a uniform column. A shift of 1 is a drift of 1/101."""
    quantiles = (np.arange(101.0) + shift).tolist()
    return ColumnStats(count=rows - missing, missing=missing, quantiles=quantiles)


def labels(**counts):
    return ColumnStats(count=sum(counts.values()), missing=0, vocabulary=counts)


def dataset(source="number", **columns):
    schema = FeatureSchema(numeric=[], binary=[], categorical=[], targets=[])
    for name, stats in columns.items():
        if stats.vocabulary:
            vocabulary = list(stats.vocabulary)
            schema.categorical.append(
                CategoryFeature(column=name, source="text", vocabulary=vocabulary)
            )
        else:
            schema.numeric.append(
                NumberFeature(column=name, source=source, fill=0, chain=[], flag_missing=False)
            )
    rows = max(stats.count + stats.missing for stats in columns.values())
    return schema, Stats(rows=rows, columns=columns)


def check(old, new, *overrides, from_new_files=0.0, moving=()):
    spec = parse_spec(SPEC, overrides)
    problems = compare_with_live(spec, old, new, from_new_files, moving)
    changes = measure_changes(old[1], new[1], moving)
    return SimpleNamespace(findings=apply_actions(problems, spec.checks), changes=changes)


def failed_checks(*arguments, **keywords):
    return [finding.check for finding in check(*arguments, **keywords).findings]


UNIFORM = dataset(x=numbers())


def test_the_same_data_has_no_findings():
    data = dataset(x=numbers(missing=5000), colour=labels(red=6000, blue=4000))
    result = check(data, data, from_new_files=0.1)
    assert not result.findings
    assert [change.size for change in result.changes.values()] == [0, 0]


def test_removed_added_and_retyped_columns_are_named():
    old = dataset(x=numbers(), gone=numbers())
    new = dataset(x=labels(a=ROWS), added=numbers())
    result = check(old, new)
    removed, added, retyped = (finding.text for finding in result.findings)
    assert_names(removed, "live model uses 'gone'")
    assert_names(added, "would use 'added'")
    assert_names(retyped, "'x'", "was numeric", "now categorical")
    assert result.changes["x"].drift is None
    assert not failed_checks(old, new, "checks.ignore=[x, gone, added]")


@pytest.mark.parametrize(
    ("rows", "expected"), [(20_000, []), (20_001, ["volume"]), (5000, []), (4999, ["volume"])]
)
def test_volume_may_change_by_the_factor_in_either_direction(rows, expected):
    new = dataset(x=numbers(rows=rows))
    assert failed_checks(UNIFORM, new, "checks.max_volume=2") == expected
    assert not failed_checks(UNIFORM, new, "checks.max_volume=2", "data.limit=10")


@pytest.mark.parametrize(("missing", "expected"), [(2600, []), (2900, ["missing"])])
def test_only_a_rise_in_missing_values_beyond_the_limit_counts(missing, expected):
    with_gaps = dataset(x=numbers(missing=missing))
    assert failed_checks(UNIFORM, with_gaps) == expected
    assert not failed_checks(with_gaps, UNIFORM)


@pytest.mark.parametrize(("shift", "expected"), [(22, []), (25, ["drift"]), (-25, ["drift"])])
def test_numbers_drift_by_the_kolmogorov_smirnov_distance(shift, expected):
    shifted = dataset(x=numbers(shift))
    assert check(UNIFORM, shifted).changes["x"].drift == pytest.approx(abs(shift) / 101)
    assert failed_checks(UNIFORM, shifted) == expected


def test_labels_drift_by_the_total_variation_distance():
    old = dataset(colour=labels(red=5000, blue=5000))
    new = dataset(colour=labels(red=5000, blue=2500, green=2500))
    assert check(old, new).changes["colour"].drift == 0.25
    assert not failed_checks(old, new, "checks.max_drift=0.25")
    assert failed_checks(old, new, "checks.max_drift=0.2") == ["drift"]


def test_labels_beyond_the_fifty_most_frequent_are_pooled():
    frequent = {f"label{number}": 100 for number in range(50)}
    old = dataset(colour=labels(**frequent, rare=99))
    new = dataset(colour=labels(**frequent, other=99))
    assert check(old, new).changes["colour"].drift == 0


def test_dates_and_the_time_column_do_not_drift_but_can_go_missing():
    later = numbers(shift=500, missing=5000)
    assert failed_checks(UNIFORM, dataset(x=later), moving={"x"}) == ["missing"]


def test_a_small_change_is_scaled_to_the_rows_from_new_files():
    new = dataset(x=numbers(shift=8, missing=1000))
    assert not failed_checks(UNIFORM, new)
    assert failed_checks(UNIFORM, new, from_new_files=0.1) == ["missing", "drift"]


def test_growth_alone_shows_how_many_rows_are_new():
    assert failed_checks(UNIFORM, dataset(x=numbers(missing=1000, rows=11_000))) == ["missing"]


@pytest.mark.parametrize(
    ("missing", "from_new_files", "expected"),
    [(1000, 0.02, ["missing"]), (1000, 0.019, []), (60, 0.02, [])],
)
def test_scaling_needs_enough_new_rows_and_a_change_beyond_noise(missing, from_new_files, expected):
    new = dataset(x=numbers(missing=missing))
    assert failed_checks(UNIFORM, new, from_new_files=from_new_files) == expected


def test_the_spec_chooses_each_action_and_the_columns_to_ignore():
    new = dataset(x=numbers(shift=50, missing=5000))

    def actions(*overrides):
        findings = check(UNIFORM, new, *overrides).findings
        return {finding.check: finding.action for finding in findings}

    assert actions() == {"missing": "stop", "drift": "warn"}
    assert actions("checks.missing=off", "checks.drift=stop") == {"drift": "stop"}
    assert actions("checks.ignore=x") == {}
