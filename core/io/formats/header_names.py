"""This module compares column names regardless of their case and padding."""

import unicodedata
from collections.abc import Iterable


def normalize_name(name: str) -> str:
    """Returns the form in which names are compared, so that " User  ID" matches "user id"."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def normalize_names(names: Iterable[str]) -> list[str]:
    return [normalize_name(name) for name in names]


def find_name(wanted: str, names: Iterable[str]) -> str | None:
    """Returns a name as it is spelled among `names`, or None if it is not there."""
    return next((name for name in names if normalize_name(name) == normalize_name(wanted)), None)
