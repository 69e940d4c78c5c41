"""Whole steps on generated tables. Properties of single parts lie beside those parts' tests."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from support.job import Job

from userfold.core.export.parity import TOLERANCE
from userfold.core.spec.columns import Transform
from userfold.core.spec.model import SEQUENCE_MODELS, TABLE_MODELS

SEEDS = st.integers(0, 2**32 - 1)
CHAINS = st.lists(st.sampled_from(Transform.__args__), min_size=1, max_size=3)


def table_of(seed, users=12, rows=200):
    """Numbers of any size and skew, with gaps."""
    random = np.random.default_rng(seed)
    x = random.standard_t(2, rows) * 10.0 ** random.integers(-6, 7) + random.choice([0, 1.4e9])
    return pd.DataFrame(
        {
            "user": np.arange(rows) % users + seed % 1000,
            "x": np.where(random.random(rows) < 0.1, np.nan, x),
            "count": random.poisson(0.3, rows) * 2,
            "label": random.choice(["a", "b", "c", None], rows),
            "y": random.normal(size=rows),
        }
    )


@settings(max_examples=15)
@given(SEEDS, st.integers(3, 40), st.integers(1, 4))
def test_splits_are_disjoint_complete_and_blind_to_order(tmp_path_factory, seed, users, files):
    table, found = table_of(seed, users), []
    for rows, parts in ((table, 1), (table.sample(frac=1, random_state=0), files)):
        job = Job(tmp_path_factory.mktemp("split"))
        for part in range(parts):
            job.write(rows[part::parts], file=f"data/{part}.parquet")
        job.write(None, file="data").run(until="split-by-user")
        found.append(job.users())
        assert sum(map(len, job.users().values())) == users and all(job.users().values())
        assert sorted(job.rows().y) == sorted(table.y)
    assert found[0] == found[1]


@settings(max_examples=6)
@given(SEEDS, SEEDS, CHAINS, st.sampled_from([None, {"length": 3, "horizon": 1}]))
def test_test_users_values_change_no_statistic_or_weight(
    tmp_path_factory, seed, other, chain, window
):
    table, found = table_of(seed), []
    for _ in range(2):
        job = Job(tmp_path_factory.mktemp("blind"))
        job.write(
            table,
            file="t.parquet",
            features={"transform": chain},
            window=window,
            model={},
            train={"epochs": 2},
        )
        job.run(until="train")
        found.append(
            [job.stored("compute-stats", "stats.json"), job.stored("train", "weights.safetensors")]
        )
        hidden = table.user.isin(job.users()["test"])
        table = table.mask(hidden, table_of(other).assign(user=table.user, label="new"))
    assert found[0] == found[1]


@pytest.mark.parametrize("name", [*TABLE_MODELS, *SEQUENCE_MODELS])
@settings(max_examples=2, phases=[Phase.generate])  # shrinking would train for minutes
@given(SEEDS, CHAINS)
def test_onnx_equals_torch_for_every_model_and_transform(tmp_path_factory, name, seed, chain):
    table, kinds = table_of(seed), Transform.__args__
    # Logarithms of values near 1.4e9 differ only in rounding, and export rightly refuses that.
    centred = table.x - table.x.median()
    table = table.assign(**dict.fromkeys(kinds, table.x) | {"signed_log": centred}, x=centred)
    # Scaled last, as any network needs of values near 1.4e9.
    each = {kind: [kind, "zscore"] for kind in kinds}
    features = {"transform": [*chain, "zscore"], "transforms": each}
    window = {"length": 1 + seed % 5} if name in SEQUENCE_MODELS else None
    job = Job(tmp_path_factory.mktemp("onnx"))
    job.write(
        table,
        file="t.parquet",
        features=features,
        window=window,
        model={"name": name},
        train={"epochs": 1},
    )
    job.run()
    assert (
        job.summary("export")["rows_checked"]
        and job.summary("export")["largest_difference"] <= TOLERANCE
    )
