"""Damaged files are named and never trusted, and the advice in the message works."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from support.data import for_task
from support.job import ROOT, Job, redone

from userfold.core import load_model
from userfold.core.documents import DamagedFile
from userfold.core.nn.tensor_files import read_tensors
from userfold.core.registry.records import LivePointer

TABLE = for_task("regression")
WORSE = "features.exclude=x"


def flip(file, position=None):
    content = bytearray(file.read_bytes())
    content[len(content) // 2 if position is None else position] ^= 1
    file.write_bytes(content)


def cut(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


HARMS = pytest.mark.parametrize("harm", [flip, cut, Path.unlink])


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    job = Job(tmp_path_factory.mktemp("trained"))
    job.write(TABLE).run()
    shutil.copytree(job.store, job.folder / "pristine")
    return job


@pytest.fixture
def job(trained):
    """A job with one version. Its store is put back before each test."""
    shutil.rmtree(trained.store)
    shutil.copytree(trained.folder / "pristine", trained.store)
    return trained


def live_file(job, name=""):
    return Path(job.store, job.registry().live().bundle, name)


def advice(message):
    """Returns the arguments of the command that a message recommends."""
    return shlex.split(re.search(r"`userfold (models [^`]*)`", message)[1])


@HARMS
def test_each_file_of_the_only_version_is_named_and_repaired(job, command, harm):
    root, store = Path(job.store, "job"), f"--store={job.store}"
    expected = load_model("job", job.store).predict(TABLE)
    for file in [*live_file(job).iterdir(), root / "versions/1/version.json", root / "live.json"]:
        harm(file)
        named = re.escape(str(file))
        with pytest.raises(DamagedFile, match=named):
            load_model("job", job.store)
        with pytest.raises(DamagedFile, match=named) as failure:
            job.run(WORSE, "gate.if_incomparable=beat_constant", force=True)
        if file.name != "live.json":
            assert str(file) in command("models", "promote", "job@1", store, status=1)
        assert "job@1 is live and intact" in command(*advice(str(failure.value)))
        assert load_model("job", job.store).predict(TABLE).equals(expected)
    assert job.run(WORSE).outcome == "rejected"


@HARMS
def test_what_servers_read_is_named_and_written_again(job, harm):
    root = Path(job.store, "job")
    files = [*root.glob("serving/**/*.*"), *root.glob("versions/1/triton/**/*.*")]
    assert len(files) == 6
    for file in files:
        content = file.read_bytes()
        harm(file)
        assert str(file) in job.run().warnings[0]
        assert file.read_bytes() == content


def test_no_flipped_bit_changes_a_checksummed_document():
    pointer = LivePointer(version=3, earlier=[1], withdrawn={2: "job-0a"})
    content = pointer.to_bytes()
    for bit in range(8 * len(content)):
        flipped = bytearray(content)
        flipped[bit // 8] ^= 1 << bit % 8
        with pytest.raises(DamagedFile, match=r"live\.json is damaged"):
            LivePointer.from_bytes(bytes(flipped), "live.json")


@pytest.mark.parametrize("step", ["train", "evaluate"])
def test_damage_during_a_run_stops_the_step_that_needs_the_live_model(job, step):
    weights = live_file(job, "weights.safetensors")
    with pytest.raises(DamagedFile, match=re.escape(str(weights))):
        job.run("train.warm_start=true", before={step: lambda: flip(weights, -1)})


@pytest.mark.parametrize("name", ["weights.safetensors", "version.json"])
def test_the_only_version_is_given_up_if_there_is_no_copy(job, command, name):
    for file in Path(job.store).rglob(name.replace(".", "*")):
        cut(file)
    failed = command("models", "repair", "job", "--store", job.store, status=1)
    assert name in failed and "no intact copy" in failed
    assert "No version of job is live" in command(*advice(failed))
    assert job.run().version == 2
    command("gc", "--store", job.store)
    assert "live" in command("models", "list", "--store", job.store)


def test_rollback_leaves_a_damaged_version_and_it_stays_withdrawn(job, command):
    root, store = Path(job.store, "job"), f"--store={job.store}"
    better = ("train.epochs=12", "gate.tolerance=9")
    assert job.run(*better).version == 2
    flip(root / "versions/2/version.json")
    assert "version.json is damaged" in command("models", "list", store)
    assert "job@1 is live" in command("models", "rollback", "job", store)
    (root / "live.json").unlink()
    command("models", "promote", "job@1", store)
    assert "withdrawn" in job.run(*better).reason


@pytest.mark.parametrize(
    ("step", "name"),
    [
        ("split-by-user", "train/*.parquet"),
        ("compute-stats", "features.json"),
        ("train", "weights.safetensors"),
        ("train", "_manifest.json"),
    ],
)
def test_a_damaged_step_output_is_made_again(job, capfd, step, name):
    [file] = Path(job.store, "job/steps", step).glob(f"*/*/{name}")
    flip(file)
    assert step in redone(job.run("gate.tolerance=0.5", until="train"))
    assert f"{file} is damaged" in capfd.readouterr().out


def test_a_split_too_large_to_hash_is_verified_as_it_is_read(job, monkeypatch):
    monkeypatch.setattr("userfold.core.runs.outputs.step_output._MAX_HASHED_PARQUET_BYTES", 0)
    splits = job.run("split.seed=1", until="split-by-user").artifacts["splits"]
    [file] = Path(splits).glob("train/*.parquet")
    flip(file)
    with pytest.raises(DamagedFile, match=f"{re.escape(str(file))}.*Run again"):
        job.run("split.seed=1", until="compute-stats")
    assert "split-by-user" in redone(job.run("split.seed=1", until="compute-stats"))


def test_a_checkpoint_carries_its_own_checksum(job):
    [file] = Path(job.store).rglob("latest/checkpoint.safetensors")
    flip(file, -1)
    with pytest.raises(DamagedFile, match="checksum"):
        read_tensors(file.read_bytes(), str(file))


def test_a_damaged_run_record_can_be_deleted(job, command):
    run = Path(job.store, "job/runs", job.registry().live().run)
    cut(run / "inputs.json")
    assert f"Delete the folder {run}" in command("runs", "list", "--store", job.store, status=1)
    shutil.rmtree(run)
    assert job.run().outcome == "unchanged"


def test_the_model_in_a_bundle_without_checksums_is_verified_by_other_files(tmp_path, command):
    shutil.unpack_archive(ROOT / "tests/stores/0.1.0.tar.xz", tmp_path)
    job = Job(tmp_path)
    flip(live_file(job, "model.onnx"))
    with pytest.raises(DamagedFile, match=r"model\.onnx is damaged") as failure:
        load_model("job", job.store)
    assert "job@8 is live and intact" in command(*advice(str(failure.value)))
    flip(live_file(job, "weights.safetensors"), -1)
    with pytest.raises(DamagedFile, match=r"weights\.safetensors is damaged"):
        load_model("job", job.store)
    assert "job@7 is live" in command("models", "rollback", "job", "--store", job.store)
