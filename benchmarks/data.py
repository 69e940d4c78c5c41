"""Times splitting and statistics on an event log, in userfold and in other tools.

With AWS_ENDPOINT_URL and its keys set, --bucket also runs userfold with data and store there.
If that server is on this machine, --server-pid adds its CPU seconds to the command's.
"""

import argparse
import json
import shutil
import statistics
import sys
from collections import defaultdict
from itertools import product
from pathlib import Path

import psutil
from event_log import event_log, later_events
from measuring import USERFOLD, Measurement, measure

from userfold.core.store import locate, open_store


def write_spec(folder: Path, data: object, **sections: object) -> Path:
    """Writes a spec for the event log, with the given extra sections."""
    spec = {
        "name": "events",
        "data": {"path": str(data), "user": "user", "time": "time"},
        "targets": [{"column": "y", "task": "regression"}],
    }
    (folder / "spec.yaml").write_text(json.dumps(spec | sections))
    return folder / "spec.yaml"


def upload(file: Path, uri: str) -> None:
    """Copies a file, unless it is there already."""
    store, path = locate(uri)
    store.prepare()
    if store.size(path) != file.stat().st_size:
        with file.open("rb") as local, store.create(path) as remote:
            shutil.copyfileobj(local, remote, 1 << 22)


def stored_bytes(location: str) -> int:
    """Counts a file with several hard links once."""
    store = open_store(location)
    return sum(store.bytes_freed(store.list("")).values())


class Timings:
    def __init__(self, server_pid: int | None = None) -> None:
        self._server = psutil.Process(server_pid) if server_pid else None
        self._results: dict[str, list[tuple[Measurement, int]]] = defaultdict(list)

    def run(self, name: str, command: list[object], output: str) -> None:
        bytes_before, server_before = stored_bytes(output), self._server_seconds()
        usage = measure(*command)
        server_seconds = self._server_seconds() - server_before
        usage = usage._replace(cpu_seconds=usage.cpu_seconds + server_seconds)
        self._results[name].append((usage, stored_bytes(output) - bytes_before))

    def _server_seconds(self) -> float:
        return sum(self._server.cpu_times()[:2]) if self._server else 0

    def print(self) -> None:
        for name, results in self._results.items():
            seconds = [usage.seconds for usage, _ in results]
            rounds = ", ".join(f"{value:.1f}" for value in seconds)
            memory = max(usage.gibibytes for usage, _ in results)
            cpu_seconds = statistics.median(usage.cpu_seconds for usage, _ in results)
            figures = f"{statistics.median(seconds):6.1f} s ({rounds})  {cpu_seconds:.1f} CPU s"
            figures += f"  {memory:.2f} GiB"
            print(f"{name:<36}{figures}  {results[-1][1] / 1e9:.2f} GB", flush=True)


def time_userfold(
    timings: Timings, name: str, events: str, later_file: Path, output: str, *flags: str
) -> None:
    """Times a first run, and a second one after 5% more rows have come."""
    command = [USERFOLD, "run", write_spec(later_file.parent, events), "--until=compute-stats"]
    command += [f"--store={output}", *flags]
    data_store, later_path = locate(f"{events}/part-later.parquet")
    try:
        timings.run(name, command, output)
        upload(later_file, data_store.uri(later_path))
        timings.run(f"{name}, 5% appended", command, output)
    finally:
        data_store.remove([later_path])
        open_store(output).delete("events")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path(".benchmarks"))
    parser.add_argument("--rows", type=int, nargs="+", default=[5_000_000, 50_000_000])
    parser.add_argument("--peers", nargs="*", default=["polars", "duckdb"], help="or pandas")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--windows", action="store_true", help="also sort the rows for windows")
    parser.add_argument("--bucket", help="such as s3://benchmarks")
    parser.add_argument("--server-pid", type=int)
    options = parser.parse_args()
    folder = options.folder.absolute()
    output, peers_script = str(folder / "output"), Path(__file__).with_name("data_peers.py")

    for rows in options.rows:
        events, later_file = event_log(folder, rows), later_events(folder, rows)
        remote_events = f"{options.bucket}/{events.name}"
        for file in events.iterdir() if options.bucket else []:
            upload(file, f"{remote_events}/{file.name}")
        timings = Timings(options.server_pid)
        for _ in range(options.rounds):
            for peer, compression in product(options.peers, ("snappy", "uncompressed")):
                shutil.rmtree(output, ignore_errors=True)
                command = [sys.executable, peers_script, peer, events, output, compression]
                timings.run(f"{peer}, {compression}", command, output)
            shutil.rmtree(output, ignore_errors=True)
            time_userfold(timings, "userfold", str(events), later_file, output)
            if options.windows:
                window = "--set=window.length=30"
                time_userfold(timings, "windows", str(events), later_file, output, window)
            if options.bucket:
                remote_output = f"{options.bucket}/output"
                time_userfold(timings, "userfold on S3", remote_events, later_file, remote_output)
        print(f"\n{rows:,} rows: median seconds (each round), CPU, peak memory, size written")
        timings.print()


if __name__ == "__main__":
    main()
