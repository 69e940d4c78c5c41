"""Training speed with the real data path, beside the same model on one resident batch."""

import argparse
import json
import shutil
import statistics
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import torch
from data import write_spec
from event_log import FEATURES, event_log
from ignite.engine import create_supervised_trainer
from measuring import USERFOLD
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from userfold.components.train.device import prepare_process
from userfold.core import Inputs, Shape
from userfold.core.models import build_network
from userfold.core.spec.model import Model

BATCH, LENGTH = 1024, 30
MLP, TCN = {"name": "mlp", "hidden": [128, 128]}, {"name": "tcn", "hidden": [32]}
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def plain_mlp() -> nn.Module:
    layers = [nn.Linear(len(FEATURES), 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(128, 1)).to(DEVICE)


def on_one_batch(network: nn.Module, x: object, steps: int, bf16: bool) -> float:
    """The limit: nothing but forward, loss, backward and a fused optimiser."""
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)
    y = torch.randn(BATCH, 1, device=DEVICE)
    started, loss = 0.0, torch.zeros(())
    for step in range(-10, steps):
        started = time.perf_counter() if step == 0 else started
        with torch.autocast(DEVICE, torch.bfloat16, enabled=bf16):
            scores = network(x)
        loss = nn.functional.mse_loss(scores.float(), y.expand_as(scores))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    loss.item()
    return steps * BATCH / (time.perf_counter() - started)


def mlp_limit(bf16: bool) -> float:
    return on_one_batch(plain_mlp(), torch.randn(BATCH, len(FEATURES), device=DEVICE), 4000, bf16)


def window_limit(bf16: bool) -> float:
    network = build_network(Model(**TCN), Shape(len(FEATURES), [], 1, LENGTH)).to(DEVICE)
    tensors = torch.randn(BATCH, LENGTH, len(FEATURES)), torch.ones(0), torch.ones(BATCH, LENGTH)
    return on_one_batch(network, Inputs(*(t.to(DEVICE) for t in tensors)), 200, bf16)


def under_ignite(bf16: bool) -> float:
    rows, network = 500 * BATCH, plain_mlp()
    data = TensorDataset(torch.randn(rows, len(FEATURES)), torch.randn(rows, 1))
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)
    trainer = create_supervised_trainer(network, optimizer, nn.MSELoss(), DEVICE)
    started = time.perf_counter()
    with torch.autocast(DEVICE, torch.bfloat16, enabled=bf16, cache_enabled=False):
        trainer.run(DataLoader(data, BATCH, shuffle=True))
    return rows / (time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path(".benchmarks"))
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    prepare_process()  # so that the limit and Ignite have the same allocator settings as we do
    folder, bf16 = options.folder.absolute(), options.precision == "bf16"
    events, store = event_log(folder, 5_000_000), folder / "training-store"

    def ours(steps: int, memory: str, **sections: object) -> float:
        train = {"epochs": 1, "steps_per_epoch": steps, "batch_size": BATCH, "memory": memory}
        train |= {"precision": options.precision, "seed": time.time_ns(), "val_rows": 10_000}
        spec = write_spec(folder, events, train=train, **sections)
        # Not through `measure`, whose polling would take a core's tenth from us and not the limit.
        command = [USERFOLD, "run", spec, "--store", store, "--until=train", "--json"]
        run = subprocess.run(command, check=True, capture_output=True)
        record = store / "events/runs" / json.loads(run.stdout)["run"] / "train.json"
        return json.loads(record.read_text())["output"]["summary"]["examples_per_second"]

    window = {"model": TCN, "window": {"length": LENGTH}}
    contenders: dict[str, Callable[[], float]] = {
        "mlp: userfold": lambda: ours(4000, "1.5Gi", model=MLP),
        "mlp: one resident batch": lambda: mlp_limit(bf16),
        "mlp: userfold, streaming": lambda: ours(4000, "100Mi", model=MLP),
        "mlp: Ignite with a DataLoader": lambda: under_ignite(bf16),
        "tcn: userfold": lambda: ours(200, "1.5Gi", **window),
        "tcn: one resident batch": lambda: window_limit(bf16),
        "tcn: userfold, streaming": lambda: ours(200, "50Mi", **window),
    }
    speeds = defaultdict(list)
    for _ in range(options.rounds):
        for name, contender in contenders.items():
            speeds[name].append(contender())
    shutil.rmtree(store)
    print(f"Thousand examples a second on {DEVICE}: the median, its share of the limit, each round")
    for name, found in speeds.items():
        median, limit = statistics.median(found), speeds[f"{name[:3]}: one resident batch"]
        each = ", ".join(f"{speed / 1000:.0f}" for speed in found)
        print(f"{name:<32}{median / 1000:6.0f} {median / statistics.median(limit):5.0%}  ({each})")


if __name__ == "__main__":
    main()
