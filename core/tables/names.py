"""Column names match whatever their case and padding."""

import unicodedata
from collections.abc import Collection


def fold(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


class Spellings:
    """Settles on one spelling for each column: the spec's, or else the first file's."""

    def __init__(self, preferred: Collection[str]) -> None:
        self._known = set(preferred)
        self._by_fold = {fold(name): name for name in preferred}

    def settle(self, names: list[str]) -> dict[str, str]:
        """From a file's names to the settled ones."""
        settled: dict[str, str] = {}
        taken = set(names)
        for name in names:
            spelling = self._by_fold.setdefault(fold(name), name)
            if name in self._known or spelling in taken:  # `x` beside `X` is another column
                spelling = name
            taken.add(spelling)
            self._known.add(spelling)
            settled[name] = spelling
        return settled
