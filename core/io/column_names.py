"""Matches column names regardless of case and padding, and guesses what a name holds."""

import re
import unicodedata
from collections.abc import Collection, Iterable

_CODE_WORDS = ("id", "no", "key", "sku", "zip", "ean", "upc", "isbn")
_DATE_WORDS = {
    *("date", "datetime", "timestamp", "ts", "dt", "at", "on", "since", "from", "to", "until"),
    *("start", "end", "expiry", "expires", "birth", "birthday", "born", "dob", "signup", "last"),
}
_QUANTITY_WORDS = {"quantity", "qty", "units", "menge"}
_PRICE_WORDS = {"price", "unitprice", "preis", "einzelpreis"}
_AMOUNT_WORDS = {"amount", "spend", "revenue", "total", "sales", "value", "turnover", "extended"}


def names_codes(name: str) -> bool:
    """Says whether a name such as `InvoiceNo` or `store_id` is that of codes, not quantities."""
    last_word = _words(name)[-1]
    return last_word in _CODE_WORDS or last_word.endswith("code")


def names_dates(name: str) -> bool:
    """Says whether a name such as `valid_to` or `shipped` may be that of dates."""
    words = _words(name)
    is_date_like = any(word in _DATE_WORDS or word.endswith(("date", "ed")) for word in words)
    return is_date_like and not names_codes(name)


def names_amounts(name: str) -> bool:
    """Says whether a name such as `line_total` or `TotalPrice` is that of what a row came to."""
    return not _AMOUNT_WORDS.isdisjoint(_words(name)) and not names_codes(name)


def find_quantity_and_price(names: Collection[str]) -> list[str]:
    """Returns the two names, or none unless each is plain from the names alone."""
    factors = []
    for words in (_QUANTITY_WORDS, _PRICE_WORDS):
        matches = [name for name in names if _words(name)[-1] in words and not names_amounts(name)]
        if len(matches) > 1:
            matches = [name for name in matches if set(_words(name)) <= {*words, "unit"}]
        if len(matches) != 1:
            return []
        factors += matches
    return factors


def _words(name: str) -> list[str]:
    """Splits a name in snake case or camel case into words in lower case."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"[a-z]+|\d+", spaced.lower()) or [""]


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


def normalize_name(name: str) -> str:
    """Returns the form in which names are compared, so that " User  ID" matches "user id"."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def normalize_names(names: Iterable[str]) -> list[str]:
    return [normalize_name(name) for name in names]


def find_name(wanted: str, names: Iterable[str]) -> str | None:
    """Returns a name as it is spelled among `names`, or None if it is not there."""
    return next((name for name in names if normalize_name(name) == normalize_name(wanted)), None)
