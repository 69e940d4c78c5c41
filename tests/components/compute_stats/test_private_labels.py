"""A model stores a label only if several users have it."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support.job import files_holding

from userfold.core import InputError
from userfold.core.features.label_summary import LabelSummary


def table(users, rows_each=8):
    random = np.random.default_rng(0)
    user = np.repeat(np.arange(users), rows_each)
    plan = random.choice(["basic", "plus", "team"], len(user))
    rows = pd.DataFrame({"user": user, "plan": plan, "email": [f"u{n}@example.com" for n in user]})
    return rows.assign(y=(plan == "plus") + random.normal(0, 0.1, len(user)))


def test_no_address_reaches_the_bundle_or_the_reports(job):
    phones = np.random.default_rng(0).integers(4_000_000_000, 5_000_000_000, 100)
    rows = table(100).assign(phone=lambda rows: phones[rows.user])
    job.write(rows, evaluate={"slices": ["email", "plan"]})
    assert job.run().outcome == "promoted"
    holders = files_holding(job.store, "@example.com")
    assert holders and all(path.startswith("job/steps/") for path in holders)
    assert set(job.stats()["plan"]["vocabulary"]) == {"basic", "plus", "team"}
    quantiles = job.stats()["phone"]["quantiles"]
    assert not set(quantiles) & set(phones)
    expected = np.quantile(job.split("train").phone, [0, 0.5, 1])
    assert quantiles[::50] == pytest.approx(expected, rel=0.01)
    slices = job.evaluation().slices
    assert list(slices["email"]) == ["(others)"] and len(slices["plan"]) == 3


@pytest.mark.parametrize("users", [3, 4, 12])
def test_few_users_keep_the_categories_that_they_share(job, users):
    job.write(table(users, rows_each=40)).run(until="compute-stats")
    assert set(job.stats()["plan"]["vocabulary"]) == {"basic", "plus", "team"}
    assert job.stats()["email"]["vocabulary"] == {}


def test_a_class_of_one_user_is_counted_and_not_stored(job):
    rows = table(60).assign(x=lambda rows: rows.y)
    rows["y"] = rows.plan.where(rows.user % 6 > 0, rows.pop("email"))
    result = job.write(rows, task="multiclass").run(until="train")
    [target] = job.features()["targets"]
    assert target["classes"] == ["basic", "plus", "team"]
    assert sum(target["constant"]) == pytest.approx(1)
    left_out = job.split("train").y.str.contains("@").sum()
    assert any(warning.startswith(f"{left_out} training rows") for warning in result.warnings)

    job.write(table(60).assign(y=lambda rows: rows.email), task="multiclass")
    with pytest.raises(InputError, match=r"fewer than two classes.*training users"):
        job.run(until="compute-stats")


def test_users_are_counted_across_chunks_files_and_pods():
    random = np.random.default_rng(0)
    rows = pd.DataFrame(
        {"label": random.zipf(1.5, 20_000), "user": random.integers(4, size=20_000)}
    )
    whole = LabelSummary(1, 10_000, min_users=3)
    for start in range(0, len(rows), 10_000):
        part, restored = LabelSummary(1, 10_000, 3), LabelSummary(1, 10_000, 3)
        for chunk in (rows[start : start + 9000], rows[start + 9000 : start + 10_000]):
            part.add(pa.array(chunk.label), pa.array(chunk.user))
        restored.restore(part.state())
        whole.merge(restored)
    by_label = rows.groupby(rows.label.astype(str)).user
    assert whole.result().vocabulary == by_label.size()[by_label.nunique() >= 3].to_dict()
    assert whole.result().distinct == rows.label.nunique()
