"""A faulty log gives the right result, or stops both training and scoring with its cause."""

import hashlib
import shutil

import numpy as np
import pandas as pd
import pytest
from support.job import Job
from support.logs import CHURN, SPEND, day, orders, write_log

from userfold.core import InputError, load_model
from userfold.core.registry.score_sets import ScoreSets
from userfold.core.store import open_store

CHECKED = {"until": "compute-stats"}
LOG = orders(users=700).assign(user=lambda rows: "c" + rows.user.astype(str))


def before(number, log=LOG):
    return log[~(log["at"] >= day(number))]


def is_between(start, stop, log=LOG):
    return log["at"].between(day(start), day(stop), "left")


def changed(column, start, stop, change):
    return LOG.assign(**{column: LOG[column].mask(is_between(start, stop), change(LOG[column]))})


def pseudonym(user):
    return hashlib.md5(user.encode()).hexdigest()


def scores_of(result):
    assert result.outcome == "scored", result.reason
    return pd.read_parquet(result.artifacts["scores"]).set_index("user").y_pred


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    job = write_log(Job(tmp_path_factory.mktemp("faulty-logs")), before(250))
    assert job.run().outcome == "promoted" and not job.result.warnings
    return job


@pytest.fixture
def live(template, job):
    """A job whose model was trained on the first 250 days."""
    shutil.copytree(template.store, job.store)
    return write_log(job, before(250))


def test_healthy_weeks_have_no_findings_and_are_unchanged_until_a_label_completes(live):
    outcomes = []
    for end in (253, 256, 270):
        result = write_log(live, before(end)).run(**CHECKED)
        outcomes.append("no new examples" in result.reason)
        scoring = live.score()
        assert not (result.warnings or scoring.warnings) and scoring.outcome == "scored"
    assert outcomes == [True, True, False]
    result = write_log(live, before(253).sample(frac=1, random_state=0)).run()
    assert (result.outcome, result.version) == ("unchanged", 1) and result.metrics
    late_event = before(100)[-1:].assign(amount=1.0)
    assert not write_log(live, pd.concat([before(253), late_event])).run(**CHECKED).reason


@pytest.mark.parametrize("days", [14, 365])
def test_a_late_row_changes_neither_the_examples_nor_the_scores(live, days):
    clean = live.score()
    write_log(live, pd.concat([before(250), LOG[:1].assign(at=day(250 + days))]))
    result, scoring = live.run(), live.score()
    assert result.outcome == "unchanged" and scoring.as_of == clean.as_of
    pd.testing.assert_series_equal(scores_of(scoring), scores_of(clean))
    for warnings in (result.warnings, scoring.warnings):
        assert "1 stray row" in warnings[-1] and str(day(250 + days).date()) in warnings[-1]


FAULTS = {
    "hole": (LOG[~is_between(255, 276)], "checks.quiet"),
    "cents": (changed("amount", 273, 280, lambda cells: cells * 100), "checks.units"),
    "cents earlier": (changed("amount", 256, 263, lambda cells: cells * 100), "checks.units"),
    "upper case": (changed("user", 273, 280, lambda cells: cells.str.upper()), "checks.ids"),
    "upper case earlier": (changed("user", 256, 263, lambda ids: ids.str.upper()), "checks.ids"),
    "other ids": (changed("user", 266, 280, lambda ids: ids.map(pseudonym)), "checks.ids"),
    "a source lost": (LOG[LOG.index % 2 == 0], "checks.gaps"),
    "loaded twice": (pd.concat([LOG, LOG[is_between(260, 267)]]), "checks.repeats"),
    "no times": (
        pd.concat([before(250), LOG[is_between(250, 257)].assign(at=pd.NaT)]),
        "checks.missing",
    ),
    "negative": (changed("amount", 273, 280, lambda cells: -cells), "checks.units"),
    "empty": (changed("amount", 273, 280, lambda _: np.nan), "checks.missing"),
    "zeros": (changed("amount", 273, 280, lambda _: 0.0), "checks.constant"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_training_and_scoring_stop_alike_and_take_the_same_declaration(live, fault):
    log, setting = FAULTS[fault]
    write_log(live, before(280, log))
    for result in (live.score(), live.run(), live.score()):
        assert result.outcome == "stopped" and setting in result.reason
    value = result.reason.partition(f"{setting}: ")[2].split()[0].rstrip(".")
    scores_of(live.score(f"{setting}={value}"))
    assert "Fix the data" not in live.run(f"{setting}={value}", **CHECKED).reason


@pytest.mark.parametrize("fault", ["hole", "cents earlier", "upper case earlier"])
def test_a_first_run_finds_a_fault_in_the_middle_of_the_log(job, fault):
    log, setting = FAULTS[fault]
    assert setting in write_log(job, log).run(**CHECKED).reason


def test_a_log_whose_sample_has_few_users_is_judged_by_all_its_rows(job, monkeypatch):
    monkeypatch.setattr("userfold.core.examples.tables._ROWS_SAMPLED", 100)
    assert not write_log(job, LOG).run(**CHECKED).reason
    assert "checks.quiet" in write_log(job, FAULTS["hole"][0]).run(**CHECKED).reason


def test_the_named_line_can_be_pasted_and_keeps_what_is_declared(job):
    write_log(
        job,
        LOG[~is_between(100, 120) & ~is_between(200, 220)],
        checks={"quiet": "2020-01-01/2020-01-09"},
    )
    line = job.run(**CHECKED).reason.rpartition(" set ")[2].rstrip(".")
    assert line.count("/") == 3
    job.spec_file.write_text(f"{job.spec_file.read_text()}{line}\n")
    assert not job.run(**CHECKED).reason


def test_a_period_in_which_a_labels_column_is_broken_is_a_hole(job):
    write_log(job, changed("amount", 150, 180, lambda _: 0.0), targets=[SPEND])
    assert "checks.lost" in job.run(**CHECKED).reason


def test_what_comes_and_goes_with_the_month_is_healthy(job):
    users = LOG.user.unique()[:300]
    bills = [
        {"user": users, "at": at, "amount": 9.0 + np.arange(300) % 5, "kind": "bill"}
        for at in pd.date_range("2024-01-01", periods=10, freq="MS")
    ]
    log = pd.concat([LOG.assign(amount=0.0), *map(pd.DataFrame, bills)])
    result = write_log(job, log.assign(month=log["at"].dt.month)).run(**CHECKED)
    assert not result.reason and not result.warnings


def test_a_new_unit_is_accepted_once(live):
    log = changed("amount", 250, 300, lambda cells: cells * 100)
    assert write_log(live, before(260, log)).score().outcome == "stopped"
    assert live.score("checks.units=warn").outcome == "scored"
    assert write_log(live, before(270, log)).score().outcome == "scored"


def test_a_file_that_is_delivered_twice_stops_both(live):
    live.write(before(250), file="logs/a.csv").write(LOG[is_between(220, 260)], file="logs/b.csv")
    write_log(live, None, file="logs")
    assert "checks.repeats" in live.score().reason and "checks.repeats" in live.run().reason
    assert live.score("checks.repeats=off").outcome == "scored"
    for name, rows in (("a", before(250)), ("b", LOG[is_between(220, 260)])):
        marks = {"exported": rows["at"].max(), "line": range(len(rows))}
        live.write(rows.assign(**marks), file=f"logs/{name}.csv")
    assert "checks.repeats" in write_log(live, None, file="logs").run().reason


def test_a_lost_period_gives_no_label_and_does_not_raise_the_scores(live):
    true_mean = scores_of(write_log(live, before(280)).score()).mean()
    write_log(live, before(280, FAULTS["hole"][0]))
    period = f"{day(255).date()}/{day(275).date()}"
    as_if_real = scores_of(live.score(f"checks.quiet={period}")).mean()
    as_lost = scores_of(live.score(f"checks.lost={period}")).mean()
    assert abs(as_lost - true_mean) < (as_if_real - true_mean) / 2

    write_log(live, LOG[~is_between(150, 180)])
    assert not live.run(f"checks.lost={day(150).date()}/{day(179).date()}", **CHECKED).reason
    cutoffs = live.rows()["at"]
    assert not cutoffs.between(day(120), day(180), "neither").any() and cutoffs.max() > day(180)


def test_scores_for_now_always_become_the_newest(live):
    write_log(live, before(280)).score()
    result = write_log(live, before(260)).score()
    assert ScoreSets(open_store(live.store), "job").latest().id == result.run
    assert "ends before" in result.warnings[0]
    assert "ends at" in write_log(live, before(100)).score().reason
    write_log(live, before(260))
    assert "checks.quiet" in live.score(as_of=str(day(300).date())).reason


def test_real_performance_follows_late_events_and_skips_lost_periods(live):
    first = scores_of(live.score())

    def churn(log, *overrides):
        records = write_log(live, log).score("checks.gaps=off", *overrides).performance
        return [record.targets["y"].metrics["actual_rate"].value for record in records][:1]

    stayed = LOG[is_between(250, 280)].user
    is_late = is_between(250, 280) & LOG.user.isin(stayed.unique()[::4])
    [too_high] = churn(before(285, LOG[~is_late]))
    assert churn(before(285)) == [pytest.approx(1 - first.index.isin(stayed).mean())] != [too_high]
    assert not churn(before(285), f"checks.lost={day(260).date()}/{day(270).date()}")


def test_decay_is_seen_even_if_all_labels_are_alike(live):
    users = scores_of(live.score()).index
    everyone = pd.DataFrame({"user": users, "at": [day(251 + n % 29) for n in range(len(users))]})
    log = pd.concat([before(285), everyone.assign(amount=LOG.amount, kind=LOG.kind)])
    result = write_log(live, log).score()
    assert "roc_auc" not in result.performance[0].targets["y"].metrics and result.decay


def test_a_few_users_need_a_time_to_be_scored_at(live):
    scoring, model = live.score(), load_model("job", live.store)
    one = before(250)[lambda rows: rows.user == "c1"]
    with pytest.raises(InputError, match="as_of"):
        model.predict(one)
    expected = scores_of(scoring)["c1"]
    assert model.predict(one, as_of=scoring.as_of).y_pred[0] == pytest.approx(expected)
    assert model.predict(before(250)).set_index("user").y_pred["c1"] == pytest.approx(expected)
    with pytest.raises(InputError, match=r"checks\.lost"):
        model.predict(FAULTS["hole"][0])


def customers(log=LOG):
    by_user = log.groupby("user")
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "total_orders": by_user.size(),
            "total_spend": by_user.amount.sum(),
            "last_order": by_user["at"].max(),
            "signup": by_user["at"].min() - pd.Timedelta(days=2),
            "last_kind": by_user.kind.last(),
            "first_kind": by_user.kind.first(),
        }
    )
    numbers = table.index.str[1:].astype(int)
    return table.assign(
        status=np.where(
            table.last_order < log["at"].max() - pd.Timedelta(days=45), "left", "active"
        ),
        tier=pd.qcut(table.total_spend, 4, labels=list("abcd")),
        basket=numbers % 7,  # it decides the amounts, and was known all along
        age=random.integers(18, 80, len(table)),
    ).reset_index()


@pytest.mark.parametrize("form", ["undated", "dated by signup", "exported earlier", "in the log"])
def test_what_a_table_says_of_today_is_left_out(job, form):
    table = customers(before(240) if form == "exported earlier" else LOG)
    if form == "dated by signup":
        table = pd.concat(
            [table, table[::10].assign(signup=lambda rows: rows.signup + pd.Timedelta(days=1))]
        )
    table.to_csv(job.folder / "customers.csv", index=False)
    attributes = {"path": "customers.csv", "time": "signup" if form == "dated by signup" else None}
    if form == "in the log":
        write_log(job, LOG.merge(table.drop(columns=["signup", "last_order"])))
    else:
        write_log(job, LOG, attributes=attributes)
    assert not job.run(**CHECKED).reason

    def is_used(column):
        return any(name.startswith(column) for name in job.rows())

    leaks = ["total_orders", "total_spend", "last_order", "last_kind", "status", "tier"]
    assert not any(map(is_used, leaks))
    assert all(map(is_used, ["first_kind", "basket", "age"]))
    assert "'total_orders'" in str(job.result.warnings)
    job.run("features.known_in_advance=status", until="split-by-user")
    assert is_used("status")


def test_a_date_that_lies_ahead_is_missing_unless_it_was_known(job):
    users = LOG.user.unique()
    ends = [day(number % 300) for number in range(len(users))]
    paid = pd.DataFrame({"user": users, "plan": "paid", "since": day(-9), "until": ends})
    plans = pd.concat([paid, paid[::2].assign(plan="free", since=ends[::2], until=pd.NaT)])
    plans.to_csv(job.folder / "plans.csv", index=False)
    write_log(job, LOG, attributes={"path": "plans.csv", "time": "since"}).run(**CHECKED)
    assert job.rows().until_days_ago.min() == 0 and not job.result.reason
    digest = job.summary("split-by-user")["examples_digest"]
    plans.assign(until=plans.until.mask(plans.until > day(280))).to_csv(
        job.folder / "plans.csv", index=False
    )
    job.run(until="split-by-user")
    assert job.summary("split-by-user")["examples_digest"] == digest
    job.run("features.known_in_advance=until", until="split-by-user")
    assert job.rows().until_days_ago.min() < 0


def test_an_end_that_is_a_plain_number_is_hidden_too(job):
    users = LOG.user.unique()
    plans = pd.DataFrame({"user": users, "since": -9, "valid_to": np.arange(len(users)) % 300})
    plans.to_csv(job.folder / "plans.csv", index=False)
    target = CHURN | {"label": {"aggregate": "none", "within": 30}}
    sections = {"attributes": {"path": "plans.csv", "time": "since"}, "cutoffs": {"every": 15}}
    log = LOG.assign(at=(LOG["at"] - day(0)).dt.days)
    write_log(job, log, targets=[target], **sections).run(until="split-by-user")
    assert "valid_to" not in job.rows() and job.rows().valid_to_days_ago.min() == 0


IS_LAST = ~LOG.user.duplicated(keep="last") & (LOG["at"] < day(260))
LATER = {
    "status": np.where(IS_LAST, "refunded", "paid"),
    "refund": np.where(IS_LAST, LOG.amount, 0),
    "days_to_next": -LOG.groupby("user")["at"].diff(-1).dt.days,
    "rating": np.random.default_rng(0).normal(50, 1, len(LOG)) - 4 * IS_LAST,
    "outcome": np.where(IS_LAST | (LOG.index % 20 == 0), "refunded", "paid"),
    "complaint": np.where(IS_LAST, "late", None),
}


@pytest.mark.parametrize("column", LATER)
def test_a_column_that_is_written_later_stops_the_run(job, column):
    reason = write_log(job, LOG.assign(**{column: LATER[column]})).run(**CHECKED).reason
    assert f"features.exclude: [{column}]" in reason
    assert not job.run(f"features.exclude={column}", **CHECKED).reason


def test_a_labelled_row_whose_own_status_is_written_later_is_stopped(job):
    is_refunded = (LOG.kind == "refund") & (LOG["at"] < day(260))
    rows = LOG.assign(y=is_refunded, status=np.where(is_refunded, "refunded", "paid")).drop(
        columns="kind"
    )
    job.write(rows, "binary", data={"time": "at", "label_delay": "40d"}, history={})
    assert "features.exclude: [status]" in job.run(**CHECKED).reason

    # A plain table shows it only in the rows to score.
    job.write(rows.drop(columns="at"), "binary").run()
    rows.assign(status="paid").to_csv(job.folder / "current.csv", index=False)
    assert "features.exclude: [status]" in job.score("scoring.path=current.csv").reason


def test_a_category_that_ends_is_no_leak_unless_a_label_counts_it(job):
    log = changed("kind", 260, 300, lambda cells: cells.replace("refund", "return"))
    assert not write_log(job, log).run(**CHECKED).reason
    label = {"aggregate": "any", "within": "30d", "where": {"kind": ["refund"]}}
    assert "vanished" in write_log(job, log, targets=[CHURN | {"label": label}]).run().reason
    assert not job.run("targets.0.label.where.kind=[refund, return]", **CHECKED).reason
