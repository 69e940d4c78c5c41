"""Compares training speed on real data with the same model's speed on one resident batch."""

import argparse
import json
import shutil
import statistics
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import userfold.core.training  # noqa: F401 (it configures torch, so it must be imported first)

# isort: split
import torch
from data import write_spec
from event_log import FEATURES, event_log
from measuring import USERFOLD
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from userfold.core import InputError, Inputs, Shape
from userfold.core.nn.building import build_network
from userfold.core.spec.model import Model
from userfold.core.training.devices import allow_tf32, choose_device, prepare_process

BATCH = 1024
LENGTH = 30
MLP = {"name": "mlp", "hidden": [128, 128]}
TCN = {"name": "tcn", "hidden": [32]}


def plain_mlp(device: str) -> nn.Module:
    layers = [nn.Linear(len(FEATURES), 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(128, 1)).to(device)


def resident_batch_speed(
    network: nn.Module, x: object, steps: int, device: str, bf16: bool
) -> float:
    """Returns the upper limit in examples a second: only forward, backward and a fused AdamW."""
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)
    y = torch.randn(BATCH, 1, device=device)
    started = 0.0
    loss = torch.zeros(())
    for step in range(-10, steps):
        if step == 0:
            loss.item()  # waits for a GPU to finish warming up
            started = time.perf_counter()
        with torch.autocast(device, torch.bfloat16, enabled=bf16):
            scores = network(x)
        loss = nn.functional.mse_loss(scores.float(), y.expand_as(scores))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    loss.item()
    return steps * BATCH / (time.perf_counter() - started)


def mlp_speed_limit(device: str, bf16: bool) -> float:
    x = torch.randn(BATCH, len(FEATURES), device=device)
    return resident_batch_speed(plain_mlp(device), x, 4000, device, bf16)


def tcn_speed_limit(device: str, bf16: bool) -> float:
    network = build_network(Model(**TCN), Shape(len(FEATURES), [], 1, LENGTH)).to(device)
    tensors = torch.randn(BATCH, LENGTH, len(FEATURES)), torch.ones(0), torch.ones(BATCH, LENGTH)
    return resident_batch_speed(
        network, Inputs(*(t.to(device) for t in tensors)), 200, device, bf16
    )


def ignite_speed(device: str, bf16: bool) -> float:
    from ignite.engine import create_supervised_trainer

    rows = 500 * BATCH
    network = plain_mlp(device)
    data = TensorDataset(torch.randn(rows, len(FEATURES)), torch.randn(rows, 1))
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)
    trainer = create_supervised_trainer(network, optimizer, nn.MSELoss(), device)
    started = time.perf_counter()
    with torch.autocast(device, torch.bfloat16, enabled=bf16, cache_enabled=False):
        trainer.run(DataLoader(data, BATCH, shuffle=True))
    return rows / (time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path(".benchmarks"))
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    options = parser.parse_args()
    try:
        device = choose_device(options.device, 0).type
    except InputError as error:
        parser.error(str(error))
    allow_tf32(False)  # as `train.precision: fp32` does
    prepare_process()  # so that the limit and Ignite have the same allocator settings as we do
    folder = options.folder.absolute()
    bf16 = options.precision == "bf16"
    events = event_log(folder, 5_000_000)
    store = folder / "training-store"

    def userfold_speed(
        steps: int, memory: str, precision: str = options.precision, **sections: object
    ) -> float:
        train = {"epochs": 1, "steps_per_epoch": steps, "batch_size": BATCH, "memory": memory}
        train |= {
            "precision": precision,
            "device": device,
            "seed": time.time_ns(),
            "val_rows": 10_000,
        }
        spec = write_spec(folder, events, train=train, **sections)
        # `measure` is not used, as its polling would cost only userfold a tenth of a core.
        command = [USERFOLD, "run", spec, "--store", store, "--until=train", "--json"]
        run = subprocess.run(command, check=True, capture_output=True)
        record = store / "events/runs" / json.loads(run.stdout)["run"] / "train.json"
        return json.loads(record.read_text())["output"]["summary"]["examples_per_second"]

    window = {"model": TCN, "window": {"length": LENGTH}}
    variants: dict[str, Callable[[], float]] = {
        "mlp: userfold": lambda: userfold_speed(4000, "1.5Gi", model=MLP),
        "mlp: one resident batch": lambda: mlp_speed_limit(device, bf16),
        "mlp: userfold, streaming": lambda: userfold_speed(4000, "100Mi", model=MLP),
        "mlp: Ignite with a DataLoader": lambda: ignite_speed(device, bf16),
        "tcn: userfold": lambda: userfold_speed(200, "1.5Gi", **window),
        "tcn: one resident batch": lambda: tcn_speed_limit(device, bf16),
        "tcn: userfold, streaming": lambda: userfold_speed(200, "50Mi", **window),
    }
    if not find_spec("ignite"):
        print("Ignite is not installed, so it is left out.")
        del variants["mlp: Ignite with a DataLoader"]
    if device == "cuda":
        print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
        # Data that fits on the GPU stays there, whatever train.memory is.
        del variants["mlp: userfold, streaming"], variants["tcn: userfold, streaming"]
        for precision in ("auto", "fp32", "bf16", "fp16"):
            variants[f"tabm: userfold, {precision}"] = partial(
                userfold_speed, 2000, "1.5Gi", precision
            )
    speeds = defaultdict(list)
    for _ in range(options.rounds):
        for name, measure_speed in variants.items():
            speeds[name].append(measure_speed())
    shutil.rmtree(store)
    print(f"Thousand examples a second on {device}: the median, its share of the limit, each round")
    for name, round_speeds in speeds.items():
        median = statistics.median(round_speeds)
        limit = speeds.get(f"{name.partition(':')[0]}: one resident batch")
        share = f"{median / statistics.median(limit):.0%}" if limit else ""
        rounds = ", ".join(f"{speed / 1000:.0f}" for speed in round_speeds)
        print(f"{name:<32}{median / 1000:6.0f} {share:>5}  ({rounds})")


if __name__ == "__main__":
    main()
