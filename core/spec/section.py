"""Defines the base class and the field types that the spec's sections share."""

import re
from collections.abc import Callable, Iterable
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    StringConstraints,
    ValidationInfo,
    model_validator,
)

from ..documents import STORED
from ..errors import did_you_mean
from .yaml_text import Unquoted

_CLASS_PATH = r"\w+(\.\w+)*:\w+"


class UnknownKey(ValueError):
    def __init__(self, key: str, known: Iterable[str]) -> None:
        super().__init__(f"unknown key {key!r}. {did_you_mean(key, known)}")
        self.key = key


class Section(BaseModel):
    """A section of the spec is immutable. It refuses unknown keys, except in a stored spec."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, fields: Any, info: ValidationInfo) -> Any:
        if not isinstance(fields, dict):
            return fields
        if info.context == STORED:
            fields = {key: value for key, value in fields.items() if key in cls.model_fields}
        for key in fields:
            if key not in cls.model_fields:
                raise UnknownKey(str(key), cls.model_fields)
        # `train:` with nothing under it means the defaults.
        return {key: value for key, value in fields.items() if value is not None}


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


#: Lets a list of one item be written as the item alone.
OneOrMore = BeforeValidator(_as_list)
Column = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Columns = Annotated[list[Column], OneOrMore]


def matching(pattern: str, expected: str) -> Callable[[str], str]:
    """Returns a validator for `pattern`. Its error says that the text is not `expected`."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"{text!r} is not {expected}.")
        return text

    return check


def is_class_path(text: str) -> bool:
    return re.fullmatch(_CLASS_PATH, text) is not None


def parse_size(size: str) -> int:
    """Returns the number of bytes in a size such as `8Gi` or `500M`."""
    number = float(size.rstrip("KMGTi"))
    unit = size.lstrip("0123456789.")
    base = 1024 if unit.endswith("i") else 1000
    exponent = "KMGT".index(unit[0]) + 1
    return int(number * base**exponent)


def _infer_types(value: Any) -> Any:
    """Converts unquoted scalars as JSON would, because options have no schema to give types."""
    if isinstance(value, dict):
        return {key: _infer_types(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_infer_types, value))
    if not isinstance(value, Unquoted):
        return value
    if value.lower() in ("true", "false"):
        return value.lower() == "true"
    if re.fullmatch(r"-?(0|[1-9]\d*)", value):
        return int(value)
    is_float = re.fullmatch(r"-?(\d+\.\d*|\.\d+|\d+(?=e))(e[-+]?\d+)?", value, re.IGNORECASE)
    return float(value) if is_float else str(value)


ClassPath = Annotated[
    str, AfterValidator(matching(_CLASS_PATH, "of the form package.module:Class"))
]
Bytes = Annotated[str, AfterValidator(matching(r"\d+(\.\d+)?[KMGT]i?", "a size, such as 8Gi"))]
Options = Annotated[dict[str, Any], BeforeValidator(_infer_types)]


def no_effect(section: Section, path: str, keys: list[str], reason: str) -> list[str]:
    """Returns a warning for each of the section's `keys` that differs from its default."""
    warnings = []
    for key in keys:
        default = type(section).model_fields[key].get_default(call_default_factory=True)
        if getattr(section, key) != default:
            warnings.append(f"{path}.{key} has no effect, because {reason}.")
    return warnings
