"""Weights and checkpoints are stored as safetensors files, with a JSON header in the metadata."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import safetensors.torch
from torch import Tensor

from ..documents import DamagedFile
from ..errors import Failure

_FORMAT = 1
#: A file's checksum is computed with this in the checksum's own place.
_BLANK_CHECKSUM = "0" * 64


class TensorFile(NamedTuple):
    """The content of a file that `write_tensors` made."""

    tensors: dict[str, Tensor]
    header: dict[str, Any]


def write_tensors(tensors: Mapping[str, Tensor], header: dict[str, Any]) -> bytes:
    # Tied weights share memory, which safetensors refuses, so each tensor is copied.
    copies = {name: value.detach().cpu().contiguous().clone() for name, value in tensors.items()}
    metadata = json.dumps({"checksum": _BLANK_CHECKSUM, "format": _FORMAT, **header})
    content = safetensors.torch.save(copies, {"userfold": metadata})
    digest = _checksum(content, _BLANK_CHECKSUM)
    return content.replace(_BLANK_CHECKSUM.encode(), digest.encode(), 1)


def read_tensors(content: bytes, source: str) -> TensorFile:
    """Parses a file's content. `source` names the file in error messages."""
    try:
        tensors = safetensors.torch.load(content)
        header = json.loads(_metadata(content)["userfold"])
    except (safetensors.SafetensorError, KeyError, ValueError):
        raise DamagedFile(
            f"{source} is cut short or damaged, or was not written by userfold."
        ) from None
    expected = header.pop("checksum", None)  # release 0.1.0 wrote none
    if expected is not None and _checksum(content, expected) != expected:
        raise DamagedFile(f"{source} is damaged: it does not match its checksum.")
    if header["format"] > _FORMAT:
        raise Failure(f"{source} was written by a newer version of userfold. Upgrade userfold.")
    return TensorFile(tensors, header)


def _checksum(content: bytes, stored_checksum: str) -> str:
    start = content.find(stored_checksum.encode())
    view = memoryview(content)
    digest = hashlib.sha256(view[:start])
    digest.update(_BLANK_CHECKSUM.encode())
    digest.update(view[start + len(_BLANK_CHECKSUM) :])
    return digest.hexdigest()


def _metadata(content: bytes) -> dict[str, str]:
    # The safetensors library reads metadata only from files on disk.
    size = int.from_bytes(content[:8], "little")
    return json.loads(content[8 : 8 + size])["__metadata__"]
