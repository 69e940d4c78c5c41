"""Compares the derived features with a slow reference, and shows that no later row changes them."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from userfold.core.examples.coverage import Coverage
from userfold.core.examples.cutoffs import cutoff_times, examples_at
from userfold.core.examples.definitions import MAIN, Derivation, DerivedFeature, Span, TableColumns
from userfold.core.examples.events import sort_events
from userfold.core.examples.features import compute_features
from userfold.core.examples.labels import Spans
from userfold.core.spec.history import Label

SEEDS = range(6)
SPANS = [Span(), Span(duration=3.0), Span(duration=12.0), Span(rows=3)]
OF_TIMES = ["count", "recency", "tenure", "active_days", "gap_mean", "gap_max", "gap_last"]
OF_NUMBERS = ["sum", "mean", "min", "max", "std", "first", "last", "trend"]


def all_features():
    kinds = [{"aggregate": name} for name in OF_TIMES]
    kinds += [{"aggregate": name, "column": "x"} for name in OF_NUMBERS]
    kinds += [{"aggregate": "share", "column": "kind", "category": "b"}]
    variants = [{}, {"where": ("kind", "a")}, {"same": "kind"}, {"delay": 2}]
    fields = [kind | variant for kind in kinds for variant in variants]
    fields += [{"aggregate": "distinct", "column": "kind"}]
    combinations = [(one, span) for one in fields for span in SPANS]
    return [
        DerivedFeature(name=f"f{number}", span=span, **one)
        for number, (one, span) in enumerate(combinations)
    ]


DERIVATION = Derivation(
    tables={MAIN: TableColumns(user="user", time="time")},
    features=all_features(),
    has_dates={MAIN: False},
)


def random_log(random, rows):
    """Times are halves, so that ties with each other and with the ends of spans are common."""
    return pd.DataFrame(
        {
            "user": random.integers(4, size=rows),
            "time": random.integers(40, size=rows) / 2,
            "x": np.where(random.random(rows) < 0.2, np.nan, random.normal(size=rows).round(1)),
            "kind": random.choice(["a", "b", "c", None], rows),
        }
    )


def events(frame):
    table = pa.Table.from_pandas(frame, preserve_index=False)
    return sort_events(table, frame.user.to_numpy(np.int32), frame.time.to_numpy())


def derive(log, examples):
    examples = events(examples)
    features = compute_features(DERIVATION, examples, {MAIN: events(log)})
    return examples.table.to_pandas(), pa.table(features).to_pandas()


def reference(feature, log, example):
    rows = [
        row for row in log if row.user == example.user and row.time < example.time - feature.delay
    ]
    if feature.where:
        rows = [row for row in rows if row.kind == feature.where[1]]
    if feature.same:
        rows = [row for row in rows if pd.notna(row.kind) and row.kind == example.kind]
    if feature.column:
        rows = [row for row in rows if pd.notna(getattr(row, feature.column))]
    rows = [row for row in rows if row.time >= example.time - feature.span.length]
    if feature.span.rows and rows:
        rows = [row for row in rows if row.time >= rows[-feature.span.rows :][0].time]
    times, x, kinds = ([getattr(row, name) for row in rows] for name in ("time", "x", "kind"))
    tied_x = [np.mean([row.x for row in rows if row.time == time]) for time in times]
    days, distinct_times = len({int(time) for time in times}), sorted(set(times))
    needs_rows_and_formula = {
        "count": (0, lambda: len(rows)),
        "recency": (1, lambda: example.time - times[-1]),
        "tenure": (1, lambda: example.time - times[0]),
        "active_days": (0, lambda: days),
        "gap_mean": (2, lambda: (times[-1] - times[0]) / (days - 1) if days > 1 else np.nan),
        "gap_max": (2, lambda: max(np.diff(times))),
        "gap_last": (2, lambda: np.diff([np.nan, *distinct_times])[-1]),
        "sum": (0, lambda: sum(x)),
        "mean": (1, lambda: np.mean(x)),
        "min": (1, lambda: min(x)),
        "max": (1, lambda: max(x)),
        "std": (2, lambda: np.std(x, ddof=1)),
        "first": (1, lambda: tied_x[0]),
        "last": (1, lambda: tied_x[-1]),
        "trend": (2, lambda: np.polyfit(np.linspace(0, 1, len(x)), tied_x, 1)[0]),
        "share": (1, lambda: kinds.count("b") / len(kinds)),
        "distinct": (0, lambda: len(set(kinds))),
    }
    needed, formula = needs_rows_and_formula[feature.aggregate]
    return formula() if len(rows) >= needed else np.nan


@pytest.mark.parametrize("seed", SEEDS)
def test_features_equal_a_slow_reference(seed):
    random = np.random.default_rng(seed)
    log = random_log(random, rows=[1, 5, 40, 150, 150, 150][seed])
    examples, features = derive(log, random_log(random, rows=25))
    ordered_log = list(log.sort_values("time", kind="stable").itertuples())
    example_rows = list(examples.itertuples())
    for feature in DERIVATION.features:
        expected = [reference(feature, ordered_log, example) for example in example_rows]
        np.testing.assert_allclose(
            features[feature.name], expected, atol=1e-7, err_msg=str(feature)
        )


@pytest.mark.parametrize("seed", SEEDS)
def test_no_row_at_or_after_an_examples_time_changes_its_features(seed):
    random = np.random.default_rng(seed)
    log = random_log(random, rows=200)
    now = log.time[0]  # so that there is a tie
    examples = random_log(random, rows=12).assign(time=now)
    other_future = random_log(random, rows=300).assign(x=lambda rows: rows.x * 1e300)
    other_future["time"] = np.maximum(other_future.time, now)
    changed = pd.concat([other_future, log[log.time < now]])
    with np.errstate(over="ignore", invalid="ignore"):
        after = derive(changed, examples)[1]
    pd.testing.assert_frame_equal(derive(log, examples)[1], after, check_exact=True)


@pytest.mark.parametrize("aggregate", ["none", "any", "count", "sum", "mean", "min", "max"])
def test_labels_cover_their_span_and_an_unfinished_span_gives_none(aggregate):
    log = random_log(np.random.default_rng(0), rows=60)
    of = "x" if aggregate in ("sum", "mean", "min", "max") else None
    label = Label(aggregate=aggregate, within=3, of=of, where={"kind": ["a", "b"]})
    examples = examples_at(cutoff_times(2, 0, 20), events(log).timeline, np.inf)
    expected, counted_times = [], []
    for user, time in zip(examples.groups, examples.times, strict=True):
        rows = log[(log.user == user) & log.time.between(time, time + 3, "left")]
        rows = rows[rows.kind.isin(["a", "b"])]
        counted_times.append(sorted((rows.dropna(subset=of) if of else rows).time))
        counts = {"none": len(rows) == 0, "any": len(rows) > 0, "count": len(rows)}
        value = rows.x.agg(aggregate) if of else counts[aggregate]
        expected.append(float(value) if time + 3 <= 17 else np.nan)
    spans = Spans(label, events(log), examples, Coverage(start=-np.inf, end=17, has_dates=False))
    np.testing.assert_allclose(spans.aggregate().to_pandas().astype(float), expected, atol=1e-12)
    assert [sorted(times) for times in spans.values("time").to_pylist()] == counted_times
    first_times = [min(times, default=np.inf) for times in counted_times]
    np.testing.assert_allclose(spans.time_to_first_row(), first_times - examples.times)
    is_begun = examples.times < 17
    lengths = np.minimum(17 - examples.times, 3)
    np.testing.assert_allclose(spans.covered_lengths()[is_begun], lengths[is_begun])


@pytest.mark.parametrize("active", [np.inf, 1.5])
def test_a_user_gives_an_example_at_each_cutoff_soon_enough_after_a_row(active):
    log = random_log(np.random.default_rng(0), rows=25)
    examples = examples_at(cutoff_times(2, 0.5, 18), events(log).timeline, active)
    expected = [
        (user, time)
        for user in range(4)
        for time in range(2, 20, 2)
        if log.time[log.user == user].between(time - active, time, "left").any()
    ]
    assert list(zip(examples.groups, examples.times, strict=True)) == expected
