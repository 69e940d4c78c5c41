"""Times `userfold status` on a store of many models with years of weekly runs.

One small model is trained and scored. Its records are then copied under other names, ids and
times. For a bucket, give --store s3://… with the server's address and keys in the environment.
"""

import argparse
import json
import re
import resource
import shutil
import subprocess
import time
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import USERFOLD

from userfold.core.parallel import in_threads
from userfold.core.store import open_store

SPEC = """
name: model
data: {path: log.csv, user: user, time: at}
cutoffs: {every: 28d}
history: {events: 0}
targets: [{column: y, task: binary, label: {aggregate: none, within: 28d}}]
model: {name: linear}
train: {epochs: 5, learning_rate: 0.05}
scoring: {after_retraining: true}
"""
TIME = re.compile(rb"\d{4}-\d\d-\d\dT[\d:.]+\+00:00")


def train_one(folder: Path) -> tuple[str, dict[str, bytes]]:
    """Returns the id of a real run, and the small records of its model by path."""
    random = np.random.default_rng(0)
    users = np.repeat(np.arange(1000), random.geometric(0.08, 1000))
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.uniform(0, 300, len(users)), "D")
    pd.DataFrame({"user": users, "at": times}).to_csv(folder / "log.csv", index=False)
    (folder / "spec.yaml").write_text(SPEC)
    command = [USERFOLD, "run", "spec.yaml", "--json", "--store=first"]
    run = json.loads(subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout)
    model = folder / "first/model"
    patterns = ["live.json", "versions/*/*.json", "scores/latest.json", "runs/*/*", "scoring/*/*"]
    files = [file for pattern in patterns for file in model.glob(pattern) if file.is_file()]
    return run["run"], {str(file.relative_to(model)): file.read_bytes() for file in files}


def performance_record(records: dict[str, bytes]) -> dict[str, object]:
    metrics = json.loads(records["versions/1/version.json"])["metrics"]["y"]
    target = {"task": "binary", "users": 500, "rows": 2000, "metrics": metrics, "promised": metrics}
    record = {"scores": "earlier", "scored_at": "2024-01-01", "as_of": None, "version": 1}
    return record | {"targets": {"y": target}}


def fill(options: argparse.Namespace, first_id: str, records: dict[str, bytes]) -> None:
    store = open_store(options.store)
    store.prepare()
    performance = performance_record(records)
    records["performance/earlier.json"] = json.dumps(performance).encode()

    def write_model(number: int) -> None:
        for weeks_ago in range(options.runs):
            at = datetime.now(UTC) - timedelta(weeks=weeks_ago, hours=1)
            run_id = str(uuid.uuid4())
            if options.ids == "local":
                run_id = f"{at:%Y%m%d-%H%M%S}-{run_id[:6]}"
            for path, content in records.items():
                is_needed = weeks_ago < options.whole_runs or path.endswith("heartbeat.json")
                if weeks_ago and not (first_id in path and is_needed):
                    continue
                if first_id in path or path == "scores/latest.json":
                    content = content.replace(first_id.encode(), run_id.encode())
                    content = TIME.sub(at.isoformat().encode(), content)
                if path.endswith("result.json") and not weeks_ago:
                    # A scoring's result repeats the real performance of all earlier scores.
                    result = json.loads(content) | {"performance": [performance] * options.runs}
                    content = json.dumps(result, indent=1).encode()
                path = f"model-{number:02}/{path.replace(first_id, run_id)}"
                if options.store.startswith("s3://"):
                    store.write(path, content)
                else:  # the store would wait for the disk after each file
                    Path(store.uri(path)).parent.mkdir(parents=True, exist_ok=True)
                    Path(store.uri(path)).write_bytes(content)

    list(in_threads(write_model, range(options.models)))


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=50)
    parser.add_argument("--runs", type=int, default=200, help="each also has a scoring run")
    parser.add_argument("--whole-runs", type=int, default=200, help="older ones get a heartbeat")
    parser.add_argument("--ids", choices=["kubeflow", "local"], default="kubeflow")
    parser.add_argument("--folder", type=Path, default=Path(".benchmarks/status"))
    parser.add_argument("--store", help="an empty place; by default, one in the folder")
    options = parser.parse_args()
    shutil.rmtree(options.folder, ignore_errors=True)
    options.folder.mkdir(parents=True)
    options.store = options.store or str(options.folder / "store")
    fill(options, *train_one(options.folder))

    # The copies have no index of their runs' times, like a store of release 0.2.0.
    page = f"--html={options.folder / 'status.html'}"
    calls = [("first call", []), *[("later call", [])] * 3, ("with --html", [page])]
    for label, flags in calls:
        started, cpu_before = time.perf_counter(), cpu_seconds()
        command = [USERFOLD, "status", "--json", f"--store={options.store}", *flags]
        models = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
        assert len(models) == options.models and all(model["performance"] for model in models)
        seconds, cpu = time.perf_counter() - started, cpu_seconds() - cpu_before
        print(f"{label:<12}{seconds:6.2f} s, with {cpu:.2f} s of CPU")


if __name__ == "__main__":
    main()
