"""Reads and checks the JSON header of a safetensors file, without importing torch."""

import hashlib
import json
from typing import Any

import safetensors

from ..documents import DamagedFile
from ..errors import Failure

FORMAT = 2
#: A file's checksum is computed with this in the checksum's own place.
BLANK_CHECKSUM = "0" * 64


def read_header(content: bytes, source: str) -> dict[str, Any]:
    """Checks that a file's content is whole, and returns its header. `source` names the file."""
    try:
        safetensors.deserialize(content)  # this checks the tensors' offsets
        header = json.loads(_metadata(content)["userfold"])
    except (safetensors.SafetensorError, KeyError, ValueError):
        raise DamagedFile(
            f"{source} is cut short or damaged, or was not written by userfold."
        ) from None
    expected = header.pop("checksum", None)  # release 0.1.0 wrote none
    if expected is not None and checksum(content, expected) != expected:
        raise DamagedFile(f"{source} is damaged: it does not match its checksum.")
    if header["format"] > FORMAT:
        raise Failure(f"{source} was written by a newer version of userfold. Upgrade userfold.")
    return header


def checksum(content: bytes, stored_checksum: str) -> str:
    start = content.find(stored_checksum.encode())
    view = memoryview(content)
    digest = hashlib.sha256(view[:start])
    digest.update(BLANK_CHECKSUM.encode())
    digest.update(view[start + len(BLANK_CHECKSUM) :])
    return digest.hexdigest()


def _metadata(content: bytes) -> dict[str, str]:
    # The safetensors library reads metadata only from files on disk.
    size = int.from_bytes(content[:8], "little")
    return json.loads(content[8 : 8 + size])["__metadata__"]
