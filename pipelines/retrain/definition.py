"""The retraining pipeline as a cluster needs it: with a run form, and settings for its pods."""

from pathlib import Path
from typing import Any

from kfp import dsl

from ...core.images import kubernetes_name
from ...core.locations import DEFAULT_CLUSTER_STORE, absolute
from ...core.spec import Spec, dump_spec
from ...core.spec.cluster import Cluster
from ...core.spec.feasibility import require_runnable_on_cluster
from ...core.spec.overrides import AS_IN_SPEC, NO_OVERRIDES
from ..compiler.compiled import CompiledPipeline
from ..compiler.pods import ClusterPods
from ..compiler.run_form import pipeline_with_form
from ..compiler.targets import write_pipeline
from .pipeline import retrain

_DESCRIPTION = "Retrains a model on per-user data, and makes it live if it passes the gate."


def compile_pipeline(
    spec: Spec,
    output: str | Path,
    *,
    store: str = DEFAULT_CLUSTER_STORE,
    target: str = "kfp",
    cron: str | None = None,
) -> None:
    """Write YAML with the spec baked in. `cron` adds a CronWorkflow to the `argo` target."""
    # Argo takes no resource limit from a parameter.
    compiled = compile_spec(spec, store, fixed_gpus=target == "argo")
    write_pipeline(compiled, spec, output, target, cron)


def compile_spec(spec: Spec | None, store: str, fixed_gpus: bool = False) -> CompiledPipeline:
    """Without a spec to bake in, the run form asks where one is."""
    if spec:
        require_runnable_on_cluster(spec)
    cluster = spec.cluster if spec else Cluster.model_validate({})

    def add_tasks(form: dict[str, Any]) -> None:
        retrain(
            ClusterPods(cluster, form["image"], form.get("cpu_image", form["image"])),
            spec=dump_spec(spec) if spec else form["spec"],
            store=form["store"],
            run_id=dsl.PIPELINE_JOB_ID_PLACEHOLDER,
            data_path=form["data_path"],
            epochs=form["epochs"],
            learning_rate=form["learning_rate"],
            overrides=form["overrides"],
            force=form["force"],
            gpus=form.get("gpus", str(cluster.gpus)),
            nodes=cluster.nodes,
            image=form["image"] if cluster.nodes > 1 else "",  # for the TrainJob's pods
            data_pods=cluster.data_pods,
        )

    name = kubernetes_name(spec.name) if spec else "userfold"
    defaults = _form_defaults(spec, cluster, absolute(store), fixed_gpus)
    return CompiledPipeline.compile(pipeline_with_form(name, _DESCRIPTION, defaults, add_tasks))


def _form_defaults(
    spec: Spec | None, cluster: Cluster, store: str, fixed_gpus: bool
) -> dict[str, Any]:
    """An epoch count or a learning rate of 0 follows the spec."""
    defaults: dict[str, Any] = {}
    if spec is None:
        defaults["spec"] = f"{store}/spec.yaml"
    defaults["data_path"] = spec.data.path if spec else AS_IN_SPEC
    defaults["store"] = store
    defaults["epochs"] = (spec.train.epochs or 0) if spec else 0
    defaults["learning_rate"] = spec.train.learning_rate if spec else 0.0
    if cluster.gpus and not fixed_gpus:
        defaults["gpus"] = str(cluster.gpus)  # Kubeflow's driver ignores an int
    defaults["image"] = cluster.image
    if cluster.cpu_image:
        defaults["cpu_image"] = cluster.cpu_image
    defaults["force"] = False
    defaults["overrides"] = NO_OVERRIDES
    return defaults
