"""The exit task, on runs of every ending, with real Apprise and a webhook on loopback."""

from contextlib import nullcontext

import pandas as pd
import pytest
from kfp import dsl
from support.data import for_task
from support.logs import day
from support.messages import assert_names
from support.servers import free_port
from support.webhook import SECRET, mail_server

from userfold.components import run_step
from userfold.components.export import executor as export
from userfold.core import InputError, load_spec
from userfold.core.registry.versions import Registry
from userfold.core.spec import dump_spec

TABLE = for_task("binary")


@pytest.fixture
def conclude(job, webhook, capsys):
    """Concludes the job's last run, and returns the messages that this sent."""

    def run(*overrides, fails=False):
        webhook.messages.clear()
        run.report = dsl.HTML(uri=str(job.folder / "top.html"))
        run.verdict = dsl.Metrics()
        spec = dump_spec(load_spec(job.spec_file, overrides))
        identity = {"spec": spec, "store": job.store, "run_id": job.artifacts["run_id"]}
        with pytest.raises(SystemExit) if fails else nullcontext():
            run_step("conclude", **identity, report=run.report, verdict=run.verdict)
        run.log = "".join(capsys.readouterr())
        assert SECRET not in run.log
        return webhook.messages

    return run


def test_each_outcome_is_shown_and_all_but_unchanged_are_told(job, conclude):
    def check(outcome, title, *overrides):
        result = job.run(*overrides)
        assert result.outcome == outcome
        messages = conclude()
        assert conclude.verdict.metadata["01. outcome"] == outcome
        assert outcome.capitalize() in (job.folder / "top.html").read_text()
        assert [message["title"] for message in messages] == ([title] if title else [])
        for message in messages:
            assert result.reason in message["message"]
            assert result.artifacts["report"] in message["message"]

    job.write(TABLE, "binary", notify={"max_rejections": 2})
    check("promoted", "job: version 1 is live")
    check("unchanged", None)
    check("rejected", "job: retraining rejected", "gate.floors.roc_auc=1")
    several = "job: retraining rejected; several rejections in a row"
    check("rejected", several, "gate.floors.roc_auc=1", "train.seed=5")
    job.write(TABLE.assign(x=None), "binary")
    check("stopped", "job: retraining stopped")


def test_a_failure_is_told_with_its_cause(job, conclude):
    with pytest.raises(InputError):
        job.write(TABLE, "binary").run("data.user=usr")
    [message] = conclude(fails=True)
    assert message["type"] == "failure"
    assert_names(message["message"], "snapshot failed", "data.user", "'usr'")
    assert "no column" in (job.folder / "top.html").read_text()


def test_an_unreachable_store_is_told_too(job, conclude, monkeypatch):
    job.write(TABLE, "binary").run(until="snapshot")
    job.store = "s3://away"
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "a")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "b")
    monkeypatch.setenv("USERFOLD_STORE_WAIT_SECONDS", "1")
    [message] = conclude(fails=True)
    assert message["title"] == "job: retraining failed" and "127.0.0.1" in message["message"]


@pytest.mark.parametrize(("start", "is_stale"), [(day(0), True), (pd.Timestamp.now(), False)])
def test_old_data_is_told_even_if_nothing_has_changed(job, conclude, start, is_stale):
    table = TABLE.assign(at=start - pd.to_timedelta(TABLE.index, "min"))
    job.write(table, "binary", data={"time": "at"}, notify={"max_data_age": "8d"}).run()
    assert job.run().outcome == "unchanged"
    titles = [message["title"] for message in conclude()]
    assert titles == (["job: retraining unchanged; the data is stale"] if is_stale else [])


def test_a_failed_notification_only_warns(job, conclude, webhook, monkeypatch):
    job.write(TABLE, "binary").run()
    webhook.status = 403
    dead = f"json://127.0.0.1:{free_port()}/{SECRET}"
    monkeypatch.setenv("USERFOLD_NOTIFY_URL", f"{dead} nonsense-{SECRET} {webhook.address}")
    assert len(conclude()) == 1
    assert conclude.log.count("warning: Address") == 3 and "outcome: promoted" in conclude.log
    webhook.status = 200
    assert len(conclude()) == 1 and conclude() == []  # until it has taken the message, and no more


def test_trials_and_unlisted_events_tell_nobody(job, conclude):
    job.write(TABLE, "binary").run("gate.promote=false")
    assert conclude() == []
    assert job.run("notify.events=failed").outcome == "promoted"
    assert conclude() == []


def test_a_run_that_breaks_off_after_its_promotion_has_failed_until_it_is_retried(
    job, conclude, monkeypatch
):
    job.write(TABLE, "binary", scoring={"after_retraining": True})
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(export, "deploy_promotion", lambda *_: 1 / 0)
        job.run()
    [message] = conclude(fails=True)
    assert message["title"] == "job: version 1 is live; a later step failed"
    assert "export failed" in message["message"] and conclude(fails=True) == []

    job.call("export")
    [message] = conclude(fails=True)
    assert "score left no record" in message["message"]

    identity = {key: job.artifacts[key] for key in ("spec", "store", "run_id")}
    run_step("score", **identity, after_retraining=True)
    [message] = conclude()
    assert (message["title"], message["type"]) == ("job: version 1 is live", "success")

    monkeypatch.setattr(Registry, "versions_to_replace", lambda _: {1})
    [message] = conclude()
    assert "has learned from a forgotten user" in message["title"]


def test_data_whose_age_is_unknown_does_not_pass_for_fresh(job, conclude):
    job.write(TABLE.assign(x=None), "binary", notify={"max_data_age": "8d"}).run()
    (job.folder / "data.csv").unlink()
    [message] = conclude()
    assert "stale" in message["title"] and "age could not be checked" in message["message"]


def test_mail_keeps_line_breaks_and_angle_brackets(job, conclude, monkeypatch):
    with pytest.raises(InputError):
        job.write(TABLE, "binary").run("data.user=<b>&amp;")
    with mail_server() as server:
        monkeypatch.setenv("USERFOLD_NOTIFY_URL", server.address)
        conclude(fails=True)
    [mail] = server.mails
    assert mail.get_content_type() == "text/plain"
    lines = mail.get_content().splitlines()
    assert "'<b>&amp;'" in lines[0] and lines[-1] == f"Run: {job.artifacts['run_id']}"
