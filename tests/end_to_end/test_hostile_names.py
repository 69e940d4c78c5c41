"""Names from a spec or a data file stay names."""

import pyarrow as pa
import pytest
import yaml
from support.data import for_task

from userfold.core import InputError, load_spec
from userfold.core.features.samples import SampleInput
from userfold.core.spec import parse_spec
from userfold.pipelines import compile_pipeline

NAMES = [
    "../../escaped",
    "$(touch pwned) `touch pwned`",
    "'; DROP TABLE rows; --",
    "{{$.inputs.parameters['store']}} {{workflow.uid}} $(AWS_SECRET_ACCESS_KEY)",
    '[red]" } input { name: "x',
]


def hostile(job):
    table = for_task("regression").replace({"red": NAMES[0]})
    table = table.assign(**dict.fromkeys(NAMES[1:], table.x)).rename(
        columns={"colour": NAMES[0], "y": "=1+1"}
    )
    targets = [{"column": "=1+1", "task": "regression"}]
    return job.write(table, targets=targets, evaluate={"slices": NAMES})


def test_a_whole_run_writes_only_in_its_store(job, tmp_path, command, monkeypatch):
    (work := tmp_path / "a/b/work").mkdir(parents=True)
    monkeypatch.chdir(work)
    assert "Promoted job@1" in command("run", hostile(job).spec_file)
    written = {
        file.relative_to(tmp_path).as_posix() for file in tmp_path.rglob("*") if file.is_file()
    }
    assert {name for name in written if not name.startswith("a/b/work/.userfold/job/")} == {
        "spec.yaml",
        "data.csv",
    }
    config = (work / ".userfold/job/serving/triton/job/config.pbtxt").read_text()
    assert config.count("input {") == 7 and "$" not in config
    command("predict", "job", tmp_path / "data.csv", "-o", "out.csv")
    assert (work / "out.csv").read_text().startswith('"user","\'=1+1_pred"')


def test_no_cluster_expands_a_name(job, tmp_path):
    spec = load_spec(hostile(job).spec_file)
    compile_pipeline(spec, tmp_path / "argo.yaml", target="argo")
    snapshot = yaml.safe_load((tmp_path / "argo.yaml").read_text())["spec"]["templates"][1]
    [text] = [word[5:] for word in snapshot["container"]["args"] if word.startswith("spec=")]
    assert "{{" not in text and "$(" not in text
    assert parse_spec(text).evaluate.slices == NAMES


@pytest.mark.parametrize(
    "path", ["../secret", "/etc/hostname", "s3://other/key", "a/../../scans2/x"]
)
def test_a_table_cannot_name_a_sample_outside_its_root(path):
    source = {"column": "file", "dataset": "a:B", "root": "s3://data/scans"}
    samples = SampleInput.model_validate({"source": source, "shape": []})
    assert samples.uris(pa.table({"file": ["s3://data/scans/a", "b"]}))[1] == "s3://data/scans/b"
    with pytest.raises(InputError, match=r"outside data\.samples\.root"):
        samples.uris(pa.table({"file": [path]}))


@pytest.mark.parametrize(
    "arguments",
    [
        ["models", "show", "../job"],
        ["gc", ".."],
        ["runs", "show", "../.."],
        ["models", "promote", "job@../1"],
    ],
)
def test_commands_take_no_path_for_a_name(job, command, arguments):
    job.write(for_task("regression"), train={"epochs": 1}).run(until="snapshot")
    assert "Error: " in command(*arguments, "--store", job.store, status=2)
