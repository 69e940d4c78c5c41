"""The graph as a cluster needs it: a run form in front, and settings for each step's pod."""

import inspect
import math
from typing import Any

from kfp import dsl, kubernetes

from ...core.images import kubernetes_name
from ...core.spec import Spec, dump_spec
from ...core.spec.cluster import CA_BUNDLE, SECRET_FOLDER, Cluster, PodKind
from ...core.spec.overrides import AS_IN_SPEC, NO_OVERRIDES
from ...core.spec.section import parse_size
from ..retrain.pipeline import add_steps

# Argo counts this from the first attempt and makes it the retry's deadline. KFP's default of
# an hour would cut a long training short.
_RETRY_WINDOW = "720h"


def run_form(spec: Spec | None, cluster: Cluster, store: str, ask_gpus: bool) -> dict[str, Any]:
    """The parameters and their defaults. An epoch count or a rate of 0 follows the spec."""
    form: dict[str, Any] = {} if spec else {"spec": f"{store}/spec.yaml"}
    form |= {
        "data_path": spec.data.path if spec else AS_IN_SPEC,
        "store": store,
        "epochs": (spec and spec.train.epochs) or 0,
        "learning_rate": spec.train.learning_rate if spec else 0.0,
        "gpus": str(cluster.gpus) if ask_gpus else None,  # the driver ignores an int
        "image": cluster.image,
        "cpu_image": cluster.cpu_image,
        "force": False,
        "overrides": NO_OVERRIDES,
    }
    return {name: default for name, default in form.items() if default is not None}


def define_pipeline(spec: Spec | None, store: str, fixed_gpus: bool = False) -> Any:
    """Without a spec to bake in, the form asks where one is."""
    cluster = spec.cluster if spec else Cluster.model_validate({})
    form = run_form(spec, cluster, store, ask_gpus=cluster.gpus > 0 and not fixed_gpus)

    def pipeline(*values: Any) -> None:
        request = {"spec": dump_spec(spec)} if spec else {}
        request |= dict(zip(form, values, strict=True))
        image = request.pop("image")
        cpu_image = request.pop("cpu_image", image)
        gpus = request.pop("gpus", str(cluster.gpus))
        request["run_id"] = dsl.PIPELINE_JOB_ID_PLACEHOLDER
        # With several nodes the step only watches a TrainJob, whose pods take the GPUs.
        delegation = {"nodes": cluster.nodes, "image": image} if cluster.nodes > 1 else {}
        tasks = add_steps(request, {"gpus": gpus, **delegation}, cluster.data_pods)
        for name, task in tasks.items():
            kind = _pod_kind(name, cluster)
            _equip(task, cluster, kind)
            task.set_container_image(image if kind == "train" else cpu_image)
        if cluster.gpus and not delegation:
            _give_gpus(tasks["train"], gpus, cluster, tasks["snapshot"])

    by_name = inspect.Parameter.POSITIONAL_OR_KEYWORD
    fields = [inspect.Parameter(n, by_name, default=v, annotation=type(v)) for n, v in form.items()]
    pipeline.__signature__ = inspect.Signature(fields)  # pyright: ignore[reportFunctionMemberAccess]
    return dsl.pipeline(
        pipeline,
        name=kubernetes_name(spec.name) if spec else "userfold",
        description="Retrains a model on per-user data, and makes it live if it holds up.",
    )


def _pod_kind(task: str, cluster: Cluster) -> PodKind:
    if task == "train":
        return "train" if cluster.nodes == 1 else "light"
    return "light" if task == "snapshot" else "step"


def _whole_memory(memory: str) -> str:
    """KFP refuses a fraction, which Kubernetes takes."""
    return f"{math.ceil(parse_size(memory) / 2**20)}Mi" if "." in memory else memory


def _equip(task: dsl.PipelineTask, cluster: Cluster, kind: PodKind) -> None:
    requests, limits = cluster.resources(kind)
    task.set_cpu_request(requests["cpu"]).set_cpu_limit(limits["cpu"])
    task.set_memory_request(_whole_memory(requests["memory"]))
    task.set_memory_limit(_whole_memory(limits["memory"]))
    policy = {"policy": cluster.retry_policy} if cluster.retry_policy else {}
    task.set_retry(cluster.retries, "30s", 2, _RETRY_WINDOW, **policy)
    if variables := cluster.secret_variables():
        kubernetes.use_secret_as_env(task, cluster.secret, {key: key for key in variables})
    if ca_bundle := cluster.ca_bundle_file():
        kubernetes.use_secret_as_volume(task, cluster.secret, SECRET_FOLDER)
        task.set_env_variable(CA_BUNDLE, ca_bundle)
    kubernetes.add_pod_label(task, "app.kubernetes.io/name", "userfold-step")
    kubernetes.empty_dir_mount(task, "userfold-tmp", "/tmp")
    if kind == "train":
        kubernetes.empty_dir_mount(
            task, "userfold-shm", "/dev/shm", "Memory", cluster.shared_memory
        )


def _give_gpus(
    task: dsl.PipelineTask, gpus: Any, cluster: Cluster, snapshot: dsl.PipelineTask
) -> None:
    task.set_accelerator_type(cluster.gpu_resource).set_accelerator_limit(gpus)
    if not isinstance(gpus, str):  # a field of the form, which may turn out to be 0
        kubernetes.add_node_selector_json(task, snapshot.outputs["node_selector"])
        kubernetes.add_toleration_json(task, snapshot.outputs["tolerations"])
        return
    selector, tolerations = cluster.placement(cluster.gpus)
    for label, value in selector.items():
        kubernetes.add_node_selector(task, label, value)
    for toleration in tolerations:
        kubernetes.add_toleration(task, **toleration)
