"""This module gives a column one name, even if files differ in its case or padding."""

from collections.abc import Collection

from ..sniffing.column_names import normalize_name


class CanonicalNames:
    """A column's canonical name is the spec's spelling, or else that of the first file with it."""

    def __init__(self, spec_names: Collection[str]) -> None:
        self._canonical_names = set(spec_names)
        self._by_normalized_name = {normalize_name(name): name for name in spec_names}

    def match(self, names_in_file: list[str]) -> dict[str, str]:
        """Maps one file's column names to canonical names, and remembers the new ones."""
        renames: dict[str, str] = {}
        used_in_file = set(names_in_file)
        for name in names_in_file:
            canonical = self._by_normalized_name.setdefault(normalize_name(name), name)
            # A file that has both `x` and `X` has two columns.
            if name in self._canonical_names or canonical in used_in_file:
                canonical = name
            used_in_file.add(canonical)
            self._canonical_names.add(canonical)
            renames[name] = canonical
        return renames
