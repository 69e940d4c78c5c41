"""The retraining pipeline as a cluster needs it: with a run form, and settings for its pods."""

from typing import Any

from kfp import dsl

from ...core.images import kubernetes_name
from ...core.runs.run_form import path_default, spec_argument, store_default
from ...core.spec import Spec
from ...core.spec.cluster import Cluster
from ...core.spec.feasibility import require_runnable_on_cluster
from ...core.spec.overrides import NO_OVERRIDES
from ..compiler.compiled import CompiledPipeline
from ..compiler.ending import add_outcome_check, concluding
from ..compiler.pods import Pods
from ..compiler.run_form import pipeline_with_form
from ..score.pipeline import score_users
from .pipeline import retrain

_DESCRIPTION = "Retrains a model on per-user data, and makes it live if it passes the gate."


def compile_spec(spec: Spec | None, store: str, fixed_gpus: bool = False) -> CompiledPipeline:
    """Without a spec to bake in, the run form asks where one is."""
    if spec:
        require_runnable_on_cluster(spec)
    cluster = spec.cluster if spec else Cluster.model_validate({})
    defaults = _form_defaults(spec, cluster, store_default(store), fixed_gpus)
    baked_spec = spec_argument(spec) if spec else None
    scores_afterwards = spec is None or spec.scoring.after_retraining
    folds = spec.split.folds if spec else None
    checks_outcome = spec is None or bool(spec.fail_on)

    def pods_for(form: dict[str, Any]) -> Pods:
        images = form["image"], form.get("cpu_image", form["image"])
        return Pods(cluster, *images, spec.url_variables() if spec else [])

    def run_arguments(form: dict[str, Any]) -> dict[str, Any]:
        return {
            "spec": baked_spec or form["spec"],
            "store": form["store"],
            "run_id": dsl.PIPELINE_JOB_ID_PLACEHOLDER,
            "overrides": form["overrides"],
        }

    def add_steps(form: dict[str, Any]) -> None:
        retrain(
            pods_for(form),
            **run_arguments(form),
            data_path=form["data_path"],
            epochs=form["epochs"],
            learning_rate=form["learning_rate"],
            force=form["force"],
            gpus=form.get("gpus", str(cluster.gpus)),
            nodes=cluster.nodes,
            image=form["image"] if cluster.nodes > 1 else "",  # for the TrainJob's pods
            data_pods=cluster.data_pods,
            fold_pods=folds if folds and cluster.parallel_folds else 1,
        )

    # A task cannot come after one that is inside a condition, but it can come after a pipeline.
    nested_steps = pipeline_with_form("retrain", _DESCRIPTION, defaults, add_steps)

    def add_tasks(form: dict[str, Any]) -> None:
        pods, run = pods_for(form), run_arguments(form)
        with concluding(pods, "retrain", run):
            if not scores_afterwards and not checks_outcome:
                add_steps(form)
                return
            last_task = nested_steps(**form).set_caching_options(False)
            if scores_afterwards:
                last_task = score_users(pods, **run, after_retraining=True).after(last_task)
            if checks_outcome:
                add_outcome_check(pods, "retrain", run).after(last_task)

    name = kubernetes_name(spec.name) if spec else "userfold"
    return CompiledPipeline.compile(pipeline_with_form(name, _DESCRIPTION, defaults, add_tasks))


def _form_defaults(
    spec: Spec | None, cluster: Cluster, store: str, fixed_gpus: bool
) -> dict[str, Any]:
    """An epoch count or a learning rate of 0 follows the spec."""
    defaults: dict[str, Any] = {}
    if spec is None:
        defaults["spec"] = f"{store}/spec.yaml"
    defaults["data_path"] = path_default(spec.data.path if spec else None)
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
