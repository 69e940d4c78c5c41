"""Compares federated training with central training in quality, and with Flower in speed.

The data is the flights table, with carriers as sites.

Flower's simulation runs our own client update, so that only the engines differ. It uses Ray,
which listens on every interface: run this in a network namespace of its own.
"""

import argparse
import json
import os
import shutil
import subprocess
import time
from functools import cache
from pathlib import Path

import torch
from measuring import USERFOLD
from tables import load_table, write_job

from userfold.core.nn.predictor import Predictor
from userfold.core.runs.outputs.model import ModelOutput
from userfold.core.runs.outputs.split_reader import Splits
from userfold.core.runs.outputs.splits import SplitsOutput
from userfold.core.runs.run import Run
from userfold.core.store import open_store
from userfold.core.training.federated.client import get_weights
from userfold.core.training.federated.simulation import SimulatedClients

TIMED_ROUNDS = 4


@cache
def load_clients(store: str, run_id: str) -> tuple[SimulatedClients, Predictor]:
    run = Run(open_store(store), "flights", run_id)
    predictor = Predictor.load(run.store, run.last_output(ModelOutput).folder)
    splits = Splits(run.store, run.last_output(SplitsOutput))
    return SimulatedClients(splits, predictor, run.snapshot.spec, torch.device("cpu")), predictor


def flower_rounds_per_second(store: str, run_id: str) -> float:
    os.environ |= {
        "FLWR_TELEMETRY_ENABLED": "0",
        "FLWR_DISABLE_UPDATE_CHECK": "1",
        "RAY_USAGE_STATS_ENABLED": "0",
    }
    os.environ["PYTHONPATH"] = os.pathsep.join(
        [str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")]
    )
    from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
    from flwr.clientapp import ClientApp
    from flwr.serverapp import Grid, ServerApp
    from flwr.serverapp.strategy import FedAvg
    from flwr.simulation import run_simulation

    client = ClientApp()
    server = ServerApp()
    round_end_times = []
    clients, predictor = load_clients(store, run_id)
    site_count = len(clients.names)
    initial_weights = ArrayRecord(get_weights(predictor))

    @client.train()
    def fit(message: Message, context: Context) -> Message:
        from federated import load_clients  # by name, so that each worker keeps its data loaded

        worker_clients, _ = load_clients(store, run_id)
        name = worker_clients.names[context.node_config["partition-id"]]
        weights = message.content["arrays"]
        [update], _ = worker_clients.fit([name], weights.to_torch_state_dict(), 1, 0.004)
        counts = MetricRecord({"num-examples": update.examples})
        return Message(
            RecordDict({"arrays": ArrayRecord(update.weights), "metrics": counts}), reply_to=message
        )

    @server.main()
    def serve(grid: Grid, context: Context) -> None:
        strategy = FedAvg(
            fraction_evaluate=0, min_train_nodes=site_count, min_available_nodes=site_count
        )
        strategy.start(
            grid,
            initial_weights,
            TIMED_ROUNDS,
            evaluate_fn=lambda *_: round_end_times.append(time.perf_counter()),
        )

    backend = {
        "client_resources": {"num_cpus": 1, "num_gpus": 0},
        "init_args": {"include_dashboard": False, "_node_ip_address": "127.0.0.1"},
    }
    run_simulation(server, client, site_count, backend_config=backend)
    seconds = round_end_times[-1] - round_end_times[1]  # the first round loads the data
    return (TIMED_ROUNDS - 1) / seconds


def main() -> None:
    quality = ["federated.momentum=0.9", "federated.rounds=60", "federated.test_every=5"]
    parts = {
        "central": [],
        "federated": ["federated.site=carrier", *quality],
        "speed": [
            "federated.site=carrier",
            f"federated.rounds={TIMED_ROUNDS}",
            "federated.test_every=9",
        ],
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path(".benchmarks"))
    parser.add_argument("--parts", nargs="+", choices=list(parts), default=list(parts))
    options = parser.parse_args()
    spec = write_job("flights", load_table("flights"), options.folder)
    store = options.folder.absolute() / "federated-store"
    for name in options.parts:
        shutil.rmtree(store, ignore_errors=True)
        flags = [f"--set=train.{setting}" for setting in parts[name]]
        command = [USERFOLD, "run", spec, "--store", store, "--json", *flags]
        result = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
        if name != "speed":
            print(
                f"{name:<10} ROC AUC {result['metrics']['late']['roc_auc']['value']:.4f}",
                flush=True,
            )
            continue
        run = Run(open_store(store), "flights", result["run"])
        rounds = run.last_output(ModelOutput).summary.model_dump()["rounds"]
        rounds_per_second = (len(rounds) - 1) / (rounds[-1]["ended"] - rounds[0]["ended"])
        print(f"userfold   {rounds_per_second:.3f} rounds a second")
        flower_speed = flower_rounds_per_second(str(store), result["run"])
        print(f"Flower     {flower_speed:.3f} rounds a second")


if __name__ == "__main__":
    main()
