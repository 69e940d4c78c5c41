"""A spec may extend another, as one for production extends the one for a laptop."""

import pytest
import yaml
from support.data import for_task

from userfold.core import InputError, load_spec
from userfold.core.runs.run_form import resolve_spec
from userfold.core.spec import dump_spec
from userfold.pipelines import run_pipeline

BASE = """\
name: churn
data: {path: visits.csv, user: user}
targets: [{column: y, task: binary}]
attributes: {path: users.csv}
features: {exclude: [a, b]}
gate:
  floors: {roc_auc: 0.6, accuracy: 0.5}
train:
  epochs: 7
  learning_rate: 0.02
scoring:
  write: {kind: sql, path: crm.db, table: scores}
"""


@pytest.fixture
def extend(tmp_path):
    def write(text, base=BASE):
        (tmp_path / "base.yaml").write_text(base)
        (file := tmp_path / "envs/prod.yaml").parent.mkdir(exist_ok=True)
        file.write_text(f"extends: ../base.yaml\n{text}")
        return file

    return write


def test_mappings_merge_and_lists_are_replaced(extend):
    spec = load_spec(extend("train: {epochs: 9}\nfeatures: {exclude: [c]}"))
    assert (spec.name, spec.train.epochs, spec.train.learning_rate) == ("churn", 9, 0.02)
    assert spec.features.exclude == ["c"]


def test_null_removes_a_key_but_an_empty_section_does_not(extend):
    spec = load_spec(extend("gate: {floors: {accuracy: null}}\nscoring: ~\ntrain:\n#  epochs: 1"))
    assert (spec.gate.floors, spec.scoring.write, spec.train.epochs) == ({"roc_auc": 0.6}, None, 7)


def test_a_dotted_key_merges_as_a_nested_one_does(extend):
    spec = load_spec(extend("gate.floors: {accuracy: 0.7}\nscoring.write: {table: other}"))
    assert spec.gate.floors == {"roc_auc": 0.6, "accuracy": 0.7}
    assert spec.scoring.write.table == "other"
    assert load_spec(extend("gate.floors.accuracy: null")).gate.floors == {"roc_auc": 0.6}


def test_a_dotted_key_reaches_into_an_inherited_list(extend):
    target = load_spec(extend("targets.0.column: z")).targets[0]
    assert (target.column, target.task) == ("z", "binary")


def test_each_path_starts_at_the_file_that_states_it(extend, tmp_path):
    file = extend("scoring: {path: new.csv}")
    (last := tmp_path / "envs/eu/de.yaml").parent.mkdir()
    last.write_text("extends: ../prod.yaml\ndata.path: de.csv")
    assert load_spec(last).paths() == {
        "data.path": f"{tmp_path}/envs/eu/de.csv",
        "scoring.path": f"{tmp_path}/envs/new.csv",
        "attributes.path": f"{tmp_path}/users.csv",
        "scoring.write.path": f"{tmp_path}/crm.db",
    }
    overridden = load_spec(file, ["attributes=[{path: other.csv}]"])
    assert overridden.attributes[0].path == f"{tmp_path}/envs/other.csv"


def test_classes_are_imported_from_beside_the_file_that_names_them(extend, tmp_path):
    model = "model: {name: 'nets:Net'}\n"
    assert load_spec(extend("", BASE + model)).code == str(tmp_path)
    assert load_spec(extend(model)).code == f"{tmp_path}/envs"
    assert load_spec(extend(model, BASE + "code: lib")).code == f"{tmp_path}/lib"


def test_a_database_takes_the_place_of_an_inherited_file(extend):
    source = "{kind: sql, url_variable: DWH, query: select 1}"
    spec = load_spec(extend(f"data: {{source: {source}}}\nscoring.write.url_variable: CRM"))
    assert list(spec.sources()) == ["data"] and spec.url_variables() == ["CRM", "DWH"]
    base = BASE.replace("path: visits.csv", f"source: {source}")
    other_kind = "data: {source: {kind: lmdb, path: records}}"
    assert load_spec(extend(other_kind, base)).data.source.query is None


@pytest.mark.parametrize(
    ("own", "base", "message"),
    [
        ("", BASE.replace("0.02", "fast"), r"train.learning_rate: .*/base.yaml, line 10\)"),
        ("train:\n  epochs: many", BASE, r"train.epochs: .*/prod.yaml, line 3\)"),
        ("train: {epochs: 1}", BASE.replace("learning_", "lerning_"), r"base.yaml, line 10\)"),
        ("", BASE.replace("task: binary", "task: 1"), r"targets.0.*base.yaml, line 3\)"),
        ("", BASE + "\tx: 1", r"base.yaml, line 13 is not valid YAML"),
        ("", "- a", r"base.yaml must be a YAML mapping"),
        ("", "extends: envs/prod.yaml", r"base.yaml, line 1: the specs form a cycle"),
        ("", "\nextends: gone.yaml", r"base.yaml, line 2: cannot read .*gone.yaml"),
        ("", "extends: [a, b]", "takes one local file"),
        ("", "extends: s3://specs/base.yaml", "takes one local file"),
    ],
)
def test_an_error_names_its_file_and_line(extend, own, base, message):
    with pytest.raises(InputError, match=message):
        load_spec(extend(own, base))


def test_a_wrong_override_is_not_blamed_on_a_file(extend):
    with pytest.raises(InputError, match=r"train.epochs: .*not 'x'.$"):
        load_spec(extend(""), ["train.epochs=x"])
    with pytest.raises(InputError, match="cannot be an override"):
        load_spec(extend(""), ["extends=other.yaml"])


def test_a_pod_gets_the_merged_spec_and_follows_no_file(extend, command, tmp_path):
    file = extend("train: {epochs: 9}")
    assert resolve_spec(dump_spec(load_spec(file)), "") == load_spec(file)
    command("compile", file, "-o", tmp_path / "pipeline.yaml", "--set=scoring.write=")
    compiled = (tmp_path / "pipeline.yaml").read_text()
    assert "users.csv" in compiled and "base.yaml" not in compiled
    for given in (str(file), f"extends: {tmp_path}/base.yaml\n"):
        with pytest.raises(InputError, match="a pod cannot follow"):
            resolve_spec(given, "")


def test_python_and_tune_take_a_spec_that_extends(job, command, monkeypatch):
    monkeypatch.chdir(job.write(for_task("regression")).folder)
    result = run_pipeline({"extends": "spec.yaml"}, job.store, until="snapshot", progress=False)
    assert "snapshot" in result.steps
    (job.folder / "envs").mkdir()
    (job.folder / "envs/dev.yaml").write_text("extends: ../spec.yaml\ntrain: {epochs: 1}")
    assert "extends spec.yaml" in command("tune", "envs/dev.yaml", "-o", "spec.yaml", status=2)
    command("tune", "envs/dev.yaml", "-o", "out/best.yaml", "--trials=1")
    best = yaml.safe_load((job.folder / "out/best.yaml").read_text())
    assert (best["data"]["path"], best["train"]["epochs"]) == ("../data.csv", 1)
    assert "extends" not in best
