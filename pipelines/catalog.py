"""Compiles either pipeline by its name."""

from pathlib import Path

from ..core.errors import InputError, did_you_mean
from ..core.locations import DEFAULT_CLUSTER_STORE
from ..core.spec import Spec
from .compiler.compiled import CompiledPipeline
from .compiler.targets import write_pipeline
from .retrain.definition import compile_spec
from .score.definition import compile_scoring

PIPELINES = ("retrain", "score")


def compile_pipeline(
    spec: Spec,
    output: str | Path,
    *,
    store: str = DEFAULT_CLUSTER_STORE,
    target: str = "kfp",
    cron: str | None = None,
    pipeline: str = "retrain",
) -> None:
    """Write YAML with the spec baked in. `cron` adds a CronWorkflow to the `argo` target."""
    # Argo takes no resource limit from a parameter.
    compiled = compile_named(pipeline, spec, store, fixed_gpus=target == "argo")
    write_pipeline(compiled, spec, output, target, cron)


def compile_named(
    pipeline: str, spec: Spec, store: str, fixed_gpus: bool = False
) -> CompiledPipeline:
    if pipeline not in PIPELINES:
        raise InputError(f"There is no pipeline {pipeline!r}. {did_you_mean(pipeline, PIPELINES)}")
    if pipeline == "score":
        return compile_scoring(spec, store)
    return compile_spec(spec, store, fixed_gpus)
