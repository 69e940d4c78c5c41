"""Answers requests that hold the ONNX graph's own inputs, reading each cell as `predict` does."""

from collections import deque
from typing import Any

import numpy as np
import pyarrow as pa

from ...errors import InputError, first_few
from ...features.monitoring import Shares
from ...inference.bundle import Bundle
from ...inference.model_input import ModelInput, check_binary_feature, check_column_type
from ...inference.onnx_backend import OnnxBackend
from ...inference.signature import InputSpec
from ...io.column_types.cells import as_labels, as_numbers
from ...io.column_types.conversion import drop_markers
from ...io.column_types.number_dates import NUMBER_DATE_FORMATS, parse_number_dates
from ...io.files import TableInMemory
from ...io.label_encoding import MISSING_TEXT
from .protocol import Tensors, describe_tensor

_REQUESTS_MONITORED = 200  # between two calls of `input_shares`
_ROWS_MONITORED = 50  # of one request
_OUTPUT_TYPES = {"tensor(double)": "FP64", "tensor(float)": "FP32", "tensor(int64)": "INT64"}


class GraphModel:
    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle
        self._backend = OnnxBackend(bundle)
        self._features = {feature.column: feature for feature in bundle.schema.features}
        self._known_labels = {
            name: {MISSING_TEXT, *feature.labels} for name, feature in self._features.items()
        }
        events = bundle.schema.events
        self._event_fields = {field.column: field for field in events.features} if events else {}
        self._steps = bundle.schema.steps
        self._is_optional = {
            name: column.type == "empty" for name, column in bundle.parse_options.inputs.items()
        }
        self._monitor = bundle.input_monitor()
        self._unmonitored: deque[Tensors] = deque(maxlen=_REQUESTS_MONITORED)

    def metadata(self) -> dict[str, Any]:
        datatypes = {"float64": "FP64", "float32": "FP32", "string": "BYTES"}
        inputs = [
            describe_tensor(
                spec.name, datatypes[spec.dtype], spec.shape or [spec.events or self._steps]
            )
            for spec in self._bundle.signature.inputs
        ]
        outputs = [
            describe_tensor(tensor.name, _OUTPUT_TYPES[tensor.type], tensor.shape[1:])
            for tensor in self._bundle.session.get_outputs()
        ]
        return {"inputs": inputs, "outputs": outputs}

    def find_missing(self, inputs: Tensors) -> list[str]:
        return [
            spec.name if spec.ahead or spec.events else spec.column
            for spec in self._bundle.signature.inputs
            if _find_input(spec, inputs) is None
            and (spec.events or not self._is_optional.get(spec.column))
        ]

    def infer(self, inputs: Tensors) -> Tensors:
        missing = self.find_missing(inputs)
        if missing:
            raise InputError(
                f"The request lacks {first_few(missing, 20)}. Send every input that the model's "
                "metadata lists, with null, NaN or an empty text for a missing value."
            )
        specs = self._bundle.signature.inputs
        given = {spec.name: _find_input(spec, inputs) for spec in specs}
        rows = max((len(values) for values in given.values() if values is not None), default=0)
        if not rows:
            raise InputError("The request has no rows. Send at least one.")
        feed = {spec.name: self._read(spec, given[spec.name], rows) for spec in specs}
        outputs = self._backend.run_graph(feed)
        self._unmonitored.append(
            {name: values[:_ROWS_MONITORED, -1].copy() for name, values in feed.items()}
        )
        return outputs

    def _read(self, spec: InputSpec, values: np.ndarray | None, rows: int) -> np.ndarray:
        if spec.shape:
            return read_samples(spec.column, values, [rows, *spec.shape])
        missing = np.array(MISSING_TEXT, object) if spec.dtype == "string" else np.array(np.nan)
        steps = spec.events or self._steps
        if values is None or (not spec.events and self._is_optional[spec.column]):
            return np.full((rows, steps), missing)
        if values.ndim == 1 and steps == 1:
            values = values[:, None]
        if values.ndim != 2 or len(values) != rows or values.shape[1] > steps:
            raise InputError(
                f"The input {spec.name if spec.events else spec.column!r} has the shape "
                f"{list(values.shape)}. With {rows} row(s) in the request, it must be "
                f"{[rows, steps]}."
            )
        if spec.events:
            cells = self._read_events(spec, values.ravel()).reshape(values.shape)
        else:
            read = self._read_labels if spec.dtype == "string" else self._read_numbers
            cells = read(spec.column, values.ravel()).reshape(values.shape)
        steps_sent = cells.size // rows
        if steps_sent == steps:
            return cells
        padding = np.full((rows, steps - steps_sent), missing)  # before a short history
        return np.concatenate([padding, cells], axis=1)

    def _read_events(self, spec: InputSpec, values: np.ndarray) -> np.ndarray:
        encoder = self._event_fields[spec.column].label_encoder()
        if encoder:
            return encoder.onnx_input(pa.array(values, from_pandas=True))
        if values.dtype == object:
            raise InputError(f"The input {spec.name!r} must be FP64, with NaN for the padding.")
        return values.astype(np.float64)

    def _read_labels(self, column: str, values: np.ndarray) -> np.ndarray:
        if values.dtype == object and self._known_labels[column].issuperset(values):
            return values
        feature = self._features[column]
        text = as_labels(pa.array(values, from_pandas=True))
        labels = self._bundle.parse_options.read_labels(column, text)
        self._check_if_binary(column, labels)
        encoder = feature.label_encoder()
        assert encoder
        return encoder.onnx_input(labels)

    def _read_numbers(self, column: str, values: np.ndarray) -> np.ndarray:
        if values.dtype == object:
            values = self._parse_numbers(column, values)
        elif values.dtype.itemsize < 8 and self._bundle.parse_options.missing:
            # The graph knows a marker such as -99.9 only as a float64.
            values = as_numbers(
                drop_markers(pa.array(values), self._bundle.parse_options.missing, None)
            )
        cell_format = self._bundle.parse_options.inputs[column].cell_format
        if cell_format and cell_format in NUMBER_DATE_FORMATS:
            # The graph takes seconds, and a client may send the numbers of the training data.
            seconds = as_numbers(parse_number_dates(pa.array(values), cell_format))
            values = np.where(np.isnan(seconds), values, seconds)
        usual_values = self._monitor.expected[column].values
        if usual_values and not set(usual_values).issuperset(values.tolist()):
            cells = drop_markers(pa.array(values), self._bundle.parse_options.missing, None)
            self._check_if_binary(column, cells)
        return values.astype(np.float64)

    def _check_if_binary(self, column: str, cells: pa.Array) -> None:
        for feature in self._bundle.schema.binary:
            if feature.column == column:
                check_binary_feature(feature, self._monitor.expected[column], cells)

    def _parse_numbers(self, column: str, texts: np.ndarray) -> np.ndarray:
        """Parses dates and amounts as in training."""
        parse_options = self._bundle.parse_options.model_copy(update={"users": None})
        table = pa.table({column: pa.array(texts, pa.string())})
        source = ModelInput(
            [TableInMemory(uri="the request", table=table)], parse_options, [column]
        )
        source.infer_as_in_training([column], {column: parse_options.inputs[column].real_dates})
        check_column_type(source, column, as_number=True)
        return as_numbers(pa.concat_tables(source.tables(source.parts[0], [column]))[column])

    def input_shares(self) -> dict[str, Shares]:
        """Returns each feature's shares of unusable values, in a sample of the requests so far.

        They are counted here, so that no request has to wait for it.
        """
        feeds = [self._unmonitored.popleft() for _ in range(len(self._unmonitored))]
        if feeds:
            columns = {}
            for spec in self._bundle.signature.inputs:
                if spec.shape or spec.ahead or spec.events:
                    continue
                values = np.concatenate([feed[spec.name] for feed in feeds])
                if spec.dtype == "string":
                    is_missing = values == MISSING_TEXT
                    columns[spec.column] = pa.array(values, pa.string(), mask=is_missing)
                else:
                    columns[spec.column] = pa.array(
                        values, mask=np.isin(values, spec.missing_values)
                    )
            self._monitor.add(pa.table(columns))
        return self._monitor.all_shares()


def read_samples(name: str, values: np.ndarray | None, shape: list[int]) -> np.ndarray:
    if values is None or list(values.shape) != shape or values.dtype == object:
        raise InputError(f"The input {name!r} must be FP32 of the shape {shape}.")
    return values.astype(np.float32)


def _find_input(spec: InputSpec, inputs: Tensors) -> np.ndarray | None:
    """An input may go by its name in the signature or, if it is a plain feature, its column's."""
    if spec.ahead or spec.events:
        return inputs.get(spec.name)
    return inputs.get(spec.column, inputs.get(spec.name))
