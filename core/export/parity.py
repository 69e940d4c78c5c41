"""Proves that a bundle's ONNX graph is the torch model that was evaluated."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import Failure
from ..features.parse_options import ColumnOptions, ParseOptions
from ..features.schema import FeatureSchema
from ..inference.bundle import Bundle
from ..inference.onnx_backend import OnnxBackend
from ..inference.signature import InputSpec
from ..io.column_types.cells import Cells, as_labels
from ..nn.fold_ensemble import load_trained
from ..nn.inference import predict_table
from ..runs.outputs.model import ParityCheck
from ..runs.outputs.split_reader import Splits
from ..store import Store
from .onnx_export import mask_ranges
from .signature import padded, spellings_of

TOLERANCE = 1e-4
_ROWS_CHECKED = 4096
_ROWS_CHECKED_WITH_SAMPLES = 256
_RAW_SHARE = 0.1  # of each feature's cells
_LABELS_RESPELLED = 10


def check_parity(splits: Splits, store: Store, folder: str) -> ParityCheck:
    """Scores test rows both ways. The difference is relative where values are large."""
    predictor = load_trained(store, folder)
    schema = predictor.schema
    rows = _ROWS_CHECKED_WITH_SAMPLES if schema.samples else _ROWS_CHECKED
    table = next(splits.tables("test", schema.columns))[:rows]
    bundle = Bundle(store, folder)
    raw_inputs, table = _with_raw_values(bundle, table)
    torch_outputs = predict_table(predictor, table)
    onnx_outputs = OnnxBackend(bundle).run(table, raw_inputs).values()
    differences = []
    for expected, actual, scale in zip(torch_outputs, onnx_outputs, _scales(schema), strict=True):
        if expected.dtype.kind == "i":
            continue  # Near ties may swap places in a ranking, so only its scores are compared.
        magnitude = np.maximum(np.abs(expected), max(scale, 1))
        differences.append(np.max(np.abs(expected - actual) / magnitude))
    largest = float(np.nan_to_num(np.max(differences), nan=1e30))
    return ParityCheck(rows_checked=len(table), largest_difference=largest)


def _with_raw_values(bundle: Bundle, table: pa.Table) -> tuple[dict[str, np.ndarray], pa.Table]:
    """Puts raw values, which the splits no longer have, into some cells of each feature.

    Returns the graph's inputs with those values as they are, and the table as Python reads them.
    """
    schema, parse_options = bundle.schema, bundle.parse_options
    random = np.random.default_rng(0)
    inputs = OnnxBackend(bundle).graph_inputs(table)
    other_roles = {*schema.label_columns, *schema.view.columns, *schema.view.known}
    for spec in bundle.signature.inputs[: len(inputs)]:
        name = spec.column
        raw_values = _raw_values(spec, parse_options.inputs[name])
        if name in other_roles or not raw_values:
            continue
        is_raw = random.random(len(table)) < _RAW_SHARE
        raw = random.choice(np.array(raw_values, inputs[name].dtype), len(table))
        inputs[name] = np.where(is_raw, raw, inputs[name])
        if spec.dtype == "string":
            cells = pc.if_else(
                is_raw, _read_labels(spec, parse_options, raw), as_labels(table[name])
            )
        else:
            cells = pa.array(mask_ranges(inputs[name], spec.missing_ranges, np))
        table = table.set_column(table.schema.get_field_index(name), name, cells)
    return inputs, table


def _read_labels(spec: InputSpec, parse_options: ParseOptions, raw: np.ndarray) -> Cells:
    """Reads raw text. A label of the signature stands for itself, whatever the decimal mark is."""
    text = pa.array(raw, pa.string())
    is_label = pc.is_in(text, pa.array(spec.labels, pa.string()))
    return pc.if_else(is_label, text, parse_options.read_labels(spec.column, text))


def _raw_values(spec: InputSpec, column: ColumnOptions) -> list[str] | list[float]:
    """Returns unclean values of the kinds that the signature says the graph takes."""
    if spec.dtype == "float64":
        third_values = [spec.values[1] + 8] if spec.values else []
        placeholder_dates = [start for start, _ in spec.missing_ranges]
        return [np.inf, -np.inf, *spec.missing_values, *third_values, *placeholder_dates]
    spellings = list(spec.missing_text)
    for label in spec.labels[:_LABELS_RESPELLED]:
        spellings += padded(spellings_of(label, column))
    return spellings


def _scales(schema: FeatureSchema) -> list[float]:
    """Returns the typical size of each output."""
    scales = [target.std for target, _ in schema.outputs]
    if schema.score:
        terms = schema.score.items()
        scales.append(
            sum(abs(weight) * scales[schema.target_index(name)] for name, weight in terms)
        )
    return scales


def require_parity(check: ParityCheck) -> None:
    if check.largest_difference > TOLERANCE:
        raise Failure(
            f"ONNX and torch differ by {check.largest_difference:.2g} on held-out rows, and "
            f"{TOLERANCE:g} is allowed. Nothing was exported, and the live model stays."
        )
