"""Runs the components' own functions in this process, with KFP's artifacts."""

import copy
import functools
import inspect
import json
import shutil
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.torch
import yaml

from userfold.components import run_step
from userfold.core import load_spec
from userfold.core.inference.scoring import score_files
from userfold.core.registry.versions import Registry, find_bundle
from userfold.core.runs.result import summarise_run
from userfold.core.runs.run import Run
from userfold.core.runs.steps import STEPS
from userfold.core.spec import dump_spec
from userfold.core.store import open_store
from userfold.pipelines import retrain as graph

ROOT = Path(__file__).parents[2]


def cli(*arguments, cwd=None, status=0):
    command = [Path(sys.executable).with_name("userfold"), *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=600)
    assert done.returncode == status, done.stdout + done.stderr
    assert status != 2 or "Traceback" not in done.stderr
    return done


def read_result(store, name, run_id, steps):
    return summarise_run(Run(open_store(store), name, run_id), steps)


class Job:
    def __init__(self, folder):
        self.folder = folder
        self.store = str(folder / "store")
        self.spec_file = folder / "spec.yaml"
        self.artifacts = {}

    def write(self, table, task="regression", file="data.csv", **sections):
        """Saves a table (a DataFrame, text or bytes) and a spec for it."""
        path = self.folder / file
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(table, str | bytes):
            path.write_bytes(table.encode() if isinstance(table, str) else table)
        elif table is not None:
            (table.to_parquet if path.suffix == ".parquet" else table.to_csv)(path, index=False)
        defaults = {
            "name": "job",
            "data": {"path": file, "user": "user"},
            "targets": [{"column": "y", "task": task}],
            "model": {"name": "mlp", "hidden": [16]},
            "train": {"epochs": 6, "learning_rate": 0.01},
        }
        for key in ("data", "train"):
            sections[key] = defaults[key] | sections.get(key, {})
        self.spec_file.write_text(yaml.safe_dump(defaults | sections))
        return self

    def run(self, *overrides, until="export", force=False, gpus="0", before=None):
        spec, run = load_spec(self.spec_file, overrides), uuid.uuid4().hex[:8]
        known = {"spec": dump_spec(spec), "store": self.store, "run_id": run}
        self.artifacts = known | {
            "force": force,
            "gpus": gpus,
            "end_if_unchanged": until == "export",
        }
        steps = STEPS[: STEPS.index(until) + 1]
        for step in steps:
            if before and step in before:
                before[step]()
            returned = self.call(step)
            if step == "snapshot" and not returned.Output:
                break
            if step == "compute-stats" and not returned:
                break
        self.result = read_result(self.store, spec.name, run, steps)
        return self.result

    def call(self, step, **parameters):
        """One more step of the last run, or the same step again."""
        self.artifacts |= parameters
        return self._call(
            getattr(graph, step.replace("-", "_")).python_func, self.artifacts["run_id"]
        )

    def _call(self, function, run):
        arguments = {}
        for name, parameter in inspect.signature(function).parameters.items():
            if name not in self.artifacts and parameter.default is parameter.empty:
                kind = parameter.annotation.__origin__
                self.artifacts[name] = kind(uri=str(self.folder / "artifacts" / run / name))
            arguments[name] = self.artifacts.get(name, parameter.default)
        try:
            return function(**arguments)
        except SystemExit as stop:
            raise stop.__context__ from None

    def score(self, *overrides, **arguments):
        """Runs the scoring pipeline's step."""
        spec = dump_spec(load_spec(self.spec_file, overrides))
        try:
            return run_step(
                "score", spec=spec, store=self.store, run_id=uuid.uuid4().hex[:8], **arguments
            )
        except SystemExit as stop:
            raise stop.__context__ from None

    def output(self, step):
        name = self.result.artifacts["spec"].split("/")[-4]
        return Run(open_store(self.store), name, self.result.run).last_record(step).output

    def registry(self):
        return Registry(open_store(self.store), "job")

    def live(self):
        return self.registry().live().number

    def evaluation(self):
        return Run(open_store(self.store), "job", self.result.run).evaluation().targets["y"]

    def weights(self):
        return safetensors.torch.load(self.stored("train", "weights.safetensors"))

    def summary(self, step):
        return self.output(step).summary.model_dump()

    def stored(self, step, name):
        return open_store(self.store).read(self.output(step).path(name))

    def split(self, name):
        store, paths = open_store(self.store), self.output("split-by-user").parquet_files(name)
        parts = [pq.read_table(store.open(path)) for path in paths]
        return pa.concat_tables(parts).to_pandas()

    def users(self, column="user"):
        return {name: set(self.split(name)[column]) for name in ("train", "val", "test")}

    def rows(self):
        return pd.concat([self.split(name) for name in ("train", "val", "test")], ignore_index=True)

    def stats(self):
        return json.loads(Path(self.result.artifacts["stats"]).read_text())["columns"]

    def features(self):
        file = Path(self.result.artifacts["stats"]).with_name("features.json")
        return json.loads(file.read_text())

    def bundle_file(self, name):
        return Path(self.result.artifacts["bundle"], name)

    def predict(self, table, *overrides, as_of=None):
        file, output = self.folder / "new.csv", self.folder / "scores.parquet"
        if isinstance(table, Path):
            file = table
        else:
            file.write_text(table if isinstance(table, str) else table.to_csv(index=False))
        bundle = find_bundle(self.result.artifacts["bundle"], self.store)
        score_files(bundle, bundle.spec(list(overrides)), str(file), str(output), as_of)
        return pd.read_parquet(output)

    def onnx(self, table, length=1):
        """Scores as a server would, knowing only the signature."""
        signature = json.loads(self.bundle_file("signature.json").read_text())
        feed = {}
        for item in signature["inputs"]:
            column = table[item["column"]]
            if item["dtype"] == "string":
                cells = np.array(["" if pd.isna(cell) else str(cell) for cell in column], object)
            else:
                cells = column.to_numpy(np.float64, na_value=np.nan)
            feed[item["name"]] = cells.reshape(-1, length)
        return onnxruntime.InferenceSession(self.bundle_file("model.onnx")).run(None, feed)


def shared_between_tests(prepare):
    """Runs `prepare(job, …)` once, and gives each later job the files and state that it left.

    A store records its own path, so the job moves to a folder that is put back for each test.
    """
    prepared = {}

    @functools.wraps(prepare)
    def share(job, *arguments):
        if job.store != str(job.folder / "store"):
            return prepare(job, *arguments)
        if arguments not in prepared:
            first = Job(Path(tempfile.mkdtemp(prefix="shared-", dir=job.folder.parent)))
            prepared[arguments] = first, prepare(first, *arguments)
            shutil.copytree(first.folder, f"{first.folder}-untouched")
        first, returned = prepared[arguments]
        shutil.rmtree(first.folder)
        shutil.copytree(f"{first.folder}-untouched", first.folder)
        vars(job).update(copy.deepcopy(vars(first)))
        return copy.deepcopy(returned, {id(first): job})

    return share


def redone(result):
    return [name for name, step in result.steps.items() if not step.cached and name != "snapshot"]


def files_holding(location, text):
    """Returns the files of a store that have the text in their path, their bytes or their cells."""
    store, paths = open_store(location), []
    for entry in store.list(""):
        content = store.read(entry.path)
        if content.startswith(b"PAR1"):
            content += str(pq.ParquetFile(pa.BufferReader(content)).read().to_pydict()).encode()
        if text.encode() in content or text in entry.path:
            paths.append(entry.path)
    return paths
