"""Other logs and attributes are read as the main log is, and messages about them help."""

import pandas as pd
import pytest
from support.logs import CHURN, day, orders, write_log

from userfold.core import InputError
from userfold.core.examples.cutoffs import time_like_log

SPLIT = {"until": "split-by-user"}
OTHER_TABLES = {
    "attributes": {"path": "plans.csv", "time": "since"},
    "history": {"logs": [{"path": "visits.parquet", "time": "seen"}]},
}


def test_their_dates_may_be_numbers(job):
    log = orders(users=60)
    plans = pd.DataFrame({"user": range(60), "since": [day(n * 3) for n in range(60)], "seats": 2})
    plans["signup_date"] = plans.since - pd.Timedelta(days=40)
    visits = pd.DataFrame({"user": log.user, "seen": log["at"]})
    plans.to_csv(job.folder / "plans.csv", index=False)
    visits.to_parquet(job.folder / "visits.parquet")
    write_log(job, log, **OTHER_TABLES).run(**SPLIT)
    expected = job.rows()

    plans.to_csv(job.folder / "plans.csv", index=False, date_format="%Y%m%d")
    visits["seen"] = visits.seen.dt.as_unit("ms").astype("int64")
    visits.to_parquet(job.folder / "visits.parquet")
    job.run(**SPLIT)
    pd.testing.assert_frame_equal(job.rows(), expected)

    plans[:0].to_csv(job.folder / "plans.csv", index=False)
    with pytest.raises(InputError, match=r"plans\.csv has a header but no rows"):
        job.run(**SPLIT)


def test_a_given_time_may_be_written_as_the_log_writes_it():
    for text in ("20230131", "1675123200", "1675123200000"):
        assert time_like_log(text, "--as-of", has_dates=True) == 1675123200
    with pytest.raises(InputError, match="the log's times are dates"):
        time_like_log("60", "--as-of", has_dates=True)


def test_messages_about_a_log_name_the_cause_and_guess_nothing(job):
    log = orders(users=60).rename(columns={"kind": "country"})
    with pytest.raises(InputError, match="has a header but no rows"):
        write_log(job, log[:0]).run(**SPLIT)
    label = CHURN["label"] | {"where": {"amount": ">0"}}
    with pytest.raises(InputError, match="'>0' in `where`, which lists values"):
        write_log(job, log, targets=[CHURN | {"label": label}]).run(**SPLIT)
    with pytest.raises(InputError, match=r"such as 'country_distinct'.*`attributes`\.$"):
        write_log(job, log, evaluate={"slices": ["country"]}).run(**SPLIT)
    broken = log.astype(str).assign(tax="0.5")
    broken.loc[5, ["amount", "tax"]] = "oops"
    with pytest.raises(InputError, match=r"(?s)Found 2 problems.*'amount'.*'tax'"):
        write_log(job, broken).run(**SPLIT)
