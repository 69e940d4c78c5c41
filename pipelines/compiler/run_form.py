"""Defines a KFP pipeline whose parameters depend on the spec."""

import inspect
from collections.abc import Callable
from typing import Any

from kfp import dsl


def pipeline_with_form(
    name: str,
    description: str,
    defaults: dict[str, Any],
    add_tasks: Callable[[dict[str, Any]], None],
) -> Any:
    """`defaults` are the run form's fields. `add_tasks` gets the parameters by those names."""

    def pipeline(*parameters: Any) -> None:
        add_tasks(dict(zip(defaults, parameters, strict=True)))

    # KFP reads a pipeline's parameters from its function's signature.
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    fields = [
        inspect.Parameter(field, kind, default=default, annotation=type(default))
        for field, default in defaults.items()
    ]
    pipeline.__signature__ = inspect.Signature(fields)  # pyright: ignore[reportFunctionMemberAccess]
    return dsl.pipeline(pipeline, name=name, description=description)
