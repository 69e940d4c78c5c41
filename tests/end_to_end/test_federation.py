"""Tests real sites, first with their messages passed within one process and then on Flower."""

import json
import socket
import ssl
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx
import psutil
import pytest
import safetensors.torch
import torch
from support.data import for_task
from support.job import cli, read_result
from support.servers import background, free_port, program, wait_until

from userfold.components.train import training
from userfold.core import InputError, load_model, load_spec
from userfold.core.errors import Failure
from userfold.core.runs.steps import STEPS
from userfold.pipelines.federation.server import RemoteClients, run_federation
from userfold.pipelines.federation.site import Site

NAMES = ("north", "south", "west")
TABLE = for_task("binary", users=150, rows=3000)
TABLE = TABLE.assign(
    site=[NAMES[user % 3] for user in TABLE.user],
    user="id-" + TABLE.user.astype(str),
    w=TABLE.index % 3,
    email="id-" + TABLE.user.astype(str) + "@example.com",
)


def prepare(job, table=TABLE, **federated):
    train = {
        "epochs": None,
        "learning_rate": 0.02,
        "federated": {"site": "site", "rounds": 2} | federated,
    }
    job.write(table, "binary", train=train, data={"weight": "w"} if "w" in table else {})
    for name, rows in table.groupby("site"):
        rows.to_csv(job.folder / f"{name}.csv", index=False)


class InProcessTransport:
    def __init__(self, job, *overrides):
        self.sites = {}
        self.received = b""
        for name in NAMES:
            folder = job.folder / name
            folder.mkdir(exist_ok=True)
            spec = load_spec(job.spec_file, [f"data.path={name}.csv", *overrides])
            self.sites[name] = Site(name=name, spec=spec, store=str(folder), scratch=str(folder))

    def wait_for_sites(self, describe_request):
        return self.ask(NAMES, describe_request, 0)

    def ask(self, names, payload, seconds):
        answers = {name: self.sites[name].model_copy().answer(payload) for name in names}
        self.received += b"".join(answer["document"] for answer in answers.values())
        return answers


def serve(job, transport, run, *overrides):
    store = str(job.folder / "server")
    try:
        run_federation(load_spec(job.spec_file, overrides), store, run, False, transport)
    except SystemExit as stop:
        raise stop.__context__ from None
    return read_result(store, "job", run, STEPS)


def test_sites_reach_the_simulations_verdict_and_tell_no_ids(job):
    prepare(job, TABLE.drop(columns="email"))
    simulated = job.run()
    transport = InProcessTransport(job)
    real = serve(job, transport, "first")
    assert (real.outcome, b"id-" in transport.received) == ("promoted", False)
    scores = [
        load_model(result.artifacts["bundle"]).predict(TABLE).y_pred for result in (real, simulated)
    ]
    assert (scores[0] - scores[1]).abs().max() < 1e-4
    real_loss, simulated_loss = (result.metrics["y"]["log_loss"] for result in (real, simulated))
    assert real_loss.value == pytest.approx(simulated_loss.value, rel=1e-4)
    assert real_loss.high - real_loss.low == pytest.approx(
        simulated_loss.high - simulated_loss.low, rel=0.35
    )
    stats = json.loads(Path(real.artifacts["stats"]).read_text())["columns"]["x"]
    assert stats["std"] == pytest.approx(job.stats()["x"]["std"], rel=1e-9)
    assert stats["quantiles"][5:-5] == pytest.approx(job.stats()["x"]["quantiles"][5:-5], abs=0.1)

    assert serve(job, transport, "second").outcome == "unchanged"
    worse = serve(job, transport, "third", "train.learning_rate=1e-4")
    assert (worse.outcome, "worse than the live model" in worse.reason) == ("rejected", True)
    with pytest.raises(InputError, match="The spec of north differs in 'features'"):
        serve(job, transport, "fourth", "features.exclude=x")


def test_each_site_shapes_its_own_rows(job):
    table = TABLE.drop(columns=["email", "w"]).assign(code=TABLE.index % 4)
    prepare(job, table.rename(columns={"x": "raw"}))
    (job.folder / "codes.csv").write_text("code,scale\n0,1\n1,1\n2,1\n3,1.5\n")
    shaping = ["data.join={path: codes.csv, key: code}", "data.derive.x=raw * scale"]
    shaping += ["data.filter=code > 0", "features.numeric=[x]"]
    first = serve(job, InProcessTransport(job, *shaping), "first", *shaping)
    with pytest.warns(UserWarning, match="data.filter"):
        scores = load_model(first.artifacts["bundle"]).predict(table.rename(columns={"x": "raw"}))
    assert list(scores.index) == list(table.index[table.code > 0])

    shaping[1] = "data.derive.x=raw * scale + 0.1"
    second = serve(job, InProcessTransport(job, *shaping), "second", *shaping)
    live_loss = second.baselines["y"]["live"]["log_loss"]
    assert live_loss == pytest.approx(first.metrics["y"]["log_loss"].value, rel=1e-4)


@pytest.mark.slow
def test_a_site_scores_the_live_model_with_the_settings_that_it_had_there(job):
    table = TABLE.drop(columns=["email", "w"])
    prepare(job, table.assign(x=table.x.mask(table.index % 10 == 0, -999)))
    first = serve(job, InProcessTransport(job, "data.missing=-999"), "first")
    second = serve(job, InProcessTransport(job), "second")
    assert (first.outcome, second.outcome) == ("promoted", "rejected")
    live_loss = second.baselines["y"]["live"]["log_loss"]
    assert live_loss == pytest.approx(first.metrics["y"]["log_loss"].value, rel=1e-4)
    assert any(
        "At north: The live model was scored with its own" in text for text in second.warnings
    )


def test_a_label_of_one_user_stays_at_its_site_and_a_retraining_starts_warm(job):
    prepare(job, TABLE[:2000])
    transport = InProcessTransport(job)
    serve(job, transport, "first")
    assert b"example.com" not in transport.received and b'"red"' in transport.received
    prepare(job, TABLE.assign(y=TABLE.y | (TABLE.index > 2000)))
    assert serve(job, InProcessTransport(job), "second").outcome == "promoted"
    summary = json.loads((job.folder / "server/job/runs/second/train.json").read_text())["output"][
        "summary"
    ]
    assert summary["warm_started"]


def test_the_live_model_is_not_replaced_while_a_site_is_absent(job):
    class WestSkipsTheEvaluation(InProcessTransport):
        def ask(self, names, payload, seconds):
            if json.loads(payload["document"])["action"] == "evaluate":
                names = [name for name in names if name != "west"]
            return super().ask(names, payload, seconds)

    prepare(job, TABLE.drop(columns=["email", "w"]))
    first = serve(job, WestSkipsTheEvaluation(job), "first")
    assert first.outcome == "promoted" and "judged without 'west'" in first.reason
    with pytest.raises(Failure, match="'west' did not answer, and the live model"):
        serve(job, WestSkipsTheEvaluation(job), "second", "train.seed=1")
    assert serve(job, InProcessTransport(job), "third", "train.seed=1").steps["train"].cached


def test_sites_that_miss_every_round_fail_the_run(job):
    prepare(job, rounds=12)
    transport = InProcessTransport(job)
    ask = transport.ask

    def ask_all_but_fit(names, payload, seconds):
        is_fit = json.loads(payload["document"])["action"] == "fit"
        return {} if is_fit else ask(names, payload, seconds)

    transport.ask = ask_all_but_fit
    with pytest.raises(InputError, match="No client has reported in 12 round"):
        serve(job, transport, "first")


@pytest.mark.slow
def test_a_site_gives_up_on_a_server_that_does_not_answer(job):
    prepare(job)
    with socket.socket() as closed_port:  # it is bound, so nothing else can listen there
        closed_port.bind(("127.0.0.1", 0))
        server = f"--server=127.0.0.1:{closed_port.getsockname()[1]}"
        arguments = [job.spec_file, "--name=north", server, "--insecure", "--wait=2"]
        done = cli("federate", "client", *arguments, f"--store={job.store}", status=1)
    assert "has not answered for 2 seconds" in " ".join(done.stderr.split())


def test_a_server_that_sees_a_gpu_resumes_its_momentum_on_one_device(job, monkeypatch):
    """The meta device stands in for the GPU: its tensors refuse to mix with the CPU's."""
    monkeypatch.setattr(training, "choose_device", lambda setting, gpus: torch.device("meta"))
    prepare(job, TABLE.drop(columns="email"), momentum=0.5)
    fit, played = RemoteClients.fit, []

    def interrupted_once(self, chosen, weights, number, rate):
        played.append(number)
        if played == [1, 2]:
            raise KeyboardInterrupt
        return fit(self, chosen, weights, number, rate)

    monkeypatch.setattr(RemoteClients, "fit", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        serve(job, InProcessTransport(job), "first")
    assert (serve(job, InProcessTransport(job), "second").outcome, played) == (
        "promoted",
        [1, 2, 2],
    )


def test_a_federation_needs_tls_and_a_token_unless_told_otherwise(job, command, monkeypatch):
    prepare(job)
    server = ["federate", "server", job.spec_file, "--sites=1"]
    assert "USERFOLD_FEDERATION_TOKEN" in command(*server, status=2)
    monkeypatch.setenv("USERFOLD_FEDERATION_TOKEN", "open sesame")
    assert "--cert and --key" in command(*server, status=2)


@pytest.mark.slow
def test_on_flower_three_sites_give_the_simulations_model_and_outlast_a_killed_one(
    job, monkeypatch
):
    prepare(job, TABLE.drop(columns=["w", "email"]), rounds=1, test_every=1)
    job.run(until="train")
    certificate, key = job.folder / "cert.pem", job.folder / "key.pem"
    request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"]
    request += ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run([program("openssl"), *request], check=True, capture_output=True)
    monkeypatch.setenv("USERFOLD_FEDERATION_TOKEN", "sesame")
    address, store = f"127.0.0.1:{free_port()}", job.folder / "server"

    def client(name):
        own = [f"--set=data.path={name}.csv", f"--store={job.folder / name}"]
        return ["federate", "client", job.spec_file, f"--name={name}", f"--server={address}", *own]

    with ExitStack() as stack:

        def start(name, *arguments):
            command = [Path(sys.executable).with_name("userfold"), *arguments]
            return stack.enter_context(background(command, job.folder / f"{name}.log"))

        sites = [start(name, *client(name), f"--ca-file={certificate}") for name in NAMES]
        settings = [
            f"--set=train.federated.{s}" for s in ("rounds=2", "test_every=2", "deadline=120")
        ]
        secure = [f"--listen={address}", f"--cert={certificate}", f"--key={key}"]
        server = start(
            "server",
            "federate",
            "server",
            job.spec_file,
            "--sites=3",
            f"--store={store}",
            *secure,
            *settings,
        )

        def first_round():
            assert server.poll() is None, (job.folder / "server.log").read_text()
            return list(store.rglob("latest/*.safetensors"))

        [checkpoint] = wait_until(first_round, "a round", 300)
        after_one = safetensors.torch.load(checkpoint.read_bytes())
        victim = psutil.Process(sites.pop().pid)
        for process in [victim, *victim.children(recursive=True)]:
            process.kill()

        assert "Cannot make a trusted TLS connection" in cli(*client("north"), status=2).stderr
        with httpx.Client(
            base_url=f"https://{address}",
            verify=ssl.create_default_context(cafile=certificate),
            trust_env=False,
        ) as web:
            assert web.post("/v1/fleet/register-node").status_code == 407
            assert (
                web.post(
                    "/v1/control/start-run", headers={"x-userfold-token": "sesame"}
                ).status_code
                == 404
            )
        assert [process.wait(300) for process in (server, *sites)] == [0, 0, 0]

    for name in (
        name for name in job.weights() if name.startswith("network") and "offsets" not in name
    ):
        torch.testing.assert_close(
            after_one[f"model/{name}"], job.weights()[name], rtol=0, atol=1e-4
        )
    output = " ".join((job.folder / "server.log").read_text().split())
    assert "Promoted job@1" in output and "judged without 'west'" in output
