"""The signature describes the inputs and outputs of a bundle's ONNX graph."""

from typing import Literal

from ..documents import Document, Record

SIGNATURE_FILE = "signature.json"


class InputSpec(Record):
    """An input tensor of the graph, and the column that it is filled from."""

    name: str
    column: str
    dtype: Literal["float64", "string", "float32"]
    shape: list[int] = []  # set only for a sample, which is the only float32 input


class OutputSpec(Record):
    """An output tensor of the graph, and the target that it predicts."""

    name: str
    target: str | None  # None for the weighted score
    classes: list[str] = []  # for a binary target, the output is the last class's probability


class Signature(Document):
    """The content of `signature.json`, in the order of the graph's inputs and outputs."""

    #: This is the format of the whole bundle. Format 1 has no `checksums.json`.
    FORMAT = 2

    format: int = 2
    inputs: list[InputSpec]
    outputs: list[OutputSpec]
