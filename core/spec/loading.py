"""From YAML text to a validated spec, and back."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from ..encodings import decode
from ..errors import InputError
from ..locations import absolute
from .overrides import apply_override
from .schema import Spec
from .yaml_text import MAX_BYTES, parse_yaml


def load_spec(path: str | Path, overrides: Iterable[str] = ()) -> Spec:
    """Read a spec file, applying overrides such as `train.epochs=10`."""
    path = Path(path)
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(
            f"Cannot read the spec {path}: {error.strerror}. `userfold init` writes one."
        ) from None
    return parse_spec(decode(content), overrides, source=str(path), folder=path.parent)


def parse_spec(
    text: str, overrides: Iterable[str] = (), source: str = "The spec", folder: str | Path = "."
) -> Spec:
    document = parse_yaml(text, source)
    if not isinstance(document, dict):
        raise InputError(f"{source} must be a YAML mapping with the keys name, data and targets.")
    for override in overrides:
        apply_override(document, override)
    try:
        spec = Spec.model_validate(document)
    except ValidationError as error:
        problems = "".join(f"\n  {_explain(problem)}" for problem in error.errors()[:10])
        raise InputError(f"{source} is not valid:{problems}") from None
    data = spec.data.model_copy(update={"path": absolute(spec.data.path, folder)})
    if data.users:
        lookup = data.users.model_copy(update={"path": absolute(data.users.path, folder)})
        data = data.model_copy(update={"users": lookup})
    return spec.model_copy(update={"data": data})


def dump_spec(spec: Spec) -> str:
    """The spec with every default filled in."""
    return yaml.safe_dump(spec.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


def _explain(problem: Any) -> str:
    key = ".".join(str(part) for part in problem["loc"])
    if problem["type"] == "missing":
        return f"{key} is required. Add it."
    if problem["type"] == "value_error":
        text = str(problem["ctx"]["error"])
    elif problem["type"] == "model_type":
        text = f"expected keys and values below it, not {problem['input']!r:.60}."
    else:
        text = f"{problem['msg'].replace('Input should', 'should')}, not {problem['input']!r:.60}."
    return f"{key}: {text}" if key else text
