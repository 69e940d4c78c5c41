"""Builds a run's spec from the fields of Kubeflow's run form."""

import json
from pathlib import Path

from ..errors import InputError, first_few
from ..locations import S3, absolute
from ..progress import emit
from ..sniffing.encoding import decode
from ..spec import Spec, load_spec, parse_spec
from ..spec.overrides import AS_IN_SPEC, split_overrides
from ..spec.schema import is_safe_name
from ..spec.yaml_text import parse_yaml
from ..store import locate

#: The scoring form's default for `as_of`.
NEWEST = "newest"
_UNNAMED = "unnamed"
_FIXED_KEYS = ("cluster.", "cluster=", "name=", "fail_on", "scoring.after_retraining", "scoring=")


def resolve_spec(
    spec: str, data_path: str, epochs: int, learning_rate: float, override_text: str
) -> Spec:
    """Loads the spec, and applies the form's other fields to it.

    `spec` is YAML text, or the path or URI of a YAML file. `override_text` holds `key=value`
    overrides, which take precedence over the other fields.
    """
    overrides = _form_overrides(data_path, epochs, learning_rate, override_text)
    if _is_yaml(spec):
        return parse_spec(spec, overrides)
    if spec.startswith(S3):
        return _load_from_bucket(spec, overrides)
    return load_spec(Path(spec), overrides)


def resolve_scoring_spec(spec: str, data_path: str, override_text: str) -> Spec:
    """In the scoring form, `data_path` is what to score."""
    job = resolve_spec(spec, "", 0, 0, override_text)
    if data_path.strip() in ("", AS_IN_SPEC):
        return job
    scoring = job.scoring.model_copy(update={"path": absolute(data_path.strip())})
    return job.model_copy(update={"scoring": scoring})


def _form_overrides(
    data_path: str, epochs: int, learning_rate: float, override_text: str
) -> list[str]:
    fields = {
        "data.path": data_path.strip(),
        "train.epochs": int(epochs),
        "train.learning_rate": learning_rate,
    }
    overrides = [
        f"{key}={json.dumps(str(value), ensure_ascii=False)}"
        for key, value in fields.items()
        if value not in ("", AS_IN_SPEC, 0)
    ]
    overrides += split_overrides(override_text)
    for override in overrides:
        if override.startswith(_FIXED_KEYS):
            raise InputError(
                f"{override!r} is fixed when the pipeline is compiled. Change the spec, and "
                "upload the pipeline again."
            )
    return overrides


def _load_from_bucket(uri: str, overrides: list[str]) -> Spec:
    store, path = locate(uri)
    content = store.read(path)
    if content is None:
        raise InputError(f"There is no spec at {uri}. Copy yours there, or give its URI.")
    spec = parse_spec(decode(content), overrides, source=uri, folder=uri.rpartition("/")[0])
    ignored_settings = spec.cluster.model_dump(
        exclude_defaults=True, exclude={"node_selector", "tolerations"}
    )
    if ignored_settings:
        emit(
            "warning",
            "This pipeline was compiled without the spec, so the cluster settings "
            f"{first_few(ignored_settings)} have no effect. To apply them, run `userfold upload` "
            "with the spec.",
        )
    return spec


def _is_yaml(spec: str) -> bool:
    return "\n" in spec or spec.lstrip().startswith("{")


def model_name(spec: str) -> str:
    """Returns the name that a run is recorded under, even if the rest of its spec is invalid."""
    try:
        if not _is_yaml(spec):
            store, path = locate(spec)
            spec = decode(store.read(path) or b"")
        document = parse_yaml(spec, "The spec")
    except InputError:  # `resolve_spec` reports it
        return _UNNAMED
    name = document.get("name") if isinstance(document, dict) else None
    return str(name) if isinstance(name, str) and is_safe_name(name) else _UNNAMED


def gpu_count(text: str) -> int:
    """Parses the form's `gpus` field."""
    if not text.isdecimal():
        raise InputError(f"gpus must be a whole number such as 0 or 1, not {text!r}.")
    return int(text)
