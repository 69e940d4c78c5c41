"""Federated training, simulated."""

from pathlib import Path

import numpy as np
import pytest
import torch
from support.data import for_task
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from userfold.core import InputError
from userfold.core.spec.federated import Partition
from userfold.core.training.federated.rounds import FedAvg
from userfold.core.training.federated.simulation import SimulatedClients, partition_examples

TABLE = for_task("binary").assign(
    site=lambda t: np.where(t.user < 10, "a", np.where(t.user < 25, "b", "c"))
)
ONE_STEP = {"optimizer": "sgd", "batch_size": 10**6, "learning_rate": 0.5, "average": False}


def federate(job, train=None, **settings):
    train = {"epochs": None, "federated": {"rounds": 3} | settings} | (train or {})
    return job.write(TABLE, "binary", train=train)


def distance(first, second):
    return max(
        float((first[name] - second[name]).abs().max()) for name in first if first[name].numel()
    )


@pytest.mark.parametrize("clients", [{}, {"site": "site"}, {"partition": {"by": "dirichlet"}}])
def test_a_round_of_full_batch_sgd_is_one_central_step(job, clients):
    job.write(TABLE, "binary", train=ONE_STEP | {"epochs": 1, "warmup_steps": 0}).run(until="train")
    central = job.weights()
    federate(job, ONE_STEP, rounds=1, **clients).run(until="train")
    assert distance(job.weights(), central) < 1e-6
    job.run("train.federated.weighting=equal", until="train")
    assert (distance(job.weights(), central) > 1e-4) == bool(clients)  # users have equal rows


def test_it_is_judged_exported_and_reported_like_any_other(job):
    result = federate(job, rounds=7, test_every=3, clients_per_round=10, local_epochs=3).run()
    assert (result.outcome, result.metrics["y"]["roc_auc"].value > 0.9) == ("promoted", True)
    summary = job.summary("train")
    assert [epoch["number"] for epoch in summary["history"]] == [3, 6, 7]
    size = sum(
        v.nbytes
        for k, v in job.weights().items()
        if "preprocess" not in k and v.is_floating_point()
    )
    logs = EventAccumulator(f"{result.artifacts['checkpoints']}/tensorboard").Reload()
    assert [point.value for point in logs.Scalars("round/bytes")] == [20 * size] * 7
    assert len(logs.Scalars("round/seconds")) == 7 and len(logs.Scalars("val/y/roc_auc")) == 3
    assert "Weights sent" in Path(result.artifacts["report"]).read_text()


def test_clients_and_server_measure_the_same_loss(job):
    losses = []
    for place in ("server", "clients"):
        federate(job, site="site", test_on=place).run(until="train")
        losses.append([epoch["validation"]["loss"] for epoch in job.summary("train")["history"]])
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)


def test_server_momentum_follows_nesterovs_method():
    weights, average = torch.nn.Parameter(torch.ones(3)), FedAvg(momentum=0.9)
    optimizer, averaged = torch.optim.SGD([weights], 1, 0.9, nesterov=True), {"w": torch.ones(3)}
    for change in torch.arange(12.0).view(4, 3).sin():
        averaged = average(averaged, [{"w": averaged["w"] + 4 * change}, averaged], [0.25, 0.75])
        weights.grad = -change
        optimizer.step()
    torch.testing.assert_close(averaged["w"], weights.detach())


def test_fedprox_keeps_clients_near_the_server(job):
    start = federate(job, {"learning_rate": 1e-12}, rounds=1).run(until="train") and job.weights()
    moved = []
    for mu in (0, 10):
        federate(job, rounds=1, site="site", local_epochs=5, proximal=mu).run(until="train")
        moved.append(distance(job.weights(), start))
    assert moved[1] < moved[0] / 3


def test_slow_and_dropping_clients_miss_the_deadline(job):
    federate(job, site="site", clock={"rows_per_second": 100}, deadline=6).run(until="train")
    rows = job.split("train").groupby("site").size()
    assert {(r["reported"], r["seconds"]) for r in job.summary("train")["rounds"]} == {
        (sum(rows <= 600), 6)
    }
    job.run("train.federated.deadline=99", until="train")
    assert job.summary("train")["rounds"][0]["seconds"] == pytest.approx(rows.max() / 100)
    federate(job, rounds=5, clock={"drop_rate": 0.4, "spread": 1}).run(until="train")
    shares = [done["reported"] / done["chosen"] for done in job.summary("train")["rounds"]]
    assert np.mean(shares) == pytest.approx(0.6, abs=0.1) and len(set(shares)) > 1
    with pytest.raises(InputError, match="No client has reported"):
        job.run("train.federated.deadline=1e-9")


def test_own_classes_are_used_and_a_run_resumes_by_round(job, monkeypatch):
    (job.folder / "rules.py").write_text("""
import torch
class FirstBatch:
    def __call__(self, network, batches, loss_of, optimizer):
        loss_of(next(iter(batches))).backward()
        optimizer.step()
        optimizer.zero_grad()
class Momentum:
    def __init__(self, beta):
        self.beta, self.velocity = beta, {}
    def __call__(self, current, updates, shares):
        for name, value in current.items():
            change = sum(share * update[name] for update, share in zip(updates, shares)) - value
            self.velocity[name] = self.beta * self.velocity.get(name, 0) + change
        return {name: value + self.velocity[name] for name, value in current.items()}
    def state_dict(self):
        return self.velocity
    def load_state_dict(self, state):
        self.velocity = state
""")
    own = {"update": "rules:FirstBatch", "aggregation": "rules:Momentum"}
    federate(
        job, rounds=5, test_every=2, clients_per_round=4, aggregation_options={"beta": 0.9}, **own
    )
    whole = job.run(until="train") and job.weights()
    job.run("train.federated.aggregation_options.beta=0", until="train")
    assert distance(job.weights(), whole) > 1e-3
    fit, rounds_run = SimulatedClients.fit, []

    def crash_once(self, chosen, weights, number, learning_rate):
        rounds_run.append((number, chosen))
        if len(rounds_run) == 4:
            raise KeyboardInterrupt
        return fit(self, chosen, weights, number, learning_rate)

    monkeypatch.setattr(SimulatedClients, "fit", crash_once)
    job.store += "-crashed"
    with pytest.raises(KeyboardInterrupt):
        job.run(until="train")
    job.run(until="train")
    assert [number for number, _ in rounds_run] == [1, 2, 3, 4, 4, 5] and rounds_run[0][
        1
    ] != rounds_run[1][1]
    torch.testing.assert_close(job.weights(), whole, rtol=0, atol=0)
    job.run("train.federated.selection=first", until="train")
    assert rounds_run[-1][1] == rounds_run[-2][1] == sorted(map(str, job.users()["train"]))[:4]


def test_partitions_have_their_shapes():
    classes = np.arange(10_000) % 5

    def counts(**settings):
        owners = partition_examples(classes, Partition.model_validate(settings), seed=0)
        return np.bincount(owners * 5 + classes, minlength=50).reshape(10, 5)

    assert counts(by="iid").sum(1).tolist() == [1000] * 10 and counts(by="iid").min() > 150
    assert (counts(by="classes", classes=2) > 0).sum(1).tolist() == [2] * 10
    assert counts(by="dirichlet", alpha=0.1).std() > 10 * counts(by="dirichlet", alpha=1000).std()
    skewed = counts(by="sizes", alpha=0.3)
    assert skewed.sum(1).max() > 2500 and np.ptp(skewed[skewed.sum(1).argmax()]) < 150
    with pytest.raises(InputError, match="cannot hold all 5"):
        counts(by="classes", clients=2, classes=2)


@pytest.mark.parametrize("rounds", [1, 12, 50])
def test_a_run_in_which_no_client_reports_is_an_error_even_after_a_warm_start(job, rounds):
    assert job.write(TABLE, "binary").run().outcome == "promoted"
    federate(job, {"warm_start": True}, rounds=rounds, deadline=1e-9)
    for _ in range(2):  # the second attempt resumes from the first one's checkpoint
        with pytest.raises(InputError, match="No client has reported"):
            job.run()
    assert job.live() == 1


def test_empty_rounds_are_not_validated_and_use_up_no_patience(job):
    sparse = {"clients_per_round": 1, "clock": {"drop_rate": 0.8}}
    federate(job, {"patience": 2}, rounds=30, site="site", **sparse).run(until="train")
    summary = job.summary("train")
    with_updates = [done["number"] for done in summary["rounds"] if done["reported"]]
    assert [epoch["number"] for epoch in summary["history"]] == with_updates
    assert len(with_updates) > 2
