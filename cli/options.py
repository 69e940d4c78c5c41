"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

SpecFile = Annotated[Path, Argument(metavar="SPEC", help="The job's YAML file.")]
StoreUri = Annotated[
    str,
    Option(
        "--store", metavar="URI", envvar="USERFOLD_STORE", help="A folder or s3://bucket/prefix."
    ),
]
Overrides = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a key of the spec, as in train.epochs=10."),
]
AsJson = Annotated[bool, Option("--json", help="Print the result as JSON, and nothing else.")]
