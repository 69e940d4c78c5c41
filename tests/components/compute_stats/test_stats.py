"""Tests the column summaries, and the statistics that the step computes from them."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.data import for_task

from userfold.core.features.label_summary import LabelSummary
from userfold.core.features.number_summary import NumberSummary
from userfold.core.io.stats import QUANTILE_LEVELS


def merged(pieces):
    whole = NumberSummary()
    for piece in pieces:
        part = NumberSummary()
        part.add(piece)
        whole.merge(part)
    return whole.result()


@pytest.mark.parametrize(("mean", "std"), [(0.5, 1), (1.4e9, 1), (1.4e9, 0.01), (-1e-8, 1e-12)])
def test_moments_agree_with_numpy(mean, std):
    values = np.random.default_rng(0).normal(mean, std, 300_000)
    stats = merged(np.split(values, [1, 7, 100_000]))
    assert stats.mean == pytest.approx(values.mean(), rel=1e-9, abs=0)
    assert stats.std == pytest.approx(values.std(ddof=1), rel=1e-9, abs=0)


@given(
    st.lists(
        st.lists(
            st.floats(-1e6, 1e6, width=32, allow_subnormal=False)
            | st.just(np.nan)
            | st.just(np.inf)
        )
    )
)
def test_merged_parts_equal_one_pass(pieces):
    values = np.array([3.0, -7.0, *(value for piece in pieces for value in piece)])
    stats = merged([values[:2], *map(np.array, pieces)])
    finite = values[np.isfinite(values)]
    assert (stats.count, stats.missing) == (len(finite), len(values) - len(finite))
    assert stats.std == pytest.approx(finite.std(ddof=1), rel=1e-9)
    assert stats.mean == pytest.approx(finite.mean(), rel=1e-9, abs=1e-9)
    assert (
        stats.quantiles[::25]
        == np.quantile(finite, QUANTILE_LEVELS[::25], method="inverted_cdf").tolist()
    )


@pytest.mark.parametrize("order", ["random", "sorted", "periodic"])
def test_quantiles_of_many_values_are_within_half_a_percent_in_rank(order):
    values = np.random.default_rng(0).lognormal(size=1 << 21)
    if order != "random":
        values.sort()
    if order == "periodic":
        values = values.reshape(8, -1).T.ravel()
    ranks = np.searchsorted(np.sort(values), merged(np.split(values, 32)).quantiles) / len(values)
    assert np.abs(ranks - QUANTILE_LEVELS).max() < 0.005


def test_a_vocabulary_has_a_minimum_count_and_a_cap():
    def vocabulary(min_count, cap):
        whole = LabelSummary(min_count, cap)
        for piece in ("aaab", "ccbd", "ca"):
            part = LabelSummary(min_count, cap)
            part.add(pa.array([*piece, None]))
            whole.merge(part)
        assert (whole.result().count, whole.result().missing) == (10, 3)
        return list(whole.result().vocabulary.items())

    assert vocabulary(2, 10) == [("a", 4), ("c", 3), ("b", 2)]
    assert vocabulary(1, 2) == [("a", 4), ("c", 3)]


def test_the_step_describes_training_users_across_files(job):
    table = for_task("binary").assign(stamp=1.4e9 + np.random.default_rng(1).random(1800))
    table.loc[::7, "x"] = np.nan
    job.write(table[:500], file="data/a.csv").write(table[500:], file="data/b.parquet")
    job.write(None, "binary", file="data").run(until="compute-stats")
    train = table[table.user.isin(job.users()["train"])]
    for name in ("x", "stamp", "flag", "y"):
        column = train[name].astype(float)
        expected = column.agg(["count", "mean", "std", "min", "max"]).to_dict()
        expected["missing"] = column.isna().sum()
        assert {key: job.stats()[name][key] for key in expected} == pytest.approx(
            expected, rel=1e-9
        )
    assert job.stats()["colour"]["vocabulary"] == train.colour.value_counts().to_dict()
    assert "user" not in job.stats()


def test_test_users_shape_no_statistic_and_no_weight(job):
    table = for_task("regression")
    job.write(table).run()
    before = [job.bundle_file(name).read_bytes() for name in ("stats.json", "weights.safetensors")]
    hidden = table.user.isin(job.users()["test"])
    changed = table[hidden].assign(x=1e6, colour="violet", y=-5.0)
    job.write(pd.concat([table[~hidden], changed]).sort_index()).run()
    assert not job.result.steps["train"].cached
    assert before == [
        job.bundle_file(n).read_bytes() for n in ("stats.json", "weights.safetensors")
    ]
