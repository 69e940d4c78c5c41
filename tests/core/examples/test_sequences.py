"""Compares each example's events with a slow reference, and shows what cannot change them."""

import math
from itertools import groupby

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from userfold.core.examples.definitions import DerivedFeature, EventSequence
from userfold.core.examples.events import Timeline, sort_events
from userfold.core.examples.sequences import compute_sequences

LENGTH = 5
FIELDS = [
    DerivedFeature(name="age", aggregate="recency"),
    DerivedFeature(name="gap", aggregate="gap_last"),
    DerivedFeature(name="kind", aggregate="newest", column="kind"),
    DerivedFeature(name="x", aggregate="mean", column="x"),
    DerivedFeature(name="a_x", aggregate="sum", column="x", where=("kind", "a")),
    DerivedFeature(name="rows", aggregate="count"),
    DerivedFeature(name="label", aggregate="mean", column="label", delay=3),
]
cases = pytest.mark.parametrize(("seed", "bucket"), [(s, b) for s in range(4) for b in (None, 2.0)])


def random_log(random, rows):
    """Times are halves, so that ties with each other and with the ends of buckets are common."""
    return pd.DataFrame(
        {
            "user": random.integers(4, size=rows),
            "time": random.integers(40, size=rows) / 2,
            "x": np.where(random.random(rows) < 0.2, np.nan, random.integers(9, size=rows)),
            "kind": random.choice(["a", "b", "c"], rows),
            "label": random.integers(2, size=rows),
        }
    )


def sequences(log, users, times, bucket, **settings):
    table = pa.Table.from_pandas(log, preserve_index=False)
    events = sort_events(table, log.user.to_numpy(np.int32), log.time.to_numpy())
    sequence = EventSequence(**{"length": LENGTH, "bucket": bucket, "fields": FIELDS} | settings)
    return compute_sequences(sequence, events, Timeline(users, times), unit=1).to_pylist()


def reference(log, user, now, bucket):
    past = log[(log.user == user) & (log.time < now)].sort_values(["time", "kind", "x", "label"])
    rows = list(past.itertuples())
    key = (lambda row: math.ceil((now - row.time) / bucket)) if bucket else id
    steps, time_before = [], None
    for _, group in groupby(rows, key):
        own = list(group)
        time, known = own[-1].time, [row for row in own if not np.isnan(row.x)]
        kinds = {row.kind for row in own if row.time == time}
        of_a = [row.x for row in known if row.kind == "a"]
        labels = [row.label for row in own if row.time < now - 3]
        steps.append(
            {
                "age": now - time,
                "gap": None if time_before is None else time - time_before,
                "kind": kinds.pop() if len(kinds) == 1 else None,
                "x": np.float32(np.mean([row.x for row in known])) if known else None,
                "a_x": sum(of_a) if of_a else None,
                "rows": len(own),
                "label": np.float32(np.mean(labels)) if labels else None,
            }
        )
        time_before = time
    return steps[-LENGTH:]


@cases
def test_steps_equal_a_slow_reference(seed, bucket):
    random = np.random.default_rng(seed)
    log = random_log(random, rows=[0, 3, 40, 200][seed])
    users, times = random.integers(5, size=20), random.integers(44, size=20) / 2
    expected = [reference(log, user, now, bucket) for user, now in zip(users, times, strict=True)]
    assert sequences(log, users, times, bucket) == expected


@cases
def test_neither_later_rows_nor_unsettled_labels_nor_the_order_of_lines_matter(seed, bucket):
    random = np.random.default_rng(seed)
    log = random_log(random, rows=400)
    now = max(log.time[0], 5)  # so that there is a tie
    other_future = random_log(random, rows=300).assign(x=lambda rows: rows.x * 1e300)
    other_future["time"] = np.maximum(other_future.time, now)
    past = log[log.time < now]
    past = past.assign(label=np.where(past.time >= now - 3, 1 - past.label, past.label))
    changed = pd.concat([other_future, past]).sample(frac=1, random_state=seed)
    examples = (np.arange(4), np.full(4, now), bucket)
    for settings in ({}, {"length": 8, "keeps_empty": True, "drops_blocks": True}):
        assert sequences(changed, *examples, **settings) == sequences(log, *examples, **settings)


@pytest.mark.parametrize("seed", range(4))
def test_empty_buckets_are_steps_from_the_users_first_row_on(seed):
    random = np.random.default_rng(seed)
    log = random_log(random, rows=[0, 3, 20, 60][seed])
    users, times = random.integers(5, size=20), random.integers(44, size=20) / 2
    for user, now, steps in zip(
        users, times, sequences(log, users, times, 2.0, keeps_empty=True), strict=True
    ):
        past = log.time[(log.user == user) & (log.time < now)]
        count = min(math.ceil((now - past.min()) / 2), LENGTH) if len(past) else 0
        assert [math.ceil(step["age"] / 2) for step in steps] == list(range(count, 0, -1))
        with_rows = [step for step in reference(log, user, now, 2.0) if step["age"] <= 2 * LENGTH]
        assert [step for step in steps if step["rows"]] == with_rows


@pytest.mark.parametrize("bucket", [None, 1.0])
def test_a_long_history_loses_its_oldest_steps_a_block_at_a_time(bucket):
    log = random_log(np.random.default_rng(0), rows=24).assign(user=0, time=np.arange(24.0))
    settings = {"length": 16, "keeps_empty": True, "drops_blocks": True}
    lists = sequences(log, np.zeros(10, int), np.arange(15.0, 25), bucket, **settings)
    assert [len(steps) for steps in lists] == [15, 16, 13, 14, 15, 16, 13, 14, 15, 16]
