"""What all sections of the spec have in common."""

import re
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    StringConstraints,
    model_validator,
)

from ..errors import did_you_mean
from .yaml_text import Unquoted


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        for key in given:
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}. {did_you_mean(str(key), cls.model_fields)}")
        # `train:` with nothing under it means the defaults.
        return {key: value for key, value in given.items() if value is not None}


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


OneOrMore = BeforeValidator(_as_list)
Column = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Columns = Annotated[list[Column], OneOrMore]


def matching(pattern: str, what: str) -> Callable[[str], str]:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"{text!r} is not {what}.")
        return text

    return check


def is_class_path(text: str) -> bool:
    return re.fullmatch(_CLASS_PATH, text) is not None


def parse_size(size: str) -> int:
    number, unit = size.rstrip("KMGTi"), size.lstrip("0123456789.")
    return int(
        float(number) * (1024 if unit.endswith("i") else 1000) ** ("KMGT".index(unit[0]) + 1)
    )


def _with_types(value: Any) -> Any:
    """Options have no schema to type their scalars, so they are read as JSON would read them."""
    if isinstance(value, dict):
        return {key: _with_types(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_with_types, value))
    if not isinstance(value, Unquoted):
        return value
    if value.lower() in ("true", "false"):
        return value.lower() == "true"
    if re.fullmatch(r"-?(0|[1-9]\d*)", value):
        return int(value)
    is_float = re.fullmatch(r"-?(\d+\.\d*|\.\d+|\d+(?=e))(e[-+]?\d+)?", value, re.IGNORECASE)
    return float(value) if is_float else str(value)


_CLASS_PATH = r"\w+(\.\w+)*:\w+"
ClassPath = Annotated[str, AfterValidator(matching(_CLASS_PATH, "like package.module:Class"))]
Bytes = Annotated[str, AfterValidator(matching(r"\d+(\.\d+)?[KMGT]i?", "a size, such as 8Gi"))]
Options = Annotated[dict[str, Any], BeforeValidator(_with_types)]
