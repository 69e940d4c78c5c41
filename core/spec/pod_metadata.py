"""Validates labels, annotations and names by Kubernetes' rules, before any pod is refused."""

import re
from typing import Annotated

from pydantic import AfterValidator

_NAME = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_NAME_RULE = "at most 63 letters, digits, -, _ and ., with a letter or digit at both ends"
_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
#: Network policies and Argo find their pods by these.
_RESERVED_LABELS = r"app\.kubernetes\.io/name|(userfold|workflows\.argoproj\.io)/.*"
#: Argo and KFP replace these. They leave other templates alone, such as those of Vault.
_WORKFLOW_VARIABLE = re.compile(
    r"\{\{\s*([=$]|(workflow|inputs|outputs|tasks|steps|item|pod|node|retries|lastRetry)\b)"
)
#: Kubernetes allows more, but Argo copies them into a variable of each pod several times.
_MAX_ANNOTATION_BYTES = 16 << 10


def _is_subdomain(text: str) -> bool:
    return len(text) <= 253 and re.fullmatch(rf"{_DNS_LABEL}(\.{_DNS_LABEL})*", text) is not None


def _check_object_name(name: str) -> str:
    if not _is_subdomain(name):
        raise ValueError(
            f"{name!r} is not a Kubernetes name. Use at most 253 lower-case letters, digits, - "
            "and ., with a letter or digit at both ends."
        )
    return name


def _check_key(key: str, ignores_case: bool = False) -> None:
    prefix, slash, name = (key.lower() if ignores_case else key).rpartition("/")
    if not re.fullmatch(_NAME, name) or (slash and not _is_subdomain(prefix)):
        raise ValueError(
            f"Kubernetes refuses the key {key!r}. Use {_NAME_RULE}. A prefix such as example.com/ "
            "may come first."
        )


def _check_labels(labels: dict[str, str]) -> dict[str, str]:
    for key, value in labels.items():
        _check_key(key)
        if re.fullmatch(_RESERVED_LABELS, key):
            raise ValueError(f"the label {key} is set by userfold or Argo. Choose another key.")
        if value and not re.fullmatch(_NAME, value):
            raise ValueError(
                f"Kubernetes refuses {value!r} as the value of {key}. Use {_NAME_RULE}, or make "
                "it an annotation."
            )
    return labels


def _check_annotations(annotations: dict[str, str]) -> dict[str, str]:
    size = sum(len((key + value).encode()) for key, value in annotations.items())
    if size > _MAX_ANNOTATION_BYTES:
        raise ValueError(f"they have {size:,} bytes, and the limit is {_MAX_ANNOTATION_BYTES:,}.")
    for key, value in annotations.items():
        _check_key(key, ignores_case=True)
        if variable := _WORKFLOW_VARIABLE.search(value):
            raise ValueError(
                f"{key} holds {variable[0]!r}, which Argo would replace as a variable. Remove it."
            )
    return annotations


ObjectName = Annotated[str, AfterValidator(_check_object_name)]
Labels = Annotated[dict[str, str], AfterValidator(_check_labels)]
Annotations = Annotated[dict[str, str], AfterValidator(_check_annotations)]
