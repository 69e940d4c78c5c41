"""What reaches a pod: the spec as it was written, and the release that compiled it."""

import hashlib
import json
import os
import subprocess
import sys
from importlib.metadata import version

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from kfp import dsl
from support.job import ROOT
from support.workflows import as_pod_argument

from userfold.components import run_step
from userfold.core import InputError, load_spec
from userfold.core.images import DEFAULT_IMAGE
from userfold.core.runs.run_form import model_name, path_default, resolve_scoring_spec, resolve_spec
from userfold.core.spec.yaml_text import parse_yaml, write_yaml
from userfold.pipelines.compiler.argo import workflow_template
from userfold.pipelines.compiler.targets import compile_for_kubeflow
from userfold.pipelines.score import scoring_graph

STORE = "s3://store"
SIGNS = ["$", "$(HOME)", "(", "{", "}", "\\", '"', "'", " ", "\n", ",", "\xa0", "x24", "a" * 70]


def in_pod(text):
    assert "{{" not in text
    return as_pod_argument(as_pod_argument(text, {"HOME": "/root"}), {"HOME": "/root"})


def spec_in_pod(compiled, step):
    return in_pod(compiled.tasks[step]["inputs"]["parameters"]["spec"]["runtimeValue"]["constant"])


@given(st.lists(st.sampled_from(SIGNS), min_size=1, max_size=12).map("".join))
@example("$$")
@example("$$$(HOME)")
@example("{{{a}}}")
@example("1,\xa0000")
def test_any_text_survives_as_a_key_and_as_a_value(text):
    document = {text: [text]}
    assert parse_yaml(in_pod(write_yaml(document)), "The spec") == document


def test_dollars_arrive_in_the_spec_and_in_the_forms_path(cluster_spec):
    spec = load_spec(cluster_spec, ["data.path=s3://data/$$/a", 'data.missing=["$$", "$"]'])
    retraining, scoring = (compile_for_kubeflow(name, spec, STORE) for name in ("retrain", "score"))
    text = spec_in_pod(retraining, "snapshot")
    assert "name: Churn_v2\n" in text
    arrived = resolve_spec(text, "none", in_pod(retraining.defaults["data_path"]))
    assert arrived.data == spec.data
    form_path = in_pod(scoring.defaults["data_path"])
    arrived = resolve_scoring_spec(spec_in_pod(scoring, "score"), form_path, "none")
    assert (arrived.scoring.path or arrived.data.path) == "s3://data/$$/a"
    with pytest.raises(InputError, match="another store than"):
        compile_for_kubeflow("retrain", spec, "s3://store/$$")


def test_the_scoring_forms_default_path_yields_to_an_override(cluster_spec):
    scoring = compile_for_kubeflow("score", load_spec(cluster_spec), STORE)
    spec, default = spec_in_pod(scoring, "score"), scoring.defaults["data_path"]
    assert resolve_scoring_spec(spec, default, "scoring.path=s3://a/b").scoring.path == "s3://a/b"


def test_a_dollar_typed_into_the_form_is_refused_with_a_spelling_that_works(cluster_spec):
    with pytest.raises(InputError, match=r"Write each \$ as \\x24"):
        resolve_spec(str(cluster_spec), in_pod('data.missing=["$$"]'))
    spec = resolve_spec(str(cluster_spec), in_pod(r'data.missing=["\x24\x24"]'))
    assert spec.data.missing == ["$$"]


@pytest.mark.parametrize("path", ["s3://data/$$/a", "s3://data/$$$$/a", "s3://data/$/a"])
def test_a_dollar_typed_into_the_forms_path_never_names_other_data(cluster_spec, path):
    def arrived(typed):
        retraining = resolve_spec(str(cluster_spec), "", in_pod(typed))
        scoring = resolve_scoring_spec(str(cluster_spec), in_pod(typed), "")
        return retraining.data.path, scoring.scoring.path

    with pytest.raises(InputError, match=r"data_path.*Write each \$ as \\x24"):
        arrived(path)
    assert arrived(path.replace("$", r"\x24")) == (path, path)
    assert path_default(path) == "as in spec"


def with_markers(spec_file, markers):
    spec = load_spec(spec_file)
    return spec.model_copy(update={"data": spec.data.model_copy(update={"missing": markers})})


def test_a_large_spec_fits_the_arguments_of_every_pod(cluster_spec):
    markers = [f"$$ unknown value number {number}" for number in range(5_000)]
    spec = with_markers(cluster_spec, markers).model_copy(update={"fail_on": ["stopped"]})
    compiled = compile_for_kubeflow("score", spec, STORE)
    for component in (compiled.pipeline["root"], *compiled.pipeline["components"].values()):
        assert len(json.dumps(component)) < 64 << 10  # Argo repeats it in one variable
    text = spec_in_pod(compiled, "score")
    assert resolve_spec(text, "").data.missing == markers
    assert model_name(text) == "Churn_v2"


def test_a_spec_that_cannot_fit_does_not_compile(cluster_spec):
    markers = [hashlib.sha256(str(number).encode()).hexdigest() for number in range(1_000)]
    with pytest.raises(InputError, match=r"too large for a pod.*Shorten data\.missing"):
        compile_for_kubeflow("retrain", with_markers(cluster_spec, markers), STORE)


def test_the_default_images_are_of_this_release():
    project = (ROOT / "pyproject.toml").read_text()
    release = DEFAULT_IMAGE.partition(":")[2]
    assert f'\nversion = "{release}"' in project
    for file in ROOT.glob("manifests/*/*/kustomization.yaml"):
        text = file.read_text()
        assert "newName: userfold" not in text or f"newTag: {release}}}" in text


@pytest.mark.parametrize("target", ["kfp", "argo"])
def test_an_image_of_another_release_is_named_in_one_sentence(cluster_spec, tmp_path, target):
    spec = load_spec(cluster_spec)
    if target == "kfp":
        source = compile_for_kubeflow("score", spec, STORE).executor("score")[0]["command"][-1]
    else:
        template = workflow_template(scoring_graph(spec, STORE))["spec"]["templates"][1]
        source = template["container"]["command"][2]
    (tmp_path / "userfold-0.0.1.dist-info").mkdir()
    (tmp_path / "userfold-0.0.1.dist-info/METADATA").write_text("Name: userfold\nVersion: 0.0.1\n")
    image = os.environ | {"PYTHONPATH": str(tmp_path)}
    command = [sys.executable, "-S", "-c", in_pod(source)]  # which can import nothing of ours
    done = subprocess.run(command, env=image, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr, done.stdout.count("\n")) == (2, "", 1)
    assert f"by userfold {version('userfold')} and its image has userfold 0.0.1" in done.stdout


def test_yaml_that_names_no_release_is_refused_and_someone_is_told(
    cluster_spec, tmp_path, webhook, monkeypatch, capsys
):
    monkeypatch.setenv("_KFP_RUNTIME", "true")
    run = {"spec": str(cluster_spec), "store": str(tmp_path / "store"), "run_id": "old"}
    page, verdict = dsl.HTML(uri=str(tmp_path / "page.html")), dsl.Metrics()
    with pytest.raises(SystemExit):
        run_step("snapshot", **run, inputs=None)
    assert "compiled by userfold 0.2.0 or earlier" in capsys.readouterr().out
    with pytest.raises(SystemExit):
        run_step("conclude", **run, report=page, verdict=verdict)
    [message] = webhook.messages
    assert "compile and upload it again" in message["message"]
    assert not (tmp_path / "store").exists()


def test_an_argo_workflow_that_names_no_release_is_refused(tmp_path):
    command = [sys.executable, "-m", "userfold.pipelines.argo_step", "check-outcome", "job"]
    command += [f"store={tmp_path}", "run_id=old", "spec={}"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2 and "compiled by userfold 0.2.0 or earlier" in done.stdout
