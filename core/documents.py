"""Defines the JSON documents that userfold stores. Each carries the version of its format."""

import hashlib
import json
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from .errors import Failure


def stored_as(key: str) -> Any:
    """Annotates a field whose key in stored JSON differs from its name in the code."""
    return Field(validation_alias=key, serialization_alias=key)


class Record(BaseModel):
    """A record is a group of fields inside a document."""

    model_config = ConfigDict(defer_build=True, validate_by_name=True, serialize_by_alias=True)


class Document(Record):
    """A document is a whole JSON file. One in a format newer than `FORMAT` is refused."""

    FORMAT: ClassVar[int] = 1

    format: int = 1

    @model_validator(mode="before")
    @classmethod
    def _refuse_newer(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and fields.get("format", 1) > cls.FORMAT:
            raise Failure(
                f"This {cls.__name__} has format {fields['format']}, but this userfold reads "
                f"only formats up to {cls.FORMAT}. Upgrade userfold."
            )
        return fields

    def to_bytes(self) -> bytes:
        return self.model_dump_json(indent=1).encode()

    @classmethod
    def from_bytes(cls, content: bytes, source: str) -> Self:
        """Parses a document. `source` names it in an error message."""
        try:
            return cls.model_validate_json(content)
        except ValidationError as error:
            raise DamagedFile(f"{source} is damaged: {error.errors()[0]['msg']}.") from None


class DamagedFile(Failure):
    """A stored file is there but cannot be understood."""


def fingerprint(*parts: Any) -> str:
    """Returns a short, stable hash of JSON-like values and pydantic models."""
    text = json.dumps(parts, sort_keys=True, default=lambda model: model.model_dump(mode="json"))
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def seed_from(*parts: Any) -> int:
    """Returns a random seed that depends only on the given values."""
    return int(fingerprint(*parts)[:15], 16)
