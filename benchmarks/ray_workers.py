"""Measures how each Ray worker's share of the data steps falls from 1 to 4 workers.

Ray listens on every interface, so the script starts itself again in a network of its own.
"""

import argparse
import os
import shutil
import sys
import time
from pathlib import Path

import psutil
from incremental import FILES, SECTIONS, STEPS, write_period, write_spec

from userfold.core import load_spec
from userfold.core.runs.ray_cluster import using_ray
from userfold.pipelines import run_pipeline

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.ray_nodes import ADDRESS, IN_OWN_NETWORK, Nodes, has_own_network


def measure(spec: Path, store: Path, workers: int) -> None:
    """Prints the figures of the busiest worker, and those of the driver."""
    driver = psutil.Process()
    with using_ray(ADDRESS) as cluster:
        assert cluster
        cpu_seconds, read = time.process_time(), driver.io_counters().read_chars
        run_pipeline(load_spec(spec), store, until=STEPS[-1], progress=False)
        cpu_seconds, read = (
            time.process_time() - cpu_seconds,
            driver.io_counters().read_chars - read,
        )
    shutil.rmtree(store)
    most = {
        name: max(work[name] for work in cluster.work.values())
        for name in ("rows", "bytes", "cpu_seconds")
    }
    print(
        f"{workers:7}{most['rows'] / 1e6:10.1f}{most['bytes'] / 1e6:10.0f}"
        f"{most['cpu_seconds']:8.1f}"
        f"{read / 1e6:17.0f}{cpu_seconds:8.1f}{driver.memory_info().rss / 2**30:6.2f}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path(".benchmarks"))
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--kind", default="cutoffs", choices=list(SECTIONS))
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2, 4])
    options = parser.parse_args()
    if not has_own_network():
        os.execvp(IN_OWN_NETWORK[0], [*IN_OWN_NETWORK, sys.executable, *sys.argv])
    folder = options.folder.absolute() / "ray-workers"
    shutil.rmtree(folder, ignore_errors=True)
    for number in range(FILES):
        write_period(folder / "log", options.rows, number)
    spec = write_spec(folder, folder / "log", options.kind)
    print(
        "A row counts once in the shuffle and once in its bucket, and an example in the statistics."
    )
    print("workers    M rows   MB read   CPU s  driver: MB read   CPU s   GiB")
    with Nodes() as nodes:
        nodes.start_head()
        for count in sorted(options.workers):
            while len(nodes.workers) < count:
                nodes.add_worker()
            measure(spec, folder / "store", count)
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
