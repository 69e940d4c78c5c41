"""Reads a spec that userfold stored, possibly in an earlier or a later release."""

from typing import Any

from pydantic import ValidationError

from ..documents import STORED, DamagedFile
from ..errors import InputError
from .schema import Spec
from .yaml_text import parse_yaml

_SCORING_SECTIONS = ("name", "data", "targets", "code", "window", "split")


def parse_stored_spec(text: str, source: str) -> Spec:
    """Parses a bundle's spec, and skips the keys that this release does not know.

    If another release allowed settings for training that this one refuses, the result has only
    the sections that scoring needs, and defaults for the others.
    """
    try:
        document = parse_yaml(text, source)
    except InputError:
        raise DamagedFile(f"{source} is damaged: it is not valid YAML.") from None
    if not isinstance(document, dict):
        raise DamagedFile(f"{source} is damaged: it is not a YAML mapping.")
    try:
        return Spec.model_validate(document, context=STORED)
    except ValidationError:
        return _validate_scoring_sections(document, source)


def _validate_scoring_sections(document: dict[str, Any], source: str) -> Spec:
    needed = {key: document.get(key) for key in _SCORING_SECTIONS}
    model = document.get("model")
    if needed["code"] and isinstance(model, dict):  # `data.samples` requires the model's class
        needed["model"] = {"name": model.get("name")}
    try:
        return Spec.model_validate(needed, context=STORED)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"]))
        raise DamagedFile(
            f"{source} is damaged, or needs a newer userfold: {key}: {problem['msg']}."
        ) from None
