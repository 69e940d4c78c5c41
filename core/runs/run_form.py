"""Builds a run's spec from the fields of Kubeflow's run form."""

import base64
import json
import lzma

from ..errors import InputError, first_few
from ..locations import S3, absolute
from ..progress import emit
from ..spec import Spec, dump_spec, parse_spec
from ..spec.loading import read_document, validate_spec, with_rows_to_score
from ..spec.overrides import AS_IN_SPEC, flatten_settings, split_overrides
from ..spec.schema import is_safe_name
from ..spec.yaml_text import decode_yaml, is_expanded_in_pods, parse_yaml
from ..store import locate

#: In the form's `epochs`, this leaves the number to userfold.
AUTO = "auto"
_UNNAMED = "unnamed"
_FIXED_KEYS = ("cluster.", "cluster=", "name=", "fail_on", "scoring.after_retraining", "scoring=")
_COMPRESSED = "xz+base64:"
#: Linux allows 128 KiB in one argument or variable. A sub-graph holds the spec up to twice, and
#: Argo puts that twice into one variable of Kubeflow's driver pod.
_MAX_ARGUMENT_BYTES = 28_000


def spec_argument(spec: Spec) -> str:
    """Returns the spec as a compiled pipeline holds it: as YAML, compressed only if it must be."""
    text = dump_spec(spec)
    # On its way it is quoted twice as JSON, by Go, which also escapes these three signs.
    quoted_size = len(json.dumps(json.dumps(text))) + 6 * sum(map(text.count, "<>&"))
    if quoted_size <= _MAX_ARGUMENT_BYTES:
        return text
    compressed = _COMPRESSED + base64.b64encode(lzma.compress(text.encode())).decode()
    if len(compressed) > _MAX_ARGUMENT_BYTES:
        settings = flatten_settings(spec.model_dump(mode="json"))
        longest = max(settings, key=lambda key: len(str(settings[key])))
        raise InputError(
            f"The spec is too large for a pod's arguments: {len(compressed):,} bytes when "
            f"compressed, where {_MAX_ARGUMENT_BYTES:,} fit. Shorten {longest}, or copy the spec "
            "to the store and give its URI to the ready-made pipelines/userfold.yaml."
        )
    return compressed


def path_default(path: str | None) -> str:
    """Returns the form's default for `data_path`. Only inside the spec is a path safe."""
    return path if path and "$" not in path and not is_expanded_in_pods(path) else AS_IN_SPEC


def store_default(location: str) -> str:
    store = absolute(location)
    if is_expanded_in_pods(store):
        raise InputError(
            f"A pod would be given another store than {store}, because Kubernetes and Argo "
            "replace $$, $( and {{. Choose a location without them."
        )
    return store


def _decompressed(spec: str) -> str:
    if not spec.startswith(_COMPRESSED):
        return spec
    return lzma.decompress(base64.b64decode(spec.removeprefix(_COMPRESSED))).decode()


def resolve_spec(
    spec: str, override_text: str, data_path: str = "", epochs: str = "", learning_rate: str = ""
) -> Spec:
    """Loads the spec, and applies the form's other fields to it.

    `spec` comes from `spec_argument`, or is the path or URI of a YAML file. `override_text` holds
    `key=value` overrides, which take precedence over the other fields.
    """
    overrides = _form_overrides(data_path, epochs, learning_rate, override_text)
    spec = _decompressed(spec)
    if _is_yaml(spec):
        return parse_spec(spec, overrides)
    if spec.startswith(S3):
        return _load_from_bucket(spec, overrides)
    return validate_spec(read_document(spec, may_extend=False), overrides)


def resolve_scoring_spec(spec: str, data_path: str, override_text: str) -> Spec:
    """In the scoring form, `data_path` is what to score."""
    job = resolve_spec(spec, override_text)
    path = _typed_path(data_path)
    return with_rows_to_score(job, path) if path else job


def _typed_path(data_path: str) -> str | None:
    """Returns the path that was typed into the form, or None for the spec's own."""
    _refuse_dollars(data_path, "data_path", r"\x24, as in s3://data/\x24\x24/events")
    path = data_path.strip().replace(r"\x24", "$")
    return None if path in ("", AS_IN_SPEC) else path


def _refuse_dollars(text: str, field: str, spelling: str) -> None:
    """What was typed cannot be known, because it has passed through the arguments of pods."""
    if "$" in text:
        raise InputError(
            f"The form's field {field} holds a $, which may have been typed as $$: Kubernetes "
            f"turns that into $. Write each $ as {spelling}."
        )


def _form_overrides(
    data_path: str, epochs: str, learning_rate: str, override_text: str
) -> list[str]:
    overrides = []
    if path := _typed_path(data_path):
        overrides.append(f"data.path={json.dumps(path, ensure_ascii=False)}")
    for key, text in {"epochs": epochs.strip(), "learning_rate": learning_rate.strip()}.items():
        if text not in ("", AS_IN_SPEC, "0", "0.0"):
            overrides.append(f"train.{key}={json.dumps(None if text == AUTO else text)}")
    _refuse_dollars(override_text, "overrides", r'\x24 inside double quotes, as in "\x24\x24"')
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
    spec = parse_spec(
        decode_yaml(content, uri), overrides, source=uri, folder=uri.rpartition("/")[0]
    )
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
    spec = _decompressed(spec)
    try:
        if not _is_yaml(spec):
            store, path = locate(spec)
            spec = decode_yaml(store.read(path) or b"", spec)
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
