"""Commands for a cluster."""

from pathlib import Path
from typing import Annotated

from typer import Option

from ..core.images import DEFAULT_IMAGE
from ..core.spec import load_spec
from .options import Overrides, SpecFile, StoreUri


def compile_spec(
    spec: SpecFile,
    output: Annotated[Path, Option("--output", "-o", help="The YAML file to write.")],
    image: Annotated[str, Option(help="The steps' container image.")] = DEFAULT_IMAGE,
    gpus: Annotated[int | None, Option(min=0, help="GPUs for the train step.")] = None,
    store: StoreUri = "s3://userfold",
    overrides: Overrides = None,
) -> None:
    """Compile the pipeline, with the spec baked in."""
    from ..pipelines import compile_pipeline

    compile_pipeline(load_spec(spec, overrides or []), output, image=image, gpus=gpus, store=store)
    print(f"Wrote {output}.")
