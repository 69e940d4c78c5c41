"""Times splitting and statistics on an event log, in userfold and in other tools.

With AWS_ENDPOINT_URL and its keys set, --bucket also runs userfold with data and store there.
"""

import argparse
import json
import shutil
import statistics
import sys
from collections import defaultdict
from pathlib import Path

from event_log import event_log
from measuring import USERFOLD, measure

from userfold.core.store import open_store


def write_spec(folder: Path, data: object, **sections: object) -> Path:
    """Writes a spec for the event log, with the given extra sections."""
    spec = {
        "name": "events",
        "data": {"path": str(data), "user": "user", "time": "time"},
        "targets": [{"column": "y", "task": "regression"}],
    }
    (folder / "spec.yaml").write_text(json.dumps(spec | sections))
    return folder / "spec.yaml"


def upload(events: Path, bucket: str) -> str:
    """Copies the files that the bucket lacks, and returns their folder's URI."""
    store = open_store(bucket)
    store.prepare()
    for file in events.iterdir():
        if store.size(f"{events.name}/{file.name}") != file.stat().st_size:
            with file.open("rb") as local, store.create(f"{events.name}/{file.name}") as remote:
                shutil.copyfileobj(local, remote, 1 << 22)
    return store.uri(events.name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path(".benchmarks"))
    parser.add_argument("--rows", type=int, nargs="+", default=[5_000_000, 50_000_000])
    parser.add_argument("--peers", nargs="*", default=["polars", "duckdb", "pandas"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--bucket", help="such as s3://benchmarks")
    options = parser.parse_args()
    folder = options.folder.absolute()

    for rows in options.rows:
        events = event_log(folder, rows)
        output = folder / "output"
        run = [USERFOLD, "run", write_spec(folder, events), "--until=compute-stats"]
        peers = [sys.executable, Path(__file__).with_name("data_peers.py")]
        commands = {peer: [*peers, peer, events, output] for peer in options.peers}
        flags_by_name = {"userfold": [f"--store={output}"]}
        if options.bucket:
            remote = f"--set=data.path={upload(events, options.bucket)}"
            flags_by_name["userfold on S3"] = [f"--store={options.bucket}/output", remote]
        for name, flags in flags_by_name.items():
            commands[name] = [*run, *flags]
            commands[f"{name}, window"] = [*run, *flags, "--set=window.length=30"]
        results = defaultdict(list)
        for _ in range(options.rounds):
            for name, command in commands.items():
                try:
                    results[name].append(measure(*command))
                finally:
                    open_store(options.bucket if "S3" in name else folder).delete("output")
        print(f"\n{rows:,} rows: median seconds (each round), and peak memory")
        for name, measurements in results.items():
            median = statistics.median(result.seconds for result in measurements)
            rounds = ", ".join(f"{result.seconds:.1f}" for result in measurements)
            memory = max(result.gibibytes for result in measurements)
            print(f"{name:<24}{median:6.1f} s ({rounds})  {memory:.2f} GiB", flush=True)


if __name__ == "__main__":
    main()
