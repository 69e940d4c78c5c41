"""Tests `upload`, `submit` and `schedule`, through the real kfp.Client."""

import re
import ssl
from datetime import UTC, datetime, timedelta

import pytest
from support.kubeflow import Refusal, serving
from support.servers import free_port, self_signed_certificate

from userfold.core import InputError
from userfold.pipelines.compiler.kubeflow import CompiledPipeline
from userfold.pipelines.cron import to_kubeflow_cron


def fail_once(status, after_doing_it=False):
    """Returns a fault that fails the first request, optionally after carrying it out."""
    has_failed = False

    def fault(handle):
        nonlocal has_failed
        if has_failed:
            return handle()
        has_failed = True
        if after_doing_it:
            handle()
        raise Refusal(status, "as arranged")

    return fault


def epochs_in(pipeline):
    return int(CompiledPipeline(*pipeline).defaults["epochs"])


def test_after_an_upload_the_form_offers_that_spec(backend, command, cluster_spec):
    backend.add("pipelines", display_name="churn-v2", namespace="others")
    for number in range(5):
        backend.add("pipelines", display_name=f"older-{number}", namespace="team")
    for epochs in (1, 2, 1, 2, 1):
        printed = command("upload", cluster_spec, f"--set=train.epochs={epochs}")
        assert "Uploaded churn-v2: version " in printed
        assert epochs_in(backend.offered_by_the_form()) == epochs
    assert "Already uploaded" in command("upload", cluster_spec, "--set=train.epochs=1")
    pipeline = backend.objects["pipelines"][-1]
    assert (len(backend.objects["pipelines"]), pipeline["namespace"]) == (7, "team")
    owners = [version["pipeline_id"] for version in backend.objects["pipeline_versions"]]
    assert owners == [pipeline["pipeline_id"]] * 5


def test_an_upload_in_the_same_second_as_another_is_repeated(backend, command, cluster_spec):
    for epochs in (1, 2):
        command("upload", cluster_spec, f"--set=train.epochs={epochs}")
    first, second = backend.objects["pipeline_versions"]
    first["created_at"] = second["created_at"]
    command("upload", cluster_spec, "--set=train.epochs=2")
    assert len(backend.objects["pipeline_versions"]) == 3


def test_runs_and_schedules_leave_the_form_alone(backend, command, cluster_spec):
    command("submit", cluster_spec, "--set=train.epochs=7")
    assert not backend.objects["pipelines"]
    command("upload", cluster_spec, "--set=train.epochs=1")
    command("submit", cluster_spec, "--set=train.epochs=8", "--force")
    command("submit", cluster_spec, "--set=train.epochs=1")
    command("schedule", "create", cluster_spec, "--cron=0 2 * * 1", "--set=train.epochs=9")
    assert (len(backend.uploads), epochs_in(backend.offered_by_the_form())) == (1, 1)
    started = [*backend.objects["runs"], *backend.objects["recurringRuns"]]
    pipelines = list(map(backend.pipeline_of, started))
    assert list(map(epochs_in, pipelines)) == [7, 8, 1, 9]
    assert ["pipeline_spec" in run for run in started] == [True, True, False, True]
    assert started[1]["runtime_config"]["parameters"] == {"force": True}
    for pipeline in pipelines:
        compiled = CompiledPipeline(*pipeline)
        assert not any(task["cachingOptions"] for task in compiled.tasks.values())
        assert "optional" not in compiled.executor("train")[1]["secretAsEnv"][0]


def test_losing_a_race_to_upload_is_no_error(backend, command, cluster_spec):
    for route in ("POST upload", "POST upload_version", "POST experiments"):
        backend.faults[route] = fail_once(409, after_doing_it=True)
    command("upload", cluster_spec)
    command("upload", cluster_spec, "--gpus", 2)
    command("submit", cluster_spec)
    counts = [len(backend.objects[kind]) for kind in ("pipelines", "pipeline_versions", "runs")]
    assert counts == [1, 2, 1]


def test_links_lead_to_the_ui(backend, command, cluster_spec, monkeypatch):
    printed = command("upload", cluster_spec, "--ui-url", "https://ui.example.com/pipeline/")
    assert "https://ui.example.com/pipeline/#/pipelines/details/" in printed
    assert "--ui-url" not in printed
    backend.is_behind_the_ui = True
    printed = command("submit", cluster_spec)
    assert re.search(r"Started http://127.0.0.1:\d+/#/runs/details/", printed)
    assert "--ui-url" not in printed


@pytest.mark.parametrize("flags", [[], ["--ui-url=http://ml-pipeline.kubeflow:8888"]])
def test_the_api_service_gets_ids_and_no_links(backend, command, cluster_spec, flags):
    for words, kind, field in [
        (["upload"], "pipeline_versions", "pipeline_version_id"),
        (["submit"], "runs", "run_id"),
        (["schedule", "create", "--cron=0 2 * * 1"], "recurringRuns", "recurring_run_id"),
    ]:
        printed = command(*words, cluster_spec, *flags)
        assert backend.objects[kind][0][field] in printed
        assert "http" not in printed and "--ui-url" in printed


def test_a_schedule_is_created_replaced_paused_resumed_and_deleted(backend, command, cluster_spec):
    backend.is_behind_the_ui = True
    schedules = backend.objects["recurringRuns"]
    assert "no schedules" in command("schedule", "list")
    printed = command("schedule", "create", cluster_spec, "--cron", "0 2 * * 1")
    times = [datetime.strptime(line, "  Mon %Y-%m-%d 02:00") for line in printed.splitlines()[-3:]]
    assert times[2] - times[1] == times[1] - times[0] == timedelta(days=7)
    assert 0 <= (times[0].date() - datetime.now(UTC).date()).days <= 7
    [schedule] = schedules
    assert schedule["trigger"]["cron_schedule"]["cron"] == "0 0 2 * * 1"
    assert (schedule["no_catchup"], schedule["max_concurrency"], schedule["status"]) == (
        True,
        "1",
        "ENABLED",
    )
    assert backend.pipeline_of(schedule)  # pinned to one content

    for name in ("a", "b", "c"):
        command("schedule", "create", cluster_spec, "--cron", "0 0 * * *", "--name", name)
    command("schedule", "pause", "c")
    replaced = command("schedule", "create", cluster_spec, "--cron", "5 4 * * *", "--name", "c")
    assert "Replaced" in replaced and "still paused" in replaced
    assert command("schedule", "list").splitlines()[3:] == ["c         paused  5 4 * * *"]
    command("schedule", "resume", "c")
    assert schedules[-1]["status"] == "ENABLED"
    command("schedule", "delete", "c")
    assert len(schedules) == 3
    assert "Did you mean 'Churn_v2'" in command("schedule", "pause", "churn", status=2)


@pytest.mark.parametrize(
    ("route", "reply_lost", "hour"),
    [
        ("POST recurringruns", False, 1),
        ("POST recurringruns", True, 2),
        ("DELETE {recurring_run_id}", False, 1),
        ("DELETE {recurring_run_id}", True, 2),
    ],
)
def test_a_fault_while_replacing_leaves_one_schedule(
    backend, command, cluster_spec, route, reply_lost, hour
):
    command("schedule", "create", cluster_spec, "--cron", "0 1 * * *")
    backend.faults[route] = fail_once(500, after_doing_it=reply_lost)
    command("schedule", "create", cluster_spec, "--cron", "0 2 * * *", status=int(hour == 1))
    [remaining] = backend.objects["recurringRuns"]
    assert remaining["trigger"]["cron_schedule"]["cron"] == f"0 0 {hour} * * *"


@pytest.mark.parametrize(
    ("cron", "converted"),
    [
        ("0 2 * * *", "0 0 2 * * *"),
        ("*/15 8-18 1,15 jan mon", "0 */15 8-18 1,15 jan mon"),
        ("0 2 * * 5-7", "0 0 2 * * 0,5,6"),
    ],
)
def test_cron_gains_seconds(cron, converted):
    assert to_kubeflow_cron(cron) == converted


@pytest.mark.parametrize(
    "cron", ["@weekly", "0 0 2 * * *", "61 * * * *", "0 0 L * *", "0 0 31 2 *"]
)
def test_cron_that_kubeflow_would_misread_is_refused(cron):
    with pytest.raises(InputError, match="0 2 \\* \\* 1"):
        to_kubeflow_cron(cron)


def test_a_wrong_token_is_explained_and_not_shown(backend, command, cluster_spec, monkeypatch):
    monkeypatch.setenv("USERFOLD_TOKEN", "stale-token")
    printed = command("upload", cluster_spec, status=2)
    assert "401" in printed and "USERFOLD_TOKEN" in printed and "stale-token" not in printed


@pytest.mark.parametrize("cookie", ["abc==", "oauth2_proxy_kubeflow=abc=="])
def test_signing_in_with_a_cookie(backend, command, monkeypatch, cookie):
    backend.accepts = {"Cookie": "oauth2_proxy_kubeflow=abc=="}
    monkeypatch.delenv("USERFOLD_TOKEN")
    monkeypatch.setenv("USERFOLD_COOKIE", cookie)
    assert "no schedules" in command("schedule", "list")


def test_signing_in_from_a_pod(backend, command, monkeypatch, tmp_path):
    (tmp_path / "token").write_text("right")
    monkeypatch.delenv("USERFOLD_TOKEN")
    monkeypatch.setenv("KF_PIPELINES_SA_TOKEN_PATH", str(tmp_path / "token"))
    assert "no schedules" in command("schedule", "list")


def test_a_sign_in_page_is_not_taken_for_the_api(backend, command):
    backend.faults["GET healthz"] = lambda handle: "<html>Log in</html>"
    assert "sign-in page" in command("schedule", "list", status=2)


def test_a_namespace_is_needed_with_several_users_and_unsent_with_one(
    backend, command, cluster_spec, monkeypatch
):
    monkeypatch.delenv("USERFOLD_NAMESPACE")
    assert "--namespace" in command("submit", cluster_spec, status=2)
    backend.multi_user = False
    assert "Started" in command("submit", cluster_spec, "--namespace", "kubeflow")


def test_a_private_ca(backend, command, tmp_path):
    certificate, key = self_signed_certificate(tmp_path)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with serving(backend, tls) as host:
        assert "--ca-file" in command("schedule", "list", "--host", host, status=1)
        assert "no sched" in command("schedule", "list", "--host", host, "--ca-file", certificate)


def test_a_missing_or_dead_host_is_named(command):
    assert "KF_PIPELINES_ENDPOINT" in command("schedule", "list", status=2)
    host = f"http://127.0.0.1:{free_port()}"
    assert f"Cannot reach {host}" in command("schedule", "list", "--host", host, status=1)
