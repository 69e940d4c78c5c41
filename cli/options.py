"""Declares the arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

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
        help="The address of Kubeflow's UI, for links. By default, --host.",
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
