"""The compiled YAML, against each way in which Kubeflow would misread it."""

import json
import re
import subprocess
import sys
from itertools import pairwise

import jsonschema
import pytest
import yaml
from kfp import components, dsl
from support.flattening import flatten
from support.job import ROOT
from support.kubeflow import parse_strictly

from userfold.core import InputError
from userfold.core.runs.run_form import resolve_spec
from userfold.core.runs.steps import STEPS
from userfold.core.store import open_store
from userfold.pipelines.compiler.kubeflow import CompiledPipeline

FOLLOWED = ["--set=scoring.after_retraining=true", "--set=fail_on=rejected"]
PLATFORM = [
    "--set=cluster.pod_labels={example.com/team: crm}",
    "--set=cluster.pod_annotations.owner=Ada L.",
    "--set=cluster.image_pull_secrets=hub",
    "--set=cluster.time_limit={train: 6h, default: 5min}",
]


@pytest.fixture
def compile_with(command, cluster_spec, tmp_path):
    def compile_text(*arguments):
        command("compile", cluster_spec, "-o", tmp_path / "out.yaml", *arguments)
        return (tmp_path / "out.yaml").read_text()

    return compile_text


def test_committed_files_are_not_stale():
    check = [sys.executable, ROOT / "scripts/generate.py", "--check"]
    done = subprocess.run(check, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_run_form_is_short_and_has_every_default(compile_with):
    compiled = CompiledPipeline.from_yaml(
        compile_with("--image", "i:1", "--gpus", 2, "--store", "s3://a/b")
    )
    parse_strictly(*compiled)
    assert compiled.defaults == {
        "data_path": "s3://data/events",
        "epochs": "auto",
        "learning_rate": "0.004",
        "gpus": "2",  # as text, or the driver requests none
        "force": False,
        "overrides": "none",
    }
    arguments = compiled.tasks["snapshot"]["inputs"]["parameters"]
    assert arguments["run_id"]["runtimeValue"]["constant"] == dsl.PIPELINE_JOB_ID_PLACEHOLDER
    assert arguments["store"]["runtimeValue"]["constant"] == "s3://a/b"
    assert {compiled.executor(task)[0]["image"] for task in compiled.tasks} == {"i:1"}


@pytest.mark.parametrize("flags", [[], [*FOLLOWED, "--set=split.folds=2"], ["--pipeline=score"]])
def test_every_pod_gets_the_platforms_settings(compile_with, flags):
    flags = [*flags, *PLATFORM]
    metadata = {
        "labels": {"example.com/team": "crm", "app.kubernetes.io/name": "userfold-step"},
        "annotations": {"owner": "Ada L."},
    }
    compiled = CompiledPipeline.from_yaml(compile_with(*flags))
    parse_strictly(*compiled)
    workflow = yaml.safe_load(compile_with(*flags, "--target=argo"))["spec"]
    assert workflow["imagePullSecrets"] == [{"name": "hub"}]
    templates = {template["name"]: template for template in workflow["templates"]}
    for task in compiled.tasks:
        limit, deadline = ("6h", 22_200) if task.startswith("train") else ("5min", 900)
        deadline = 1800 if task == "conclude" else deadline
        container, pod = compiled.executor(task)
        assert pod["podMetadata"] == templates[task]["metadata"] == metadata
        assert pod["imagePullSecret"][0]["secretName"] == "hub"
        assert pod["activeDeadlineSeconds"] == templates[task]["activeDeadlineSeconds"]
        assert pod["activeDeadlineSeconds"] == str(deadline)
        for variables in (container["env"], templates[task]["container"]["env"]):
            assert {"name": "USERFOLD_TIME_LIMIT", "value": limit} in variables


@pytest.mark.parametrize("pods", [1, 3])
def test_only_the_data_steps_and_scoring_may_start_ray(compile_with, pods):
    compiled = CompiledPipeline.from_yaml(
        compile_with(*FOLLOWED, f"--set=cluster.data_pods={pods}")
    )
    on_ray = {task for task in compiled.tasks if "USERFOLD_RAY_JOB" in str(compiled.executor(task))}
    assert on_ray == ({"split-by-user", "compute-stats", "score"} if pods > 1 else set())


def test_only_the_train_step_gets_gpus_and_shared_memory(compile_with):
    settings = (
        "{gpu_resource: amd.com/gpu, cpu: 3, memory: 1.5Gi, shared_memory: 2Gi, cpu_image: s}"
    )
    compiled = CompiledPipeline.from_yaml(compile_with("--set", f"cluster={settings}"))
    for step in set(STEPS) - {"train"}:
        container, pod = compiled.executor(step)
        assert "accelerator" not in container["resources"] and container["image"] == "s"
        assert not pod.keys() & {"tolerations", "nodeSelector"}
    container, pod = compiled.executor("train")
    asked = container["resources"]
    assert (asked["resourceCpuLimit"], asked["resourceMemoryRequest"]) == ("3", "1536Mi")
    assert asked["accelerator"]["resourceType"] == "amd.com/gpu"
    inputs = compiled.tasks["train"]["inputs"]["parameters"]
    channel = asked["accelerator"]["resourceCount"].split("'")[1]
    assert inputs[channel] == inputs["gpus"] == {"componentInputParameter": channel}
    # Inside a condition, only what the group passes down can be resolved.
    [train] = [task for task in flatten(compiled) if task.name == "train"]
    assert train.inputs[channel] == {"componentInputParameter": "gpus"}
    assert [output["producerTask"] for output in train.conditions] == ["snapshot", "compute-stats"]
    passed = compiled.pipeline["components"]["comp-condition-3"]["inputDefinitions"]["parameters"]
    assert pod["nodeSelector"]["nodeSelectorJson"]["componentInputParameter"] in passed
    assert pod["tolerations"][0]["tolerationJson"]["componentInputParameter"] in passed
    shared = {"mountPath": "/dev/shm", "medium": "Memory", "sizeLimit": "2Gi"}
    assert shared.items() <= pod["emptyDirMounts"][1].items()


def test_without_gpus_nothing_of_them_is_left(compile_with):
    compiled = CompiledPipeline.from_yaml(
        compile_with("--gpus", 0, "--set", "cluster.node_selector.a=b")
    )
    container, pod = compiled.executor("train")
    assert "accelerator" not in container["resources"] and "gpus" not in compiled.defaults
    assert not pod.keys() & {"tolerations", "nodeSelector"}


def test_every_step_is_bounded_retried_uncached_and_has_the_secret(compile_with, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "never-in-yaml")
    text = compile_with()
    assert "never-in-yaml" not in text and "pip install" not in text
    compiled = CompiledPipeline.from_yaml(text)
    for step, task in compiled.tasks.items():
        container, pod = compiled.executor(step)
        bounds = {f"resource{a}{b}" for a in ("Cpu", "Memory") for b in ("Request", "Limit")}
        assert bounds <= container["resources"].keys()
        assert not task["cachingOptions"].get("enableCache")
        retry = task["retryPolicy"]
        assert retry["maxRetryCount"] == 2 and "policy" not in retry
        assert int(retry["backoffMaxDuration"].removesuffix("s")) > 7 * 86_400
        assert ("secretAsVolume" in pod) == (step == "conclude")  # for the address to notify
        [secret] = pod["secretAsEnv"]
        assert secret["secretName"] == "userfold-store" and "optional" not in secret
        assert pod["emptyDirMounts"][0]["mountPath"] == "/tmp"
        outputs = compiled.pipeline["components"][f"comp-{step}"]["outputDefinitions"]["artifacts"]
        assert not any(a != b and a.startswith(b) for a in outputs for b in outputs)


def test_a_retry_policy_is_opt_in(compile_with):
    compiled = CompiledPipeline.from_yaml(compile_with("--set", "cluster.retry_policy=Always"))
    assert "ALWAYS" in compiled.tasks["train"]["retryPolicy"]["policy"].upper()


def test_committed_components_fit_into_another_pipeline():
    def load(step):
        return components.load_component_from_file(str(ROOT / f"components/{step}/component.yaml"))

    @dsl.pipeline
    def only_splits(spec: str):
        frozen = load("snapshot")(spec=spec, store="s3://a", run_id=dsl.PIPELINE_JOB_ID_PLACEHOLDER)
        load("split_by_user")(inputs=frozen.outputs["inputs"])

    assert CompiledPipeline.compile(only_splits).tasks.keys() == {"snapshot", "split-by-user"}


def test_the_form_reaches_the_spec(cluster_spec):
    more = "train.seed=4; model.hidden=[8, 8] train.epochs=9"
    spec = resolve_spec(cluster_spec.read_text(), more, " s3://b/*.csv ", "5", "1e-5")
    assert (spec.data.path, spec.model.hidden) == ("s3://b/*.csv", [8, 8])
    assert (spec.train.epochs, spec.train.learning_rate, spec.train.seed) == (9, 1e-5, 4)
    text = cluster_spec.read_text() + "train: {epochs: 7}"
    typed = {"auto": None, "as in spec": 7, "0": 7, "": 7, " 12 ": 12}
    assert {epochs: resolve_spec(text, "", "", epochs).train.epochs for epochs in typed} == typed
    with pytest.raises(InputError, match=r"train\.epochs"):
        resolve_spec(text, "", "", "many")
    with pytest.raises(InputError, match="fixed when the pipeline is compiled"):
        resolve_spec(cluster_spec.read_text(), "cluster.memory=1Ti")


def test_the_ready_made_pipeline_reads_a_spec_from_the_store(cluster_spec, bucket):
    form = CompiledPipeline.from_yaml((ROOT / "pipelines/userfold.yaml").read_text()).defaults
    fields = [form[name] for name in ("overrides", "data_path", "epochs", "learning_rate")]
    with pytest.raises(InputError, match="no spec at"):
        resolve_spec(f"{bucket}/jobs/a.yaml", *fields)
    text = cluster_spec.read_text().replace("s3://data", "..") + "train: {epochs: 7}"
    open_store(bucket).write("jobs/a.yaml", text.encode())
    spec = resolve_spec(f"{bucket}/jobs/a.yaml", *fields)
    assert (spec.data.path, spec.train.epochs) == (f"{bucket}/events", 7)


def test_kubernetes_versions_are_named_by_their_content(compile_with):
    pipeline, version = yaml.safe_load_all(text := compile_with("--target", "kubernetes"))
    parse_strictly(version["spec"]["pipelineSpec"], version["spec"]["platformSpec"])
    assert version["spec"]["pipelineName"] == pipeline["metadata"]["name"] == "churn-v2"
    assert compile_with("--target", "kubernetes") == text
    assert version["metadata"]["name"] not in compile_with("--target", "kubernetes", "--gpus", 3)


def test_argo_objects_fit_their_schema_and_the_graph(compile_with, public):
    schema = json.loads((public / "contracts/argo-workflows.schema.json").read_text())
    for definition in schema["definitions"].values():
        if "properties" in definition:
            definition.setdefault("additionalProperties", False)
    template, cron = yaml.safe_load_all(compile_with("--target", "argo", "--cron", "0 2 * * 7"))
    scoring = yaml.safe_load(compile_with("--target=argo", "--pipeline=score"))
    longest = yaml.safe_load(compile_with("--target=argo", *FOLLOWED, *PLATFORM))
    for item in (template, cron, scoring, longest):
        assert item is cron or item["spec"]["onExit"] == "conclude"
        kind = {"$ref": f"#/definitions/io.argoproj.workflow.v1alpha1.{item['kind']}"}
        jsonschema.Draft7Validator(kind | {"definitions": schema["definitions"]}).validate(item)
    assert (cron["spec"]["schedules"], cron["spec"]["concurrencyPolicy"]) == (
        ["0 2 * * 0"],
        "Forbid",
    )
    nodes = template["spec"]["templates"][0]["dag"]["tasks"]
    assert tuple(node["name"] for node in nodes) == STEPS
    assert all(f"{before['name']}.Succeeded" in node["depends"] for before, node in pairwise(nodes))
    is_new = "{{tasks.snapshot.outputs.parameters.Output}} == true"
    is_sound = is_new + " && {{tasks.compute-stats.outputs.parameters.Output}} == true"
    assert [node.get("when") for node in nodes] == [None] + [is_new] * 2 + [is_sound] * 3


@pytest.mark.parametrize("pipeline", ["retrain", "score"])
def test_argo_heeds_the_store_that_a_run_names(compile_with, pipeline):
    flags = ["--target=argo", f"--pipeline={pipeline}", "--store=s3://real"]
    workflow = yaml.safe_load(compile_with(*flags))["spec"]
    assert {"name": "store", "value": "s3://real"} in workflow["arguments"]["parameters"]
    assert "s3://real" not in json.dumps(workflow["templates"])


def test_several_nodes_change_only_what_they_must(compile_with):
    settings = ["--gpus", 4, "--set", "cluster.nodes=2"]
    compiled = CompiledPipeline.from_yaml(compile_with(*settings))
    parse_strictly(*compiled)
    assert not any(
        "accelerator" in compiled.executor(task)[0]["resources"] for task in compiled.tasks
    )
    tasks = {task.name: task for task in flatten(compiled)}
    assert tasks.keys() == {*STEPS, "conclude"}
    assert tasks["train"].inputs["image"] == {"runtimeValue": {"constant": "team/userfold:1"}}


def test_one_output_is_called_report(compile_with):
    components = CompiledPipeline.from_yaml(compile_with()).pipeline["components"]
    assert [
        name
        for name, component in components.items()
        if "report" in component.get("outputDefinitions", {}).get("artifacts", {})
    ] == ["comp-export"]


def test_the_scoring_pipeline_needs_no_gpu(compile_with):
    text = compile_with("--pipeline=score", "--gpus=2", "--set=cluster.cpu_image=small")
    compiled = CompiledPipeline.from_yaml(text)
    parse_strictly(*compiled)
    assert (compiled.name, compiled.tasks.keys()) == ("churn-v2-score", {"score", "conclude"})
    assert compiled.defaults == {
        "data_path": "as in spec",
        "as_of": "newest",
        "overrides": "none",
    }
    container, _ = compiled.executor("score")
    assert "accelerator" not in container["resources"] and container["image"] == "small"


@pytest.mark.parametrize("flags", [[], FOLLOWED, ["--pipeline=score"]])
def test_the_exit_task_is_at_the_top_and_avoids_kubeflows_traps(compile_with, monkeypatch, flags):
    monkeypatch.setenv("USERFOLD_NOTIFY_URL", "json://never-in-yaml")
    text = compile_with(*flags)
    assert "never-in-yaml" not in text and "FinalStatus" not in text
    compiled = CompiledPipeline.from_yaml(text)
    parse_strictly(*compiled)
    exit_task = compiled.pipeline["root"]["dag"]["tasks"]["conclude"]
    assert exit_task["triggerPolicy"] == {"strategy": "ALL_UPSTREAM_TASKS_COMPLETED"}
    assert not any(task["cachingOptions"].get("enableCache") for task in compiled.tasks.values())


@pytest.mark.parametrize("file", ["userfold.yaml", "userfold-score.yaml"])
def test_a_ready_made_form_reads_plainly_and_its_image_reaches_every_group(file):
    compiled = CompiledPipeline.from_yaml((ROOT / "pipelines" / file).read_text())
    assert {"spec", "store", "image"} <= compiled.defaults.keys()
    assert not any(isinstance(default, float) for default in compiled.defaults.values())
    for task in flatten(compiled):
        channel = compiled.executor(task.name)[0]["image"].split("'")[1]
        assert task.inputs[channel] == {"componentInputParameter": "image"}


def test_scoring_follows_steps_that_may_have_been_skipped(compile_with):
    compiled = CompiledPipeline.from_yaml(compile_with(*FOLLOWED))
    tasks = {task.name: task for task in flatten(compiled)}
    assert set(tasks["score"].after) == set(STEPS) and not tasks["score"].conditions
    assert set(tasks["score"].optional_after) == set(STEPS[1:])
    assert tasks["check-outcome"].after == ["score"]
    channel = compiled.executor("train")[0]["resources"]["accelerator"]["resourceCount"]
    assert tasks["train"].inputs[channel.split("'")[1]] == {"componentInputParameter": "gpus"}


@pytest.mark.parametrize("target", ["kfp", "argo"])
@pytest.mark.parametrize(("parallel", "gpu_tasks"), [("true", 3), ("false", 1)])
def test_folds_get_a_gpu_pod_each_or_share_one(compile_with, target, parallel, gpu_tasks):
    def mentions_of_gpus(*overrides):
        return compile_with(f"--target={target}", "--gpus=1", *overrides).count("nvidia.com/gpu")

    in_folds = mentions_of_gpus("--set=split.folds=3", f"--set=cluster.parallel_folds={parallel}")
    in_pairs = mentions_of_gpus("--set=split.folds=2")
    for_one_model = mentions_of_gpus()
    for_each_pod = in_pairs - for_one_model
    assert for_each_pod > 0
    assert in_folds == for_one_model + (gpu_tasks - 1) * for_each_pod


def test_argo_and_kubeflow_wait_for_the_same_tasks(compile_with):
    flags = [*FOLLOWED, "--set=split.folds=3"]
    *on_kubeflow, _ = flatten(CompiledPipeline.from_yaml(compile_with(*flags)))
    text = compile_with(*flags, "--target=argo")
    assert "*id0" not in text  # a YAML alias
    dag = yaml.safe_load(text)["spec"]["templates"][0]["dag"]
    on_argo = {node["name"]: node for node in dag["tasks"]}
    assert on_argo.keys() == {task.name for task in on_kubeflow}
    for task in on_kubeflow:
        node = on_argo[task.name]
        depends = node.get("depends", "")
        assert set(re.findall(r"([\w-]+)\.Succeeded", depends)) == set(task.after)
        assert set(re.findall(r"([\w-]+)\.Skipped", depends)) == set(task.optional_after)
        deciding_tasks = [output["producerTask"] for output in task.conditions]
        assert re.findall(r"tasks\.([\w-]+)", node.get("when", "")) == deciding_tasks
