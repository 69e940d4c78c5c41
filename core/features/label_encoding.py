"""Label encoders map text to numbers: a category to its slot, or a binary label to 0 or 1.

Training and evaluation call `encode`. Export writes its results for common spellings into the
graph, and a bundle feeds that graph with `onnx_input`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..io.column_types.cells import FLAGS, Cells, by_label
from ..io.column_types.type_inference import ColumnType
from ..nn.networks.interface import FIRST_SLOT, MISSING_SLOT, UNKNOWN_SLOT
from .label_matching import fold_case, other_spellings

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
