"""Neither the spelling of a log's categories nor the order of its lines changes a result."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support.logs import CHURN, SPEND, day, orders, write_log

from userfold.core.examples.definitions import MAIN, Derivation
from userfold.core.examples.events import sort_events
from userfold.core.examples.features import compute_features

LOG = orders(users=80, days=150).assign(gift=lambda log: np.where(log.amount > 20, "yes", "no"))
GIFTS = {"column": "gifts", "task": "regression"}
GIFTS["label"] = {"aggregate": "count", "within": "30d", "where": {"gift": ["true"]}}


def examples(job, log, **sections):
    write_log(job, log, **({"targets": [CHURN, SPEND, GIFTS]} | sections)).run(
        until="split-by-user"
    )
    return job.rows().sort_values(["user", "at"], ignore_index=True)


def test_respelled_categories_give_the_same_examples(job):
    clean = examples(job, LOG)
    assert clean.gifts.sum() > 0 and "kind_sale_share" in clean
    is_late = LOG["at"] > day(30)
    respelled = LOG.assign(
        kind=LOG.kind.mask(is_late, LOG.kind.str.title()),
        gift=LOG.gift.mask(is_late, LOG.gift.str[0].str.upper()),
    )
    pd.testing.assert_frame_equal(examples(job, respelled), clean)


def test_a_label_can_tell_cases_apart_and_finds_a_code_among_numbers(job):
    log = LOG.assign(grade=np.where(LOG.kind == "sale", "a", "A"), shop=(LOG.kind == "sale") * 7)
    labels = {
        "by_grade": {"where": {"grade": ["a"]}, "match_case": True},
        "by_shop": {"where": {"shop": ["007"]}},
    }
    targets = [
        SPEND | {"column": name, "label": SPEND["label"] | label} for name, label in labels.items()
    ]
    rows = examples(job, log, targets=[SPEND, *targets])
    assert rows.spend.sum() > 0
    assert rows.by_grade.equals(rows.spend) and rows.by_shop.equals(rows.spend)


def test_the_order_of_lines_changes_no_example(job):
    plans = pd.DataFrame({"user": range(80), "since": day(-1), "seats": 1, "tier": "gold"})
    plans = pd.concat([plans, plans[:10].assign(seats=9), plans[:5].assign(since=day(70), seats=3)])
    assert LOG.duplicated(["user", "at"]).sum() > 20
    results = []
    for step in (1, -1):
        plans[::step].to_csv(job.folder / "plans.csv", index=False)
        results.append(
            examples(job, LOG[::step], attributes={"path": "plans.csv", "time": "since"})
        )
    pd.testing.assert_frame_equal(*results, rtol=1e-9, atol=1e-6)
    rows = results[0]
    is_settled = (rows.user < 5) & (rows["at"].dt.tz_localize(None) > day(70))
    assert (rows.seats.isna() == ((rows.user < 10) & ~is_settled)).all()
    assert set(rows.seats[is_settled]) == {3} and set(rows.tier) == {"gold"}


@pytest.mark.parametrize(
    ("stored_format", "expected"), [(1, [3, 1, 3, 0.75]), (2, [2, 2, 2.5, 0.75])]
)
def test_a_stored_model_keeps_the_features_that_it_was_trained_on(stored_format, expected):
    features = [
        {"aggregate": "distinct", "column": "kind"},
        {"aggregate": "last", "column": "x"},
        {"aggregate": "mean", "column": "x", "span": {"rows": 3}},
        {"aggregate": "share", "column": "kind", "category": "a"},
    ]
    document = {
        "format": stored_format,
        "tables": {MAIN: {"user": "user", "time": "time"}},
        "has_dates": {MAIN: False},
        "features": [feature | {"name": str(number)} for number, feature in enumerate(features)],
    }
    derivation = Derivation.from_bytes(json.dumps(document).encode(), "history.json")
    table = pa.table({"kind": ["a", "A", "a", "b"], "x": [1.0, 5.0, 3.0, 1.0]})
    log = sort_events(table, np.zeros(4, np.int32), np.array([0.0, 0, 1, 1]))
    example = sort_events(table[:1], np.zeros(1, np.int32), np.array([2.0]))
    values = compute_features(derivation.restricted_to(list("0123")), example, {MAIN: log})
    assert [cells[0].as_py() for cells in values.values()] == expected


@pytest.mark.parametrize("seed", range(20))
def test_sorting_and_ties_agree_with_pandas_when_some_rows_are_late(seed):
    rng = np.random.default_rng(seed)
    size = seed * 5
    times = np.sort(rng.integers(1 + seed**2, size=size)) - 9.0 * (rng.random(size) < 0.1)
    frame = pd.DataFrame(
        {"user": rng.integers(6, size=size), "time": times, "value": rng.integers(3, size=size)}
    )
    log = sort_events(pa.table({"row": np.arange(size)}), frame.user.to_numpy(), times)

    frame = frame.sort_values(["user", "time"], kind="stable").reset_index(names="row")
    assert log.table["row"].to_pylist() == frame.row.tolist()
    assert log.timeline.times.tolist() == frame.time.tolist()
    ties, rows, values = (
        frame.groupby(["user", "time"]),
        np.arange(size + 1),
        frame.value.to_numpy(),
    )
    assert log.timeline.first_tied_row(rows).tolist() == [*(rows[:-1] - ties.cumcount()), size]
    assert log.timeline.average_ties(values).tolist() == ties.value.transform("mean").tolist()
    disagree = ties.value.transform("nunique") > 1
    assert log.timeline.ties_disagree(values).tolist() == disagree.tolist()
