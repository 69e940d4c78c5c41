"""Labelled rows with their own earlier rows, and a table of labels with other logs."""

import numpy as np
import pandas as pd
import pytest

from userfold.core import InputError


def ratings(users=120, rows=4000):
    """A rating depends on the user's taste for the genre, which only their past shows."""
    random = np.random.default_rng(0)
    user, genre = random.integers(users, size=rows), random.integers(3, size=rows)
    taste = random.normal(size=(users, 3))
    return pd.DataFrame(
        {
            "user": user,
            "t": random.integers(100, size=rows),
            "genre": np.array(["drama", "comedy", "horror"])[genre],
            "y": (taste[user, genre] + random.normal(0, 0.3, rows)).round(3),
        }
    )


def test_a_row_sees_earlier_labels_only_after_their_delay(job):
    table = ratings()
    job.write(table, data={"time": "t", "label_delay": 5}, history={}).run()
    for row in job.rows().sample(100, random_state=0).itertuples():
        own = table[(table.user == row.user) & (table.t < row.t)]
        known = own[(own.t < row.t - 5) & (own.genre == row.genre)]
        assert row.count == len(own)
        assert row.y_mean_same_genre == pytest.approx(known.y.mean(), nan_ok=True)
    assert job.evaluation().metrics["r2"].value > 0.5

    examples = job.rows().drop_duplicates(["user", "t", "genre"])
    examples["expected"] = job.onnx(examples)[0][:, 0]
    scores = job.predict(table)
    assert list(scores.user) == list(table.user)
    both = table.assign(y_pred=scores.y_pred).merge(examples, on=["user", "t", "genre"])
    np.testing.assert_allclose(both.y_pred, both.expected, atol=1e-5)
    with pytest.raises(InputError, match="leave the label empty"):
        job.predict(table.drop(columns="y"))

    served = job.evaluation().metrics["rmse"].value
    job.run("history.max_features=3")
    assert job.result.outcome == "rejected"
    assert job.evaluation().baselines["live"]["rmse"] == pytest.approx(served, rel=1e-5)


def test_each_measurement_of_a_long_log_gets_its_own_features(job):
    random = np.random.default_rng(0)
    fever, user = random.normal(size=300), random.integers(299, size=6000)
    is_pulse = random.random(6000) < 0.5
    events = pd.DataFrame(
        {
            "stay": user,
            "minute": random.integers(2880, size=6000),
            "parameter": np.where(is_pulse, "pulse", "temp"),
            "value": np.where(is_pulse, 80, 37 + fever[user]) + random.normal(0, 0.5, 6000),
        }
    )
    events.to_parquet(job.folder / "events.parquet")
    outcomes = pd.DataFrame({"user": range(300), "y": (fever > 0).astype(int)})
    log = {"path": "events.parquet", "user": "stay", "time": "minute"}
    job.write(outcomes, "binary", history={"logs": [log]}, train={"epochs": 30}).run()
    means = events[events.parameter == "temp"].groupby("stay").value.mean().reindex(range(300))
    np.testing.assert_allclose(job.rows().sort_values("user").events_temp_mean, means)
    assert job.evaluation().metrics["roc_auc"].value > 0.9

    scores = job.predict(outcomes[["user"]])
    moved = (job.folder / "events.parquet").rename(job.folder / "newer.parquet")
    with pytest.raises(InputError, match=r"--set history\.logs\.0\.path=PATH"):
        job.predict(outcomes[["user"]])
    again = job.predict(outcomes[["user"]], f"history.logs.0.path={moved}")
    pd.testing.assert_frame_equal(again, scores)
