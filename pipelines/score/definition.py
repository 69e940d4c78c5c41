"""The scoring pipeline as a cluster needs it: with a run form, and settings for its pods."""

from typing import Any

from kfp import dsl

from ...core.images import kubernetes_name
from ...core.runs.run_form import path_default, spec_argument, store_default
from ...core.spec import Spec
from ...core.spec.cluster import Cluster
from ...core.spec.durations import NEWEST
from ...core.spec.overrides import AS_IN_SPEC, NO_OVERRIDES
from ..compiler.compiled import CompiledPipeline
from ..compiler.ending import add_outcome_check, concluding
from ..compiler.pods import Pods
from ..compiler.run_form import pipeline_with_form
from .pipeline import score_users

_DESCRIPTION = "Scores with the live model, and measures how well its earlier scores did."


def compile_scoring(spec: Spec | None, store: str) -> CompiledPipeline:
    """Without a spec to bake in, the run form asks where one is."""
    cluster = spec.cluster if spec else Cluster.model_validate({})

    def add_tasks(form: dict[str, Any]) -> None:
        pods = Pods(cluster, form["image"], form["image"], spec.url_variables() if spec else [])
        run = {
            "spec": spec_argument(spec) if spec else form["spec"],
            "store": form["store"],
            "run_id": dsl.PIPELINE_JOB_ID_PLACEHOLDER,
            "overrides": form["overrides"],
        }
        with concluding(pods, "score", run):
            score_task = score_users(pods, **run, data_path=form["data_path"], as_of=form["as_of"])
            if spec is None or "stopped" in spec.fail_on:
                add_outcome_check(pods, "score", run).after(score_task)

    store = store_default(store)
    defaults: dict[str, Any] = {} if spec else {"spec": f"{store}/spec.yaml"}
    defaults["data_path"] = AS_IN_SPEC
    if spec and "scoring" not in spec.sources():
        defaults["data_path"] = path_default(spec.scoring.path or spec.data.path)
    defaults["store"] = store
    defaults["as_of"] = NEWEST
    defaults["image"] = cluster.cpu_image or cluster.image
    defaults["overrides"] = NO_OVERRIDES
    name = f"{kubernetes_name(spec.name)[:46]}-score" if spec else "userfold-score"
    return CompiledPipeline.compile(pipeline_with_form(name, _DESCRIPTION, defaults, add_tasks))
