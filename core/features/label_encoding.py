"""Label encoders map text to numbers: a category to its slot, or a binary label to 0 or 1.

Training and evaluation call `encode`. Export writes `onnx_table` into the graph, and a bundle
feeds that graph with `onnx_input`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..networks.interface import FIRST_SLOT, MISSING_SLOT, UNKNOWN_SLOT
from ..tables.cells import MISSING, Cells, as_labels, by_label
from ..tables.type_inference import ColumnType

#: The text that stands for a missing value in the exported model's inputs.
MISSING_TEXT = ""


@dataclass
class LabelEncoder:
    """Maps each known label to its code, and unknown and missing labels to codes of their own."""

    labels: Sequence[str]
    codes: np.ndarray  # one for each label
    unknown_code: float
    missing_code: float
    ignores_case: bool = False  # if so, `labels` are in lower case

    def encode(self, cells: Cells) -> np.ndarray:
        """Returns the code of each cell in a column of any type."""
        return by_label(cells, self.encode_labels).to_numpy(zero_copy_only=False)

    def encode_labels(self, labels: Cells) -> Cells:
        """Returns the code of each label in an array of text."""
        positions = pc.index_in(self._fold_case(labels), pa.array(self.labels, pa.string()))
        codes = pa.array(self.codes).take(positions).fill_null(self.unknown_code)
        return pc.if_else(labels.is_null(), self.missing_code, codes)

    def onnx_table(self) -> dict[str, float]:
        """Returns the code of every accepted spelling, because ONNX can only match exact text."""
        codes = dict(zip(self.labels, self.codes.tolist(), strict=True))
        alias_codes = {alias: codes[label] for alias, label in self._aliases().items()}
        return dict.fromkeys(MISSING, self.missing_code) | codes | alias_codes

    def onnx_input(self, cells: Cells) -> np.ndarray:
        """Returns the cells as text, spelled as in `onnx_table`."""
        labels = self._fold_case(as_labels(cells))
        return labels.fill_null(MISSING_TEXT).to_numpy(zero_copy_only=False)

    def _fold_case(self, labels: Cells) -> Cells:
        return pc.utf8_lower(labels) if self.ignores_case else labels

    def _aliases(self) -> dict[str, str]:
        """Maps other spellings that a server's clients may send to the labels that they mean."""
        return {}


class CategoryEncoder(LabelEncoder):
    """Maps a categorical feature's labels to the slots of its embedding."""

    def __init__(self, vocabulary: list[str], source: ColumnType) -> None:
        slots = FIRST_SLOT + np.arange(len(vocabulary))
        super().__init__(vocabulary, slots, unknown_code=UNKNOWN_SLOT, missing_code=MISSING_SLOT)
        self._source = source

    def _aliases(self) -> dict[str, str]:
        # A client's programming language may print 7 as "7.0", or true as "True".
        if self._source in ("integer", "number"):
            return {f"{label}.0": label for label in self.labels if label.lstrip("-").isdigit()}
        if self._source == "boolean":
            return {label.title(): label for label in self.labels}
        return {}


class BinaryEncoder(LabelEncoder):
    """Maps labels to 0 or 1, whatever their case. Unknown and missing labels become NaN."""

    def __init__(self, label_map: dict[str, float], spellings: Sequence[str] = ()) -> None:
        codes = np.array(list(label_map.values()), np.float64)
        super().__init__(
            list(label_map), codes, unknown_code=np.nan, missing_code=np.nan, ignores_case=True
        )
        self._training_spellings = spellings

    def _aliases(self) -> dict[str, str]:
        aliases = {}
        for label in self.labels:
            for spelling in (label.upper(), label.title(), label.capitalize()):
                aliases[spelling] = label
        return aliases | {spelling: spelling.lower() for spelling in self._training_spellings}
