"""`userfold serve`, as a real process, against Triton's real client."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from support.data import for_task
from support.job import Job
from support.logs import day, orders, write_log
from support.model_server import ModelServer, model_server
from support.servers import RestartableMinio, wait_until
from tritonclient.utils import InferenceServerException

from userfold.core.store import open_store

TABLE = for_task("binary")
TABLE = TABLE.assign(
    code=TABLE.user % 3 + 7,
    member=TABLE.user % 2,
    **{"last seen": day(0) + pd.to_timedelta(TABLE.index % 90, "D")},
)
ROWS = TABLE.drop(columns=["user", "y"]).head(20)
INFER = "/v2/models/job/infer"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    features = {"categorical": ["colour", "code"], "binary": ["flag", "member"]}
    features["numeric"] = ["x", "last seen"]
    job = Job(tmp_path_factory.mktemp("served"))
    job.write(TABLE, "binary", features=features, data={"missing": ["-99.9"]}).run()
    return job


@pytest.fixture(scope="module")
def server(trained):
    with model_server(trained, "--max-request-mb=0.1") as server:
        yield server


def test_health_and_metadata(server):
    client = server.client
    assert (
        client.is_server_live() and client.is_server_ready() and client.is_model_ready("job", "1")
    )
    assert not client.is_model_ready("other") and not client.is_model_ready("job", "2")
    assert client.get_server_metadata()["name"] == "userfold"
    metadata = client.get_model_metadata("job")
    assert {"name": "last_seen", "datatype": "FP64", "shape": [-1, 1]} in metadata["inputs"]
    assert metadata["outputs"] == [{"name": "y_pred", "datatype": "FP32", "shape": [-1, 1]}]


def test_it_listens_on_loopback_and_has_no_torch(server):
    process = psutil.Process(server.process.pid)
    assert {link.laddr.ip for link in process.net_connections()} == {"127.0.0.1"}
    assert "libtorch" not in Path(f"/proc/{process.pid}/maps").read_text()


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"colour": [" Red ", "GREEN", "purple", "N/A", None] * 4},
        {"code": ["7.0", "008", "9", "11", ""] * 4},
        {"x": ["1.5", " -2 ", "NA", "-99.9", "1e-1"] * 4},
        {"x": np.array([-99.9, 0.5] * 10)},
        {"flag": ["TRUE", "false", "yes", "0", ""] * 4},
    ],
)
def test_the_scores_are_those_of_predict(trained, server, changes, binary):
    rows = ROWS.assign(**changes)
    assert server.scores(rows, binary=binary) == pytest.approx(
        trained.predict(rows).y_pred, abs=1e-6
    )


def test_a_marker_is_missing_as_a_float32_too(server):
    marked = server.scores(ROWS.assign(x=np.float32(-99.9)))
    assert marked == pytest.approx(server.scores(ROWS.assign(x=np.nan)))


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        (ROWS.drop(columns="x"), "lacks 'x'"),
        (ROWS.assign(x="much"), "'x'"),
        (ROWS.assign(member=2), "binary feature 'member'"),
        (ROWS.assign(flag="maybe"), "'flag'"),
        (dict(ROWS.items()) | {"x": np.zeros((3, 1))}, "'x' has the shape [3, 1]"),
        (dict(ROWS.items()) | {"x": np.zeros((20, 2))}, "'x' has the shape [20, 2]"),
    ],
)
def test_bad_input_is_a_400_that_names_the_column(server, rows, words):
    with pytest.raises(InferenceServerException) as refusal:
        server.infer(rows)
    assert refusal.value.status() == "400" and words in refusal.value.message()
    assert "/tmp" not in refusal.value.message()


def one_input(**fields):
    return {"inputs": [{"name": "x", "shape": [1], "datatype": "FP64", "data": [1]} | fields]}


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (b"{", 400, "not valid at the body"),
        ({"instances": []}, 400, "not valid at inputs"),
        (one_input(data=["much"]), 400, "'x' has data that is not of its datatype"),
        (one_input(data=[{}]), 400, "'x' has data"),
        (one_input(data=[1.5], datatype="INT64"), 400, "'x' has data"),
        (one_input(data=[1], datatype="BYTES"), 400, "'x' has data"),
        (one_input(datatype="float"), 400, "'x' has the unknown datatype"),
        (one_input(shape=[10**12, 1]), 400, "'x' has 1 values"),
        (b" " * 200_000, 413, "--max-request-mb"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_request_gets_a_message(server, body, status, words):
    code, text = server.request(INFER, body)
    assert code == status and words in json.loads(text)["error"]


def test_metrics_count_requests_and_unusable_values(server):
    for _ in range(30):
        server.infer(ROWS.assign(colour="purple"))
    server.request(INFER, b"{")
    lines = server.request("/metrics")[1].splitlines()
    values = dict(line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
    assert float(values['userfold_requests_total{code="200"}']) >= 30
    assert float(values['userfold_requests_total{code="400"}']) >= 1
    assert float(values['userfold_unusable_input_share{column="colour",kind="unknown"}']) > 0.5
    assert values["userfold_model_version"] == "1.0"


@pytest.mark.slow
def test_it_follows_the_live_version_and_outlasts_the_store(job, tmp_path, monkeypatch):
    rows = TABLE.head(3)
    with RestartableMinio(tmp_path) as minio:
        for name, value in minio.variables.items():
            monkeypatch.setenv(name, value)
        job.store = "s3://served"
        open_store(job.store).prepare()
        job.write(for_task("binary", users=200), "binary").run(until="snapshot")
        with model_server(job) as server:
            assert not server.is_ready() and server.request(INFER, one_input())[0] == 503
            job.run("features.exclude=x")
            expected = {"1": job.predict(rows).y_pred}
            wait_until(server.is_ready, "the first version")
            is_done, answers = threading.Event(), []

            def keep_asking():
                own_client = ModelServer(server.address)
                while not is_done.wait(0.01):
                    reply = own_client.infer(rows)
                    answers.append(
                        (reply.get_response()["model_version"], reply.as_numpy("y_pred"))
                    )

            with ThreadPoolExecutor(1) as pool:
                asking = pool.submit(keep_asking)
                try:
                    assert job.run().version == 2
                    expected["2"] = job.predict(rows).y_pred
                    wait_until(lambda: answers[-1][0] == "2", "the promotion")
                    job.registry().rollback()
                    wait_until(lambda: answers[-1][0] == "1", "the rollback")
                    minio.stop()
                    wait_until(
                        lambda: "store_readable 0" in server.request("/metrics")[1], "the outage"
                    )
                    assert server.is_ready()
                    minio.start()
                    job.registry().promote(2)
                    wait_until(lambda: answers[-1][0] == "2", "the store's return")
                finally:
                    is_done.set()
                asking.result()
    for version, scores in answers:
        assert scores[:, 0] == pytest.approx(expected[version], abs=1e-6)


def test_a_model_with_history_takes_raw_events(job):
    log = orders(users=200)
    people = pd.DataFrame({"user": range(200), "age": 20 + np.arange(200) % 7 * 5})
    people.to_csv(job.folder / "people.csv", index=False)
    write_log(job, log, attributes={"path": "people.csv"}).run()
    events = log[log.user.isin([3, 4])]
    expected = job.predict(log, as_of="2024-09-01").set_index("user").y_pred[[3, 4]]
    with model_server(job) as server:
        names = {tensor["name"] for tensor in server.client.get_model_metadata("job")["inputs"]}
        assert names == {"user", "at", "amount", "kind", "attributes.user", "attributes.age"}
        reply = server.infer(events, as_of="2024-09-01")
        assert reply.as_numpy("user").ravel().tolist() == ["3", "4"]
        assert reply.as_numpy("y_pred")[:, 0] == pytest.approx(expected, abs=1e-6)
        with pytest.raises(InferenceServerException, match="Set as_of"):
            server.infer(events)

        (job.folder / "people.csv").unlink()
        whole = dict(events.items()) | dict(people.iloc[3:5].add_prefix("attributes.").items())
        assert server.scores(whole, as_of="2024-09-01") == pytest.approx(expected, abs=1e-6)
        with pytest.raises(InferenceServerException, match="lacks 'amount'"):
            server.infer(events.drop(columns="amount"))
        with pytest.raises(InferenceServerException, match="'amount'"):
            server.infer(whole | {"amount": events.kind})


def test_a_short_window_is_padded(job):
    table = for_task("regression")[["user", "x", "colour", "y"]].assign(t=lambda rows: rows.index)
    job.write(table, data={"time": "t"}, window={"length": 4}, features={"exclude": ["t"]}).run()
    rows = table[table.user == 0].head(2)
    window = {"x": rows.x.to_numpy()[None], "colour": rows.colour.to_numpy(object)[None]}
    with model_server(job) as server:
        assert server.scores(window) == pytest.approx(job.predict(rows).y_pred[1:], rel=1e-5)


def test_a_wrong_name_or_a_busy_port_is_a_message(trained, server, command):
    assert "Did you mean 'job'" in command("serve", "jobs", "--store", trained.store, status=2)
    port = server.address.rpartition(":")[2]
    assert "Cannot listen" in command(
        "serve", "job", "--store", trained.store, "--port", port, status=2
    )
