"""Releases read each other's bundles, and an upgrade does not undo a rollback."""

import json
import shutil
from pathlib import Path

import pytest
import yaml
from support.data import for_task
from support.job import ROOT

from userfold.core import InputError, Spec, load_model, load_spec
from userfold.core.inference.bundle import write_checksums
from userfold.core.runs.records import job_key
from userfold.core.runs.run import Run
from userfold.core.store import locate

TABLE = for_task("regression")


def test_a_bundle_with_later_keys_and_settings_scores_the_same(job, command):
    job.write(TABLE).run()
    bundle = shutil.copytree(job.bundle_file(""), job.folder / "later")
    for file in bundle.glob("*.json"):
        document = json.loads(file.read_text()) | {"later": 1}
        for key in ("numeric", "targets", "outputs"):
            if isinstance(document.get(key), list):
                document[key][0]["later"] = 1
        file.write_text(json.dumps(document))
    spec = yaml.safe_load((bundle / "spec.yaml").read_text())
    for section in (spec, spec["data"], spec["targets"][0], spec["split"]["users"], spec["train"]):
        section["later"] = 1
    expected = load_model("job", job.store).predict(TABLE)
    for optimizer in ("adamw", "later"):
        spec["train"]["optimizer"] = optimizer
        (bundle / "spec.yaml").write_text(yaml.safe_dump(spec))
        write_checksums(*locate(str(bundle)))
        assert load_model(bundle).predict(TABLE).equals(expected)

    predict = ["predict", bundle, job.folder / "data.csv", "-o", job.folder / "out.csv"]
    command(*predict, "--set", "data.missing=-999")
    assert "unknown key 'later'" in command(*predict, "--set", "data.later=1", status=2)
    with pytest.raises(InputError, match="unknown key 'later'"):
        load_spec(bundle / "spec.yaml")


def test_a_withdrawn_model_stays_withdrawn_with_other_code(job, command, monkeypatch):
    job.write(TABLE).run("features.exclude=flag")
    job.run()
    command("models", "rollback", "job", "--store", job.store)
    for module in ("core.registry.snapshot", "core.runs.step_context"):
        monkeypatch.setattr(f"userfold.{module}.code_version", lambda: "upgraded")
    assert "version 2, which was withdrawn" in job.run().reason
    shutil.rmtree(Path(job.store, "job/versions/2"))
    shutil.copy(job.folder / "data.csv", job.folder / "moved.csv")
    assert "version 2, which was withdrawn" in job.run("data.path=moved.csv").reason
    assert job.run("train.seed=1").outcome == "promoted"


@pytest.mark.parametrize("removed", [None, "versions/8", "runs"])
def test_what_release_0_1_0_withdrew_stays_withdrawn(job, monkeypatch, removed):
    shutil.unpack_archive(ROOT / "tests/stores/0.1.0.tar.xz", job.folder)
    version, root = job.registry().live(), Path(job.store, "job")
    pointer = {"format": 1, "version": 7, "earlier": [6], "withdrawn": {8: version.fingerprint}}
    (root / "live.json").write_text(json.dumps(pointer))
    shutil.copy(Path(job.store, version.bundle, "spec.yaml"), job.spec_file)
    if removed:
        shutil.rmtree(root / removed)
    # The store was written on MinIO, where the data had this version.
    monkeypatch.setattr(
        "userfold.core.store.FolderStore.version", lambda *_: version.files[0].version
    )
    assert "version 8, which was withdrawn" in job.run("data.path=data.csv").reason


def test_the_defaults_of_release_0_1_0_make_the_same_job_as_todays(job):
    shutil.unpack_archive(ROOT / "tests/stores/0.1.0.tar.xz", job.folder)
    stored = Run(job.registry().store, "job", job.registry().live().run).snapshot.spec
    as_written = Spec(
        name="job",
        data={"path": "data.csv", "user": "user"},
        targets=[{"column": column, "task": task} for column, task in stored.tasks.items()],
        model={"name": "ranker", "hidden": [4]},
        train={"epochs": 25, "learning_rate": 0.03},
    )
    assert job_key(stored, [], {}) == job_key(as_written, [], {})
