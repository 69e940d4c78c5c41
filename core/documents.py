"""Defines the JSON documents that userfold stores. Each carries the version of its format."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from .errors import Failure

#: The validation context for what userfold has stored. In it, the spec's sections skip unknown
#: keys, which a later release may have added.
STORED = {"is_stored": True}


def stored_as(key: str) -> Any:
    """Annotates a field whose key in stored JSON differs from its name in the code."""
    return Field(validation_alias=key, serialization_alias=key)


def left_out_if_empty(default: Any) -> Any:
    """Declares a field that is not stored while it is empty.

    Checkpoints are matched to their data by a hash of the stored schema, which must stay the same.
    """
    return Field(default, exclude_if=lambda value: not value)


class Record(BaseModel):
    """A record is a group of fields inside a document."""

    model_config = ConfigDict(defer_build=True, validate_by_name=True, serialize_by_alias=True)


class Document(Record):
    """A document is a whole JSON file. One in a format newer than `FORMAT` is refused."""

    FORMAT: ClassVar[int] = 1

    format: int = 1

    def to_bytes(self) -> bytes:
        return self.model_dump_json(indent=1).encode()

    @classmethod
    def from_bytes(cls, content: bytes, source: str) -> Self:
        """Parses a document. `source` names it in an error message."""
        try:
            cls._check_header(content, source)
            return cls.model_validate_json(content, context=STORED)
        except ValidationError as error:
            raise DamagedFile(f"{source} is damaged: {error.errors()[0]['msg']}.") from None

    @classmethod
    def _check_header(cls, content: bytes, source: str) -> None:
        stored_format = _Header.model_validate_json(content).format
        if stored_format > cls.FORMAT:
            raise Failure(
                f"{source} has format {stored_format}, but this userfold reads only formats up to "
                f"{cls.FORMAT}. Upgrade userfold."
            )


class _Header(Record):
    format: int = 1
    checksum: str | None = None


class ChecksummedDocument(Document):
    """The document holds a checksum of its own content, which format 1 did not have."""

    FORMAT = 2

    format: int = 2

    def to_bytes(self) -> bytes:
        fields = json.loads(self.model_dump_json()) | {"format": self.FORMAT}
        fields["checksum"] = fingerprint(fields)
        return json.dumps(fields, indent=1).encode()

    @classmethod
    def _check_header(cls, content: bytes, source: str) -> None:
        # The checksum comes first, so that a damaged format number does not ask for an upgrade.
        header = _Header.model_validate_json(content)
        if header.format != 1 or header.checksum is not None:
            fields = json.loads(content)
            fields.pop("checksum", None)
            if header.checksum != fingerprint(fields):
                raise DamagedFile(f"{source} is damaged: it does not match its checksum.")
        super()._check_header(content, source)


class DamagedFile(Failure):
    """A stored file is missing, or is not as it was written."""


@contextmanager
def explaining_damage(how_to_fix: str) -> Iterator[None]:
    """Adds the fix to the message of any DamagedFile, which by itself names only the file."""
    try:
        yield
    except DamagedFile as error:
        raise DamagedFile(f"{error} {how_to_fix}") from None


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def fingerprint(*parts: Any) -> str:
    """Returns a short, stable hash of JSON-like values and pydantic models."""
    text = json.dumps(parts, sort_keys=True, default=lambda model: model.model_dump(mode="json"))
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def seed_from(*parts: Any) -> int:
    """Returns a random seed that depends only on the given values."""
    return int(fingerprint(*parts)[:15], 16)
