"""What earlier releases stored still opens, whole."""

import json
import shutil
import tarfile
from pathlib import Path

import pandas as pd
import pytest
from support.job import ROOT, Job

from userfold.core import load_model
from userfold.core.export.parity import check_parity
from userfold.core.io.databases.extracts import Extract
from userfold.core.registry.score_sets import ScoreSets
from userfold.core.registry.versions import Registry
from userfold.core.report.page import ReportContents, render_report
from userfold.core.runs.outputs.model import ModelOutput
from userfold.core.runs.outputs.split_reader import Splits
from userfold.core.runs.outputs.splits import SplitsOutput
from userfold.core.runs.run import Run, run_state
from userfold.core.store import open_store
from userfold.pipelines.forgetting import forget_users

ARCHIVES = sorted((ROOT / "tests/stores").glob("*.tar.xz"))
#: Where the models of `write_kinds.py` find their other tables now.
MOVED_TABLES = {
    "labelled_history": ["--set=history.logs.0.path=plays.csv"],
    "cutoffs_with_attributes": ["--set=attributes.0.path=people.csv"],
}


@pytest.fixture(params=ARCHIVES, ids=lambda archive: archive.name)
def released(request, job):
    shutil.unpack_archive(request.param, job.folder)
    live = job.registry().live()
    shutil.copy(Path(job.store, live.bundle, "spec.yaml"), job.spec_file)
    return job


def test_every_version_predicts_as_it_did_in_onnx_and_in_torch(released):
    registry, rows = released.registry(), pd.read_csv(released.folder / "rows.csv")
    assert len(registry.numbers()) == len(list(released.folder.glob("expected/*"))) >= 8
    for number in registry.numbers():
        scores = load_model(f"job@{number}", released.store).predict(rows)
        expected = pd.read_csv(released.folder / f"expected/{number}.csv")
        scores = scores[expected.columns]  # earlier releases wrote no class probabilities
        pd.testing.assert_frame_equal(scores, expected, check_dtype=False, rtol=1e-4)
        splits = Splits(
            registry.store, Run.all_of(registry.store, "job")[-1].last_output(SplitsOutput)
        )
        assert (
            check_parity(splits, registry.store, registry.version(number).bundle).largest_difference
            < 1e-4
        )


def test_its_runs_are_listed_and_it_rolls_back(released, command):
    runs, store = Run.all_of(released.registry().store, "job"), f"--store={released.store}"
    assert [run_state(run).outcome for run in runs] == ["promoted"] * 8 + ["rejected"]
    for run in runs:
        contents = ReportContents(
            run.snapshot, run.last_outputs(), run.outcome(), run.evaluation(), run.data_checks()
        )
        assert run.outcome().kind.capitalize() in render_report(contents)
    models = command.json("status", "job", store, "--html", released.folder / "status.html")
    facts = [(model["live_version"], model["rejections_in_a_row"]) for model in models]
    assert facts == [(8, 1)] and models[0]["last_run"]["run"] == runs[-1].id
    command("gc", store)
    assert "job@7 is live" in command("models", "rollback", "job", store)


def test_training_goes_on_from_its_live_model_and_from_its_checkpoint(released):
    last = Run.all_of(released.registry().store, "job")[-1]
    known = Splits(last.store, last.last_output(SplitsOutput))
    result = released.run(
        "data.path=data.csv", "split.seed=9", "train.warm_start=true", "train.epochs=2"
    )
    assert released.summary("train")["warm_started"] and "live" in result.baselines["amount"]
    assert released.users()["test"] == {
        u for t in known.tables("test", ["user"]) for u in t["user"].to_pylist()
    }
    released.run("data.path=data.csv", f"train.resume={last.id}", "train.epochs=3", until="train")
    assert (
        released.output("train").summary.history[:2]
        == last.last_output(ModelOutput).summary.history
    )


@pytest.mark.parametrize("archive", ARCHIVES[1:], ids=lambda archive: archive.name)
def test_its_weekly_model_scores_and_keeps_a_forgotten_user_out(job, archive, command):
    shutil.unpack_archive(archive, job.folder)
    store, log = open_store(job.store), pd.read_csv(job.folder / "log.csv")
    scores = load_model("weekly", job.store).predict(log)
    expected = pd.read_csv(job.folder / "weekly.csv")
    pd.testing.assert_frame_equal(scores, expected, check_dtype=False, rtol=1e-4)
    [listing] = Path(job.store).glob("weekly/sources/*/*.json")
    assert Extract.from_bytes(listing.read_bytes(), "").rows == (log.user != 7).sum()
    assert ScoreSets(store, "weekly").latest().rows == len(expected) - 1

    registry = Registry(store, "weekly")
    shutil.copy(Path(job.store, registry.live().bundle, "spec.yaml"), job.spec_file)
    result = job.run("data.path=", "data.source.path=log.db", "train.epochs=2")
    assert "live" in result.baselines["y"] and set(log.user) - set(job.rows().user) >= {7}
    assert job.score("data.path=", "data.source.path=log.db").rows == len(expected) - 1
    assert forget_users(registry, ["7"], dry_run=True).versions == [1]
    command("gc", "--store", job.store)
    assert 1 not in registry.numbers()


def archived_kinds():
    for archive in sorted((ROOT / "tests/stores/kinds").iterdir()):
        with tarfile.open(archive) as packed:
            specs = [Path(name) for name in packed.getnames() if name.endswith("spec.yaml")]
        for kind in sorted({spec.parts[0] for spec in specs}):
            yield pytest.param(archive, kind, id=f"{archive.name}-{kind}")


@pytest.mark.parametrize(("archive", "kind"), list(archived_kinds()))
def test_each_kind_of_model_scores_and_is_judged_as_it_was(
    tmp_path, archive, kind, command, monkeypatch
):
    shutil.unpack_archive(archive, tmp_path)
    job = Job(tmp_path / kind)
    monkeypatch.chdir(job.folder)
    moved = MOVED_TABLES.get(kind, [])
    command("predict", "job", "rows.csv", "-o", "scores.csv", "--store", job.store, *moved)
    dates = ["at"] if kind == "cutoffs_with_attributes" else []
    scores, expected = (
        pd.read_csv(f"{name}.csv", parse_dates=dates) for name in ("scores", "expected")
    )
    if kind == "next_items":
        scores, expected = (
            table.assign(y_scores=table.y_scores.map(json.loads))
            .explode("y_scores")
            .astype({"y_scores": float})
            for table in (scores, expected)
        )
    pd.testing.assert_frame_equal(scores, expected, check_dtype=False, rtol=1e-4, atol=1e-5)

    baselines = job.run("train.epochs=1", "train.seed=1").baselines
    for target, losses in json.loads(Path("losses.json").read_text()).items():
        as_live_model = {name: baselines[target]["live"][name] for name in losses}
        assert as_live_model == pytest.approx(losses, rel=1e-4)
