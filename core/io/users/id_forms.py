"""Hashes the looser forms of user ids, by which a respelled id is recognised later."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..column_types.cells import as_ids
from .ids import user_keys

#: `plain` ignores case, padding zeros and the kind of punctuation. `stem` also leaves out a
#: namespace such as "eu1:" and a mail domain. `number` runs from the first digit to the last.
FORMS = ("plain", "stem", "number")
_LONG_NUMBER_PATTERN = r"^[1-9]\d{7,}$"  # Shorter numbers survive even float32.
_SHORT_MANTISSA_PATTERN = r"^\d{1,6}0*$|^\d(\.\d{1,5})?e"  # A spreadsheet shows six digits.
#: From this length, a spreadsheet shows a number in scientific notation.
SCIENTIFIC_FROM_DIGITS = 12
_SPREADSHEET_DIGITS_KEPT = 15
_FLOAT64_DIGITS = 17


class Flag:
    """These bits are stored with each user's assignment."""

    FROM_FORMAT_1 = 1  # The key may be that of a spelling which is no longer canonical.
    CONFIRMED = 2  # The user has been in the data since, and all older spellings were looked up.
    ZERO_PADDED = 4
    UPPER_CASE = 8
    LONG_NUMBER = 16
    LOOKS_ROUNDED = 32
    MOSTLY_ZEROS = 64  # It has no more digits than a spreadsheet shows in scientific notation.


class IdForms(NamedTuple):
    hashes: np.ndarray  # for each id, a hash of each of FORMS, or 0 if that form is empty
    flags: np.ndarray


def describe_ids(ids: pa.Array, keys: np.ndarray) -> IdForms:
    """Takes canonical ids with their keys."""
    hashes = np.repeat(keys[:, None], len(FORMS), axis=1)
    flags = number_flags(ids)
    # A plain integer is its own loosest form.
    others = np.flatnonzero(~_matches(ids, r"^[1-9]\d*$"))
    ids = ids.take(others)
    flags[others[_matches(ids, r"(^|\D)0\d")]] |= Flag.ZERO_PADDED
    flags[others[_matches(ids, r"\p{Lu}")]] |= Flag.UPPER_CASE
    for column, form in enumerate(_loose_forms(ids)):
        differs = pc.not_equal(form, ids).to_numpy(zero_copy_only=False)
        hashes[others[differs], column] = user_keys(form.filter(differs))
        hashes[others[pc.binary_length(form).to_numpy() == 0], column] = 0
    return IdForms(hashes, flags)


def _loose_forms(ids: pa.Array) -> tuple[pa.Array, pa.Array, pa.Array]:
    folded = pc.utf8_lower(pc.utf8_normalize(ids, "NFKD"))
    folded = _replace(folded, r"^(\d+\.\d*?)0+$", r"\1")  # A spreadsheet makes 1.10 into 1.1.
    without_domain = _replace(folded, r"(.)@.*$", r"\1")
    stem = _replace(without_domain, r"^[\pL\d]+[-_:|/#]+(.)", r"\1")
    number = _replace(_replace(folded, r"^\D+|\D+$|[^\pL\d]", ""), r"^0+(\d)", r"\1")
    return _plain(folded), _plain(stem), number


def _plain(text: pa.Array) -> pa.Array:
    text = _replace(text, r"(^|\D)0+(\d)", r"\1\2")
    # Punctuation between digits is kept, because 1-11 is not 11-1. So is a minus sign.
    return _replace(text, r"(^-)\b|(\d[-.,_:/ ])\b|[^\pL\d]", r"\1\2")


def number_flags(ids: pa.Array) -> np.ndarray:
    """Marks long numbers, and those of them that a float or a spreadsheet could have made."""
    flags = np.zeros(len(ids), np.uint8)
    is_long = _matches(ids, _LONG_NUMBER_PATTERN)
    numbers = ids.filter(is_long)
    digits = pc.binary_length(numbers).to_numpy()
    significant = pc.binary_length(pc.ascii_rtrim(numbers, "0")).to_numpy()
    values = numbers.cast(pa.float64())
    floats = values.to_numpy()
    # A float may turn the zeros at the end into other digits, so they are counted on the float.
    mostly_zeros = _matches(values.cast(pa.string()), _SHORT_MANTISSA_PATTERN)
    mostly_zeros &= digits >= SCIENTIFIC_FROM_DIGITS
    looks_rounded = mostly_zeros.copy()
    for kept in (_SPREADSHEET_DIGITS_KEPT, _FLOAT64_DIGITS):
        looks_rounded |= (digits > kept) & (significant <= kept)
    is_float = pc.equal(as_ids(values), numbers).fill_null(False).to_numpy(zero_copy_only=False)
    with np.errstate(over="ignore"):
        is_float32 = (floats > 2.0**24) & (floats.astype(np.float32) == floats)
    looks_rounded |= is_float & (is_float32 | (floats > 2.0**53))
    flags[is_long] = np.where(looks_rounded, Flag.LOOKS_ROUNDED, 0) | Flag.LONG_NUMBER
    flags[np.flatnonzero(is_long)[mostly_zeros]] |= Flag.MOSTLY_ZEROS
    return flags


def _matches(text: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(text, pattern).to_numpy(zero_copy_only=False)


def _replace(text: pa.Array, pattern: str, replacement: str) -> pa.Array:
    return pc.replace_substring_regex(text, pattern, replacement)
