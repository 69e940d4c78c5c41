"""Weights and checkpoints: safetensors, with a JSON header of ours in its metadata."""

import json
from collections.abc import Mapping
from typing import Any

import safetensors.torch
from torch import Tensor

from ..documents import DamagedFile
from ..errors import Failure

_FORMAT = 1


def write_tensors(tensors: Mapping[str, Tensor], header: dict[str, Any]) -> bytes:
    # Copies, because tied weights share memory, which safetensors refuses.
    plain = {name: value.detach().cpu().contiguous().clone() for name, value in tensors.items()}
    return safetensors.torch.save(plain, {"userfold": json.dumps({"format": _FORMAT, **header})})


def read_tensors(content: bytes, source: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        tensors = safetensors.torch.load(content)
        size = int.from_bytes(content[:8], "little")
        header = json.loads(json.loads(content[8 : 8 + size])["__metadata__"]["userfold"])
    except (safetensors.SafetensorError, KeyError):
        raise DamagedFile(f"{source} is cut short, damaged or not userfold's.") from None
    if header["format"] > _FORMAT:
        raise Failure(f"{source} was written by a newer userfold. Upgrade.")
    return tensors, header
