"""Identifies a training job by its data and spec, in a way that outlasts an upgrade."""

from typing import Any

from ..documents import fingerprint
from ..io.files import SourceFile
from ..spec import Spec
from ..spec.schema import OPERATING_SECTIONS
from ..spec.train import LEARNING_RATE_WITH_CUTOFFS

JOB_KEY_PREFIX = "job-"

#: These change how a model is judged or where it runs, and not which model is trained.
_OTHER_SECTIONS = {"checks", "evaluate", "gate", "code", *OPERATING_SECTIONS}
#: The files are identified by their content, so a job stays the same when they move.
_PATH_KEYS = {"data.path", "data.users.path"}
#: Stored and compiled specs have every default filled in. Add a default here when it changes.
_EARLIER_DEFAULTS = {"train.patience": 5, "train.warmup_steps": 20, "train.average": True}


def job_key(spec: Spec, files: list[SourceFile], plugins: dict[str, str]) -> str:
    """Hashes what a model is made from, without userfold's code and without default settings."""
    fields = spec.model_dump(mode="json", exclude=_OTHER_SECTIONS, exclude_defaults=True)
    for table in (*fields.get("attributes", []), *fields.get("history", {}).get("logs", [])):
        table.pop("path", None)
    chosen = flatten_settings(fields)
    defaults = _EARLIER_DEFAULTS
    if spec.cutoffs:  # its default was that of every other job, which the dump has left out
        defaults = defaults | {"train.learning_rate": LEARNING_RATE_WITH_CUTOFFS}
    settings = {
        key: value
        for key, value in chosen.items()
        if key not in _PATH_KEYS and value != defaults.get(key)
    }
    contents = sorted(fingerprint(file.size, file.version, file.partitions) for file in files)
    return JOB_KEY_PREFIX + fingerprint(settings, contents, plugins)


def flatten_settings(section: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    settings = {}
    for key, value in section.items():
        if isinstance(value, dict):
            settings |= flatten_settings(value, f"{prefix}{key}.")
        else:
            settings[f"{prefix}{key}"] = value
    return settings
