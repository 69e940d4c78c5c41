"""Weights and checkpoints are stored as safetensors files, with a JSON header in the metadata."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import safetensors.torch
from torch import Tensor

from .tensor_header import BLANK_CHECKSUM, FORMAT, checksum, read_header


class TensorFile(NamedTuple):
    """The content of a file that `write_tensors` made."""

    tensors: dict[str, Tensor]
    header: dict[str, Any]


def write_tensors(tensors: Mapping[str, Tensor], header: dict[str, Any]) -> bytes:
    # Tied weights share memory, which safetensors refuses, so each tensor is copied.
    copies = {name: value.detach().cpu().contiguous().clone() for name, value in tensors.items()}
    metadata = json.dumps({"checksum": BLANK_CHECKSUM, **header, "format": FORMAT})
    content = safetensors.torch.save(copies, {"userfold": metadata})
    digest = checksum(content, BLANK_CHECKSUM)
    return content.replace(BLANK_CHECKSUM.encode(), digest.encode(), 1)


def read_tensors(content: bytes, source: str) -> TensorFile:
    """Parses a file's content. `source` names the file in error messages."""
    header = read_header(content, source)
    return TensorFile(safetensors.torch.load(content), header)
