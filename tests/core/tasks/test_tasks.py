"""A kind of task is one file, and nothing outside core/tasks/ tells the kinds apart."""

import ast
import json
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from support import toy_task
from support.job import ROOT
from support.logs import orders, write_log
from support.model_server import model_server

from userfold.core import load_spec
from userfold.core.documents import DamagedFile
from userfold.core.errors import InputError
from userfold.core.features.schema import FeatureSchema
from userfold.core.inference.scoring import score_files
from userfold.core.registry.versions import find_bundle
from userfold.core.tasks import TASKS, all_metrics

#: These write the specs of `init`, of the demo and of `verify`, and so choose a task by its name.
SPEC_WRITERS = {"table_draft.py", "log_draft.py", "demo.py", "verification.py"}
TARGETS = [{"column": "y", "task": "point"}, {"column": "far", "task": "binary"}]


def source_files(pattern):
    for layer in ("core", "components", "pipelines", "cli"):
        yield from (file for file in (ROOT / layer).rglob(pattern) if file.parent.name != "tasks")


def is_task_name(node):
    return getattr(node, "attr", getattr(node, "id", None)) in ("task", "NAME")


def test_no_code_outside_the_tasks_branches_on_their_kind():
    names = set(TASKS) - {"binary", "items"}  # also a kind of feature, and a label's aggregate
    kind_modules = {task.__module__.rpartition(".")[2] for task in TASKS.values()} | {"scalar"}
    branches = []
    for file in source_files("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Compare) and not isinstance(node.ops[0], ast.Is | ast.IsNot):
                sides = [node.left, *node.comparators]
                literals = (ast.Constant, ast.Tuple, ast.List, ast.Set)
                has_literal = any(isinstance(side, literals) for side in sides)
                is_branch = has_literal and any(map(is_task_name, sides))
            elif isinstance(node, ast.Constant):
                is_branch = node.value in names and file.name not in SPEC_WRITERS
            elif isinstance(node, ast.ImportFrom):
                is_branch = (node.module or "").rpartition("tasks.")[2] in kind_modules
            else:
                name = getattr(node, "attr", getattr(node, "id", ""))
                is_branch = name in {f"is_{task}" for task in names}
            if is_branch:
                branches.append(f"{file.relative_to(ROOT)}:{node.lineno}")
    quoted = re.compile(rf"""["']({"|".join(TASKS)})["']""")
    branches += [str(file) for file in source_files("*.html") if quoted.search(file.read_text())]
    assert not branches


def test_tasks_agree_on_their_metrics():
    for task in TASKS.values():
        assert task.METRICS.items() <= all_metrics().items()
        assert {*task.HEADLINE_METRICS, task.GATE_LOSS.metric} <= task.METRICS.keys()


def test_an_unknown_task_is_refused_in_a_spec_and_in_a_stored_model(job):
    with pytest.raises(InputError, match=r"'point'.*regression"):
        load_spec(job.write(None, "point").spec_file)
    target = {"column": "y", "task": "point", "source": "number", "constant": [0]}
    stored = {"numeric": [], "binary": [], "categorical": [], "targets": [target]}
    with pytest.raises(DamagedFile, match="no task 'point'"):
        FeatureSchema.from_bytes(json.dumps(stored).encode(), "features.json")


@pytest.fixture
def point_task(monkeypatch):
    monkeypatch.setitem(TASKS, "point", toy_task.Point)


def points(rows=1500):
    a, b, noise = np.random.default_rng(0).normal(size=(3, rows))
    table = pd.DataFrame({"user": np.arange(rows) // 5, "a": a, "b": b})
    table = table.assign(y=a + noise / 5, y_north=a - b, far=(b + noise > 0).astype(int))
    table.loc[::7, "y"] = np.nan
    return table


def test_a_new_task_is_trained_judged_exported_and_served(job, point_task):
    table = points()
    assert job.write(table, targets=TARGETS, train={"monitor": "distance"}).run().version == 1
    assert [feature["column"] for feature in job.features()["numeric"]] == ["a", "b"]
    test = job.split("test").dropna(subset="y")
    scores = job.predict(test)
    predicted = np.stack(scores.y_pred)
    distance = np.linalg.norm(predicted - test[["y", "y_north"]].to_numpy(), axis=1).mean()
    evaluation = job.evaluation()
    assert evaluation.metrics["distance"].value == pytest.approx(distance, rel=1e-4)
    assert distance < evaluation.baselines["constant"]["distance"] / 3
    assert next(iter(evaluation.importance)) == "a"
    np.testing.assert_allclose(scores.y_radius, np.linalg.norm(predicted, axis=1), rtol=1e-5)

    with model_server(job, program=[sys.executable, toy_task.__file__]) as server:
        served = server.infer(test[["a", "b"]])
        libraries = [part.path for part in psutil.Process(server.process.pid).memory_maps()]
    np.testing.assert_allclose(served.as_numpy("y_pred"), predicted, atol=1e-5)
    assert not [path for path in libraries if "libtorch" in path]

    worse = job.run("train.warm_start=false", "train.epochs=1", "train.learning_rate=0.0003")
    assert "mean distance on y" in worse.reason and job.live() == 1
    assert job.evaluation().relative_loss["live"].low > 0
    assert "Distance" in Path(worse.artifacts["report"]).read_text()

    job.run("train.warm_start=true", "train.epochs=1")
    assert job.evaluation().metrics["distance"].value < 1.5 * distance


def test_a_new_task_takes_its_label_from_a_log_and_works_with_folds(job, point_task):
    label = {"aggregate": "count", "within": "30d"}
    targets = [{"column": "y", "task": "point", "label": label}]
    write_log(job, orders(), targets=targets, split={"folds": 2}).run()
    evaluation = job.evaluation()
    assert evaluation.metrics["distance"].value < evaluation.baselines["constant"]["distance"]
    assert "y_north" not in [feature["column"] for feature in job.features()["numeric"]]
    assert 0 < job.features()["targets"][0]["constant"][1] < 1
    scores = job.predict(orders())
    assert np.stack(scores.y_pred).shape == (len(scores), 2)


def test_a_new_task_forecasts_at_several_horizons(job, point_task):
    table = points().assign(step=np.arange(1500) % 5)
    table["y_north"] = table.step * 1.0
    window = {"length": 2, "horizon": [1, 2]}
    job.write(table, "point", data={"time": "step"}, window=window).run()
    scores = job.predict(table[table.step < 3])
    for horizon in (1, 2):
        north = np.stack(scores[f"y_pred_{horizon}"])[:, 1]
        assert abs(north.mean() - (1 + horizon)) < 0.6


def test_a_vector_is_written_to_csv(job, point_task):
    job.write(points(), "point").run()
    bundle = find_bundle(job.result.artifacts["bundle"], job.store)
    score_files(bundle, bundle.spec([]), str(job.folder / "data.csv"), str(job.folder / "out.csv"))
    assert len(json.loads(pd.read_csv(job.folder / "out.csv").y_pred[0])) == 2
