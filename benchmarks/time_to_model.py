"""Times whole default runs through the command line, beside an earlier release and other tools.

DATA has the folders cmapss, cdnow and online-retail. The loss is RMSE or log loss. The last three
cases compare five folds, 20 trials and a run on busy cores with one plain run of the same table.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
from history_quality import CHURN_SPAN, cdnow_log, retail_log
from measuring import USERFOLD, measure
from quality import PEERS
from sklearn.metrics import log_loss, root_mean_squared_error
from tables import TABLES, load_table, write_job

from userfold.core.parallel import available_cores

EXAMPLES = Path(__file__).parents[1] / "examples"
sys.path.append(str(EXAMPLES))
from prepare_cmapss import prepare  # noqa: E402

BY_HAND = Path(__file__).with_name("time_to_model_peers.py")
WORKLOADS = ("folds", "trials", "busy")
WORKLOAD_TABLE = "nlswork"
DEFAULT_CASES = ["wagepan", "nlswork", "flights", "cmapss", "retail", *WORKLOADS]
AUTOGLUON_LIMITS = (5, 15, 45, 135)  # seconds

Figures = dict[str, float]  # the seconds and the loss


class Case:
    """A job in a folder of its own, with a way to score its model and to train LightGBM on it."""

    folder: Path
    spec: Path
    settings: tuple[str, ...] = ()
    splits = ""  # of the latest run

    def loss(self, command: Path, result: dict[str, Any]) -> float:
        raise NotImplementedError

    def lightgbm_arguments(self) -> list[object]:
        raise NotImplementedError

    def time_command(self, command: Path, verb: str, *flags: str) -> tuple[float, dict[str, Any]]:
        store = tempfile.mkdtemp(dir=self.folder)
        settings = [f"--set={setting}" for setting in self.settings]
        usage = measure(command, verb, self.spec, "--store", store, "--json", *settings, *flags)
        return usage.seconds, json.loads(usage.output)

    def run(self, command: Path) -> Figures:
        seconds, result = self.time_command(command, "run")
        self.splits = result["artifacts"]["splits"]
        return {"seconds": seconds, "loss": self.loss(command, result)}

    def predict(self, command: Path, result: dict[str, Any], *arguments: object) -> pd.DataFrame:
        scores = self.folder / "scores.parquet"
        measure(command, "predict", result["artifacts"]["bundle"], *arguments, "-o", scores)
        return pd.read_parquet(scores)


class TableCase(Case):
    """Is scored on the test users. The peers get our splits, which saves them that work."""

    def __init__(self, name: str, folder: Path) -> None:
        self.folder, self.table = folder, TABLES[name]
        self.spec = write_job(name, load_table(name), folder)

    def loss(self, command: Path, result: dict[str, Any]) -> float:
        metric = "rmse" if self.table.task == "regression" else "log_loss"
        return result["metrics"][self.table.target][metric]["value"]

    def lightgbm_arguments(self) -> list[object]:
        return self._peer_arguments("lightgbm", seconds=0)

    def autogluon(self, python: str, loss: float) -> Figures:
        """Raises AutoGluon's time limit until it reaches the loss, or needs no more time."""
        figures = {}
        for limit in AUTOGLUON_LIMITS:
            figures = run_peer(python, *self._peer_arguments("autogluon", limit))
            if figures["loss"] <= loss or figures["seconds"] < limit:
                break
        return figures

    def _peer_arguments(self, peer: str, seconds: float) -> list[object]:
        table = self.table
        return [PEERS, peer, self.splits, table.user, table.target, table.task, seconds]


class WindowCase(Case):
    """Is scored at the last cycle of each engine in C-MAPSS's official test set."""

    def __init__(self, data: Path, folder: Path) -> None:
        prepare(data / "cmapss", folder)
        self.folder, self.spec = folder, EXAMPLES / "cmapss.yaml"
        self.settings = (f"data.path={folder}/train.csv",)

    def loss(self, command: Path, result: dict[str, Any]) -> float:
        test = self.folder / "test.csv"
        scores = self.predict(command, result, test).join(pd.read_csv(test).rul)
        last_cycles = scores.groupby("unit").last()
        return root_mean_squared_error(last_cycles.rul, last_cycles.rul_pred)

    def lightgbm_arguments(self) -> list[object]:
        return [BY_HAND, "windows", self.folder]


class ChurnCase(Case):
    """Learns from labels that end one span before the log does, and scores all customers there."""

    def __init__(self, file: Path, user: str, time: str, log: pd.DataFrame, folder: Path) -> None:
        self.folder, self.spec = folder, folder / "spec.yaml"
        self._file, self._user = file, user
        self._as_of = (log.time.max() - CHURN_SPAN).floor("D")
        self._buyers = log.user[log.time.between(self._as_of, self._as_of + CHURN_SPAN, "left")]
        self.settings = (f"cutoffs.until={self._as_of:%Y-%m-%d}",)
        self._init_flags = ["--user", user, "--time", time, "--churn", "90d", "-o", self.spec]
        log.to_parquet(folder / "log.parquet")

    def run(self, command: Path) -> Figures:
        self.spec.unlink(missing_ok=True)
        measure(command, "init", self._file, *self._init_flags)  # each release drafts its own
        return super().run(command)

    def loss(self, command: Path, result: dict[str, Any]) -> float:
        scores = self.predict(command, result, self._file, f"--as-of={self._as_of:%Y-%m-%d}")
        churned = ~scores[self._user].astype(float).isin(self._buyers)
        return log_loss(churned, scores.churned_pred)

    def lightgbm_arguments(self) -> list[object]:
        return [BY_HAND, "churn", self.folder / "log.parquet", self._as_of]


def make_case(name: str, data: Path, folder: Path) -> Case:
    if name == "cmapss":
        return WindowCase(data, folder)
    if name == "cdnow":
        file = data / "cdnow/transactions.csv"
        return ChurnCase(file, "customer_id", "date", cdnow_log(data), folder)
    if name == "retail":
        file = data / "online-retail/transactions.parquet"
        return ChurnCase(file, "CustomerID", "InvoiceDate", retail_log(data), folder)
    return TableCase(name, folder)


def run_peer(*command: object) -> Figures:
    usage = measure(*command)
    return {"seconds": usage.seconds, "loss": float(usage.output.split()[-1])}


def run_earlier_release(name: str, case: Case, command: Path, cache: Path | None) -> Figures:
    known = json.loads(cache.read_text()) if cache and cache.exists() else {}
    if name not in known:
        known[name] = case.run(command)
        if cache:
            cache.write_text(json.dumps(known, indent=2))
    return known[name]


def compare(name: str, case: Case, options: argparse.Namespace) -> Figures:
    others = {}
    if options.earlier:
        others["earlier release"] = run_earlier_release(name, case, options.earlier, options.cache)
    ours = case.run(USERFOLD)
    others["LightGBM"] = run_peer(sys.executable, *case.lightgbm_arguments())
    if options.autogluon and isinstance(case, TableCase):
        others["AutoGluon"] = case.autogluon(options.autogluon, ours["loss"])
    print(f"{name}: {ours['seconds']:.1f} s, loss {ours['loss']:.5g}")
    for tool, theirs in others.items():
        print(
            f"  {tool}: {theirs['seconds']:.1f} s, loss {theirs['loss']:.5g}. We take "
            f"{ours['seconds'] / theirs['seconds']:.2f} of its time, and our loss is "
            f"{ours['loss'] / theirs['loss'] - 1:+.2%}.",
            flush=True,
        )
    return ours


@contextmanager
def busy_cores() -> Iterator[None]:
    spin = [sys.executable, "-c", "while True: pass"]
    processes = [subprocess.Popen(spin) for _ in range(available_cores())]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def time_workload(workload: str, case: Case) -> float:
    if workload == "folds":
        return case.time_command(USERFOLD, "run", "--set=split.folds=5")[0]
    if workload == "trials":
        return case.time_command(
            USERFOLD, "tune", "--trials=20", f"--output={case.folder}/best.yaml"
        )[0]
    with busy_cores():
        return case.time_command(USERFOLD, "run")[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", metavar="DATA", type=Path)
    choices = [*TABLES, "cmapss", "cdnow", "retail", *WORKLOADS]
    parser.add_argument("--cases", nargs="+", choices=choices, default=DEFAULT_CASES)
    parser.add_argument("--earlier", type=Path, help="The `userfold` command of another release.")
    parser.add_argument("--cache", type=Path, help="A JSON file that keeps that release's figures.")
    parser.add_argument("--autogluon", metavar="PYTHON", help="A Python that has AutoGluon.")
    options = parser.parse_args()
    seconds = {}
    for name in options.cases:
        with tempfile.TemporaryDirectory() as folder:
            if name not in WORKLOADS:
                case = make_case(name, options.data.absolute(), Path(folder))
                seconds[name] = compare(name, case, options)["seconds"]
                continue
            case = TableCase(WORKLOAD_TABLE, Path(folder))
            if WORKLOAD_TABLE not in seconds:
                seconds[WORKLOAD_TABLE] = case.run(USERFOLD)["seconds"]
            taken = time_workload(name, case)
            ratio = taken / seconds[WORKLOAD_TABLE]
            print(f"{name}: {taken:.1f} s, {ratio:.2f} times one run", flush=True)


if __name__ == "__main__":
    main()
