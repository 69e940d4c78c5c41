"""Weights and checkpoints are stored as safetensors files, with a JSON header in the metadata."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import safetensors.torch
from torch import Tensor

from ..documents import DamagedFile
from ..errors import Failure

_FORMAT = 1


class TensorFile(NamedTuple):
    """The content of a file that `write_tensors` made."""

    tensors: dict[str, Tensor]
    header: dict[str, Any]


def write_tensors(tensors: Mapping[str, Tensor], header: dict[str, Any]) -> bytes:
    # Tied weights share memory, which safetensors refuses, so each tensor is copied.
    copies = {name: value.detach().cpu().contiguous().clone() for name, value in tensors.items()}
    return safetensors.torch.save(copies, {"userfold": json.dumps({"format": _FORMAT, **header})})


def read_tensors(content: bytes, source: str) -> TensorFile:
    """Parses a file's content. `source` names the file in error messages."""
    try:
        tensors = safetensors.torch.load(content)
        header = json.loads(_metadata(content)["userfold"])
    except (safetensors.SafetensorError, KeyError):
        raise DamagedFile(
            f"{source} is cut short or damaged, or was not written by userfold."
        ) from None
    if header["format"] > _FORMAT:
        raise Failure(f"{source} was written by a newer version of userfold. Upgrade userfold.")
    return TensorFile(tensors, header)


def _metadata(content: bytes) -> dict[str, str]:
    # The safetensors library reads metadata only from files on disk.
    size = int.from_bytes(content[:8], "little")
    return json.loads(content[8 : 8 + size])["__metadata__"]
