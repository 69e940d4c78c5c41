"""Gives each user id one canonical spelling, whatever type a warehouse gave it, and hashes it.

Stored assignments are keyed by those hashes, so no library upgrade may change them. If the spelling
changes, add the old one to `core/splitting/assignment.py`, or users will change split.
"""

import hashlib
import re
import uuid
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_HEX = "[0-9a-fA-F]"
_UUID_DIGITS = rf"{_HEX}{{8}}-?{_HEX}{{4}}-?{_HEX}{{4}}-?{_HEX}{{4}}-?{_HEX}{{12}}"
UUID_PATTERN = rf"^(?:{_UUID_DIGITS}|\{{{_UUID_DIGITS}\}}|(?i:urn:uuid:){_UUID_DIGITS})$"
# 1.000 is left alone, because its point may separate thousands.
_ZERO_FRACTION_PATTERN = r"^(?:(-?\d+)(?:\.00?|\.0{4,}|,0)|(-?\d{4,})\.000)$"
# 12e4 is left alone, because it may be hexadecimal.
_SCIENTIFIC_PATTERN = r"^-?\d(?:\.\d+[eE]\+?|[eE]\+)\d\d?$"
_FLOAT64_DIGITS = 17
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")

_Cells: TypeAlias = pa.Array | pa.ChunkedArray


def canonical_ids(text: _Cells) -> _Cells:
    """Writes whole numbers as plain digits, and UUIDs in lower case with dashes."""
    patterns = "|".join([_ZERO_FRACTION_PATTERN, _SCIENTIFIC_PATTERN, UUID_PATTERN])
    if not pc.any(pc.match_substring_regex(text, patterns)).as_py():
        return text
    encoded = pc.dictionary_encode(_as_array(text))
    ids = pc.replace_substring_regex(encoded.dictionary, _ZERO_FRACTION_PATTERN, r"\1\2")
    ids = _replace_matching(ids, _SCIENTIFIC_PATTERN, _expand_exponents)
    return _replace_matching(ids, UUID_PATTERN, _with_dashes).take(encoded.indices)


def uuid_spellings(uuids: pa.Array) -> Iterator[pa.Array]:
    """Yields each usual way to write the given canonical UUIDs."""
    for lower in (uuids, pc.replace_substring(uuids, "-", "")):
        for digits in (lower, pc.ascii_upper(lower)):
            for before, after in (("", ""), ("{", "}"), ("urn:uuid:", "")):
                yield pc.binary_join_element_wise(before, digits, after, "")


def is_bytes(dtype: pa.DataType) -> bool:
    return (
        pa.types.is_binary(dtype)
        or pa.types.is_large_binary(dtype)
        or pa.types.is_binary_view(dtype)
        or pa.types.is_fixed_size_binary(dtype)
    )


def needs_spelling(dtype: pa.DataType) -> bool:
    """Returns whether this is a type of UUIDs, bytes or decimals, which `spell` takes."""
    return dtype == pa.uuid() or is_bytes(dtype) or pa.types.is_decimal(dtype)


def spell(cells: _Cells) -> pa.Array:
    """Writes UUIDs, bytes or decimals as text, in such a way that different values stay apart."""
    values = _as_array(cells)
    if pa.types.is_decimal(values.type):
        wide_type = pa.decimal256(76, values.type.scale)  # Arrow cannot hash every width.
        values, spell_value = values.cast(wide_type), _spell_decimal
    elif values.type == pa.uuid():
        values, spell_value = values.storage, _spell_uuid
    else:
        values, spell_value = values.cast(pa.large_binary()), _spell_bytes
    encoded = pc.dictionary_encode(values)
    texts = [spell_value(value) for value in encoded.dictionary.to_pylist()]
    return pa.array(texts, pa.string()).take(encoded.indices)


def _spell_decimal(value: Decimal) -> str:
    text = f"{value:f}"
    return text.rstrip("0").removesuffix(".") if "." in text else text


def _spell_uuid(value: bytes) -> str:
    return str(uuid.UUID(bytes=value))


def _spell_bytes(value: bytes) -> str:
    """Decodes text, which may be padded with NUL. Other bytes are a UUID, or become hexadecimal."""
    unpadded = value.rstrip(b"\0")
    # Text is trimmed later, which would merge small integers that are stored as bytes.
    is_padded_blank = unpadded != value and (not unpadded or unpadded != unpadded.strip())
    try:
        text = unpadded.decode()
        if not is_padded_blank and not _CONTROL_CHARACTER.search(text):
            return text
    except UnicodeDecodeError:
        pass
    return _spell_uuid(value) if len(value) == 16 else value.hex()


def _with_dashes(uuids: pa.Array) -> pa.Array:
    digits = pc.replace_substring(pc.ascii_trim(pc.ascii_lower(uuids), "{}"), "-", "")
    digits = pc.replace_substring(digits, "urn:uuid:", "")
    bounds = ((0, 8), (8, 12), (12, 16), (16, 20), (20, 32))
    groups = [pc.utf8_slice_codeunits(digits, start, stop) for start, stop in bounds]
    return pc.binary_join_element_wise(*groups, "-")


def _expand_exponents(numbers: pa.Array) -> pa.Array:
    texts = []
    for text in numbers.to_pylist():
        value = Decimal(text)
        if len(value.as_tuple().digits) <= _FLOAT64_DIGITS:
            value = Decimal(float(text))  # It is then the same id as the float that was printed.
        texts.append(str(int(value)) if value == int(value) else text)
    return pa.array(texts, pa.string())


def _replace_matching(
    text: pa.Array, pattern: str, convert: Callable[[pa.Array], pa.Array]
) -> pa.Array:
    matches = pc.match_substring_regex(text, pattern).fill_null(False)
    if not pc.any(matches).as_py():
        return text
    return pc.replace_with_mask(text, matches, convert(text.filter(matches)))


def _as_array(cells: _Cells) -> pa.Array:
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells


def user_keys(ids: pa.Array) -> np.ndarray:
    """Hashes canonical ids, given as text, to 64 bits with BLAKE2b."""
    empty, digests = hashlib.blake2b(digest_size=8), []
    for user in ids.cast(pa.binary()).to_numpy(zero_copy_only=False):
        hasher = empty.copy()  # which is quicker than making one
        hasher.update(user)
        digests.append(hasher.digest())
    return np.frombuffer(b"".join(digests), ">u8").astype(np.uint64)


def positions(keys: np.ndarray, seed: int) -> np.ndarray:
    """Maps each key to a repeatable pseudo-random number in [0, 1), with SplitMix64's finaliser."""
    mixed = keys + np.uint64(seed * 0x9E3779B97F4A7C15 % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return ((mixed ^ (mixed >> np.uint64(31))) >> np.uint64(11)) / 2.0**53
