"""The output of export: a bundle, whether or not it is promoted."""

from ...documents import Record
from .step_output import StepOutput


class ParityCheck(Record):
    """How closely the ONNX graph matches the torch model on test rows."""

    rows_checked: int
    largest_difference: float


class BundleOutput(StepOutput):
    STEP = "export"

    summary: ParityCheck
