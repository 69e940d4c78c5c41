"""Compiles the pipeline for a cluster."""

from pathlib import Path

from kfp import compiler, dsl, kubernetes

from ..core.images import DEFAULT_IMAGE
from ..core.spec import Spec, dump_spec
from .graph import steps


def compile_pipeline(
    spec: Spec,
    output: str | Path,
    *,
    image: str = DEFAULT_IMAGE,
    gpus: int | None = None,
    store: str = "s3://userfold",
) -> None:
    """Write the pipeline's YAML, with the spec baked in."""
    count = spec.resources.gpus if gpus is None else gpus

    @dsl.pipeline(name=spec.name)
    def pipeline(store: str = store, force: bool = False) -> None:
        request = {"spec": dump_spec(spec), "run_id": dsl.PIPELINE_JOB_ID_PLACEHOLDER}
        for name, task in steps(str(count), store=store, force=force, **request):
            task.set_container_image(image)
            keys = ("AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
            kubernetes.use_secret_as_env(task, "userfold-store", {key: key for key in keys})
            if name == "train" and count:
                task.set_accelerator_type("nvidia.com/gpu").set_accelerator_limit(count)

    Path(output).parent.mkdir(parents=True, exist_ok=True)
    compiler.Compiler().compile(pipeline, str(output))
