"""Declares the arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

SpecFile = Annotated[Path, Argument(metavar="SPEC", help="The spec's YAML file.")]
StoreUri = Annotated[
    str,
    Option(
        "--store",
        metavar="URI",
        envvar="USERFOLD_STORE",
        help="Where models and runs are stored: a folder or s3://bucket/prefix.",
    ),
]
Overrides = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a key of the spec, as in train.epochs=10."),
]
Name = Annotated[str, Argument(metavar="NAME", help="The model's name, as in its spec.")]
OptionalName = Annotated[
    str | None,
    Argument(metavar="[NAME]", help="A model's name. By default, all models in the store."),
]
Force = Annotated[
    bool, Option("--force", help="Run every step again, even if its output is cached.")
]
AsJson = Annotated[bool, Option("--json", help="Print the result as JSON, and nothing else.")]
AsOf = Annotated[
    str | None,
    Option(
        metavar="TIME",
        help="With cut-offs, score users at this time. By default, a whole log's end.",
    ),
]
RayAddress = Annotated[
    str | None,
    Option(
        "--ray",
        metavar="ADDRESS",
        help="Run the data steps and scoring on this Ray cluster. `local` starts one.",
    ),
]
NoPromote = Annotated[
    bool,
    Option("--no-promote", help="Run every step, but change nothing live. Sets gate.promote."),
]
FailOn = Annotated[
    str | None,
    Option(
        metavar="OUTCOMES",
        help="Fail with exit status 3 on these outcomes, as in rejected,stopped. Sets fail_on.",
    ),
]
Pipeline = Annotated[
    Literal["retrain", "score"], Option(help="Which of the two pipelines is meant.")
]

Image = Annotated[str | None, Option(help="The container image for the steps. Sets cluster.image.")]
Gpus = Annotated[
    int | None, Option(min=0, help="The number of GPUs for the train step. Sets cluster.gpus.")
]
Host = Annotated[
    str | None,
    Option(
        envvar="KF_PIPELINES_ENDPOINT",
        metavar="URL",
        help="The address of the Kubeflow Pipelines API.",
    ),
]
UiUrl = Annotated[
    str | None,
    Option(
        envvar="KF_PIPELINES_UI_ENDPOINT",
        metavar="URL",
        help="The address of Kubeflow's UI, for links. By default, --host if it serves the UI.",
    ),
]
Namespace = Annotated[
    str | None,
    Option("--namespace", "-n", envvar="USERFOLD_NAMESPACE", help="Your Kubeflow namespace."),
]
CaFile = Annotated[
    Path | None,
    Option(
        envvar="USERFOLD_CA_FILE",
        exists=True,
        dir_okay=False,
        help="A PEM file with the private CA that signed the certificate of --host.",
    ),
]


def outcome_overrides(fail_on: str | None, no_promote: bool = False) -> list[str]:
    """Returns the spec overrides that --fail-on and --no-promote stand for."""
    overrides = [] if fail_on is None else [f"fail_on=[{fail_on}]"]
    if no_promote:
        overrides.append("gate.promote=false")
    return overrides
