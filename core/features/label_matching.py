"""This module matches a label that is spelled differently from training, if only one label fits.

Two differences are common: another case, and text that went through a typed column, as when pandas
reads the code 007 as 7. Only lost formatting is restored, so a new label 1.10 is not taken for 1.1.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc

from ..io.column_types.cells import FLAGS, Cells, as_labels

_INTEGER = re.compile(r"[-+]?\d{1,40}", re.ASCII)
_DECIMAL = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)


def fold_case(labels: Cells) -> Cells:
    """Returns text that is equal for labels that differ only in case, in any alphabet."""
    if pc.all(pc.string_is_ascii(labels), min_count=0).as_py():
        return pc.ascii_lower(labels)
    # Going through upper case joins Greek's two sigmas, and Turkish's dotted and dotless i.
    folded = pc.utf8_lower(pc.utf8_upper(labels))
    folded = pc.replace_substring(folded, "i\u0307", "i")  # as Python lowers a dotted capital I
    return pc.replace_substring(folded, "ß", "ss")


@lru_cache(maxsize=256)
def other_spellings(
    labels: tuple[str, ...], codes: tuple[float, ...], are_flags: bool
) -> dict[str, int]:
    """Maps each case-folded spelling to the position of the label that it stands for.

    A spelling that fits labels with different codes is left out. With `are_flags`, every way to
    write yes or no stands for the label that means the same.
    """
    positions = _positions_by_spelling(enumerate(labels))
    aliases = _typed_spellings(labels)
    if are_flags:
        for position, label in enumerate(labels):
            meaning = FLAGS.get(label.lower())
            aliases += [(position, flag) for flag in FLAGS if FLAGS[flag] == meaning]
    positions = _positions_by_spelling(aliases) | positions
    # A column of integers that has a gap becomes floats, which print 7 as 7.0.
    for spelling in filter(_INTEGER.fullmatch, list(positions)):
        positions.setdefault(f"{spelling}.0", positions[spelling])
    return {
        spelling: fitting[0]
        for spelling, fitting in positions.items()
        if len({codes[position] for position in fitting}) == 1
    }


def _positions_by_spelling(spellings: Iterable[tuple[int, str]]) -> dict[str, list[int]]:
    pairs = list(spellings)
    folded = fold_case(pa.array([spelling for _, spelling in pairs], pa.string())).to_pylist()
    positions = defaultdict(list)
    for (position, _), spelling in zip(pairs, folded, strict=True):
        positions[spelling].append(position)
    return dict(positions)


def _typed_spellings(labels: Sequence[str]) -> list[tuple[int, str]]:
    """Returns the position and the text of each label after a typed column has held it."""
    spellings = _as_numbers(labels)
    for position, label in enumerate(labels):
        time = iso_time(label)
        if time:
            text = time.isoformat(" ", "microseconds")
            spellings += [(position, text), (position, f"{text}Z")]
    return spellings


def _as_numbers(labels: Sequence[str]) -> list[tuple[int, str]]:
    integers = []
    decimals = {}
    for position, label in enumerate(labels):
        if _INTEGER.fullmatch(label):
            integers.append((position, str(int(label))))
        elif _DECIMAL.fullmatch(label):
            decimals[position] = float(label)
    printed = as_labels(pa.array(decimals.values(), pa.float64())).to_pylist()
    return [*integers, *zip(decimals, printed, strict=True)]


def iso_time(label: str) -> datetime | None:
    """Returns the time in UTC, without a zone, if the label is a date in ISO 8601."""
    if not _ISO_DATE.match(label):
        return None
    try:
        time = datetime.fromisoformat(label)
        return time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time
    except (ValueError, OverflowError):
        return None
