"""The signature describes the inputs and outputs of a bundle's ONNX graph."""

from typing import Literal

from ..documents import Document, Record, left_out_if_empty
from ..features.monitoring import Shares

SIGNATURE_FILE = "signature.json"


class InputSpec(Record):
    """An input tensor of the graph, and the column that it is filled from."""

    name: str
    column: str
    dtype: Literal["float64", "string", "float32"]
    shape: list[int] = []  # set only for a sample, which is the only float32 input
    # The other fields describe a feature. Release 0.1.0 did not write them.
    #: Whether it is computed from logs or joined from attributes, as `history.json` defines.
    derived: bool = False
    #: If not 0, the input is a field of this many events, and `column` names the field.
    events: int = left_out_if_empty(0)
    ahead: int = 0  # if not 0, each step holds the column's value from this many rows later
    type: str | None = None  # the column's type in training
    unit: str | None = None
    text_format: str | None = None  # the decimal mark or date order of the column's text
    #: Text that means a missing value. A string input takes it as it is; a float64 one needs NaN.
    missing_text: list[str] = []
    #: What a client does to text first, because the graph has only the common spellings.
    normalize: list[str] = []
    labels: list[str] = []  # all that a string input knows
    missing_values: list[float] = []  # numbers that the graph takes as missing
    missing_ranges: list[tuple[float, float]] = []  # likewise, for placeholder dates: [start, end)
    values: list[float] = []  # a binary feature's two numbers; the graph takes others as missing
    range: tuple[float, float] | None = None  # Numbers beyond it are far out of range.
    training_shares: Shares | None = None


class OutputSpec(Record):
    """An output tensor of the graph, and the target that it predicts."""

    name: str
    target: str | None  # None for the weighted score
    classes: list[str] = []  # for a binary target, the output is the last class's probability
    kind: str = "pred"  # the prediction, or another output such as the bound `low`
    horizon: int | None = None  # if the spec lists horizons


class Signature(Document):
    """The content of `signature.json`, in the order of the graph's inputs and outputs."""

    #: This is the format of the whole bundle. Format 1 has no `checksums.json`.
    FORMAT = 3

    format: int = 3
    inputs: list[InputSpec]
    outputs: list[OutputSpec]
