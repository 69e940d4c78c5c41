"""Label encoders map text to numbers: a category to its slot, or a binary label to 0 or 1.

Training and evaluation call `encode`. Export writes its results for common spellings into the
graph, and a bundle feeds that graph with `onnx_input`.

A label that is spelled differently from training is matched if only one label fits: it may have
another case, or have gone through a typed column, as when pandas reads the code 007 as 7. Only
lost formatting is restored, so a new label 1.10 is not taken for 1.1.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError, did_you_mean, first_few
from ..nn.networks.interface import FIRST_SLOT, MISSING_SLOT, UNKNOWN_SLOT
from .column_types.cells import FLAGS, Cells, as_labels, by_label
from .column_types.type_inference import ColumnType
from .stats import ColumnStats

#: The text that stands for a missing value in the exported model's inputs.
MISSING_TEXT = ""


@dataclass
class LabelEncoder:
    """Maps each known label to its code, and unknown and missing labels to codes of their own."""

    labels: Sequence[str]
    codes: np.ndarray  # one for each label
    unknown_code: float
    missing_code: float

    def encode(self, cells: Cells) -> np.ndarray:
        """Returns the code of each cell in a column of any type."""
        return by_label(cells, self.encode_labels).to_numpy(zero_copy_only=False)

    def encode_labels(self, labels: Cells) -> Cells:
        """Returns the code of each label in an array of text."""
        codes = pa.array(self.codes).take(self.positions(labels)).fill_null(self.unknown_code)
        return pc.if_else(labels.is_null(), self.missing_code, codes)

    def onnx_input(self, cells: Cells) -> np.ndarray:
        """Returns the cells as text. Each label that is known has its spelling from training."""

        def respell(labels: Cells) -> Cells:
            known = pa.array(self.labels, pa.string()).take(self.positions(labels))
            return pc.coalesce(known, labels).fill_null(MISSING_TEXT)

        return by_label(cells, respell).to_numpy(zero_copy_only=False)

    def positions(self, labels: Cells) -> Cells:
        """Returns where each label is in `self.labels`, or null if it is unknown or missing."""
        exact = pc.index_in(labels, pa.array(self.labels, pa.string()))
        spellings = self.other_spellings() if exact.null_count > labels.null_count else {}
        if not spellings:
            return exact
        matches = pc.index_in(fold_case(labels), pa.array(spellings.keys(), pa.string()))
        return pc.coalesce(exact, pa.array(spellings.values(), pa.int32()).take(matches))

    def other_spellings(self) -> dict[str, int]:
        """Maps other spellings, with their case folded, to the positions of their labels."""
        return {}


class CategoryEncoder(LabelEncoder):
    """Maps a categorical feature's labels to the slots of its embedding."""

    def __init__(self, vocabulary: list[str], source: ColumnType, was_empty: bool = False) -> None:
        slots = FIRST_SLOT + np.arange(len(vocabulary))
        # A column that was empty in training must have no effect, whatever it holds later.
        unknown_slot = MISSING_SLOT if was_empty else UNKNOWN_SLOT
        super().__init__(vocabulary, slots, unknown_code=unknown_slot, missing_code=MISSING_SLOT)
        self._source = source

    def other_spellings(self) -> dict[str, int]:
        are_flags = self._source != "text" and all(label.lower() in FLAGS for label in self.labels)
        return other_spellings(tuple(self.labels), tuple(self.codes.tolist()), are_flags)


class BinaryEncoder(LabelEncoder):
    """Maps labels to 0 or 1, whatever their case. Unknown and missing labels become NaN."""

    def __init__(self, label_map: dict[str, float]) -> None:
        codes = np.array(list(label_map.values()), np.float64)
        super().__init__(list(label_map), codes, unknown_code=np.nan, missing_code=np.nan)

    def other_spellings(self) -> dict[str, int]:
        return other_spellings(tuple(self.labels), tuple(self.codes.tolist()), are_flags=False)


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


def binary_label_map(
    name: str, stats: ColumnStats, positive: str | None, advice: str
) -> dict[str, float]:
    """Maps each lower-case label of a binary column to 0 or 1.

    `advice` ends the error message if the column has more than two labels.
    """
    labels = sorted({label.lower() for label in stats.vocabulary}, key=natural_sort_key)
    labels_are_flags = set(labels) <= FLAGS.keys()
    if labels_are_flags and (positive is None or positive.lower() in FLAGS):
        positive_value = FLAGS[(positive or "1").lower()]
        return {label: float(value == positive_value) for label, value in FLAGS.items()}
    if len(labels) > 2:
        raise InputError(
            f"Column {name!r} is binary in the spec, but has the values {first_few(labels)}. "
            f"{advice}"
        )
    positive = labels[-1] if positive is None else positive.lower()
    if positive not in labels:
        raise InputError(
            f"No training row of {name!r} has the positive label {positive!r}. "
            f"{did_you_mean(positive, labels)}"
        )
    return {label: float(label == positive) for label in labels}


def natural_sort_key(label: str) -> tuple[float, str]:
    """Sorts labels that are numbers by their value, so that 2 comes before 10."""
    is_number = label.removeprefix("-").replace(".", "", 1).isdecimal()
    return (float(label) if is_number else 0.0, label)
