"""Tests the commands as users type them."""

import json
import subprocess
import sys

import pandas as pd
import pytest
from support.data import for_task, visits
from support.job import cli
from support.logs import orders

from userfold.core import Spec, load_spec
from userfold.pipelines import run_pipeline


def test_from_a_table_to_predictions(tmp_path, command, monkeypatch):
    folder = tmp_path / "meine größe"
    folder.mkdir()
    monkeypatch.chdir(folder)
    table = visits().drop(columns=["amount", "size"]).rename(columns={"x": "x: #1"})
    table.to_csv(folder / "My Visits.csv", index=False)
    command("init", "My Visits.csv", "--user", "user", "--target", "bought")
    spec = load_spec(folder / "spec.yaml")
    assert spec.features.listed() == {
        "numeric": ["x: #1"],
        "binary": ["flag"],
        "categorical": ["colour"],
    }
    assert (spec.name, spec.targets[0].task) == ("my-visits", "binary")

    run = ["run", "spec.yaml", "--set", "train.epochs=3"]
    result = json.loads(cli(*run, "--json", cwd=folder).stdout)
    assert (result["outcome"], result["version"]) == ("promoted", 1)
    assert result["metrics"]["bought"]["roc_auc"].keys() == {"value", "low", "high"}
    assert result["artifacts"].keys() >= {"splits", "stats", "report", "bundle"}
    assert load_spec(result["artifacts"]["spec"]).train.epochs == 3

    again = command.streams(*run)
    assert [line.split()[0] for line in again.err.splitlines()] == ["snapshot"]
    assert all(word in again.out for word in ("roc_auc", "constant", "Unchanged", "bundle"))

    command("predict", "my-visits", "My Visits.csv", "-o", "out.csv")
    assert pd.read_csv(folder / "out.csv").bought_pred.corr(table.bought) > 0.7

    for target, name in [("bought", "my-visits"), ("flag", "my-visits-flag")]:
        (folder / "spec.yaml").unlink()  # The store still knows what the name stands for.
        command("init", "My Visits.csv", "--user", "user", "--target", target)
        assert load_spec(folder / "spec.yaml").name == name


def test_init_gives_another_question_another_name(tmp_path, command, monkeypatch):
    monkeypatch.chdir(tmp_path)
    orders(60).to_csv("orders.csv", index=False)
    (tmp_path / "other.yaml").write_text("- no spec")

    def name(file, *flags):
        command("init", "orders.csv", "--user=user", "--time=at", *flags, "-o", file)
        return load_spec(file).name

    assert name("a.yaml", "--churn=30d") == name("b.yaml", "--churn=30d") == "orders"
    assert name("c.yaml", "--churn=60d") == "orders-churned-60d"
    assert name("specs/d.yaml", "--sum=amount", "--within=30d") == "orders-amount-next-30d"
    assert name("e.yaml", "--churn=60d", "--set=name=orders") == "orders"


def test_init_never_overwrites(tmp_path, command, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "spec.yaml").write_text("mine")
    assert "exists already" in command("init", "a.csv", "--user", "u", "--target", "y", status=2)
    assert (tmp_path / "spec.yaml").read_text() == "mine"


def test_until_stops_early_also_from_python(job):
    spec = load_spec(job.write(for_task("regression")).spec_file)
    result = run_pipeline(spec, job.store, until="split-by-user")
    assert (result.outcome, list(result.steps)) == ("stopped", ["snapshot", "split-by-user"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set", "train.epoch=3"], "Did you mean 'epochs'"),
        (["--set", "data.user=usr"], "Did you mean 'user'"),
        (["--until", "stats"], "Did you mean 'compute-stats'"),
    ],
)
def test_bad_input_is_a_message_and_status_2(job, command, arguments, message):
    job.write(for_task("regression"))
    printed = command("run", job.spec_file, "--store", job.store, "--json", *arguments, status=2)
    result, end = json.JSONDecoder().raw_decode(printed)  # standard output comes first
    assert message in result["error"] and message in printed[end:]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "nothing.yaml"], "Cannot read the spec"),
        (["run", "spec.yaml", "--froce"], "--froce"),
        (["run"], "SPEC"),
        (["models", "show", "job"], "There is no model 'job'"),
        (["runs", "list"], "There are no models"),
    ],
)
def test_a_failed_command_prints_its_error_as_json(
    tmp_path, command, monkeypatch, arguments, message
):
    monkeypatch.chdir(tmp_path)
    assert message in command.json(*arguments, status=2)["error"]


def test_paths_in_a_spec_built_in_python_start_at_the_working_directory(job, monkeypatch):
    table = for_task("regression").rename(columns={"user": "device"})
    table.to_csv(job.folder / "rows.csv", index=False)
    owners = pd.DataFrame({"device": range(60), "user": [device // 2 for device in range(60)]})
    owners.to_csv(job.folder / "owners.csv", index=False)
    (job.folder / "own.py").write_text("class Loss: ...")
    monkeypatch.chdir(job.folder)
    data = {"path": "rows.csv", "user": "user", "users": {"path": "owners.csv", "key": "device"}}
    target = {"column": "y", "task": "regression", "loss": "own:Loss"}
    result = run_pipeline(Spec(name="job", data=data, targets=[target]), until="snapshot")
    ran = load_spec(result.artifacts["spec"])
    assert (ran.data.path, ran.code) == (str(job.folder / "rows.csv"), str(job.folder))
    assert ran.data.users.path == str(job.folder / "owners.csv")


def test_help_compile_and_predict_never_import_torch(job):
    job.write(for_task("regression")).run()
    script = """
import sys
from userfold.cli.main import app
app(["--help"], standalone_mode=False)
app(["compile", "spec.yaml", "-o", "pipeline.yaml"], standalone_mode=False)
app(["predict", "job", "data.csv", "-o", "out.csv", "--store", "store"], standalone_mode=False)
sys.exit("torch" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=job.folder).returncode == 0
    assert (job.folder / "pipeline.yaml").exists() and (job.folder / "out.csv").exists()


def test_init_leaves_out_saved_row_numbers(tmp_path, command):
    for_task("binary").rename_axis("rownames").to_csv(tmp_path / "r.csv")
    command("init", tmp_path / "r.csv", "--user=user", "--target=y", "-o", tmp_path / "spec.yaml")
    assert load_spec(tmp_path / "spec.yaml").features.numeric == ["x"]
