"""Reads a spec's settings, merged over those of the file that it `extends`, before validation."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import InputError, prefixing_errors
from .overrides import apply_override, key_of, set_value
from .yaml_text import MAX_BYTES, Mark, decode_yaml, parse_yaml_with_marks

_MAX_FILES = 10
#: Each of these says where a table is, so stating one drops the others. An inherited `path` would
#: otherwise override a `source` in silence.
_PLACE_KEYS = ("path", "source", "url_variable")
_SECTIONS_WITH_A_PLACE = re.compile(
    r"(data(\.users)?|scoring(\.write)?|attributes|history\.logs)(\.join|\.\d+)*(\.source)?"
)


class Origin(NamedTuple):
    source: str  # as messages call the file
    folder: str | Path  # at which its relative paths start
    mark: Mark


class SpecDocument:
    """Holds the settings as plain values, and knows which file states each of them."""

    def __init__(
        self, text: str, source: str, folder: str | Path, extending: tuple[Path, ...] | None
    ) -> None:
        """`extending` lists the files that have led here. With None, no other file may be read."""
        settings, marks = parse_yaml_with_marks(text, source)
        if not isinstance(settings, dict):
            raise InputError(
                f"{source} must be a YAML mapping with the keys name, data and targets."
            )
        self.source = source
        self.folder = folder
        self.values: dict[str, Any] = {}
        self.bases: list[Path] = []  # the files that it extends, the nearest first
        self._origins: dict[str, Origin] = {}
        if (base_name := settings.pop("extends", None)) is not None:
            location = f"{source}, line {marks['extends'].line}"
            self._inherit(base_name, location, extending)

        def is_blank(key: str) -> bool:
            return key in marks and marks[key].scalar == ""

        # Messages name a setting as `checks.units: warn`, so that line works as it is.
        dotted = {key: settings.pop(key) for key in list(settings) if "." in key}
        self._merge(self.values, settings, "", is_blank)
        for key, value in dotted.items():
            self._set(key, value, is_blank)
        for key, mark in marks.items():
            self._origins[_plain(key)] = Origin(source, folder, mark)
        self._drop_inherited_places(self.values, "")

    def _inherit(self, name: Any, location: str, extending: tuple[Path, ...] | None) -> None:
        if extending is None:
            raise InputError(
                f"{location}: a pod cannot follow `extends`. Give this spec to `userfold upload` "
                "or `userfold submit`, which merge the files."
            )
        if not isinstance(name, str) or not name.strip() or "://" in name or "\0" in name:
            raise InputError(f"{location}: `extends` takes one local file, such as base.yaml.")
        file = Path(self.folder, Path(name).expanduser())
        try:
            text = read_spec_text(file)
        except OSError as error:
            raise InputError(
                f"{location}: cannot read {file}, which it extends: {error.strerror}. The path "
                "starts at this spec's folder."
            ) from None
        if any(file.samefile(earlier) for earlier in extending):
            chain = " extends ".join(map(str, [*extending, file]))
            raise InputError(f"{location}: the specs form a cycle: {chain}. Remove one `extends`.")
        if len(extending) >= _MAX_FILES:
            raise InputError(f"{location}: `extends` may join at most {_MAX_FILES} files.")
        base = SpecDocument(text, str(file), file.parent, (*extending, file))
        self.values, self._origins, self.bases = base.values, base._origins, [file, *base.bases]

    def _merge(
        self,
        inherited: dict[str, Any],
        own: dict[str, Any],
        prefix: str,
        is_blank: Callable[[str], bool],
    ) -> None:
        """Mappings merge key by key, `null` removes a key, and all else replaces it."""
        for name, value in own.items():
            key, old = prefix + name, inherited.get(name)
            if isinstance(value, dict) and isinstance(old, dict) and _is_same_kind(value, old):
                self._merge(old, value, f"{key}.", is_blank)
            elif value is None and name in inherited:
                # A section whose lines are all commented out must not undo the base's.
                if not is_blank(key):
                    del inherited[name]
            else:
                inherited[name] = value

    def _set(self, key: str, value: Any, is_blank: Callable[[str], bool]) -> None:
        """A dotted key treats the base's settings as the same key does when it is nested."""
        *path, name = key.split(".")
        section: Any = self.values
        for part in path:
            section = section.get(part) if isinstance(section, dict) else None
        if self.bases and isinstance(section, dict):
            self._merge(section, {name: value}, key.removesuffix(name), is_blank)
            return
        with prefixing_errors(self.source):
            set_value(self.values, key, value)

    def _drop_inherited_places(self, section: Any, key: str) -> None:
        if isinstance(section, dict) and _SECTIONS_WITH_A_PLACE.fullmatch(key):
            places = [name for name in _PLACE_KEYS if section.get(name) is not None]
            own = [name for name in places if self._is_own(f"{key}.{name}")]
            for name in set(places) - set(own) if own else ():
                del section[name]
        if isinstance(section, dict | list):
            for name, value in section.items() if isinstance(section, dict) else enumerate(section):
                self._drop_inherited_places(value, f"{key}.{name}".lstrip("."))

    def _is_own(self, key: str) -> bool:
        origin = self.origin(key)
        return origin is not None and origin.source == self.source

    def override(self, override: str) -> None:
        apply_override(self.values, override)
        if "extends" in self.values:
            raise InputError("`extends` cannot be an override. Write it in the spec's file.")
        key = _plain(key_of(override))
        self._origins = {
            other: origin
            for other, origin in self._origins.items()
            if not f"{other}.".startswith(f"{key}.")
        }

    def origin(self, key: str) -> Origin | None:
        """Returns None for a key that no file states, or that an override has set."""
        return self._origins.get(_plain(key)) if key else None

    def folder_of(self, key: str) -> str | Path:
        origin = self.origin(key)
        return origin.folder if origin else self.folder

    def folder_naming(self, text: str) -> str | Path:
        """Returns the folder of the file that has this value."""
        origins = (origin for origin in self._origins.values() if origin.mark.scalar == text)
        return next((origin.folder for origin in origins), self.folder)


def read_spec_text(file: Path) -> str:
    with file.open("rb") as stream:
        return decode_yaml(stream.read(MAX_BYTES + 1), str(file))


def _is_same_kind(own: dict[str, Any], inherited: dict[str, Any]) -> bool:
    """A database of another kind has other keys."""
    return "kind" not in own or own["kind"] == inherited.get("kind", own["kind"])


def _plain(key: str) -> str:
    """A list of one section may be written as that section alone, so both get the same key."""
    return re.sub(r"\.0(?=\.|$)", "", key)
