"""Loads and validates a user's spec or a stored one from YAML, and writes it back as YAML."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ..documents import STORED, DamagedFile
from ..errors import InputError
from ..locations import absolute
from ..progress import emit
from .document import SpecDocument, read_spec_text
from .expressions import require_sound_shaping
from .feasibility import require_trainable
from .overrides import set_value
from .schema import Spec, is_safe_name
from .section import UnknownKey
from .yaml_text import parse_yaml, write_yaml

_MAX_PROBLEMS_SHOWN = 10
_SCORING_SECTIONS = ("name", "data", "targets", "code", "window", "split")


def load_spec(path: str | Path, overrides: Iterable[str] = ()) -> Spec:
    """Reads a spec file and its bases, and applies overrides such as `train.epochs=10`."""
    return validate_spec(read_document(path), overrides)


def read_document(path: str | Path, may_extend: bool = True) -> SpecDocument:
    path = Path(path)
    try:
        text = read_spec_text(path)
    except OSError as error:
        raise InputError(
            f"Cannot read the spec {path}: {error.strerror}. To create one, run `userfold init`."
        ) from None
    return SpecDocument(text, str(path), path.parent, (path,) if may_extend else None)


def parse_spec(
    text: str, overrides: Iterable[str] = (), source: str = "The spec", folder: str | Path = "."
) -> Spec:
    """Parses a whole spec. Errors name `source`, and relative paths start at `folder`."""
    return validate_spec(SpecDocument(text, source, folder, extending=None), overrides)


def validate_spec(document: SpecDocument, overrides: Iterable[str]) -> Spec:
    for override in overrides:
        document.override(override)
    try:
        spec = Spec.model_validate(document.values)
    except ValidationError as error:
        problems = [
            _describe_problem(problem) + _locate_problem(problem, document)
            for problem in error.errors()[:_MAX_PROBLEMS_SHOWN]
        ]
        bases = "".join(f", which extends {base}" for base in document.bases)
        heading = f"{document.source}{bases}{',' if bases else ''} is not valid:"
        raise InputError("\n  ".join([heading, *problems])) from None
    require_trainable(spec)
    require_sound_shaping(spec)
    return with_absolute_paths(spec, document)


def with_absolute_paths(spec: Spec, document: SpecDocument | None = None) -> Spec:
    """Returns a copy whose paths mean the same from any working directory.

    Each starts at the folder of the file that states it, or else at the working directory.
    """

    def folder_of(key: str) -> str | Path:
        return document.folder_of(key) if document else "."

    paths = {key: absolute(path, folder_of(key)) for key, path in spec.paths().items()}
    if spec.classes() and spec.code:
        paths["code"] = absolute(spec.code, folder_of("code"))
    elif spec.classes():
        paths["code"] = absolute(
            ".", document.folder_naming(spec.classes()[0]) if document else "."
        )
    if spec.train.resume and not is_safe_name(spec.train.resume):
        # A checkpoint's path is copied from a run's output, so it is not relative to the spec.
        paths["train.resume"] = absolute(spec.train.resume)
    return with_settings(spec, paths)


def with_settings(spec: Spec, settings: Mapping[str, Any]) -> Spec:
    """Returns a copy in which keys such as `data.path` have other values."""
    fields = spec.model_dump(exclude_unset=True, exclude_none=True)
    for key, value in settings.items():
        set_value(fields, key, value)
    return Spec.model_validate(fields)


def with_rows_to_score(spec: Spec, path: str) -> Spec:
    """Applies `--data` or the form's `data_path`. Only the spec's own rows are delivered."""
    path, scoring = absolute(path), spec.scoring
    if not scoring.source and path == (scoring.path or spec.data.path):
        return spec
    if scoring.write:
        emit(
            "warning",
            f"The table {scoring.write.table!r} keeps its rows, because these are not the spec's. "
            "To replace them, set scoring.path instead.",
        )
    return with_settings(spec, {"scoring.path": path, "scoring.write": None})


def dump_spec(spec: Spec) -> str:
    """Returns the spec as YAML, with every default filled in."""
    return write_yaml(spec.model_dump(mode="json"))


def _describe_problem(problem: Any) -> str:
    """Rewords one of pydantic's validation errors in terms of the spec's keys."""
    key = ".".join(str(part) for part in problem["loc"])
    if problem["type"] == "missing":
        return f"{key} is required. Add it."
    if problem["type"] == "value_error":
        text = str(problem["ctx"]["error"])
    elif key.endswith(("source", "write")):  # The input may be an address with a password.
        text = "expected keys such as `kind` below it. The address belongs in a variable."
    elif problem["type"] == "model_type":
        text = f"expected keys and values below it, not {problem['input']!r:.60}."
    else:
        text = f"{problem['msg'].replace('Input should', 'should')}, not {problem['input']!r:.60}."
    return f"{key}: {text}" if key else text


def _locate_problem(problem: Any, document: SpecDocument) -> str:
    """Names the file and the line, if the spec has several files."""
    parts = [str(part) for part in problem["loc"]]
    error = problem.get("ctx", {}).get("error")
    if isinstance(error, UnknownKey):
        parts.append(error.key)
    elif problem["type"] == "missing":
        parts.pop()
    origin = document.origin(".".join(parts)) if document.bases else None
    return f" ({origin.source}, line {origin.mark.line})" if origin else ""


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
