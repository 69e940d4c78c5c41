"""Measures the speed of training. `--cases` chooses among these:

limit  examples a second, beside the same network on one resident batch, and Ignite
tabm   examples a second of eager and captured steps, beside the `tabm` package's loop
folds  a whole run with five folds, beside one with a single model
tune   a search of 20 trials, with and without pruning, beside a single run
"""

import argparse
import json
import resource
import shutil
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import userfold.core.training  # noqa: F401 (it configures torch, so it must be imported first)

# isort: split
import torch
from data import write_spec
from event_log import FEATURES, event_log
from measuring import USERFOLD
from tables import TABLES, load_table, write_job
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
TABM = {"name": "tabm", "hidden": [128, 128], "members": 8, "bins": 24, "dropout": 0.0}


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


def tabm_package_speed(steps: int, device: str, bf16: bool) -> float:
    """Trains a model of the same size, with the data on the device and a fused AdamW."""
    from rtdl_num_embeddings import PiecewiseLinearEmbeddings, compute_bins
    from tabm import TabM

    x = torch.randn(steps * BATCH, len(FEATURES))
    bins = compute_bins(x[:20_000], TABM["bins"])
    model = TabM.make(
        n_num_features=len(FEATURES),
        num_embeddings=PiecewiseLinearEmbeddings(bins, 8, activation=False, version="B"),
        d_out=1,
        n_blocks=len(TABM["hidden"]),
        d_block=TABM["hidden"][0],
        k=TABM["members"],
        dropout=TABM["dropout"],
    ).to(device)
    x, y = x.to(device), torch.randn(len(x), 1, 1, device=device)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    loss = torch.zeros(())
    started = time.perf_counter()
    for rows in torch.randperm(len(x), device=device).split(BATCH):
        with torch.autocast(device, torch.bfloat16, enabled=bf16):
            scores = model(x[rows])
        loss = nn.functional.mse_loss(scores.float(), y[rows].expand_as(scores))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    loss.item()  # waits for a GPU
    return len(x) / (time.perf_counter() - started)


def userfold_speed(
    options: argparse.Namespace, steps: int, sections: dict[str, Any], **train: object
) -> float:
    train = {
        "epochs": 1,
        "steps_per_epoch": steps,
        "batch_size": BATCH,
        "precision": options.precision,
        "device": options.device,
        "seed": time.time_ns(),
        "val_rows": 10_000,
    } | train
    events, store = event_log(options.folder, options.rows), options.folder / "training-store"
    spec = write_spec(options.folder, events, train=train, **sections)
    run = run_userfold("run", spec, "--store", store, "--until=train").result["run"]
    record = json.loads((store / "events/runs" / run / "train.json").read_text())
    summary = record["output"]["summary"]
    assert summary["cuda_graph"] == train.get("cuda_graph", False)
    return summary["examples_per_second"]


class Command(NamedTuple):
    result: dict[str, Any]
    seconds: float
    cpu_seconds: float

    def beside(self, single: "Command") -> str:
        wall, cpu = self.seconds / single.seconds, self.cpu_seconds / single.cpu_seconds
        return f"{self.seconds:6.1f} s ({wall:.1f}x) {self.cpu_seconds:6.1f} CPU s ({cpu:.1f}x)"


def run_userfold(*arguments: object) -> Command:
    """`measure` is not used, as its polling would cost only userfold a tenth of a core."""

    def cpu_seconds() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    started, cpu_before = time.perf_counter(), cpu_seconds()
    run = subprocess.run(
        [USERFOLD, *map(str, arguments), "--json"], check=True, capture_output=True
    )
    return Command(
        json.loads(run.stdout), time.perf_counter() - started, cpu_seconds() - cpu_before
    )


def run_in_new_store(options: argparse.Namespace, *arguments: object) -> Command:
    with tempfile.TemporaryDirectory(dir=options.folder) as store:
        return run_userfold(*arguments, f"--set=train.device={options.device}", "--store", store)


def compare_with_limit(options: argparse.Namespace) -> None:
    device, bf16 = options.device, options.precision == "bf16"
    mlp = partial(userfold_speed, options, 4000, {"model": MLP})
    tcn = partial(userfold_speed, options, 200, {"model": TCN, "window": {"length": LENGTH}})
    mlp_variants = {"mlp: one resident batch": partial(mlp_speed_limit, device, bf16)}
    tcn_variants = {"tcn: one resident batch": partial(tcn_speed_limit, device, bf16)}
    mlp_variants["mlp: userfold"], tcn_variants["tcn: userfold"] = mlp, tcn
    if device == "cpu":  # data that fits on a GPU stays there, whatever train.memory is
        mlp_variants["mlp: userfold, streaming"] = partial(mlp, memory="100Mi")
        tcn_variants["tcn: userfold, streaming"] = partial(tcn, memory="50Mi")
    else:
        mlp_variants["mlp: userfold, captured"] = partial(mlp, cuda_graph=True)
        tcn_variants["tcn: userfold, captured"] = partial(tcn, cuda_graph=True)
    if is_installed("ignite"):
        mlp_variants["mlp: Ignite with a DataLoader"] = partial(ignite_speed, device, bf16)
    print_speeds(mlp_variants, options.rounds)
    print_speeds(tcn_variants, options.rounds)


def compare_with_tabm_package(options: argparse.Namespace) -> None:
    on_gpu = options.device == "cuda"
    steps = 5000 if on_gpu else 100
    ours = partial(userfold_speed, options, steps, {"model": TABM})
    variants: dict[str, Callable[[], float]] = {"tabm: userfold, eager": ours}
    if on_gpu:
        variants["tabm: userfold, captured"] = partial(ours, cuda_graph=True)
        for precision in ("auto", "bf16", "fp16"):
            variants[f"tabm: eager, {precision}"] = partial(ours, precision=precision)
            variants[f"tabm: captured, {precision}"] = partial(
                ours, precision=precision, cuda_graph=True
            )
    if is_installed("tabm"):
        bf16 = options.precision == "bf16"
        variants["tabm: the package"] = partial(tabm_package_speed, steps, options.device, bf16)
    print_speeds(variants, options.rounds)


def is_installed(package: str) -> bool:
    if not find_spec(package):
        print(f"{package} is not installed, so it is left out.")
        return False
    return True


def print_speeds(variants: dict[str, Callable[[], float]], rounds: int) -> None:
    speeds = defaultdict(list)
    for _ in range(rounds):
        for name, measure_speed in variants.items():
            speeds[name].append(measure_speed())
    first = statistics.median(next(iter(speeds.values())))
    print("Thousand examples a second: the median, its ratio to the first line's, and each round")
    for name, round_speeds in speeds.items():
        median = statistics.median(round_speeds)
        each_round = ", ".join(f"{speed / 1000:.0f}" for speed in round_speeds)
        print(f"{name:<32}{median / 1000:6.0f} {median / first:5.2f}  ({each_round})")


def compare_folds(options: argparse.Namespace) -> None:
    for name in options.tables:
        spec = write_job(name, load_table(name), options.folder)
        for step in ["eager", "captured"] if options.device == "cuda" else ["eager"]:
            run = ["run", spec, f"--set=train.cuda_graph={step == 'captured'}"]
            single = run_in_new_store(options, *run)
            folds = run_in_new_store(options, *run, "--set=split.folds=5")
            for label, command in (("one model", single), ("five folds", folds)):
                training = command.result["steps"]["train"]["seconds"]
                title = f"{name}, {step}, {label}"
                print(f"{title:<36}{command.beside(single)}; train step {training:.1f} s")


def compare_tuning(options: argparse.Namespace) -> None:
    for name in options.tables:
        spec = write_job(name, load_table(name), options.folder)
        single = run_in_new_store(options, "run", spec)
        loss = single.result["validation"]["loss"]
        print(f"{name + ', one run':<36}{single.beside(single)}; validation loss {loss:.4f}")
        for flag in options.pruning:
            best = options.folder / "best.yaml"
            search = run_in_new_store(options, "tune", spec, "-o", best, f"--{flag}")
            loss = search.result["trials"][search.result["best"] - 1]["score"]
            title = f"{name}, 20 trials, --{flag}"
            print(f"{title:<36}{search.beside(single)}; validation loss {loss:.4f}")


CASES = {
    "limit": compare_with_limit,
    "tabm": compare_with_tabm_package,
    "folds": compare_folds,
    "tune": compare_tuning,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--folder", type=Path, default=Path(".benchmarks"))
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--rows", type=int, default=5_000_000, help="for limit and tabm")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=["wagepan", "movielens"])
    pruning = ["prune", "no-prune"]
    parser.add_argument("--pruning", nargs="+", choices=pruning, default=pruning)
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    options = parser.parse_args()
    try:
        options.device = choose_device(options.device, 0).type
    except InputError as error:
        parser.error(str(error))
    allow_tf32(False)  # as `train.precision: fp32` does
    prepare_process()  # so that the limit and the peers have the same allocator settings as we do
    options.folder = options.folder.absolute()
    options.folder.mkdir(parents=True, exist_ok=True)
    hardware = torch.cuda.get_device_name() if options.device == "cuda" else "CPU"
    print(f"{hardware}, {torch.get_num_threads()} thread(s), torch {torch.__version__}")
    for case in options.cases:
        CASES[case](options)
    shutil.rmtree(options.folder / "training-store", ignore_errors=True)


if __name__ == "__main__":
    main()
